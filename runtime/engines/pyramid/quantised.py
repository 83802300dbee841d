"""The network in 8-bit integers, for x86 processors. One kernel takes sixteen points from the levels to their drafts.

It follows `training.pyramid.network` step by step. Every channel has its own range, which training has measured and
folded into the factors here, so a point's answer does not depend on its batch.
"""

import io
from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Float32s, Int32s, Number
from runtime.compute.byte_lanes import as_bytes, dot_bytes
from runtime.compute.device import Scratch, here, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import WIDTH, counting_from, int_to_float32, load, load_repeated, store, store_columns
from runtime.engines.pyramid.drafts import record
from runtime.engines.pyramid.evidence import Evidence
from runtime.engines.pyramid.fits import NEIGHBOURS
from runtime.engines.pyramid.layers import value_at, vector_at
from runtime.engines.pyramid.levels import LEVELS, Levels, in_whole_lanes
from runtime.engines.pyramid.tokens import (
    BALLOTS,
    FEATURES,
    OUTLOOK_SCRATCH,
    SUMMARY_FEATURES,
    VOTE_FEATURES,
    Outlook,
    Pyramid,
    look_around,
    summary_of,
    token_of,
)
from runtime.geometry.algebra import F, Vector, exponential, plus, scaled

QUANTISED = "network.int8.npz"
OUTPUTS_AT_ONCE = 8
IN_A_WORD = 4
# The last layer's outputs.
NUDGE = 0
LOG_ERROR = 3
SHARES = 4

Four = tuple[Number, Number, Number, Number]


class Scaling(NamedTuple):
    """For each channel: `value * gain + offset`."""

    gains: Float32s
    offsets: Float32s


class Layer(NamedTuple):
    weights: Int32s  # (outputs / 8, inputs / 4, 8) words
    scaling: Scaling  # from its sums to the bytes that the next layer reads, or else to true values


class Network(NamedTuple):
    embed: Layer
    interpret: Layer
    context: Layer
    advise: Layer  # in the units of `mix`
    mix: Layer
    trust: Layer
    weigh: Layer
    reconsider: Layer
    decide: Layer
    # To bytes, from what no layer has made.
    tokens: Scaling
    summary: Scaling
    embedded_sums: Scaling
    informed_sums: Scaling
    ballots: Scaling


def stored_arrays(network: Network) -> dict[str, np.ndarray]:
    """By their names in the file."""
    arrays = {}
    for name, part in zip(Network._fields, network, strict=True):
        if isinstance(part, Layer):
            arrays[f"{name}.weights"] = part.weights
        arrays[name] = np.array(part.scaling if isinstance(part, Layer) else part)
    return arrays


class QuantisedNetwork:
    name = "numba-int8"

    def __init__(self, content: bytes) -> None:
        with np.load(io.BytesIO(content)) as arrays:

            def part(name: str) -> Layer | Scaling:
                scaling = Scaling(*arrays[name])
                return Layer(arrays[f"{name}.weights"], scaling) if f"{name}.weights" in arrays else scaling

            self._network = Network._make(map(part, Network._fields))
        channels = len(self._network.embed.scaling.gains)
        self._scratch = Scratch(floats=_ADVICE + channels, ints=_words_of(self._network).end)

    def draft(self, pyramid: Pyramid, ancestors: Int32s, drafts: Float32s) -> None:
        chains = in_whole_lanes(ancestors)
        here().each(_draft, chains.shape[1], *pyramid, chains, self._network, drafts, scratch=self._scratch)


# Rows of floats in the scratch.
_VOTES = OUTLOOK_SCRATCH.floats  # of each level and node; the rest of a token lasts only until the next is written
_SUMMARY = _VOTES + NEIGHBOURS * BALLOTS * VOTE_FEATURES
_OUTPUTS = _SUMMARY + SUMMARY_FEATURES
_TALLIES = _OUTPUTS + 2 * OUTPUTS_AT_ONCE
_TOTAL_TRUSTS = _TALLIES + BALLOTS * VOTE_FEATURES
_ADVICE = _TOTAL_TRUSTS + BALLOTS
_TOKEN = OUTLOOK_SCRATCH.ints  # and the first row of words


class _Words(NamedTuple):
    """Where rows of words begin in the scratch. What a layer reads lies side by side."""

    for_a_node: int  # how many its channels take, on all levels
    informed: int  # each node's overwrite the embedded channels of the node before
    embedded: int
    embedded_means: int
    summary: int
    readings: int
    context: int
    informed_means: int
    ballots: int
    weighed: int
    reconsidered: int
    end: int


@inline
def _word_count(scaling: Scaling) -> int:
    return len(scaling.gains) // IN_A_WORD


