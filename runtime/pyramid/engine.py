"""The `pyramid` engine."""

import math
from typing import Any

import numpy as np

from runtime.backends import Backend
from runtime.device import Array, here, per_item
from runtime.engine import DOUBT, Advance
from runtime.geometry import LINE, TINY, F, dot, scaled
from runtime.jit import spans
from runtime.pyramid.fits import ASPECT, SMOOTH, THICKNESS
from runtime.pyramid.levels import LEVELS, Level, build_levels
from runtime.pyramid.tokens import BATCH, ancestors_of, describe
from runtime.tree import Tree

MOST_IN_A_BATCH = 1 << 15
BYTES_IN_A_BATCH = 50_000  # for each point: its tokens, and the network's activations
_FLAT = F(2e-3)  # of a fit's thickness over its width
_FLAT_LEVELS = 4


class PyramidEngine:
    support = 50_000
    bytes_per_point = 330
    seconds_per_point = 5e-6

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def predict(self, tree: Tree, slots: Array, out: Array, advance: Advance) -> None:
        levels, batch = build_levels(tree), here().batch_size(BATCH, MOST_IN_A_BATCH, BYTES_IN_A_BATCH)
        for done in here().map(
            lambda span: self._predict(levels, slots[span], batch, out), spans(len(slots), 64 * batch)
        ):
            advance(done)

    def _predict(self, levels: tuple[Level, ...], slots: Array, batch: int, out: Array) -> int:
        xp, ancestors = here().xp, ancestors_of(levels, slots)
        needs_network = xp.empty(len(slots), np.bool_)
        here().each(_triage, len(slots), levels, ancestors, out, needs_network)
        ancestors, frames, answers = ancestors[:, needs_network], [], []
        for span in spans(ancestors.shape[1], batch):
            patches = describe(levels, ancestors[:, span])
            frames.append(patches.frames)
            answers.append(self._backend(patches.tokens, patches.summary))
        if answers:
            local, doubt = (xp.concatenate(each) for each in zip(*answers, strict=True))
            here().each(
                _finish,
                ancestors.shape[1],
                xp.ascontiguousarray(ancestors[0]),
                xp.concatenate(frames, 2),
                local,
                doubt,
                out,
            )
        return len(slots)


@per_item
def _triage(i: int, _: Any, levels: Any, ancestors: Any, out: Any, needs_network: Any) -> None:
    """A line has no normal; on a perfect plane the fit is exact, which no network is."""
    aspect, thickness = F(0), F(0)
    for level in range(LEVELS):
        plane = levels[level].planes[ancestors[level, i]]
        aspect, thickness = max(aspect, plane[ASPECT]), max(thickness, plane[THICKNESS] * F(level < _FLAT_LEVELS))
    is_surface = aspect * aspect > LINE
    needs_network[i] = is_surface and thickness >= _FLAT
    if is_surface and thickness < _FLAT:
        for axis in range(3):
            out[ancestors[0, i], axis] = levels[1].planes[ancestors[1, i], SMOOTH + axis]


@per_item
def _finish(i: int, _: Any, slots: Any, frames: Any, local: Any, doubt: Any, out: Any) -> None:
    answer = local[i, 0], local[i, 1], local[i, 2]
    answer = scaled(answer, F(1) / math.sqrt(dot(answer, answer) + TINY))
    for axis in range(3):
        out[slots[i], axis] = dot(answer, (frames[0, axis, i], frames[1, axis, i], frames[2, axis, i]))
    out[slots[i], DOUBT] = doubt[i]
