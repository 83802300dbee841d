"""Dense layers inside a kernel, for networks too small to repay a call to a back end.

A layer's weights have a row for every input, and a last one for the bias. Its inputs and outputs are rows of lanes.
"""

import io
from collections.abc import Sequence

import numpy as np

from runtime.compute.arrays import Float32s, Number
from runtime.compute.device import here
from runtime.compute.jit import inline
from runtime.compute.lanes import WIDTH, load, store
from runtime.geometry.algebra import F, Vector, plus, scaled

SUMS_AT_ONCE = 9
"""So many keep a core's multipliers busy. Every layer's width is a multiple."""
RECTIFIED = F(0)
LINEAR = F(-1e30)


def uploaded_layers(content: bytes, names: Sequence[str]) -> list[Float32s]:
    """From an .npz file, on the active device."""
    with np.load(io.BytesIO(content)) as arrays:
        return [here().upload(arrays[name].astype(F)) for name in names]


@inline
def _three(weights: Float32s, row: Number, first: int) -> Vector:
    column = np.uint64(first)
    return weights[row, column], weights[row, column + np.uint64(1)], weights[row, column + np.uint64(2)]


@inline
def nine_sums(weights: Float32s, first: int, values: Float32s, source: int) -> tuple[Number, ...]:
    """The outputs from `first` on, for the inputs from the row `source` on."""
    inputs = np.uint64(len(weights) - 1)
    one = load(values, source * WIDTH) * F(0) + F(1)
    low = scaled(_three(weights, inputs, first), one)
    middle = scaled(_three(weights, inputs, first + 3), one)
    high = scaled(_three(weights, inputs, first + 6), one)
    for row in range(inputs):
        value = load(values, (source + np.int64(row)) * WIDTH)
        low = plus(low, _three(weights, row, first), value)
        middle = plus(middle, _three(weights, row, first + 3), value)
        high = plus(high, _three(weights, row, first + 6), value)
    return low + middle + high


@inline
def dense(weights: Float32s, values: Float32s, source: int, target: int, floor: Number) -> None:
    """`floor` is RECTIFIED or LINEAR."""
    for first in range(0, weights.shape[1], SUMS_AT_ONCE):
        for column, total in enumerate(nine_sums(weights, first, values, source)):
            store(values, (target + first + column) * WIDTH, max(total, floor))


@inline
def value_at(values: Float32s, row: int) -> Number:
    return load(values, row * WIDTH)


@inline
def vector_at(values: Float32s, row: int) -> Vector:
    return value_at(values, row), value_at(values, row + 1), value_at(values, row + 2)
