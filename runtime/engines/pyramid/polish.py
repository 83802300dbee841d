"""The last step: a tiny network moves each point's draft towards those of the neighbours on its own surface.

That averages away the lottery of the levels, and hands the network's answers on to points that only the shortcut has
seen. The polish reads nothing but lengths and angles, so it needs no frame.
"""

import math
from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Float32s, Int32s, Slots
from runtime.compute.device import Scratch, here, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import WIDTH, load, load_half_rows, load_rows, scatter_rows, store, store_columns, where
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.drafts import DOUBT
from runtime.engines.pyramid.evidence import TEXTURE_LEVEL, Evidence, length_of, texture_features
from runtime.engines.pyramid.fits import NEIGHBOURS, load_planes, offset, squashed
from runtime.engines.pyramid.layers import (
    LINEAR,
    RECTIFIED,
    SUMS_AT_ONCE,
    dense,
    nine_sums,
    uploaded_layers,
    value_at,
    vector_at,
)
from runtime.engines.pyramid.levels import Levels, ancestors_of, in_whole_lanes
from runtime.engines.pyramid.tokens import Pyramid, shape_of
from runtime.geometry.algebra import TINY, F, Number, Vector, dot, either, plus, scaled, signed_like

POLISH = "polish.npz"
ADVISERS = NEIGHBOURS - 1
FITS = 3
"""Planes towards which a draft may move too: the point's smooth and sharp ones, and its parent's smooth one."""
ADVISER_FEATURES = 9
OWN_FEATURES = 25 + ADVISER_FEATURES

# What is known of a point, in rows. A *turn* leads from its draft to another normal.
DRAFT = 0
ERROR = 3  # the mean of its own and its neighbours'
FIT_TURNS = 4
OWN = FIT_TURNS + 3 * FITS
FIRST_ADVISER = OWN + OWN_FEATURES
ADVISER_ROWS = 3 + ADVISER_FEATURES  # each one's turn, then its features
KNOWN_ROWS = FIRST_ADVISER + ADVISERS * ADVISER_ROWS

# The outputs of the second layer, of which the last ones are added to each adviser's hidden channels.
FIT_SHARES = 0
ERROR_FACTOR = FITS
ADVICE = SUMS_AT_ONCE
LEAST_ERROR_FACTOR = F(0.2)
FIRST_TRUST = F(0.3)

_WIDEST_FIT_TURN = F(0.6)
_ALONG_MEAN_FEATURE = ADVISER_FEATURES - 1


class Layers(NamedTuple):
    first: Float32s
    second: Float32s
    adviser: Float32s
    say: Float32s  # (hidden channels of an adviser, 2): to its trust, which is shared out, and its share, which is not


class Polish:
    def __init__(self, content: bytes) -> None:
        self._layers = Layers(*uploaded_layers(content, Layers._fields))
        rows = KNOWN_ROWS + self._layers.first.shape[1] + self._layers.second.shape[1]
        self._scratch = Scratch(floats=rows, ints=NEIGHBOURS)

    def predict(self, pyramid: Pyramid, slots: Slots, drafts: Float32s, out: Float32s) -> None:
        """The drafts of the points' neighbours must be ready too."""
        chains = in_whole_lanes(ancestors_of(pyramid.levels, slots))
        here().each(_polish, chains.shape[1], *pyramid, chains, drafts, self._layers, out, scratch=self._scratch)


def known_to_the_polish(pyramid: Pyramid, slots: Slots, drafts: Float32s) -> Float32s:
    """(points, KNOWN_ROWS), to train on."""
    chains = in_whole_lanes(ancestors_of(pyramid.levels, slots))
    known = here().xp.empty((KNOWN_ROWS, chains.shape[1]), F)
    here().each(_copy_known, chains.shape[1], *pyramid, chains, drafts, known, scratch=Scratch(KNOWN_ROWS, NEIGHBOURS))
    return known.T[: len(slots)]