@inline
def _words_of(network: Network) -> _Words:
    for_a_node = _word_count(network.embed.scaling)
    hidden = _word_count(network.context.scaling)
    informed = _TOKEN + FEATURES // IN_A_WORD
    embedded = informed + for_a_node
    embedded_means = embedded + NEIGHBOURS * for_a_node
    summary = embedded_means + for_a_node
    readings = summary + _word_count(network.summary)
    context = readings + _word_count(network.interpret.scaling)
    informed_means = context + hidden
    ballots = informed_means + for_a_node
    weighed = ballots + _word_count(network.ballots)
    of_the_point = embedded_means, summary, readings, context, informed_means, ballots, weighed
    return _Words(for_a_node, informed, embedded, *of_the_point, weighed + hidden, weighed + 2 * hidden)


@inline
def _four_at(values: Float32s, row: int) -> Four:
    return *vector_at(values, row), value_at(values, row + 3)


@inline
def _four_repeated(array: Float32s | Int32s, first: int) -> Four:
    return (
        load_repeated(array, first),
        load_repeated(array, first + 1),
        load_repeated(array, first + 2),
        load_repeated(array, first + 3),
    )


@inline
def _dots(sums: Four, word: Number, weights: Four) -> Four:
    return (
        dot_bytes(sums[0], word, weights[0]),
        dot_bytes(sums[1], word, weights[1]),
        dot_bytes(sums[2], word, weights[2]),
        dot_bytes(sums[3], word, weights[3]),
    )


@inline
def _added(a: Four, b: Four) -> Four:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@inline
def _scaled(four: Four, scaling: Scaling, first: int) -> Four:
    gains = _four_repeated(scaling.gains, first)
    products = four[0] * gains[0], four[1] * gains[1], four[2] * gains[2], four[3] * gains[3]
    return _added(products, _four_repeated(scaling.offsets, first))


@inline
def _as_floats(sums: Four) -> Four:
    return int_to_float32(sums[0]), int_to_float32(sums[1]), int_to_float32(sums[2]), int_to_float32(sums[3])


@inline
def _eight_outputs(layer: Layer, first: int, words: Int32s, source: int) -> tuple[Four, Four]:
    """From the output `first` on, for the inputs from the row `source` on."""
    count = max(layer.weights.shape[1], 1)  # unless LLVM knows that, it converts the sums on every turn of the loop
    zero = counting_from(0) * 0
    low = high = (zero, zero, zero, zero)
    for number in range(count):
        word = load(words, (source + number) * WIDTH)
        corner = first * count + number * OUTPUTS_AT_ONCE
        low = _dots(low, word, _four_repeated(layer.weights, corner))
        high = _dots(high, word, _four_repeated(layer.weights, corner + IN_A_WORD))
    return _scaled(_as_floats(low), layer.scaling, first), _scaled(_as_floats(high), layer.scaling, first + IN_A_WORD)


@inline
def _store_bytes(words: Int32s, target: int, first: int, low: Four, high: Four) -> None:
    """A byte cannot be negative, and so this rectifies too."""
    store_columns(words, (target + (first >> 2)) * WIDTH, WIDTH, (as_bytes(low), as_bytes(high)))


@inline
def _to_bytes(layer: Layer, words: Int32s, source: int, target: int) -> None:
    for first in range(0, len(layer.scaling.gains), OUTPUTS_AT_ONCE):
        low, high = _eight_outputs(layer, first, words, source)
        _store_bytes(words, target, first, low, high)


@inline
def _to_floats(layer: Layer, scratch: Scratch, source: int, target: int) -> None:
    for first in range(0, len(layer.scaling.gains), OUTPUTS_AT_ONCE):
        low, high = _eight_outputs(layer, first, scratch.ints, source)
        store_columns(scratch.floats, (target + first) * WIDTH, WIDTH, low + high)


