"""Turns the bodies that the CPU runs into CUDA kernels. A thread is a single lane."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING

import numpy as np

from runtime.compute import lanes
from runtime.compute.arrays import Array, Number
from runtime.compute.device import Scratch, Work
from runtime.compute.jit import INLINED
from runtime.compute.kernel_cache import keep_on_disk

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 still registers this name, which NumPy 2.5 dropped
    np.row_stack = np.vstack  # type: ignore[attr-defined]

from numba import cuda

if TYPE_CHECKING:  # the simulator has no such class
    from numba.cuda.dispatcher import CUDADispatcher

_LOCAL_BYTES = 2048
"""The driver sets a thread's local arrays aside for every thread that could run, so larger scratch is allocated."""


def _load(array: Array, start: int) -> Number:
    return array.flat[start]


def _store(array: Array, start: int, value: Number) -> None:
    array.flat[start] = value


def _store_columns(array: Array, start: int, stride: int, columns: tuple[Number, ...]) -> None:
    for i in range(len(columns)):
        array.flat[start + i * stride] = columns[i]


def _load_columns(a: Array) -> tuple[Number, ...]:
    return a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15]


def _load_rows(table: Array, row: int) -> tuple[Number, ...]:
    return _load_columns(table[row])


def _load_half_rows(table: Array, row: int) -> tuple[Number, ...]:
    a = table[row]
    return a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]


def _scatter_rows(table: Array, row: int, columns: tuple[Number, ...]) -> None:
    for i in range(len(columns)):
        table[row, i] = columns[i]


def _store_rows(table: Array, row: int, columns: tuple[Number, ...]) -> None:
    _store_columns(table, row * len(columns), 1, columns)


def _counting_from(start: int) -> Number:
    return np.int32(start)


def _to_float32(value: Number) -> Number:
    return np.float32(value)


def _float32_bits(value: Number) -> Number:
    return np.float32(value).view(np.int32)


def _bits_as_float32(bits: Number) -> Number:
    return np.int32(bits).view(np.float32)


_FOR_ONE_LANE: dict[object, Callable[..., object]] = {
    lanes.load: _load,
    lanes.store: _store,
    lanes.store_columns: _store_columns,
    lanes.load_columns: _load_columns,
    lanes.load_rows: _load_rows,
    lanes.load_half_rows: _load_half_rows,
    lanes.scatter_rows: _scatter_rows,
    lanes.store_rows: _store_rows,
    lanes.counting_from: _counting_from,
    lanes.to_float32: _to_float32,
    lanes.float32_bits: _float32_bits,
    lanes.bits_as_float32: _bits_as_float32,
    lanes.where: lanes.where,
}


@cache
def _on_device(function: FunctionType) -> Callable[..., None]:
    """The same code, seeing a lane width of 1, and device versions of all that it calls."""
    namespace = dict(function.__globals__, WIDTH=1)
    for name in function.__code__.co_names:
        callee = namespace.get(name)
        if not callable(callee):
            continue
        callee = _FOR_ONE_LANE.get(callee, callee)
        if callee in INLINED or callee in _FOR_ONE_LANE.values():
            namespace[name] = _on_device(callee)
    return cuda.jit(FunctionType(function.__code__, namespace, argdefs=function.__defaults__), device=True)


def bytes_of(sizes: Scratch) -> int:
    return 4 * sizes.floats + 4 * sizes.ints + 8 * sizes.longs


def is_local(sizes: Scratch) -> bool:
    return bytes_of(sizes) <= _LOCAL_BYTES


def thread_function(work: Work, sizes: Scratch) -> Callable[..., None]:
    """`kernel(first, end, space, arguments)`. `space` has a row of scratch for every thread, unless that is local."""
    body = _on_device(work.body)
    floats, ints, longs = (max(1, size) for size in sizes)

    def with_local_scratch(first: int, end: int, space: Scratch, arguments: tuple[object, ...]) -> None:
        index = first + cuda.grid(1)
        if index < end:
            own = Scratch(
                cuda.local.array(floats, np.float32),
                cuda.local.array(ints, np.int32),
                cuda.local.array(longs, np.int64),
            )
            body(index, own, *arguments)

    def with_given_scratch(first: int, end: int, space: Scratch, arguments: tuple[object, ...]) -> None:
        row = cuda.grid(1)
        if first + row < end:
            body(first + row, Scratch(space.floats[row], space.ints[row], space.longs[row]), *arguments)

    function = with_local_scratch if is_local(sizes) else with_given_scratch
    function.__qualname__ = f"{work.name}_{floats}_{ints}_{longs}"
    return function


@cache
def kernel_of(work: Work, sizes: Scratch) -> "CUDADispatcher":
    from numba.cuda.dispatcher import CUDACache

    compiled = cuda.jit(thread_function(work, sizes))
    keep_on_disk(compiled, CUDACache)
    return compiled
