"""Maths for one point, free of branches and memory, so that it serves scalars, CPU lanes and GPU threads alike."""

import math

import numpy as np

from runtime.compute.arrays import Number, Vector
from runtime.compute.jit import inline
from runtime.compute.lanes import bits_as_float32, float32_bits, where

F = np.float32  # a bare literal would turn a GPU thread's arithmetic into float64

Matrix = tuple[Number, Number, Number, Number, Number, Number]
"""A symmetric one: (xx, yy, zz, xy, xz, yz)."""

TINY = F(1e-36)
"""Added to a divisor that may be zero."""
LINE = F(2e-6)
"""A neighbourhood is a line when its second variance is below this share of its first: float32 can tell no less."""

_JACOBI_SWEEPS = 4
_LOG2_E = F(math.log2(math.e))
_ROUNDER = F(3 * 2**22 + 127)  # a sum with it has no fraction, and its last bits are a biased exponent


@inline
def exponential(x: Number) -> Number:
    """Within 0.001%, for `x` between -80 and 80. Beyond, it stays at those bounds."""
    power = min(max(x, F(-80)), F(80)) * _LOG2_E
    rounded = power + _ROUNDER
    f = power - (rounded - _ROUNDER)
    two_to_the_f = F(1) + f * (F(0.6931242) + f * (F(0.2402224) + f * (F(0.0559064) + f * F(0.0096710))))
    return two_to_the_f * bits_as_float32(float32_bits(rounded) * (1 << 23))


@inline
def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def scaled(a: Vector, factor: Number) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def plus(a: Vector, b: Vector, factor: Number) -> Vector:
    """a + factor * b"""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def plus_outer(m: Matrix, a: Vector, factor: Number) -> Matrix:
    """m + factor * a aᵀ"""
    xx, yy, zz, xy, xz, yz = m
    x, y, z = scaled(a, factor)
    return xx + x * a[0], yy + y * a[1], zz + z * a[2], xy + x * a[1], xz + x * a[2], yz + y * a[2]


@inline
def plus_matrix(m: Matrix, other: Matrix, factor: Number) -> Matrix:
    """m + factor * other"""
    xx, yy, zz = plus(m[:3], other[:3], factor)
    xy, xz, yz = plus(m[3:], other[3:], factor)
    return xx, yy, zz, xy, xz, yz


@inline
def either(condition: Number, a: Vector, b: Vector) -> Vector:
    """`a` where the condition holds, else `b`."""
    return where(condition, a[0], b[0]), where(condition, a[1], b[1]), where(condition, a[2], b[2])


@inline
def signed_like(a: Vector, sign: Number) -> Vector:
    """`a`, turned round where `sign` is negative."""
    return either(sign < F(0), scaled(a, F(-1)), a)


@inline
def eigen(m: Matrix) -> tuple[Vector, Vector, Vector, Vector]:
    """Ascending eigenvalues of a positive semi-definite matrix, as shares of its trace, and then their unit vectors.

    Jacobi sweeps keep the small eigenvalues of a long, thin neighbourhood in float32; the closed form loses them.
    """
    scale = F(1) / (m[0] + m[1] + m[2] + TINY)
    xx, yy, zz = scaled(m[:3], scale)
    xy, xz, yz = scaled(m[3:], scale)
    zero = xx - xx  # of the matrix's own type, which may be lanes
    one = zero + F(1)
    x = (one, zero, zero)
    y = (zero, one, zero)
    z = (zero, zero, one)
    for _ in range(_JACOBI_SWEEPS):
        xx, yy, xz, yz, x, y = _rotate(xx, yy, _flushed(xy), xz, yz, x, y)
        xx, zz, xy, yz, x, z = _rotate(xx, zz, _flushed(xz), zero, yz, x, z)
        yy, zz, xy, xz, y, z = _rotate(yy, zz, _flushed(yz), xy, zero, y, z)
        yz = zero
    xx, yy, x, y = _ascending(xx, yy, x, y)
    yy, zz, y, z = _ascending(yy, zz, y, z)
    xx, yy, x, y = _ascending(xx, yy, x, y)
    shares = (max(xx, zero), max(yy, zero), zz)
    return shares, x, y, z


@inline
def _rotate(
    pp: Number, qq: Number, pq: Number, pr: Number, qr: Number, p: Vector, q: Vector
) -> tuple[Number, Number, Number, Number, Vector, Vector]:
    """One Jacobi rotation in the plane of the axes p and q, with r the third. It clears pq, and returns the rest."""
    half = F(0.5) * (qq - pp)
    root = math.sqrt(half * half + pq * pq + TINY)
    tangent = pq / (half + where(half < F(0), -root, root))
    cosine = F(1) / math.sqrt(tangent * tangent + F(1))
    sine = tangent * cosine
    return (
        pp - tangent * pq,
        qq + tangent * pq,
        cosine * pr - sine * qr,
        sine * pr + cosine * qr,
        plus(scaled(p, cosine), q, -sine),
        plus(scaled(q, cosine), p, sine),
    )


@inline
def _ascending(a: Number, b: Number, u: Vector, v: Vector) -> tuple[Number, Number, Vector, Vector]:
    """Two eigenvalues in order, and their vectors likewise."""
    return min(a, b), max(a, b), either(b < a, v, u), either(b < a, u, v)


@inline
def _flushed(value: Number) -> Number:
    """Converged elements would go on shrinking into subnormal numbers, which some processors handle slowly."""
    return where(abs(value) > F(1e-12), value, F(0))
