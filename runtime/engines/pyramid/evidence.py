"""Statistics of a point's wider surroundings, from which the network tells an instrument's noise from shape.

One bump cannot say whether it is real. Thousands of points can: whether they form rows or a grid, how their scatter
grows with scale, whether it is the same everywhere, and whether it lies along one direction, the beam. Every figure is
a mean over nodes that the point's tokens reach anyway, so the engine's support does not grow.
"""

import math
from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Float32s, Float64s, Int32s
from runtime.compute.device import Scratch, here, per_item, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import WIDTH, load, load_rows, store_columns, store_rows
from runtime.engines.pyramid.fits import COLUMNS, NEIGHBOURS, Plane, load_planes, offset, squashed
from runtime.engines.pyramid.levels import Levels, ancestors_of, in_whole_lanes
from runtime.geometry.algebra import F, Number, Vector, cross, dot, plus, scaled
from runtime.search import on_device

EVIDENCE_FEATURES = 2 * COLUMNS
TEXTURE_LEVEL = 4
DIRECTION_LEVEL = 3  # narrower, because rows and beams turn from place to place

_SAMPLED_EVERY = 4
_LEAST_LENGTH = F(1e-30)

Frame = tuple[Vector, Vector, Vector]
Tensor = tuple[Number, Number, Number, Number, Number]
"""A symmetric matrix less its mean diagonal, as (xx, yy, xy, xz, yz): how strongly directions prefer some axes."""


class Evidence(NamedTuple):
    """Means over the points of the sixteen nodes around a node."""

    textures: Float32s  # (nodes of TEXTURE_LEVEL, 16) figures that do not depend on direction
    directions: Float32s  # (nodes of DIRECTION_LEVEL, 16) three tensors, and the thickness on that level


def gather_evidence(levels: Levels) -> Evidence:
    """From a quarter of the points, chosen by their hashes."""
    xp = here().xp
    sampled = xp.flatnonzero(levels[0].hashes & (_SAMPLED_EVERY - 1) == 0)
    ancestors = ancestors_of(levels, sampled)
    chains = in_whole_lanes(ancestors)
    count = chains.shape[1]
    each_point = Evidence(here().table(count, F), here().table(count, F))
    here().each(_measure, count, levels, chains, each_point, scratch=Scratch(ints=NEIGHBOURS))
    return Evidence(
        _means(each_point.textures, ancestors[TEXTURE_LEVEL], levels[TEXTURE_LEVEL].neighbours),
        _means(each_point.directions, ancestors[DIRECTION_LEVEL], levels[DIRECTION_LEVEL].neighbours),
    )


@inline
def texture_features(evidence: Evidence, nodes: Number) -> tuple[Number, ...]:
    """Sixteen features of the points under some nodes of TEXTURE_LEVEL."""
    return load_rows(evidence.textures, nodes)


@inline
def direction_features(evidence: Evidence, nodes: Number, frame: Frame) -> tuple[Number, ...]:
    """Sixteen features of the points under some nodes of DIRECTION_LEVEL, in their own frames."""
    row = load_rows(evidence.directions, nodes)
    return _turned(row[:5], frame) + _turned(row[5:10], frame) + _turned(row[10:15], frame) + row[15:]


@inline
def _times(tensor: Tensor, vector: Vector) -> Vector:
    xx, yy, xy, xz, yz = tensor
    return dot((xx, xy, xz), vector), dot((xy, yy, yz), vector), dot((xz, yz, -xx - yy), vector)


@inline
def _turned(tensor: Tensor, frame: Frame) -> Tensor:
    x, y, z = frame
    along_x = _times(tensor, x)
    along_y = _times(tensor, y)
    return dot(x, along_x), dot(y, along_y), dot(y, along_x), dot(z, along_x), dot(z, along_y)


@inline
def _tensor(direction: Vector, weight: Number) -> Tensor:
    """Of a unit vector."""
    x, y, z = direction
    third = F(1 / 3)
    return weight * (x * x - third), weight * (y * y - third), weight * x * y, weight * x * z, weight * y * z


@inline
def length_of(vector: Vector) -> Number:
    return math.sqrt(dot(vector, vector) + _LEAST_LENGTH)


@inline
def _spread_out(share: Number) -> Number:
    """From 0 to 1, to about the range of the network's other inputs."""
    return share * F(5) - F(2)


@inline
def _has_normal(plane: Plane) -> Number:
    """Near 0 for a line, whose normal is left to rounding errors, and else near 1."""
    return squashed(plane.aspect, F(0.02))


