"""Sixteen numbers that Numba treats as one, so that maths written for one point runs on sixteen at once.

Arithmetic, comparisons, `abs`, `min`, `max`, `math.sqrt` and `where` accept lanes and scalars alike. Everything is
portable LLVM vector code: one instruction with AVX-512, two with AVX2, four with NEON.

Most functions here are intrinsics. A kernel calls one without its first parameter, and with values; the function
itself is given their types, and returns the call's signature and its lowering.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.typing import DTypeLike

from runtime.compute.arrays import Array, Number
from runtime.compute.lane_type import INT32, INT64, WIDTH, Lanes, Values, broadcast, call_llvm, common_lanes, shuffle

Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]]

_HALF = WIDTH // 2
_CACHE_LINE = 64  # bytes
_AVX2_WORDS = 8  # of 32 bits, in a register


def padded(length: int) -> int:
    """Rounded up to a multiple of the width."""
    return (length + WIDTH - 1) // WIDTH * WIDTH


def aligned(size: int, dtype: DTypeLike, allocate: Callable[[int, DTypeLike], Array] = np.zeros) -> Array:
    """An array that starts on a cache line. Lanes that straddle two take twice as long to load."""
    array = allocate(size + WIDTH, dtype)
    bytes_to_next_line = -array.ctypes.data % _CACHE_LINE
    first = bytes_to_next_line // array.itemsize
    return array[first : first + size]


def where(condition: Number, a: Number, b: Number) -> Number:
    """`a` where the condition holds, else `b`. With lanes for the condition, one of the two must be lanes."""
    return a if condition else b


@type_callable(where)
def _type_where(_: Context) -> Callable[..., types.Type]:
    return lambda condition, a, b: common_lanes(a, b) or a


@lower_builtin(where, types.Any, types.Any, types.Any)
def _lower_where(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    result = signature.return_type

    def converted(number: int) -> ir.Value:
        if isinstance(result, Lanes):
            return broadcast(context, builder, values[number], signature.args[number], result)
        return context.cast(builder, values[number], signature.args[number], result)

    return builder.select(values[0], converted(1), converted(2))


class _Memory:
    """Emits loads and stores of lanes at an array's flat indices."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> None:
        self._builder = builder
        self._array = context.make_array(array_type)(context, builder, array)
        self._item = context.get_value_type(array_type.dtype)

    def load(self, index: ir.Value, items: int = WIDTH) -> ir.Value:
        return self._builder.load(self._address(index, ir.VectorType(self._item, items)), align=1)

    def row_starts(self, row_numbers: ir.Value, columns: ir.Value | None = None) -> Values:
        """The flat index of each lane's row in a table. Arithmetic is quicker where the `columns` are a constant."""
        builder = self._builder
        columns = columns or builder.extract_value(self._array.shape, 1)
        rows = (builder.zext(builder.extract_element(row_numbers, INT32(lane)), INT64) for lane in range(WIDTH))
        return [builder.mul(row, columns) for row in rows]

    def store(self, index: ir.Value, vector: ir.Value) -> None:
        self._builder.store(vector, self._address(index, vector.type), align=1)

    def _address(self, index: ir.Value, vector: ir.VectorType) -> ir.Value:
        return self._builder.bitcast(self._builder.gep(self._array.data, [index]), vector.as_pointer())


def _is_contiguous(array: types.Type) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


@intrinsic
def load(_: Context, array: types.Array, start: types.Integer) -> Definition | None:
    """The sixteen items from the flat index `start`. Nothing checks the bounds: arrays are padded instead."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        data, index = values
        return _Memory(context, builder, array, data).load(index)

    return (Lanes(array.dtype)(array, types.intp), lower) if _is_contiguous(array) else None


@intrinsic
def store(_: Context, array: types.Array, start: types.Integer, lanes: types.Type) -> Definition | None:
    """Write sixteen items from the flat index `start`; a scalar is repeated."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        data, index, value = values
        vector = broadcast(context, builder, value, lanes, Lanes(array.dtype))
        _Memory(context, builder, array, data).store(index, vector)

    return (types.none(array, types.intp, lanes), lower) if _is_contiguous(array) else None


