"""PFF-Net's input: a point's nearest neighbours, nearest first, centred, scaled and turned to their principal axes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import LINE, TINY, F, dot, eigen, plus, plus_outer, scaled, signed_like
from runtime.jit import inline, kernel
from runtime.lanes import WIDTH, counting_from, float32_bits, load, padded, store, where
from runtime.search import stack_for, walk
from runtime.tree import Tree

PATCH_POINTS = 800
GRAPH_NEIGHBOURS = 16
KEPT_SHARE = 4
"""The network predicts a normal for the nearest quarter of a patch."""

_PLACE_BITS = 0x7FF  # an in-patch sort key is a float32 distance whose last bits are replaced by the point's place
MAX_PATCH_POINTS = _PLACE_BITS + 1


class Patches(NamedTuple):
    points: NDArray[np.float32]  # (B, N, 3) within the unit ball
    graph: NDArray[np.int32]  # (B, N, 16): each point's nearest others in its patch
    frames: NDArray[np.float32]  # (B, 3, 3): the axes as rows; all zero where the patch is a line
    slots: NDArray[np.int32]  # (B, N)


def cut_patches(tree: Tree, centres: NDArray[np.int32], size: int = PATCH_POINTS) -> Patches:
    """A patch around each slot.

    In a cloud smaller than the patch, each point is repeated in place. The network pools by maxima over prefixes, so
    it sees such a patch as it would a smaller one.
    """
    count, distinct = len(centres), min(size, tree.size)
    patches = Patches(
        np.empty((count, size, 3), F),
        np.empty((count, size, GRAPH_NEIGHBOURS), np.int32),
        np.empty((count, 3, 3), F),
        np.empty((count, size), np.int32),
    )
    found, keys = np.empty(distinct, np.int32), np.empty(distinct, np.int64)
    local, best = (
        np.zeros((3, padded(distinct)), F),
        np.empty((padded(distinct) // WIDTH, GRAPH_NEIGHBOURS, WIDTH), np.int32),
    )
    _cut(tree, centres.astype(np.int32), patches, found, keys, stack_for(tree), local, best)
    return patches


@inline
def _column(local: Any, i: int) -> Any:
    return local[0, i], local[1, i], local[2, i]


@inline
def _axes(local: Any, count: int) -> Any:
    """The principal axes of the nearer half about the mean of all, widest first, and whether they span a plane."""
    zero = F(0)
    mean, inner, whole = (zero, zero, zero), (zero, zero, zero, zero, zero, zero), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(count):
        mean = plus(mean, _column(local, i), F(1) / F(count))
    for i in range(count):
        centred = plus(_column(local, i), mean, F(-1))
        whole = plus_outer(whole, centred, 1.0)
        if i < max(count // 2, min(count, GRAPH_NEIGHBOURS)):
            inner = plus_outer(inner, centred, F(1))
    _, z, y, x = eigen(inner)
    shares = eigen((F(whole[0]), F(whole[1]), F(whole[2]), F(whole[3]), F(whole[4]), F(whole[5])))[0]
    # The paper leaves the signs arbitrary. Pointing each axis at the mean makes the result turn with the cloud.
    axes = signed_like(x, dot(x, mean)), signed_like(y, dot(y, mean)), signed_like(z, dot(z, mean))
    return axes, shares[1] > LINE * shares[2]


@inline
def _link(local: Any, count: int, best: Any) -> None:
    """By brute force, sixteen points at a time: every candidate is passed down each point's sorted list."""
    stride = local.shape[1]
    for start in range(0, count, WIDTH):
        x, y, z, lists = (
            load(local, start),
            load(local, stride + start),
            load(local, 2 * stride + start),
            best[start // WIDTH],
        )
        for rank in range(GRAPH_NEIGHBOURS):
            store(lists, rank * WIDTH, 0x7FFFFFFF & ~_PLACE_BITS)
        for other in range(count):
            gap = x - local[0, other], y - local[1, other], z - local[2, other]
            key = float32_bits(dot(gap, gap)) & ~_PLACE_BITS | other
            key = where(counting_from(start) == other, 0x7FFFFFFF, key)
            for rank in range(GRAPH_NEIGHBOURS):
                held = load(lists, rank * WIDTH)
                store(lists, rank * WIDTH, min(held, key))
                key = max(held, key)


@kernel
def _cut(tree: Any, centres: Any, patches: Any, found: Any, keys: Any, stack: Any, local: Any, best: Any) -> None:
    size, distinct = patches.points.shape[1], len(found)
    for patch, centre in enumerate(centres):
        at = _column(tree.xyz, centre)
        shrink = 1 / math.sqrt(walk(tree, at, distinct, found, keys, stack) + TINY)
        for i, slot in enumerate(found):
            local[0, i], local[1, i], local[2, i] = scaled(plus(_column(tree.xyz, slot), at, -1.0), shrink)
        axes, is_surface = _axes(local, distinct)
        _link(local, distinct, best)
        for i in range(size):
            source = i * distinct // size
            patches.slots[patch, i] = found[source]
            for a, axis in enumerate(axes):
                patches.points[patch, i, a] = dot(axis, _column(local, source))
            for rank in range(GRAPH_NEIGHBOURS):
                other = best[source // WIDTH, rank, source % WIDTH] & _PLACE_BITS
                patches.graph[patch, i, rank] = (other * size + distinct - 1) // distinct
        for a, axis in enumerate(axes):
            patches.frames[patch, a, 0], patches.frames[patch, a, 1], patches.frames[patch, a, 2] = scaled(
                axis, F(is_surface)
            )
