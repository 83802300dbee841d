"""Two planes for every node of a level: a smooth one, and a sharp one that stays on the node's side of an edge."""

import math
from typing import NamedTuple

from runtime.compute.arrays import Float32s, Int32s
from runtime.compute.device import Scratch, here, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import (
    WIDTH,
    counting_from,
    load,
    load_half_rows,
    load_rows,
    store_columns,
    store_rows,
    where,
)
from runtime.geometry.algebra import (
    TINY,
    F,
    Matrix,
    Number,
    Vector,
    cross,
    dot,
    eigen,
    either,
    plus,
    plus_matrix,
    plus_outer,
    scaled,
)

NEIGHBOURS = 16
COLUMNS = 16

# Cells and planes are float32 tables of sixteen columns. Both begin with the position as a sum of two float32
# triples, which keeps 48 bits: differences stay exact at survey coordinates, with no origin to depend on.
POSITION_COLUMNS = 6
# The further columns of a cell: how many points it holds, and their covariance.
MASS = 6
SPREAD = 7
SPREAD_END = 13
# The further columns of a node's planes, which `Plane` explains.
SMOOTH = 6
SHARP = 9
HEIGHT = 12
THICKNESS = 13
ASPECT = 14
ROUGHNESS = 15

Row = tuple[Number, ...]
"""The columns of a table row, or at least those of its position."""


class Plane(NamedTuple):
    """A row of a table of planes."""

    position: Row
    smooth: Vector  # the normal of a least-squares fit to the sixteen cells around the node
    sharp: Vector  # the normal of a robust fit through the node
    height: Number  # of the smooth plane above the node
    thickness: Number  # of the smooth fit, over its width
    aspect: Number  # its width over its length
    roughness: Number  # the typical residual of the sharp fit, over the radius


_TRIANGLE_CORNERS = 7
_EXACT = F(0.002)  # of the radius: a residual below this says no more than that the point is on the plane
_GAIN = F(20)  # keeps a product of fifteen residuals inside float32's range
_PATCH_COLUMNS = 4  # a neighbour's offset from the node over the radius, and its weight


def fit_nodes(cells: Float32s, neighbours: Int32s, are_points: bool) -> Float32s:
    """A row of planes for each row of `neighbours`, whose length is a multiple of the lane width.

    Of cells that `are_points`, only the positions are read. Their table then takes the planes, which saves a large one.
    """
    planes = cells if are_points else here().table(len(neighbours), F)
    scratch = Scratch(floats=_PATCH_COLUMNS * NEIGHBOURS, ints=NEIGHBOURS)
    here().each(_fit, len(neighbours), cells, are_points, neighbours, planes, scratch=scratch)
    return planes


@inline
def load_planes(planes: Float32s, nodes: Number) -> Plane:
    row = load_rows(planes, nodes)
    return Plane(
        row[:POSITION_COLUMNS],
        row[SMOOTH:SHARP],
        row[SHARP:HEIGHT],
        row[HEIGHT],
        row[THICKNESS],
        row[ASPECT],
        row[ROUGHNESS],
    )


@inline
def offset(row: Row, origin: Row) -> Vector:
    """From the position of one table row to that of another."""
    return (
        (row[0] - origin[0]) + (row[3] - origin[3]),
        (row[1] - origin[1]) + (row[4] - origin[4]),
        (row[2] - origin[2]) + (row[5] - origin[5]),
    )


@inline
def squashed(value: Number, knee: Number) -> Number:
    """Between -1 and 1. It magnifies what is below the knee, such as whether a point is on a plane or beside it."""
    return value / (abs(value) + knee)


@inline
def _neighbour(patch: Float32s, j: int) -> Vector:
    start = _PATCH_COLUMNS * j * WIDTH
    return load(patch, start), load(patch, start + WIDTH), load(patch, start + 2 * WIDTH)


@inline
def _weight(patch: Float32s, j: int) -> Number:
    return load(patch, (_PATCH_COLUMNS * j + 3) * WIDTH)