@intrinsic
def load_repeated(_: Context, array: types.Array, index: types.Integer) -> Definition | None:
    """The item at a flat index, in every lane."""
    result = Lanes(array.dtype)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        item = _Memory(context, builder, array, values[0]).load(values[1], items=1)
        return shuffle(builder, item, item, [0] * WIDTH)

    return (result(array, types.intp), lower) if _is_contiguous(array) else None


@intrinsic
def load_columns(_: Context, array: types.Array) -> Definition | None:
    """The first sixteen sets of lanes in an array, as a tuple."""
    result = types.UniTuple(Lanes(array.dtype), WIDTH)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        memory = _Memory(context, builder, array, values[0])
        return context.make_tuple(builder, result, [memory.load(INT64(i * WIDTH)) for i in range(WIDTH)])

    return (result(array), lower) if _is_contiguous(array) else None


@intrinsic
def store_columns(
    _: Context, array: types.Array, start: types.Integer, stride: types.Integer, columns: types.BaseTuple
) -> Definition | None:
    """Write each of a tuple of lanes, `stride` items apart, from the flat index `start`."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        data, index, step, vectors = values
        memory = _Memory(context, builder, array, data)
        for vector in cgutils.unpack_tuple(builder, vectors):
            memory.store(index, vector)
            index = builder.add(index, step)

    return (types.none(array, types.intp, types.intp, columns), lower) if _is_contiguous(array) else None


@intrinsic
def load_rows(_: Context, table: types.Array, rows: Lanes) -> Definition | None:
    """The columns of sixteen rows of an (n, 16) table. A transpose is several times quicker than a gather."""
    result = types.UniTuple(Lanes(table.dtype), WIDTH)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        data, row_numbers = values
        memory = _Memory(context, builder, table, data)
        loaded = [memory.load(start) for start in memory.row_starts(row_numbers, INT64(WIDTH))]
        return context.make_tuple(builder, result, _transposed(builder, loaded))

    return (result(table, rows), lower) if _is_contiguous(table) else None


@intrinsic
def load_half_rows(_: Context, table: types.Array, rows: Lanes) -> Definition | None:
    """The first eight columns of sixteen rows of a table."""
    result = types.UniTuple(Lanes(table.dtype), _HALF)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        data, row_numbers = values
        memory = _Memory(context, builder, table, data)
        halves = [memory.load(start, _HALF) for start in memory.row_starts(row_numbers)]
        pairs = [shuffle(builder, halves[lane], halves[lane + _HALF], list(range(WIDTH))) for lane in range(_HALF)]
        return context.make_tuple(builder, result, _transposed(builder, pairs))

    return (result(table, rows), lower) if _is_contiguous(table) else None


@intrinsic
def scatter_rows(_: Context, table: types.Array, rows: Lanes, columns: types.UniTuple) -> Definition | None:
    """Write up to eight columns into the beginnings of sixteen rows of a table."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        data, row_numbers, tuple_of_columns = values
        memory = _Memory(context, builder, table, data)
        vectors = cgutils.unpack_tuple(builder, tuple_of_columns)
        pairs = _transposed(builder, vectors + vectors[:1] * (_HALF - len(vectors)))
        for lane, start in enumerate(memory.row_starts(row_numbers)):
            pair = pairs[lane % _HALF]
            first = lane // _HALF * _HALF
            memory.store(start, shuffle(builder, pair, pair, list(range(first, first + len(vectors)))))

    return (types.none(table, rows, columns), lower) if _is_contiguous(table) else None


