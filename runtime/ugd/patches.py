"""UGD's input: a fixed number of points from the ball around each anchor, centred and scaled to the unit ball."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import F, dot, eigen, plus, plus_outer, scaled, signed_like
from runtime.jit import inline, kernel
from runtime.search import MAX_K, nearest, stack_for, walk
from runtime.tree import Tree
from runtime.ugd.anchors import LEAN, positions

FEWEST_POINTS = 16
"""A ball grows until it holds so many, and a cloud with fewer distinct points is not assessed."""
_MOST_PER_KEPT = 8
_NUDGE = 1e-3  # of the spacing: the ball's centre is moved off the grid, so that no two points tie for a rank
_UP = tuple(F(each) for each in LEAN)


class PatchShape(NamedTuple):
    """The defaults are the paper's."""

    points: int = 256
    radius: int = 26  # in mean nearest-neighbour distances
    levelled: bool = False  # centred on its centroid, not its anchor, and turned so that its best plane is z = 0


def nearest_points(tree: Tree, places: NDArray[np.float64], spacing: float) -> NDArray[np.float64]:
    return positions(tree, nearest(tree, places + _NUDGE * spacing * LEAN, 1)[:, 0])


def cut_balls(tree: Tree, anchors: NDArray[np.float64], spacing: float, shape: PatchShape) -> NDArray[np.float32]:
    """(A, points, 3), from a cloud of at least `FEWEST_POINTS`.

    Points are taken at even steps through their ranks by distance, which repeats them where a ball holds too few. An
    anchor whose ball is empty moves to the nearest point. A ball shrinks where the cloud is far denser than its mean,
    so a patch's cost is bounded.
    """
    radius, closest = shape.radius * spacing, nearest_points(tree, anchors, spacing)
    is_empty = np.linalg.norm(closest - anchors, axis=1, keepdims=True) > radius
    centres = np.where(is_empty, closest, anchors) + _NUDGE * spacing * LEAN
    most = min(_MOST_PER_KEPT * shape.points, MAX_K, tree.size)
    patches = np.empty((len(anchors), shape.points, 3), F)
    scratch = np.empty(most, np.int32), np.empty(most, np.int64), stack_for(tree), np.empty((most, 3), F)
    _cut(tree, centres, radius, bool(shape.levelled), patches, *scratch)
    return patches


@inline
def _offset(tree: Any, slot: int, at: Any) -> Any:
    return tree.xyz[0, slot] - at[0], tree.xyz[1, slot] - at[1], tree.xyz[2, slot] - at[2]


@inline
def _distance(tree: Any, slot: int, at: Any) -> float:
    offset = _offset(tree, slot, at)
    return math.sqrt(dot(offset, offset))


@inline
def _row(local: Any, i: int) -> Any:
    return local[i, 0], local[i, 1], local[i, 2]


@inline
def _level(local: Any, count: int) -> None:
    """A disc has no stable principal axes in its plane, so the patch is given just the turn that levels it."""
    zero = F(0)
    mean, spread = (zero, zero, zero), (zero, zero, zero, zero, zero, zero)
    for i in range(count):
        mean = plus(mean, _row(local, i), F(1) / F(count))
    for i in range(count):
        spread = plus_outer(spread, plus(_row(local, i), mean, F(-1)), F(1))
    normal = eigen(spread)[1]
    a, b, c = signed_like(normal, dot(normal, _UP))  # no wall or floor lies where this sign flips
    for i in range(count):
        x, y, z = plus(_row(local, i), mean, F(-1))
        along = (a * x + b * y) / (F(1) + c) + z
        local[i, 0], local[i, 1], local[i, 2] = x - a * along, y - b * along, a * x + b * y + c * z


@kernel
def _cut(
    tree: Any, centres: Any, radius: float, levelled: bool, patches: Any, found: Any, keys: Any, stack: Any, local: Any
) -> None:
    size = patches.shape[1]
    for patch in range(len(centres)):
        at, listed = _row(centres, patch), min(size, len(found))
        if walk(tree, at, listed, found, keys, stack) < radius * radius:  # most balls need no longer list
            listed = len(found)
            walk(tree, at, listed, found, keys, stack)
        reach = max(radius, _distance(tree, found[FEWEST_POINTS - 1], at))
        if len(found) == listed < tree.size:
            reach = min(reach, _distance(tree, found[listed - 1], at))
        count = FEWEST_POINTS
        while count < listed and _distance(tree, found[count], at) <= reach:
            count += 1
        for i in range(count):
            local[i, 0], local[i, 1], local[i, 2] = scaled(_offset(tree, found[i], at), 1 / reach)
        if levelled:
            _level(local, count)
        for i in range(size):
            patches[patch, i, 0], patches[patch, i, 1], patches[patch, i, 2] = _row(local, i * count // size)
