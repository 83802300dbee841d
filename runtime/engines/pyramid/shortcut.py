"""A tiny network that answers for a point from its own ancestors, and says whether the full network would do better.

It runs as one kernel, and so leaves the same points to every back end.
"""

from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Int8s, Int32s
from runtime.compute.device import Scratch, here, per_item, per_lanes
from runtime.compute.lanes import WIDTH, load, store_columns
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.drafts import DOUBT, record
from runtime.engines.pyramid.evidence import Evidence
from runtime.engines.pyramid.fits import ASPECT
from runtime.engines.pyramid.layers import LINEAR, RECTIFIED, dense, uploaded_layers, value_at, vector_at
from runtime.engines.pyramid.levels import LEVELS, MIDDLE, Level, Levels, in_whole_lanes
from runtime.engines.pyramid.tokens import (
    FEATURES,
    OUTLOOK_SCRATCH,
    SUMMARY_FEATURES,
    VOTE_FEATURES,
    Pyramid,
    look_around,
    summary_of,
    token_of,
)
from runtime.geometry.algebra import F, exponential, plus

SHORTCUT = "shortcut.npz"
TOKEN_INPUTS = LEVELS * FEATURES
INPUTS = TOKEN_INPUTS + SUMMARY_FEATURES
"""The tokens, then the summary. A file's first layer may stop short of the summary's end."""
OUTPUTS = 18
# Where each kind of output begins.
NUDGE = 0
LOG_ERROR = 3
LOG_DOUBT = 4
VOTES = 5
LEAST_VOTE = F(1e-4)

ASK_IN_DOUBT, ASK_ALWAYS, ASK_FOR_SURFACES = range(3)
"""The policies of a node of the MIDDLE level. The last is for clutter, where ground under trees still goes on."""

_EXACT_LINE = F(0.005)  # of a fit's width over its length
_NO_SURFACE = F(0.4)  # radians of expected error
_INPUTS_ROW = OUTLOOK_SCRATCH.floats  # in the scratch; each layer's results follow those of the layer before


class Layers(NamedTuple):
    first: Float32s
    second: Float32s
    third: Float32s


class Shortcut:
    """A point with a doubt of over 1 goes on to the network."""

    def __init__(self, content: bytes) -> None:
        self._layers = Layers(*uploaded_layers(content, Layers._fields))
        rows = _INPUTS_ROW + INPUTS + sum(layer.shape[1] for layer in self._layers)
        self._scratch = OUTLOOK_SCRATCH._replace(floats=rows)

    def draft(self, pyramid: Pyramid, ancestors: Int32s, drafts: Float32s) -> None:
        chains = in_whole_lanes(ancestors)
        here().each(_draft, chains.shape[1], *pyramid, chains, self._layers, drafts, scratch=self._scratch)

    def needs_network(
        self, finest: Level, ancestors: Int32s, drafts: Float32s, policy: Int8s, doubts_lines: bool
    ) -> Bools:
        """Of points that it has drafted. Only the network tells an exact profile from a streak of noise."""
        is_open = here().xp.empty(ancestors.shape[1], np.bool_)
        least_aspect = _EXACT_LINE if doubts_lines else F(0)
        here().each(_mark_open, len(is_open), finest.planes, ancestors, drafts, policy, least_aspect, is_open)
        return is_open


@per_item
def _mark_open(
    i: int, _: Scratch, planes: Float32s, chains: Int32s, drafts: Float32s, policy: Int8s, line: F, is_open: Bools
) -> None:
    slot = np.uint32(chains[0, i])
    asks = policy[np.uint32(chains[MIDDLE, i])]
    is_worth_it = (asks != ASK_FOR_SURFACES) | (drafts[slot, RAW_ERROR] <= _NO_SURFACE)
    is_in_doubt = (drafts[slot, DOUBT] > F(1)) & is_worth_it
    is_open[i] = is_in_doubt | (asks == ASK_ALWAYS) | (planes[slot, ASPECT] < line)


@per_lanes
def _draft(
    start: int, scratch: Scratch, levels: Levels, evidence: Evidence, chains: Int32s, layers: Layers, drafts: Float32s
) -> None:
    values = scratch.floats
    outlook = look_around(levels, chains, start, scratch)
    for level in range(LEVELS):
        token = token_of(levels, outlook, scratch, level, 0)
        store_columns(values, (_INPUTS_ROW + level * FEATURES) * WIDTH, WIDTH, token)
    summary = summary_of(evidence, chains, start, outlook, scratch)
    store_columns(values, (_INPUTS_ROW + TOKEN_INPUTS) * WIDTH, WIDTH, summary)

    source = _INPUTS_ROW
    target = _INPUTS_ROW + INPUTS
    for number in range(3):  # as a loop, the layer is compiled once
        dense(layers[number], values, source, target, RECTIFIED if number < 2 else LINEAR)
        source = target
        target += layers[number].shape[1]
    outputs = source

    total_weight = value_at(values, outputs) * F(0)
    tally = (total_weight, total_weight, total_weight)
    for vote in range(2 * LEVELS):
        strength = max(value_at(values, outputs + VOTES + vote), F(0))
        weight = strength * strength + LEAST_VOTE
        feature = vote // 2 * FEATURES + vote % 2 * VOTE_FEATURES
        tally = plus(tally, vector_at(values, _INPUTS_ROW + feature), weight)
        total_weight += weight
    normal = plus(vector_at(values, outputs + NUDGE), tally, F(1) / total_weight)
    error = exponential(value_at(values, outputs + LOG_ERROR))
    doubt = exponential(value_at(values, outputs + LOG_DOUBT))
    record(drafts, load(chains, start), outlook.frame, normal, error, doubt)