@intrinsic
def store_rows(_: Context, table: types.Array, first: types.Integer, columns: types.BaseTuple) -> Definition | None:
    """Write a tuple of sixteen columns into the sixteen rows of an (..., 16) table that begin at `first`."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        data, first_row, vectors = values
        memory = _Memory(context, builder, table, data)
        corner = builder.mul(first_row, INT64(WIDTH))
        for number, row in enumerate(_transposed(builder, cgutils.unpack_tuple(builder, vectors))):
            memory.store(builder.add(corner, INT64(number * WIDTH)), row)

    return (types.none(table, types.intp, columns), lower) if _is_contiguous(table) else None


def _transposed(builder: ir.IRBuilder, rows: Values) -> Values:
    """Each round swaps the off-diagonal blocks of one size. Eight rows are two squares, side by side."""
    for size in (1, 2, 4, 8) if len(rows) == WIDTH else (1, 2, 4):
        upper_order = [WIDTH + lane - size if lane & size else lane for lane in range(WIDTH)]
        lower_order = [WIDTH + lane if lane & size else lane + size for lane in range(WIDTH)]
        rows = [
            shuffle(builder, rows[row & ~size], rows[row | size], lower_order if row & size else upper_order)
            for row in range(len(rows))
        ]
    return rows


@intrinsic
def counting_from(_: Context, start: types.Integer) -> Definition:
    """The int32 lanes start, start + 1, ..."""
    result = Lanes(types.int32)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        steps = ir.Constant(context.get_value_type(result), list(range(WIDTH)))
        return builder.add(broadcast(context, builder, values[0], start, result), steps)

    return result(start), lower


@intrinsic
def count(_: Context, mask: Lanes) -> Definition:
    """How many lanes are true."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.ctpop(_as_bits(builder, values[0]))

    return types.int64(mask), lower


def _as_bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), INT64)


@intrinsic
def append(_: Context, array: types.Array, start: types.Integer, lanes: Lanes, mask: Lanes) -> Definition | None:
    """Write the lanes where the mask is true from the flat index `start`. The rest of the sixteen items are spoilt."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        data, index, vector, is_kept = values
        memory = _Memory(context, builder, array, data)
        _triple, _model, features = context.codegen().magic_tuple()
        has_avx512 = "+avx512f" in features.split(",")
        has_avx2 = "+avx2" in features.split(",")
        # A register at a time: LLVM's own splitting of a wider compress makes misaligned stores, which crash.
        if has_avx512:
            lanes_at_once = 512 // array.dtype.bitwidth
        elif has_avx2:
            lanes_at_once = 256 // array.dtype.bitwidth
        else:
            lanes_at_once = 1
        for first in range(0, WIDTH, lanes_at_once):
            these = list(range(first, first + lanes_at_once))
            piece = shuffle(builder, vector, vector, these)
            keep = shuffle(builder, is_kept, is_kept, these)
            if has_avx512:
                piece = call_llvm(builder, "experimental.vector.compress", piece, keep, ir.Constant(piece.type, None))
            elif has_avx2:
                piece = _compressed_by_avx2(context, builder, piece, keep)
            memory.store(index, piece)
            index = builder.add(index, builder.ctpop(_as_bits(builder, keep)))

    return (types.none(array, types.intp, lanes, mask), lower) if _is_contiguous(array) else None


def _compressed_by_avx2(context: BaseContext, builder: ir.IRBuilder, piece: ir.Value, mask: ir.Value) -> ir.Value:
    """AVX2 cannot compress a register, but it can permute its words in an order that is looked up by the mask."""
    lane_count = mask.type.count
    every_mask = np.arange(1 << lane_count)
    lane_of_word = np.arange(_AVX2_WORDS) * lane_count // _AVX2_WORDS
    is_kept = (every_mask[:, None] >> lane_of_word) & 1
    orders = np.argsort(-is_kept, kind="stable").astype(np.int32)
    table = context.insert_unique_const(builder.module, f"pack{lane_count}", cgutils.make_bytearray(orders.tobytes()))

    words = ir.VectorType(INT32, _AVX2_WORDS)
    order = builder.load(builder.gep(builder.bitcast(table, words.as_pointer()), [_as_bits(builder, mask)]), align=1)
    permute_type = ir.FunctionType(words, [words, words])
    permute = cgutils.get_or_insert_function(builder.module, permute_type, "llvm.x86.avx2.permd")
    return builder.bitcast(builder.call(permute, [builder.bitcast(piece, words), order]), piece.type)


def _conversion(instruction: str, dtype: types.Type) -> Callable[[Number], Number]:
    def convert(_: Context, lanes: Lanes) -> Definition:
        def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            return getattr(builder, instruction)(values[0], context.get_value_type(Lanes(dtype)))

        return Lanes(dtype)(lanes), lower

    return intrinsic(convert)


to_float32 = _conversion("fptrunc", types.float32)
int_to_float32 = _conversion("sitofp", types.float32)
bits_as_float32 = _conversion("bitcast", types.float32)
float32_bits = _conversion("bitcast", types.int32)