@inline
def _turn(draft: Vector, other: Vector) -> Vector:
    """None where the other has no normal."""
    has_normal = where(dot(other, other) > F(0.5), F(1), draft[0] * F(0))
    return plus(signed_like(other, dot(other, draft)), draft, -has_normal)


@inline
def _turn_to_fit(draft: Vector, fit: Vector) -> Vector:
    """It fades out as it grows. Where the network has overruled a fit, it knew more than the polish does."""
    turn = _turn(draft, fit)
    return scaled(turn, max(F(1) - dot(turn, turn) / (_WIDEST_FIT_TURN * _WIDEST_FIT_TURN), F(0)))


@inline
def _spread(value: Number, knee: float) -> Number:
    """From any size, to between -1 and 2."""
    return squashed(value, F(knee)) * F(3) - F(1)


@inline
def _hear_advisers(levels: Levels, lists: Int32s, drafts: Float32s, known: Float32s) -> tuple[Vector, Number]:
    """Write their rows, all but the last feature. Returns the sums of their turns and of their errors."""
    planes = levels[0].planes
    point = load_planes(planes, load(lists, 0))
    draft = vector_at(known, DRAFT)
    to_smooth = vector_at(known, FIT_TURNS)
    to_smooth = scaled(to_smooth, F(1) / (length_of(to_smooth) + F(1e-3)))
    shrink = F(1) / length_of(offset(load_half_rows(planes, load(lists, ADVISERS * WIDTH)), point.position))
    errors = shrink * F(0)
    turns = (errors, errors, errors)
    for adviser in range(ADVISERS):
        slots = load(lists, (adviser + 1) * WIDTH)
        at = scaled(offset(load_half_rows(planes, slots), point.position), shrink)
        its = load_half_rows(drafts, slots)
        turn = _turn(draft, its[:RAW_ERROR])
        size = length_of(turn)
        height = dot(at, draft)
        miss = height + dot(at, turn)  # by which the adviser's plane passes the point
        features = (
            _spread(size, 0.15),
            _spread(abs(height), 0.05),
            _spread(abs(miss), 0.05),
            _spread(its[RAW_ERROR], 0.15),
            _spread(its[DOUBT], 1),
            _spread(abs(height + miss), 0.05),  # which is 0 on any arc
            dot(at, at) * F(3) - F(1.5),
            dot(turn, to_smooth) / (size + F(1e-3)),
        )
        store_columns(known, (FIRST_ADVISER + adviser * ADVISER_ROWS) * WIDTH, WIDTH, turn + features)
        turns = plus(turns, turn, F(1))
        errors += its[RAW_ERROR]
    return turns, errors


@inline
def _gather(levels: Levels, evidence: Evidence, chains: Int32s, start: int, drafts: Float32s, scratch: Scratch) -> None:
    """Leave what is known of some points in the scratch."""
    known = scratch.floats
    size = chains.shape[1]
    slots = load(chains, start)
    store_columns(scratch.ints, 0, WIDTH, load_rows(levels[0].neighbours, slots))
    own = load_half_rows(drafts, slots)
    draft = own[:RAW_ERROR]
    point = load_planes(levels[0].planes, slots)
    to_smooth = _turn_to_fit(draft, point.smooth)
    to_sharp = _turn_to_fit(draft, point.sharp)
    to_parent = _turn_to_fit(draft, load_planes(levels[1].planes, load(chains, size + start)).smooth)
    store_columns(known, DRAFT * WIDTH, WIDTH, draft)
    store_columns(known, FIT_TURNS * WIDTH, WIDTH, to_smooth + to_sharp + to_parent)

    turns, errors = _hear_advisers(levels, scratch.ints, drafts, known)
    store(known, ERROR * WIDTH, F(0.5) * own[RAW_ERROR] + F(0.5 / ADVISERS) * errors)
    mean_turn = length_of(turns) * F(1 / ADVISERS)
    for adviser in range(ADVISERS):
        row = FIRST_ADVISER + adviser * ADVISER_ROWS
        along_mean = dot(vector_at(known, row), turns) * F(1 / ADVISERS) / (mean_turn * mean_turn + F(1e-6))
        store(known, (row + 3 + _ALONG_MEAN_FEATURE) * WIDTH, squashed(along_mean, F(1)) * F(2))

    for feature in range(ADVISER_FEATURES):
        total = errors * F(0)
        for adviser in range(ADVISERS):
            total += value_at(known, FIRST_ADVISER + adviser * ADVISER_ROWS + 3 + feature)
        store(known, (OWN + feature) * WIDTH, total * F(1 / ADVISERS))
    state = _spread(own[RAW_ERROR], 0.15), _spread(own[DOUBT], 1), _spread(mean_turn, 0.1)
    fits = _spread(length_of(to_smooth), 0.15), _spread(length_of(to_sharp), 0.15), _spread(length_of(to_parent), 0.15)
    textures = texture_features(evidence, load(chains, TEXTURE_LEVEL * size + start))
    store_columns(known, (OWN + ADVISER_FEATURES) * WIDTH, WIDTH, state + fits + shape_of(point) + textures)


