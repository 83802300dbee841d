"""Builds the levels. Each merges the nodes below into a quarter as many, keeping their mass, centroid and covariance.

Every choice rests on a node's sixteen neighbours and the hashes of the points in them. A point's tokens are therefore
the same in any point order, and in any tile that holds enough of its surroundings.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import dot, plus_outer
from runtime.jit import for_spans, in_parallel, inline, kernel
from runtime.lanes import WIDTH, padded
from runtime.pyramid.fits import MASS, NEIGHBOURS, SPREAD, fit_nodes
from runtime.search import leaf_groups, neighbours_in, slot_span
from runtime.tree import Tree, build_tree, scramble

LEVELS = 5
_MERGED = 4
_STRAY = 8.0  # a node this many of a seed's own radii away would drag the cell off its surface, so it stays apart


class Level(NamedTuple):
    planes: NDArray[np.float32]  # (nodes, 16), with the columns that `fits` names
    neighbours: NDArray[np.int32]  # (nodes, 16), nearest first
    parents: NDArray[np.int32]  # (nodes,) on the level above


def build_levels(tree: Tree) -> tuple[Level, ...]:
    """The levels over a tree of at least one point, finest first. The finest nodes are the tree's slots."""
    cells, levels = _cells_at(tree, mass=1.0), []
    for level in range(LEVELS):
        neighbours = _neighbour_lists(tree)
        planes, parents = _planes(cells, neighbours), np.zeros(0, np.int32)
        if level < LEVELS - 1:
            tree, cells, parents = _merged(tree, cells, neighbours)
        levels.append(Level(planes, neighbours, parents))
    return tuple(levels)


def _cells_at(tree: Tree, mass: float) -> NDArray[np.float32]:
    cells = np.empty((tree.size, WIDTH), np.float32)
    for_spans(lambda span: _place(tree.xyz, span.start, mass, cells[span]), tree.size)
    return cells


def _neighbour_lists(tree: Tree) -> NDArray[np.int32]:
    lists, k = np.empty((padded(tree.size), NEIGHBOURS), np.int32), min(NEIGHBOURS, tree.size)
    for _ in in_parallel(lambda run: neighbours_in(tree, run, k, lists[slot_span(tree, run)]), leaf_groups(tree, k)):
        pass
    lists[tree.size :] = 0
    lists[:, k:] = lists[:, k - 1 : k]
    return lists


def _planes(cells: NDArray[np.float32], neighbours: NDArray[np.int32]) -> NDArray[np.float32]:
    planes = np.empty((len(neighbours), WIDTH), np.float32)
    for_spans(lambda span: fit_nodes(cells, neighbours[span], planes[span]), len(neighbours))
    return planes


def _merged(tree: Tree, cells: NDArray[np.float32], neighbours: NDArray[np.int32]) -> tuple[Tree, Any, Any]:
    """The tree and cells of the next level, and each node's parent there."""
    is_seed, seeds = np.empty(tree.size, np.bool_), np.empty(tree.size, np.int32)
    for_spans(lambda span: _mark_seeds(tree.hashes, neighbours[span], is_seed[span]), tree.size)
    for_spans(lambda span: _join_seeds(tree.xyz, neighbours, is_seed, span.start, seeds[span]), tree.size)
    founders = np.flatnonzero(seeds == np.arange(tree.size, dtype=np.int32))
    groups, centroids = np.empty(tree.size, np.int32), np.zeros((len(founders), 3))
    groups[founders] = np.arange(len(founders))
    _average(tree.xyz, cells, seeds, founders, groups, centroids, np.zeros(len(founders)))
    coarse = build_tree(centroids)
    parents, coarse_cells = coarse.slots[groups], _cells_at(coarse, mass=0.0)
    _accumulate(tree, cells, parents, coarse, coarse_cells, np.zeros((coarse.size, 6)))
    return coarse, coarse_cells, parents


@kernel
def _place(xyz: Any, first: int, mass: float, cells: Any) -> None:
    for i in range(len(cells)):
        for column in range(WIDTH):
            cells[i, column] = mass if column == MASS else 0.0
        for axis in range(3):
            cells[i, axis] = xyz[axis, first + i]
            cells[i, 3 + axis] = xyz[axis, first + i] - cells[i, axis]


@kernel
def _mark_seeds(hashes: Any, neighbours: Any, is_seed: Any) -> None:
    """A seed has the least hash among its nearest four, which spaces seeds more evenly than a lottery would."""
    for i in range(len(is_seed)):
        least = hashes[neighbours[i, 0]]
        for j in range(1, _MERGED):
            least = min(least, hashes[neighbours[i, j]])
        is_seed[i] = least == hashes[neighbours[i, 0]]


@inline
def _between(xyz: Any, slot: int, other_xyz: Any, other: int) -> Any:
    return xyz[0, slot] - other_xyz[0, other], xyz[1, slot] - other_xyz[1, other], xyz[2, slot] - other_xyz[2, other]


@kernel
def _join_seeds(xyz: Any, neighbours: Any, is_seed: Any, first: int, seeds: Any) -> None:
    """Each node joins its nearest seed, or founds a cell of its own when it has none."""
    for i in range(len(seeds)):
        slot = seed = first + i
        if not is_seed[slot]:
            for j in range(NEIGHBOURS - 1, -1, -1):
                seed = neighbours[slot, j] if is_seed[neighbours[slot, j]] else seed
        gap, radius = _between(xyz, slot, xyz, seed), _between(xyz, neighbours[seed, NEIGHBOURS - 1], xyz, seed)
        seeds[i] = seed if dot(gap, gap) <= _STRAY**2 * dot(radius, radius) else slot


@kernel
def _average(xyz: Any, cells: Any, seeds: Any, founders: Any, groups: Any, centroids: Any, masses: Any) -> None:
    for slot, seed in enumerate(seeds):
        group = groups[slot] = groups[seed]
        masses[group] += cells[slot, MASS]
        for axis, gap in enumerate(_between(xyz, slot, xyz, seed)):
            centroids[group, axis] += cells[slot, MASS] * gap
    for group, seed in enumerate(founders):
        for axis in range(3):
            centroids[group, axis] = xyz[axis, seed] + centroids[group, axis] / masses[group]


@kernel
def _accumulate(tree: Any, cells: Any, parents: Any, coarse: Any, coarse_cells: Any, spreads: Any) -> None:
    """Sum each parent's mass and covariance. Its hash comes from its children: a centroid's last bit is not stable."""
    for parent in range(coarse.size):
        coarse.hashes[parent] = 0
    for slot, parent in enumerate(parents):
        gap = _between(tree.xyz, slot, coarse.xyz, parent)
        coarse.hashes[parent] ^= scramble(np.uint64(tree.hashes[slot])) >> np.uint64(33)
        coarse_cells[parent, MASS] += cells[slot, MASS]
        for element, moment in enumerate(plus_outer((0.0, 0.0, 0.0, 0.0, 0.0, 0.0), gap, 1.0)):
            spreads[parent, element] += cells[slot, MASS] * (moment + cells[slot, SPREAD + element])
    for parent in range(coarse.size):
        for element in range(6):
            coarse_cells[parent, SPREAD + element] = spreads[parent, element] / coarse_cells[parent, MASS]
