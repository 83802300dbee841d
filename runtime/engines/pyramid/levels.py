"""Builds the levels. Each merges the nodes below into a quarter as many, keeping their mass, centroid and covariance.

Every choice rests on a node's sixteen neighbours and the hashes of the points in them. A point's tokens are therefore
the same in any point order, and in any tile that holds enough of its surroundings.
"""

from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Array, Bools, Coordinates, Float32s, Float64s, Int32s, Ints, Points
from runtime.compute.device import Scratch, here, per_item
from runtime.compute.jit import inline
from runtime.compute.lanes import padded
from runtime.engines.pyramid.fits import COLUMNS, MASS, NEIGHBOURS, SPREAD, fit_nodes, offset
from runtime.geometry.algebra import F, Vector, dot, plus, plus_matrix, plus_outer
from runtime.search import on_device
from runtime.search.tree import Tree, position, scramble

LEVELS = 5
MIDDLE = 2
"""The level whose neighbourhoods hold about 256 points."""
PROBED_EVERY = 16
_MERGED = 4
_TOO_FAR = 8.0  # a node this many of a seed's own radii away would drag the cell off its surface, so it stays apart


class Level(NamedTuple):
    planes: Float32s  # (nodes, 16), with the columns that `fits` names
    neighbours: Int32s  # (nodes, 16), nearest first
    parents: Int32s  # (nodes,) on the level above
    hashes: Int32s  # (nodes,) which decide the nodes that merge


Levels = tuple[Level, ...]
"""Finest first. The finest nodes are a tree's slots."""


def build_levels(tree: Tree, finest: Level | None = None) -> Levels:
    """The levels over a tree of at least one point.

    The tree's hashes decide which nodes merge. Levels with other hashes may share the fits of their `finest`.
    """
    cells = _any_point()
    levels: list[Level] = []
    for level in range(LEVELS):
        if finest is not None and level == 0:
            neighbours = finest.neighbours
            planes = finest.planes
        else:
            neighbours = _neighbour_lists(tree)
            planes = fit_nodes(cells if level else _single_cells(tree), neighbours, are_points=level == 0)
        hashes = tree.hashes[: tree.size]
        if level < LEVELS - 1:
            tree, cells, parents = _merged(tree, cells, neighbours)
        else:
            parents = here().xp.zeros(1, np.int32)
        levels.append(Level(planes, neighbours, parents, hashes))
    return tuple(levels)


def ancestors_of(levels: Levels, slots: Ints) -> Int32s:
    """(LEVELS, Q): the node that holds each point, on every level."""
    chain = [slots.astype(np.int32, copy=False)]
    for level in levels[:-1]:
        chain.append(level.parents.take(chain[-1]))
    return here().xp.stack(chain)


def is_probe(finest: Level) -> Bools:
    """Marks a sample of the points, which is the same in any tiling."""
    return finest.hashes & (PROBED_EVERY - 1) == 0


def probes_of(levels: Levels) -> Int32s:
    """The slots that `is_probe` marks."""
    return here().xp.flatnonzero(is_probe(levels[0])).astype(np.int32)


@inline
def to_neighbour(level: Level, node: int, j: int) -> Vector:
    return offset(level.planes[level.neighbours[node, j]], level.planes[node])


def middle_to_top(levels: Levels) -> Int32s:
    """The top ancestor of each node of the MIDDLE level."""
    return levels[MIDDLE + 1].parents[levels[MIDDLE].parents]


def regional_means(levels: Levels, values: Array) -> Float64s:
    """For each node of the MIDDLE level, the mean of such nodes' values under the sixteen top nodes around it."""
    xp = here().xp
    tops = middle_to_top(levels)
    count = len(levels[-1].hashes)
    around = levels[-1].neighbours[:count]
    sums = xp.bincount(tops, values.astype(np.float64), count).take(around).sum(1)
    sizes = xp.bincount(tops, minlength=count).take(around).sum(1)
    return (sums / sizes).take(tops)


def in_whole_lanes(ancestors: Int32s) -> Int32s:
    """Padded by repeating the last point, for a kernel that takes a lane's width of points at a time."""
    count = ancestors.shape[1]
    chains = here().xp.empty((LEVELS, padded(count)), np.int32)
    chains[:, :count] = ancestors
    chains[:, count:] = ancestors[:, count - 1 : count]
    return chains


def _any_point() -> Float32s:
    """A table of cells whose one row has the mass and covariance of every point."""
    cells = here().xp.zeros((1, COLUMNS), F)
    cells[:, MASS] = 1
    return cells


@inline
def _row_for(cells: Float32s, node: int) -> int:
    return min(node, len(cells) - 1)


def _single_cells(tree: Tree) -> Float32s:
    cells = here().table(padded(tree.size), F)
    here().each(_place, tree.size, tree.xyz, cells)
    return cells


def _neighbour_lists(tree: Tree) -> Int32s:
    """Padded to whole lanes, and where a level is small, by repeating its farthest node."""
    lists = here().table(padded(tree.size), np.int32)
    lists[tree.size :] = 0
    k = min(NEIGHBOURS, tree.size)
    on_device.neighbour_lists(tree, k, lists[: tree.size, :k])
    lists[:, k:] = lists[:, k - 1 : k]
    return lists


