"""Lanes of 32-bit words that hold four bytes each, which x86 multiplies up to four times as fast as floats.

With or without VNNI the sums are the same, provided that `MOST_IN_A_PAIR` is kept.
"""

from functools import cache

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from runtime.compute.lane_type import INT32, WIDTH, Lanes, Values, shuffle
from runtime.compute.lanes import Definition

MOST_IN_A_PAIR = 128
"""Of the sum of a word's first two weights, or of its last two. AVX2 adds their products in 16 bits."""

_WORDS = Lanes(types.int32)
_BYTE = ir.IntType(8)
_SHORT = ir.IntType(16)


@cache
def _features() -> frozenset[str]:
    _triple, _model, features = cpu_target.target_context.codegen().magic_tuple()
    return frozenset(each[1:] for each in features.split(",") if each.startswith("+"))


def has_byte_lanes() -> bool:
    """Whether kernels for this processor may call the functions below."""
    return "avx2" in _features()


@intrinsic
def dot_bytes(_: Context, sums: Lanes, values: Lanes, weights: Lanes) -> Definition:
    """Add to each of `sums` the four products of a word's unsigned `values` and its signed `weights`."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        registers = zip(*(_in_registers(builder, each) for each in arguments), strict=True)
        return _joined(builder, [_dot(builder, *each) for each in registers])

    return _WORDS(sums, values, weights), lower


@intrinsic
def as_bytes(_: Context, four: types.UniTuple) -> Definition:
    """The words that hold four sets of float32 lanes, each rounded and held between 0 and 255."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        floats = cgutils.unpack_tuple(builder, arguments[0])
        registers = zip(*(_in_registers(builder, each) for each in floats), strict=True)
        return _joined(builder, [_packed(builder, each) for each in registers])

    return _WORDS(four), lower


def _in_registers(builder: ir.IRBuilder, lanes: ir.Value) -> Values:
    if "avx512bw" in _features():
        return [lanes]
    half = WIDTH // 2
    return [shuffle(builder, lanes, lanes, list(range(first, first + half))) for first in (0, half)]


def _joined(builder: ir.IRBuilder, registers: Values) -> ir.Value:
    return registers[0] if len(registers) == 1 else shuffle(builder, registers[0], registers[1], list(range(WIDTH)))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{name}"), values)


def _dot(builder: ir.IRBuilder, sums: ir.Value, values: ir.Value, weights: ir.Value) -> ir.Value:
    words = sums.type.count
    is_wide = words == WIDTH
    if ("avx512vnni" if is_wide else "avxvnni") in _features():
        return _call(builder, f"avx512.vpdpbusd.{32 * words}", sums.type, sums, values, weights)
    shorts = ir.VectorType(_SHORT, 2 * words)
    factors = (builder.bitcast(each, ir.VectorType(_BYTE, 4 * words)) for each in (values, weights))
    pairs = _call(builder, "avx512.pmaddubs.w.512" if is_wide else "avx2.pmadd.ub.sw", shorts, *factors)
    ones = ir.Constant(shorts, [1] * shorts.count)
    fours = _call(builder, "avx512.pmaddw.d.512" if is_wide else "avx2.pmadd.wd", sums.type, pairs, ones)
    return builder.add(sums, fours)


def _packed(builder: ir.IRBuilder, four: Values) -> ir.Value:
    words = ir.VectorType(INT32, four[0].type.count)
    name = "avx512.{}.512" if words.count == WIDTH else "avx2.{}"
    a, b, c, d = (_rounded(builder, each, words) for each in four)
    shorts = ir.VectorType(_SHORT, 2 * words.count)
    front = _call(builder, name.format("packssdw"), shorts, a, b)
    back = _call(builder, name.format("packssdw"), shorts, c, d)
    packed = _call(builder, name.format("packuswb"), ir.VectorType(_BYTE, 4 * words.count), front, back)
    # Every 16 bytes now hold four lanes of a, then of b, c and d.
    order = [byte // 16 * 16 + byte % 4 * 4 + byte // 4 % 4 for byte in range(4 * words.count)]
    return builder.bitcast(shuffle(builder, packed, packed, order), words)


def _rounded(builder: ir.IRBuilder, floats: ir.Value, words: ir.VectorType) -> ir.Value:
    if words.count < WIDTH:
        return _call(builder, "avx.cvt.ps2dq.256", words, floats)
    every_lane = _SHORT(-1)
    usual_rounding = INT32(4)
    return _call(builder, "avx512.mask.cvtps2dq.512", words, floats, words(None), every_lane, usual_rounding)
