"""The `pyramid` engines: from a tree to normals, by the cheapest step that is sure of each point."""

from collections.abc import Callable

import numpy as np

from runtime.backends.base import Backend
from runtime.compute.arrays import Bools, Float32s, Int8s, Int32s, Slots
from runtime.compute.device import Scratch, here, per_item
from runtime.compute.threads import spans
from runtime.engines.base import Advance
from runtime.engines.pyramid.clutter import find_clutter
from runtime.engines.pyramid.drafts import empty_drafts
from runtime.engines.pyramid.fits import ASPECT, NEIGHBOURS, SMOOTH, THICKNESS
from runtime.engines.pyramid.graph import GraphNetwork, batch_size
from runtime.engines.pyramid.levels import LEVELS, MIDDLE, Level, Levels, ancestors_of, is_probe, probes_of
from runtime.engines.pyramid.polish import Polish
from runtime.engines.pyramid.quantised import QuantisedNetwork
from runtime.engines.pyramid.racks import find_racks, trust_boards
from runtime.engines.pyramid.repeats import (
    SHEET_LEVEL,
    coarse_cloud,
    find_rejected,
    find_suspects,
    forms_a_surface,
    points_in,
)
from runtime.engines.pyramid.shortcut import ASK_ALWAYS, ASK_FOR_SURFACES, ASK_IN_DOUBT, Shortcut
from runtime.engines.pyramid.strays import find_strays
from runtime.engines.pyramid.streaks import STREAK_LEVEL, find_streaks
from runtime.engines.pyramid.tokens import FEATURES, SUMMARY_FEATURES, Pyramid, build_pyramid
from runtime.engines.pyramid.views import average_in, rehashed
from runtime.errors import EngineError
from runtime.geometry.algebra import LINE, F
from runtime.search.tree import Tree

VERSION = 3
"""Of the engines that are exported now. Version 1 reads no evidence, and looks for neither strays nor repeats.

Version 2 looks for no clutter, streaks or racks, and has no polish.
"""
_BATCHES_IN_A_JOB = 90
_FLAT = F(2e-3)  # of a fit's thickness over its width
_FLAT_LEVELS = 4


def _ignore(_points: int) -> None:
    """For work that is no part of the progress."""


class PyramidEngine:
    support = 50_000

    def __init__(
        self,
        backend: Backend,
        shortcut: Shortcut | None = None,
        polish: Polish | None = None,
        quantised: QuantisedNetwork | None = None,
        version: int = 1,
        views: int = 1,
    ) -> None:
        """A `quantised` network takes the place of the back end."""
        if version > VERSION:
            raise EngineError(f"a newer Plumbscan wrote this engine (pyramid version {version})")
        self._network = quantised or GraphNetwork(backend, SUMMARY_FEATURES if version > 1 else FEATURES)
        self._shortcut = shortcut
        self._polish = polish
        self._version = version
        self._views = views
        self.bytes_per_point = 330 if views == 1 else 400
        self.seconds_per_point = 3e-6 * views

    def predict(self, tree: Tree, slots: Slots, out: Float32s, advance: Advance, *, of_cells: bool = False) -> None:
        """`of_cells` says that the points are cells of repeats, which lie as evenly in depth as boards do."""
        asked = len(slots)
        pyramid = build_pyramid(tree)
        is_rack = here().xp.zeros(len(pyramid.levels[MIDDLE].hashes), np.bool_)
        if self._version > 2 and not of_cells:
            is_rack = find_racks(pyramid.levels)
        if self._version > 1:
            slots = self._answer_repeats(pyramid, is_rack, slots, out)
        needed = _with_neighbours(pyramid.levels[0], slots) if self._polish else slots
        drafts = self.drafts(tree, pyramid, needed, asked, advance)
        trust_boards(pyramid.levels, is_rack, needed, drafts)
        if polish := self._polish:
            _in_jobs(lambda some: polish.predict(pyramid, some, drafts, out), slots, _ignore)
        else:
            out[slots] = drafts[slots, : out.shape[1]]

    def drafts(self, tree: Tree, pyramid: Pyramid, slots: Slots, points: int, advance: Advance) -> Float32s:
        """A table for all slots, with the given ones filled in. The work counts as so many `points`."""
        progress = _Progress(advance, points, len(slots) * self._views)
        means = self._view(pyramid, slots, progress.advance)
        for view in range(1, self._views):
            other = build_pyramid(rehashed(tree, view), finest=pyramid.levels[0])
            average_in(means, view, self._view(other, slots, progress.advance), slots)
        progress.finish()
        if self._version > 1:
            means[slots[find_strays(pyramid.levels, slots)]] = 0
        return means

    def _answer_repeats(self, pyramid: Pyramid, is_rack: Bools, slots: Slots, out: Float32s) -> Slots:
        """Returns the slots that are left."""
        levels = pyramid.levels
        if self._version > 2 and forms_a_surface(levels[STREAK_LEVEL]):
            slots = self._answer_by_cell(levels, STREAK_LEVEL, find_streaks(levels), slots, out)
        if len(slots) and forms_a_surface(levels[SHEET_LEVEL]) and (is_suspect := find_suspects(levels)).any():
            probes = points_in(levels, is_suspect, probes_of(levels))
            is_rejected = find_rejected(levels, probes, self._drafts_of(pyramid, probes, self._first_policy(levels)))
            slots = self._answer_by_cell(levels, SHEET_LEVEL, is_rejected & ~is_rack, slots, out)
        return slots

    def _answer_by_cell(self, levels: Levels, level: int, is_chosen: Bools, slots: Slots, out: Float32s) -> Slots:
        """Give the points under some nodes of the MIDDLE level the normals of their cells. Returns the others."""
        if not is_chosen.any() or not len(chosen := points_in(levels, is_chosen, slots)):
            return slots
        coarse, cells = coarse_cloud(levels, level, chosen)
        predictions = here().xp.zeros((coarse.size, out.shape[1]), F)
        self.predict(coarse, here().xp.unique(cells), predictions, _ignore, of_cells=True)
        out[chosen] = predictions[cells]
        return points_in(levels, ~is_chosen, slots)

    def _view(self, pyramid: Pyramid, slots: Slots, advance: Advance) -> Float32s:
        """The drafts from one pyramid. Where a shortcut may answer for clutter, probes go first and find it."""
        policy = self._first_policy(pyramid.levels)
        if not (self._shortcut and self._version > 2):
            return self._drafts_of(pyramid, slots, policy, advance)
        probes = probes_of(pyramid.levels)
        drafts = self._drafts_of(pyramid, probes, policy)
        policy[find_clutter(pyramid.levels, probes, drafts)] = ASK_FOR_SURFACES
        others = slots[~is_probe(pyramid.levels[0]).take(slots)]
        _in_jobs(lambda some: self._draft(pyramid, some, policy, drafts), others, advance)
        advance(len(slots) - len(others))
        return drafts

    def _first_policy(self, levels: Levels) -> Int8s:
        """For each node of the MIDDLE level: when the shortcut is to ask the network."""
        policy = here().xp.full(len(levels[MIDDLE].hashes), ASK_IN_DOUBT, np.int8)
        if self._shortcut and self._version > 2:
            policy[find_suspects(levels)] = ASK_ALWAYS
        return policy

    def _drafts_of(self, pyramid: Pyramid, slots: Slots, policy: Int8s, advance: Advance = _ignore) -> Float32s:
        drafts = empty_drafts(len(pyramid.levels[0].hashes))
        _in_jobs(lambda some: self._draft(pyramid, some, policy, drafts), slots, advance)
        return drafts

    def _draft(self, pyramid: Pyramid, slots: Slots, policy: Int8s, drafts: Float32s) -> None:
        """Each step answers for the points that it is sure of, and leaves the others to the next."""
        xp = here().xp
        ancestors = ancestors_of(pyramid.levels, slots)
        is_open = xp.empty(len(slots), np.bool_)
        here().each(_triage, len(slots), pyramid.levels, ancestors, drafts, is_open)
        ancestors = xp.compress(is_open, ancestors, 1)
        if self._shortcut and ancestors.size:
            self._shortcut.draft(pyramid, ancestors, drafts)
            is_open = self._shortcut.needs_network(pyramid.levels[0], ancestors, drafts, policy, self._version > 1)
            ancestors = xp.compress(is_open, ancestors, 1)
        if ancestors.size:
            self._network.draft(pyramid, ancestors, drafts)