@per_lanes
def _copy_known(
    start: int, scratch: Scratch, levels: Levels, evidence: Evidence, chains: Int32s, drafts: Float32s, known: Float32s
) -> None:
    _gather(levels, evidence, chains, start, drafts, scratch)
    for row in range(KNOWN_ROWS):
        store(known, row * chains.shape[1] + start, value_at(scratch.floats, row))


@inline
def _advised_turn(layers: Layers, values: Float32s, advice: int) -> Vector:
    zero = value_at(values, advice) * F(0)
    total_trust = zero + F(1)  # the point's trust in itself
    trusted = shared = (zero, zero, zero)
    for adviser in range(ADVISERS):
        row = FIRST_ADVISER + adviser * ADVISER_ROWS
        trust = zero + FIRST_TRUST
        share = zero
        for first in range(0, len(layers.say), SUMS_AT_ONCE):
            for column, total in enumerate(nine_sums(layers.adviser, first, values, row + 3)):
                channel = max(total + value_at(values, advice + first + column), zero)
                trust += channel * layers.say[np.uint64(first + column), 0]
                share += channel * layers.say[np.uint64(first + column), 1]
        trust = max(trust, zero) * max(trust, zero)
        total_trust += trust
        trusted = plus(trusted, vector_at(values, row), trust)
        shared = plus(shared, vector_at(values, row), share)
    return plus(scaled(shared, F(1 / ADVISERS)), trusted, F(1) / total_trust)


@per_lanes
def _polish(
    start: int,
    scratch: Scratch,
    levels: Levels,
    evidence: Evidence,
    chains: Int32s,
    drafts: Float32s,
    layers: Layers,
    out: Float32s,
) -> None:
    values = scratch.floats
    _gather(levels, evidence, chains, start, drafts, scratch)
    outputs = KNOWN_ROWS + layers.first.shape[1]
    dense(layers.first, values, OWN, KNOWN_ROWS, RECTIFIED)
    dense(layers.second, values, KNOWN_ROWS, outputs, LINEAR)

    draft = vector_at(values, DRAFT)
    normal = plus(draft, _advised_turn(layers, values, outputs + ADVICE), F(1))
    for fit in range(FITS):
        normal = plus(normal, vector_at(values, FIT_TURNS + 3 * fit), value_at(values, outputs + FIT_SHARES + fit))
    normal = scaled(normal, F(1) / math.sqrt(dot(normal, normal) + TINY))
    error = value_at(values, ERROR) * max(value_at(values, outputs + ERROR_FACTOR), LEAST_ERROR_FACTOR)

    slots = load(chains, start)
    is_inexact = load_half_rows(drafts, slots)[RAW_ERROR] > F(0)  # a perfect plane stays so, and so does no normal
    x, y, z = either(is_inexact, normal, draft)
    scatter_rows(out, slots, (x, y, z, where(is_inexact, error, F(0))))