@inline
def _bend(lower: Plane, upper: Plane) -> Number:
    """How far the normal turns from one level to the next."""
    return _spread_out(squashed(length_of(cross(lower.smooth, upper.smooth)), F(0.15)) * _has_normal(lower))


@per_lanes
def _measure(start: int, scratch: Scratch, levels: Levels, chains: Int32s, each_point: Evidence) -> None:
    count = chains.shape[1]
    finest = levels[0].planes
    store_columns(scratch.ints, 0, WIDTH, load_rows(levels[0].neighbours, load(chains, start)))
    point = load_planes(finest, load(chains, start))
    level1 = load_planes(levels[1].planes, load(chains, count + start))
    level2 = load_planes(levels[2].planes, load(chains, 2 * count + start))
    level3 = load_planes(levels[3].planes, load(chains, 3 * count + start))

    farthest = offset(load_rows(finest, load(scratch.ints, (NEIGHBOURS - 1) * WIDTH)), point.position)
    shrink = F(1) / length_of(farthest)
    first = scaled(offset(load_rows(finest, load(scratch.ints, WIDTH)), point.position), shrink)
    second = scaled(offset(load_rows(finest, load(scratch.ints, 2 * WIDTH)), point.position), shrink)
    third = scaled(offset(load_rows(finest, load(scratch.ints, 3 * WIDTH)), point.position), shrink)
    fourth = scaled(offset(load_rows(finest, load(scratch.ints, 4 * WIDTH)), point.position), shrink)

    # In a row, the two nearest points lie opposite each other, and what is left of their sum is noise along the beam.
    kink = plus(first, second, F(1))
    kink_share = length_of(kink) / (length_of(first) + length_of(second))
    in_row = max(F(1) - F(1.5) * kink_share, F(0)) * squashed(kink_share, F(0.003))
    lopsidedness = length_of(plus(plus(kink, third, F(1)), fourth, F(1))) * F(0.5)

    textures = (
        _spread_out(length_of(first) * F(1.5)),
        _spread_out(length_of(fourth)),
        _spread_out(kink_share),
        _spread_out(lopsidedness),
        _spread_out(squashed(point.roughness, F(0.03))),
        _spread_out(squashed(point.roughness - F(0.002), F(0.002))),
        _spread_out(squashed(abs(point.height) * shrink, F(0.03))),
        _spread_out(math.sqrt(point.thickness)),
        _spread_out(math.sqrt(level1.thickness)),
        _spread_out(math.sqrt(level2.thickness)),
        point.aspect * F(4) - F(2.5),
        level1.aspect * F(4) - F(2.5),
        level2.aspect * F(4) - F(2.5),
        _bend(point, level1),
        _bend(level1, level2),
        _bend(level2, level3),
    )
    rows = _tensor(scaled(first, F(1) / length_of(first)), F(3))
    beams = _tensor(scaled(kink, F(1) / length_of(kink)), F(4) * in_row)
    facets = _tensor(point.sharp, F(3) * _has_normal(point))  # steps in depth all face the camera
    store_rows(each_point.textures, start, textures)
    store_rows(each_point.directions, start, rows + beams + facets + (_spread_out(math.sqrt(level3.thickness)),))


def _means(rows: Float32s, nodes: Int32s, neighbours: Int32s) -> Float32s:
    """For each node of a level, the mean of the rows that belong to the nodes around it."""
    xp = here().xp
    count = len(neighbours)
    members, starts = on_device.grouped(nodes, count)
    sums = xp.zeros((count, COLUMNS), np.float64)
    here().each(_sum_members, count, rows, members, starts, sums)
    means = here().table(count, F)
    here().each(_average_around, count, sums, starts, neighbours, means)
    return means


@per_item
def _sum_members(node: int, _: Scratch, rows: Float32s, members: Int32s, starts: Int32s, sums: Float64s) -> None:
    for member in range(starts[node], starts[node + 1]):
        for column in range(COLUMNS):
            sums[np.uint32(node), column] += rows[np.uint32(members[member]), column]


@per_item
def _average_around(node: int, _: Scratch, sums: Float64s, starts: Int32s, neighbours: Int32s, means: Float32s) -> None:
    size = 0
    for j in range(NEIGHBOURS):
        size += starts[neighbours[node, j] + 1] - starts[neighbours[node, j]]
    for column in range(COLUMNS):
        total = 0.0
        for j in range(NEIGHBOURS):
            total += sums[np.uint32(neighbours[node, j]), column]
        means[node, column] = total / max(size, 1)