@inline
def _quantise(scaling: Scaling, first: int, count: int, scratch: Scratch, source: int, target: int) -> None:
    """`count` rows of floats, with the scaling's channels from `first` on."""
    for word in range(count // IN_A_WORD):
        four = _scaled(_four_at(scratch.floats, source + IN_A_WORD * word), scaling, first + IN_A_WORD * word)
        store(scratch.ints, (target + word) * WIDTH, as_bytes(four))


@inline
def _pool(scaling: Scaling, words: Int32s, source: int, target: int) -> None:
    count = _word_count(scaling)
    zero = counting_from(0) * 0
    each_byte = zero + 1, zero + (1 << 8), zero + (1 << 16), zero + (1 << 24)
    for word in range(count):
        sums = (zero, zero, zero, zero)
        for j in range(NEIGHBOURS):
            sums = _dots(sums, load(words, (source + j * count + word) * WIDTH), each_byte)
        store(words, (target + word) * WIDTH, as_bytes(_scaled(_as_floats(sums), scaling, IN_A_WORD * word)))


@inline
def _votes_row(level: int, j: int) -> int:
    return _VOTES + (level * NEIGHBOURS + j) * 2 * VOTE_FEATURES


@inline
def _embed(levels: Levels, outlook: Outlook, network: Network, scratch: Scratch, rows: _Words) -> None:
    width = IN_A_WORD * rows.for_a_node // LEVELS
    for level in range(LEVELS):
        for j in range(NEIGHBOURS):
            token = token_of(levels, outlook, scratch, level, j)
            store_columns(scratch.floats, _votes_row(level, j) * WIDTH, WIDTH, token)
            _quantise(network.tokens, level * FEATURES, FEATURES, scratch, _votes_row(level, j), _TOKEN)
            for first in range(level * width, (level + 1) * width, OUTPUTS_AT_ONCE):
                low, high = _eight_outputs(network.embed, first, scratch.ints, _TOKEN)
                _store_bytes(scratch.ints, rows.embedded + j * rows.for_a_node, first, low, high)


@inline
def _inform(mix: Layer, scratch: Scratch, rows: _Words, j: int) -> None:
    words = rows.for_a_node // LEVELS
    for level in range(LEVELS):
        source = rows.embedded + j * rows.for_a_node + level * words
        for first in range(level * words * IN_A_WORD, (level + 1) * words * IN_A_WORD, OUTPUTS_AT_ONCE):
            low, high = _eight_outputs(mix, first, scratch.ints, source)
            low = _added(low, _four_at(scratch.floats, _ADVICE + first))
            high = _added(high, _four_at(scratch.floats, _ADVICE + first + IN_A_WORD))
            _store_bytes(scratch.ints, rows.informed + j * rows.for_a_node, first, low, high)


@inline
def _count_votes(values: Float32s, j: int) -> None:
    """Those of each level's j-th node, whose trusts are in the outputs."""
    for ballot in range(BALLOTS):
        trust = exponential(min(max(value_at(values, _OUTPUTS + ballot), F(-30)), F(30)))
        store(values, (_TOTAL_TRUSTS + ballot) * WIDTH, value_at(values, _TOTAL_TRUSTS + ballot) + trust)
        vote = _votes_row(ballot // 2, j) + ballot % 2 * VOTE_FEATURES
        for feature in range(VOTE_FEATURES):
            tally = _TALLIES + ballot * VOTE_FEATURES + feature
            store(values, tally * WIDTH, value_at(values, tally) + trust * value_at(values, vote + feature))


@inline
def _hold_ballots(network: Network, scratch: Scratch, rows: _Words) -> None:
    values = scratch.floats
    for row in range(_TALLIES, _ADVICE):
        store(values, row * WIDTH, F(0))
    for j in range(NEIGHBOURS):
        _inform(network.mix, scratch, rows, j)
        _to_floats(network.trust, scratch, rows.informed + j * rows.for_a_node, _OUTPUTS)
        _count_votes(values, j)
    for ballot in range(BALLOTS):
        share = F(1) / value_at(values, _TOTAL_TRUSTS + ballot)
        for row in range(_TALLIES + ballot * VOTE_FEATURES, _TALLIES + (ballot + 1) * VOTE_FEATURES):
            store(values, row * WIDTH, value_at(values, row) * share)


@inline
def _normal(values: Float32s) -> Vector:
    """The ballots, weighted by the softmax of their shares, and nudged."""
    greatest = value_at(values, _OUTPUTS + SHARES)
    for ballot in range(1, BALLOTS):
        greatest = max(greatest, value_at(values, _OUTPUTS + SHARES + ballot))
    total = greatest * F(0)
    normal = (total, total, total)
    for ballot in range(BALLOTS):
        share = exponential(value_at(values, _OUTPUTS + SHARES + ballot) - greatest)
        normal = plus(normal, vector_at(values, _TALLIES + ballot * VOTE_FEATURES), share)
        total += share
    return plus(scaled(normal, F(1) / total), vector_at(values, _OUTPUTS + NUDGE), F(1))


@per_lanes
def _draft(
    start: int, scratch: Scratch, levels: Levels, evidence: Evidence, chains: Int32s, network: Network, drafts: Float32s
) -> None:
    rows = _words_of(network)
    words = scratch.ints
    outlook = look_around(levels, chains, start, scratch)
    _embed(levels, outlook, network, scratch, rows)
    _pool(network.embedded_sums, words, rows.embedded, rows.embedded_means)
    store_columns(scratch.floats, _SUMMARY * WIDTH, WIDTH, summary_of(evidence, chains, start, outlook, scratch))
    _quantise(network.summary, 0, SUMMARY_FEATURES, scratch, _SUMMARY, rows.summary)
    _to_bytes(network.interpret, words, rows.summary, rows.readings)
    _to_bytes(network.context, words, rows.embedded_means, rows.context)

    _to_floats(network.advise, scratch, rows.context, _ADVICE)
    _hold_ballots(network, scratch, rows)
    _pool(network.informed_sums, words, rows.informed, rows.informed_means)
    _quantise(network.ballots, 0, BALLOTS * VOTE_FEATURES, scratch, _TALLIES, rows.ballots)

    _to_bytes(network.weigh, words, rows.context, rows.weighed)
    _to_bytes(network.reconsider, words, rows.weighed, rows.reconsidered)
    _to_floats(network.decide, scratch, rows.reconsidered, _OUTPUTS)
    error = exponential(value_at(scratch.floats, _OUTPUTS + LOG_ERROR))
    record(drafts, load(chains, start), outlook.frame, _normal(scratch.floats), error, error * F(0))