@inline
def _best_triangle(patch: Float32s, fallback: Vector) -> tuple[Vector, Number]:
    """Of the planes through the node and two near neighbours, the one that passes closest to all the others.

    Closeness is the geometric mean of the residuals, which rewards exact hits and hardly minds the far side of an edge.
    Returns the normal and that mean.
    """
    zero = fallback[0] * F(0)
    best = fallback
    least = zero + F(1e30)
    for i in range(1, _TRIANGLE_CORNERS):
        for j in range(i + 1, _TRIANGLE_CORNERS + 1):
            normal = cross(_neighbour(patch, i), _neighbour(patch, j))
            area = math.sqrt(dot(normal, normal))
            normal = scaled(normal, _GAIN / (area + F(1e-12)))
            product = zero + F(1)
            for other in range(1, NEIGHBOURS):
                product *= abs(dot(normal, _neighbour(patch, other))) + _GAIN * _EXACT
            better = (product < least) & (area > F(1e-3))
            best = either(better, scaled(normal, F(1) / _GAIN), best)
            least = where(better, product, least)
    sixteenth_root = math.sqrt(math.sqrt(math.sqrt(math.sqrt(least))))
    return best, min(sixteenth_root / _GAIN, F(1))


@inline
def _principal(mass: Number, total: Vector, moments: Matrix) -> tuple[Vector, Vector, Vector]:
    """The centroid, variance shares and normal of weighted points, from their raw moments."""
    centroid = scaled(total, F(1) / mass)
    shares, normal, _, _ = eigen(plus_outer(moments, centroid, -mass))
    return centroid, shares, normal


@inline
def _smooth_fit(
    cells: Float32s, are_points: bool, around: Int32s, node: Row, radius: Number, patch: Float32s
) -> tuple[Vector, Vector, Vector]:
    """As `_principal`, in radii from the node. It leaves the neighbours in `patch` for the sharp fit."""
    shrink = F(1) / radius
    zero = radius * F(0)
    mass = zero
    total = (zero, zero, zero)
    moments = (zero, zero, zero, zero, zero, zero)
    for j in range(NEIGHBOURS):
        nodes = load(around, j * WIDTH)
        at = scaled(offset(load_half_rows(cells, nodes), node), shrink)
        taper = F(1.2) - dot(at, at)
        tapered_mass = taper
        if not are_points:
            cell = load_rows(cells, nodes)
            tapered_mass = cell[MASS] * taper
            moments = plus_matrix(moments, cell[SPREAD:SPREAD_END], tapered_mass * taper * shrink * shrink)
        weight = tapered_mass * taper
        mass += weight
        total = plus(total, at, weight)
        moments = plus_outer(moments, at, weight)
        store_columns(patch, _PATCH_COLUMNS * j * WIDTH, WIDTH, (*at, tapered_mass))
    return _principal(mass, total, moments)


@inline
def _sharp_fit(patch: Float32s, smooth: Vector) -> tuple[Vector, Number]:
    """The normal and the roughness: the best triangle, refitted to the neighbours that lie close to it."""
    guess, roughness = _best_triangle(patch, smooth)
    guess = scaled(guess, F(1) / roughness)
    zero = roughness * F(0)
    mass = zero
    total = (zero, zero, zero)
    moments = (zero, zero, zero, zero, zero, zero)
    for j in range(NEIGHBOURS):
        at = _neighbour(patch, j)
        misfit = F(1) + dot(guess, at) * dot(guess, at)
        weight = _weight(patch, j) / (misfit * misfit)
        mass += weight
        total = plus(total, at, weight)
        moments = plus_outer(moments, at, weight)
    _, _, sharp = _principal(mass, total, moments)
    return sharp, roughness


@per_lanes
def _fit(start: int, scratch: Scratch, cells: Float32s, are_points: bool, neighbours: Int32s, planes: Float32s) -> None:
    patch = scratch.floats
    around = scratch.ints
    store_columns(around, 0, WIDTH, load_rows(neighbours, counting_from(start)))
    node = load_rows(cells, load(around, 0))
    farthest = offset(load_half_rows(cells, load(around, (NEIGHBOURS - 1) * WIDTH)), node)
    spread = where(are_points, F(0), node[SPREAD] + node[SPREAD + 1] + node[SPREAD + 2])
    radius = math.sqrt(dot(farthest, farthest) + spread + F(1e-30))

    centroid, shares, smooth = _smooth_fit(cells, are_points, around, node, radius, patch)
    sharp, roughness = _sharp_fit(patch, smooth)
    height = dot(smooth, centroid) * radius
    # The floor keeps a line's two vanishing variances from giving a ratio of rounding errors.
    thickness = math.sqrt((shares[0] + F(1e-7)) / (shares[1] + F(1e-7)))
    aspect = math.sqrt(shares[1] / (shares[2] + TINY))
    store_rows(planes, start, node[:POSITION_COLUMNS] + smooth + sharp + (height, thickness, aspect, roughness))