class _Progress:
    """Reports so many `steps` as so many `points`."""

    def __init__(self, advance: Advance, points: int, steps: int) -> None:
        self._advance = advance
        self._points = points
        self._steps = steps
        self._steps_done = 0
        self._points_done = 0

    def advance(self, steps: int) -> None:
        self._steps_done += steps
        self._report(self._points * self._steps_done // max(self._steps, 1))

    def finish(self) -> None:
        self._report(self._points)

    def _report(self, points_done: int) -> None:
        self._advance(points_done - self._points_done)
        self._points_done = points_done


def _in_jobs(work: Callable[[Slots], None], slots: Slots, advance: Advance) -> None:
    def job(span: slice) -> int:
        work(slots[span])
        return len(slots[span])

    for done in here().map(job, spans(len(slots), _BATCHES_IN_A_JOB * batch_size())):
        advance(done)


def _with_neighbours(finest: Level, slots: Slots) -> Slots:
    xp = here().xp
    if len(slots) == len(finest.hashes):
        return slots
    is_needed = xp.zeros(len(finest.hashes), np.bool_)
    here().each(_mark_neighbours, len(slots), finest.neighbours, slots, is_needed)
    return xp.flatnonzero(is_needed).astype(np.int32)


@per_item
def _mark_neighbours(i: int, _: Scratch, neighbours: Int32s, slots: Slots, is_needed: Bools) -> None:
    for j in range(NEIGHBOURS):
        is_needed[np.uint32(neighbours[np.uint32(slots[i]), j])] = True


@per_item
def _triage(i: int, _: Scratch, levels: Levels, ancestors: Int32s, drafts: Float32s, needs_network: Bools) -> None:
    """A line has no normal; on a perfect plane the fit is exact, which no network is."""
    aspect = F(0)
    thickness = F(0)
    for level in range(LEVELS):
        plane = levels[level].planes[ancestors[level, i]]
        aspect = max(aspect, plane[ASPECT])
        if level < _FLAT_LEVELS:
            thickness = max(thickness, plane[THICKNESS])
    is_surface = aspect * aspect > LINE
    needs_network[i] = is_surface and thickness >= _FLAT
    if is_surface and thickness < _FLAT:
        for axis in range(3):
            drafts[ancestors[0, i], axis] = levels[1].planes[ancestors[1, i], SMOOTH + axis]
