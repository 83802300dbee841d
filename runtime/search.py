"""Exact k-nearest search, nearest first.

Neighbours are ordered by squared distance, taken in float64 and rounded to float32, then by the hash of their
coordinates. That order depends on nothing but the points themselves, so ties fall the same way whatever the point
order, the tiling or the thread count. Two routes give the same lists: `nearest` walks the tree for one position at a
time, and `neighbours_in` shares one walk among all the points of a leaf, which is several times quicker.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.jit import for_spans, inline, kernel, spans
from runtime.lanes import (
    WIDTH,
    append,
    count,
    counting_from,
    float32_bits,
    load,
    padded,
    store,
    to_float32,
    to_int64,
    where,
)
from runtime.tree import CHILD, END, FIRST, LEAF_SIZE, Tree

MAX_K = 2048
_HASH_BITS, _PLACE_BITS = 0x7FFFF000, 0xFFF  # a sort key is the distance, the hash, and a place among the candidates
_LAST_KEY = np.iinfo(np.int64).max
_ROUNDING = 1 + 1e-6  # covers the step from a float64 distance to its float32 key


def nearest(tree: Tree, positions: NDArray[np.float64], k: int) -> NDArray[np.int32]:
    """The slots of the `min(k, tree.size)` points nearest each of (Q, 3) finite positions."""
    k = min(k, tree.size)
    positions, found = np.ascontiguousarray(positions, np.float64), np.empty((len(positions), k), np.int32)

    def search(span: slice) -> None:
        _walk_each(tree, positions[span], found[span], np.empty(k, np.int64), stack_for(tree))

    if k:
        for_spans(search, len(positions), max(16, (1 << 16) // k))
    return found


def leaf_groups(tree: Tree, k: int) -> Iterator[NDArray[np.int32]]:
    """Runs of leaves whose neighbour lists fit in a core's cache."""
    return (tree.leaves[span] for span in spans(len(tree.leaves), max(4, (1 << 18) // (LEAF_SIZE * k))))


def slot_span(tree: Tree, leaves: NDArray[np.int32]) -> slice:
    return slice(int(tree.nodes[leaves[0], FIRST]), int(tree.nodes[leaves[-1], END]))


def neighbours_in(tree: Tree, leaves: NDArray[np.int32], k: int, found: NDArray[np.int32]) -> None:
    """Fill a row of `found` with the `k <= tree.size` nearest, itself included, for each point in a run of leaves."""
    candidates, shortlist = min(1024 + 32 * k, _PLACE_BITS - 4 * WIDTH), padded(k + k // 4 + 8)
    wide, narrow = candidates + 4 * WIDTH, shortlist + 2 * WIDTH
    (slots, hashes), (keys, ranks, in_order) = np.empty((2, wide), np.int32), np.empty((3, narrow), np.int64)
    scratch = _Scratch(
        np.empty((3, wide)), slots, hashes, np.empty(wide, np.float32), keys, ranks, in_order, stack_for(tree)
    )
    _sweep(tree, leaves, k, found, scratch, candidates, shortlist)


class _Scratch(NamedTuple):
    xyz: NDArray[np.float64]  # the candidates of one leaf...
    slots: NDArray[np.int32]
    hashes: NDArray[np.int32]
    distances: NDArray[np.float32]  # ...and how far they are from one point
    keys: NDArray[np.int64]  # the shortlist of that point
    ranks: NDArray[np.int64]
    in_order: NDArray[np.int64]
    stack: NDArray[np.int32]


def stack_size(tree: Tree) -> int:
    """Rounded up, because a GPU kernel is compiled anew for every size of scratch."""
    return padded(max(tree.depth + 2, 32))


def stack_for(tree: Tree) -> NDArray[np.int32]:
    return np.empty(stack_size(tree), np.int32)


@inline
def _gap(low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
    """The squared distance between two intervals."""
    gap = max(max(low - other_high, other_low - high), 0.0)
    return gap * gap


@inline
def box_gap(boxes: Any, node: int, low: Any, high: Any) -> float:
    return (
        _gap(boxes[node, 0], boxes[node, 3], low[0], high[0])
        + _gap(boxes[node, 1], boxes[node, 4], low[1], high[1])
        + _gap(boxes[node, 2], boxes[node, 5], low[2], high[2])
    )


@inline
def _sink(keys: Any, found: Any, size: int, key: int, slot: int) -> None:
    """Put an entry in place of the top of a max-heap."""
    at, child = 0, 1
    while child < size:
        child += child + 1 < size and keys[child + 1] > keys[child]
        if keys[child] <= key:
            break
        keys[at], found[at] = keys[child], found[child]
        at, child = child, 2 * child + 1
    keys[at], found[at] = key, slot


@inline
def walk(tree: Any, at: Any, k: int, found: Any, keys: Any, stack: Any) -> float:
    """Write the k nearest slots of one position into `found`, and return the squared distance of the last."""
    for i in range(k):
        keys[i] = _LAST_KEY
    stack[0], top, reach = 0, 1, np.inf
    while top:
        top -= 1
        node = stack[top]
        if box_gap(tree.boxes, node, at, at) > reach:
            continue
        child = tree.nodes[node, CHILD]
        if child:
            second_first = box_gap(tree.boxes, child + 1, at, at) < box_gap(tree.boxes, child, at, at)
            stack[top], stack[top + 1] = child + 1 - second_first, child + second_first
            top += 2
            continue
        for slot in range(tree.nodes[node, FIRST], tree.nodes[node, END]):
            dx, dy, dz = tree.xyz[0, slot] - at[0], tree.xyz[1, slot] - at[1], tree.xyz[2, slot] - at[2]
            distance = np.float32(dx * dx + dy * dy + dz * dz)
            key = np.int64(distance.view(np.int32)) << 32 | tree.hashes[slot]
            if key < keys[0]:
                _sink(keys, found, k, key, slot)
        if keys[0] < _LAST_KEY:
            reach = np.float64(np.int32(keys[0] >> 32).view(np.float32)) * _ROUNDING
    for size in range(k - 1, 0, -1):
        farthest = found[0]
        _sink(keys, found, size, keys[size], found[size])
        found[size] = farthest
    return reach


@kernel
def _walk_each(tree: Any, positions: Any, found: Any, keys: Any, stack: Any) -> None:
    for i in range(len(positions)):
        walk(tree, (positions[i, 0], positions[i, 1], positions[i, 2]), found.shape[1], found[i], keys, stack)


@inline
def _gather(tree: Any, leaf: int, reach: float, scratch: Any, room: int) -> int:
    """Copy out every point within `reach` (squared) of the leaf's box. Returns their count, or -1 past `room`."""
    box, stack, stride, out_stride = tree.boxes[leaf], scratch.stack, tree.xyz.shape[1], scratch.xyz.shape[1]
    low, high, reach = (box[0], box[1], box[2]), (box[3], box[4], box[5]), reach * _ROUNDING
    stack[0], top, total = 0, 1, 0
    while top:
        top -= 1
        node = np.uint64(stack[top])
        child = np.uint64(tree.nodes[node, CHILD])
        if child:
            for each in (child, child + np.uint64(1)):
                stack[np.uint64(top)] = each
                top += box_gap(tree.boxes, each, low, high) <= reach
            continue
        first, end = tree.nodes[node, FIRST], tree.nodes[node, END]
        for start in (first + 0, first + WIDTH):
            x, y, z = load(tree.xyz, start), load(tree.xyz, stride + start), load(tree.xyz, 2 * stride + start)
            gap = _gap(x, x, low[0], high[0]) + _gap(y, y, low[1], high[1]) + _gap(z, z, low[2], high[2])
            slots = counting_from(start)
            near = (gap <= reach) & (slots < end)
            append(scratch.xyz, total, x, near)
            append(scratch.xyz, out_stride + total, y, near)
            append(scratch.xyz, 2 * out_stride + total, z, near)
            append(scratch.slots, total, slots, near)
            append(scratch.hashes, total, load(tree.hashes, start) & _HASH_BITS, near)
            total += count(near)
        if total > room:
            return -1
    store(scratch.xyz, total, np.inf)
    store(scratch.xyz, out_stride + total, 0.0)
    store(scratch.xyz, 2 * out_stride + total, 0.0)
    return total


@inline
def _shortlist(at: Any, total: int, k: int, room: int, guess: float, reach: float, scratch: Any) -> int:
    """List between `k` and `room` of the nearest candidates, by finding a radius that holds so many.

    Returns their count; 0 if fewer than k lie within `reach`, and -1 if ties leave no such radius.
    """
    stride, distances = scratch.xyz.shape[1], scratch.distances
    low, high = np.float32(0), np.float32(reach)
    limit, inside = min(np.float32(guess), high), 0
    for start in range(0, total, WIDTH):
        dx, dy = load(scratch.xyz, start) - at[0], load(scratch.xyz, stride + start) - at[1]
        dz = load(scratch.xyz, 2 * stride + start) - at[2]
        distance = to_float32(dx * dx + dy * dy + dz * dz)
        store(distances, start, distance)
        inside += count(distance <= limit)
    tries = 0
    while not k <= inside <= room:
        if inside < k and limit >= np.float32(reach):
            return 0
        if tries == 24:
            return -1
        low, high = (limit, high) if inside < k else (low, limit)
        limit *= np.float32(k + room) / np.float32(
            2 * inside + 1
        )  # on a surface, the count grows as the radius squared
        if tries > 1 or not low < limit < high:
            limit = high if high >= np.float32(reach) and inside < k else np.float32(0.5) * (low + high)
        tries, inside = tries + 1, 0
        for start in range(0, total, WIDTH):
            inside += count(load(distances, start) <= limit)
    listed = 0
    for start in range(0, total, WIDTH):
        distance = load(distances, start)
        tie_break = load(scratch.hashes, start) | counting_from(start)
        append(scratch.keys, listed, to_int64(float32_bits(distance)) << 32 | to_int64(tie_break), distance <= limit)
        listed += count(distance <= limit)
    return listed


@inline
def _rank(listed: int, k: int, found: Any, scratch: Any) -> Any:
    """Write the first k of the shortlist in order, and return the squared distance of the last.

    Returns -1 in the rare case that a tie needs more of the hash than a key has room for.
    """
    keys, ranks, in_order = scratch.keys, scratch.ranks, scratch.in_order
    for start in range(0, listed, WIDTH):
        block = load(keys, start)
        rank = block - block
        for i in range(np.uint64(listed)):
            rank = where(block > keys[i], rank + 1, rank)
        store(ranks, start, rank)
    for i in range(np.uint64(listed)):
        in_order[np.uint64(ranks[i])] = keys[i]
    in_order[listed], closest = _LAST_KEY, _LAST_KEY
    for i in range(np.uint64(k)):
        found[i] = scratch.slots[in_order[i] & _PLACE_BITS]
        closest = min(closest, in_order[i] ^ in_order[i + np.uint64(1)])
    return np.int32(in_order[k - 1] >> 32).view(np.float32) if closest > _PLACE_BITS else np.float32(-1)


@kernel
def _sweep(tree: Any, leaves: Any, k: int, found: Any, scratch: Any, candidates: int, shortlist: int) -> None:
    """Each leaf guesses how far to gather from the leaf before it, and gathers again when that falls short."""
    base, last, widest = tree.nodes[leaves[0], FIRST], 0.0, 0.0
    margin = 0.5 * (k + shortlist) / k
    for leaf in leaves:
        reach, widest, total, gathers = 1.4 * widest, 0.0, 0, 0
        for slot in range(tree.nodes[leaf, FIRST], tree.nodes[leaf, END]):
            at, listed = (tree.xyz[0, slot], tree.xyz[1, slot], tree.xyz[2, slot]), 0
            for attempt in range(3 if reach else 0):
                if attempt or not total:
                    reach *= 2.0 if attempt else 1.0
                    total, gathers = _gather(tree, leaf, reach, scratch, candidates), gathers + 1
                listed = _shortlist(at, total, k, shortlist, margin * last, reach, scratch) if total > 0 else -1
                if listed:
                    break
            last = _rank(listed, k, found[slot - base], scratch) if listed > 0 else -1.0
            if last < 0:
                last = walk(tree, at, k, found[slot - base], scratch.keys, scratch.stack)
                if gathers < 8:  # after that, the leaf lies beside a spot too dense to gather
                    reach, total = 1.6 * last, 0
            widest = max(widest, last)