def _merged(tree: Tree, cells: Float32s, neighbours: Int32s) -> tuple[Tree, Float32s, Int32s]:
    """The tree and cells of the next level, and each node's parent there."""
    device = here()
    xp = device.xp
    is_seed = xp.empty(tree.size, np.bool_)
    device.each(_mark_seed, tree.size, tree.hashes, neighbours, is_seed)
    seeds = xp.empty(tree.size, np.int32)
    device.each(_join_seed, tree.size, tree.xyz, neighbours, is_seed, seeds)

    group_numbers = xp.cumsum(seeds == xp.arange(tree.size, dtype=np.int32), dtype=np.int32) - 1
    groups = group_numbers.take(seeds)
    centroids = xp.empty((int(group_numbers[-1]) + 1, 3))
    members, starts = on_device.grouped(groups, len(centroids))
    device.each(_average, len(centroids), tree.xyz, cells, seeds, members, starts, centroids)

    coarse = on_device.build_tree(centroids)  # which makes one node of groups that share a centroid
    parents = coarse.slots.take(groups)
    coarse_cells = _single_cells(coarse)
    members, starts = on_device.grouped(parents, coarse.size)
    device.each(_accumulate, coarse.size, tree, cells, members, starts, coarse, coarse_cells)
    return coarse, coarse_cells, parents


@per_item
def _place(slot: int, _: Scratch, xyz: Coordinates, cells: Float32s) -> None:
    """A cell of one point."""
    for column in range(COLUMNS):
        cells[slot, column] = 0
    cells[slot, MASS] = 1
    for axis in range(3):
        cells[slot, axis] = xyz[axis, slot]
        cells[slot, 3 + axis] = xyz[axis, slot] - cells[slot, axis]


@per_item
def _mark_seed(slot: int, _: Scratch, hashes: Int32s, neighbours: Int32s, is_seed: Bools) -> None:
    """A seed has the least hash among its nearest four, which spaces seeds more evenly than a lottery would."""
    least = hashes[slot]
    for j in range(1, _MERGED):
        least = min(least, hashes[neighbours[slot, j]])
    is_seed[slot] = least == hashes[slot]


@inline
def _between(xyz: Coordinates, slot: int, origin: Vector) -> Vector:
    return plus(position(xyz, slot), origin, -1.0)


@per_item
def _join_seed(slot: int, _: Scratch, xyz: Coordinates, neighbours: Int32s, is_seed: Bools, seeds: Int32s) -> None:
    """A node joins its nearest seed, or founds a cell of its own when it has none."""
    seed = slot
    for j in range(NEIGHBOURS):  # the node is its own first neighbour
        if is_seed[np.uint32(neighbours[slot, j])]:
            seed = neighbours[slot, j]
            break
    at = position(xyz, seed)
    gap = _between(xyz, slot, at)
    radius = _between(xyz, neighbours[seed, NEIGHBOURS - 1], at)
    seeds[slot] = seed if dot(gap, gap) <= _TOO_FAR * _TOO_FAR * dot(radius, radius) else slot


@per_item
def _average(
    group: int,
    _: Scratch,
    xyz: Coordinates,
    cells: Float32s,
    seeds: Int32s,
    members: Int32s,
    starts: Int32s,
    centroids: Points,
) -> None:
    seed = position(xyz, seeds[members[starts[group]]])
    mass = 0.0
    total = (0.0, 0.0, 0.0)
    for i in range(starts[group], starts[group + 1]):
        weight = np.float64(cells[_row_for(cells, members[i]), MASS])
        mass += weight
        total = plus(total, _between(xyz, members[i], seed), weight)
    for axis in range(3):
        centroids[group, axis] = seed[axis] + total[axis] / mass


@per_item
def _accumulate(
    parent: int,
    _: Scratch,
    tree: Tree,
    cells: Float32s,
    members: Int32s,
    starts: Int32s,
    coarse: Tree,
    coarse_cells: Float32s,
) -> None:
    """A parent's mass and covariance. Its hash comes from its children, because a centroid's last bit is not stable."""
    centroid = position(coarse.xyz, parent)
    mass = 0.0
    spread = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    mixed_hashes = np.uint64(0)
    for i in range(starts[parent], starts[parent + 1]):
        child = members[i]
        cell = cells[_row_for(cells, child)]
        weight = np.float64(cell[MASS])
        own = cell[SPREAD], cell[SPREAD + 1], cell[SPREAD + 2], cell[SPREAD + 3], cell[SPREAD + 4], cell[SPREAD + 5]
        mass += weight
        spread = plus_matrix(plus_outer(spread, _between(tree.xyz, child, centroid), weight), own, weight)
        mixed_hashes ^= scramble(np.uint64(tree.hashes[child]))
    coarse.hashes[parent] = mixed_hashes >> np.uint64(33)
    coarse_cells[parent, MASS] = mass
    for element in range(6):
        coarse_cells[parent, SPREAD + element] = spread[element] / mass
