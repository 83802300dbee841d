"""The k nearest of every point in a run of leaves: the same lists as `nearest` gives, many times quicker.

A leaf gathers its `candidates` once, and its points make their `shortlists` from those. How far to look is guessed from
the points before. Where that fails, a point walks the tree by itself, so the guesses bear only on the speed.

Reaches and limits are squared distances.
"""

import math
import threading
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from runtime.compute.arrays import Int32s, Number, Points, Slots
from runtime.compute.jit import inline, kernel
from runtime.compute.lanes import WIDTH, padded
from runtime.compute.threads import for_spans, spans, thread_count
from runtime.search.candidates import (
    OVERFLOW,
    Candidates,
    corners,
    empty_candidates,
    gather,
    girth,
    list_district,
    minus,
)
from runtime.search.nearest import nearest, stack_size, walk
from runtime.search.nodes import CHILD, END, FIRST
from runtime.search.shortlists import (
    TOO_FEW,
    Shortlists,
    empty_shortlists,
    find_ties,
    shortlist,
    sort_shortlists,
    write_neighbours,
)
from runtime.search.tree import LEAF_SIZE, Tree, build_tree, points_of, position

_CACHED_ENTRIES = 1 << 19  # of neighbour lists, in a core's cache
_LONG_LIST = 24  # from this k on, a sweep beats a walk even for scattered positions

_FLOAT32_ERROR = 2.0**-19  # bounds that of a squared distance, over the distance times the size of the coordinates
_LEAST_REACH = 1e-30  # below this, float32 cannot hold the distances

# Factors on a reach.
_LEAF_MARGIN = 1.2  # over what the leaf before needed
_WALK_MARGIN = 1.8  # over what a point that had to walk needed
_DISTRICT_MARGIN = 3.0

_GATHERS_FOR_A_POINT = 4
_GATHERS_FOR_A_LEAF = 8  # after so many, it lies beside a spot too dense to gather


def leaf_groups(tree: Tree, k: int) -> Iterator[Int32s]:
    """Runs of leaves whose neighbour lists fit in a core's cache."""
    leaves_each = max(4, _CACHED_ENTRIES // (LEAF_SIZE * k))
    return (tree.leaves[span] for span in spans(len(tree.leaves), leaves_each))


def slot_span(tree: Tree, leaves: Int32s) -> slice:
    return slice(int(tree.nodes[leaves[0], FIRST]), int(tree.nodes[leaves[-1], END]))


def neighbours_in(
    tree: Tree, leaves: Int32s, k: int, found: Slots, ordered: bool = True, queries: Tree | None = None
) -> None:
    """Fill a row of `found` with the `k <= tree.size` nearest, itself included, for each point in a run of leaves.

    Unless `ordered`, neighbours at nearly the same distance may be swapped. The leaves may be those of another
    tree, of `queries`.
    """
    capacity = max(padded(k + k // 2 + 3), 2 * WIDTH)
    candidates, lists, stack = _scratch_for(threading.get_ident(), capacity, stack_size(tree))
    _sweep(tree, queries or tree, leaves, found, ordered, candidates, lists, stack)


def nearest_to_many(tree: Tree, positions: Points, k: int) -> Slots:
    """As `nearest`, whose heap is the slower once lists are long."""
    k = min(k, tree.size)
    if k < _LONG_LIST or len(positions) < WIDTH:
        return nearest(tree, positions, k)
    queries = build_tree(positions)
    if queries.slots.max() == queries.size:  # one is too far out for a tree
        return nearest(tree, positions, k)
    queries = _with_a_leaf_each(queries)
    found = np.empty((queries.size, k), np.int32)

    def search(span: slice) -> None:
        neighbours_in(tree, queries.leaves[span], k, found[span], queries=queries)

    for_spans(search, queries.size, size=16 * WIDTH)
    return found.take(queries.slots, 0)


def _with_a_leaf_each(queries: Tree) -> Tree:
    """Scattered positions lie too far apart to share their candidates. Their tree only puts them in order."""
    slots = np.arange(queries.size, dtype=np.int32)
    nodes = np.empty((queries.size, 3), np.int32)
    nodes[:, FIRST] = slots
    nodes[:, END] = slots + 1
    nodes[:, CHILD] = 0
    return queries._replace(nodes=nodes, boxes=np.tile(points_of(queries), 2), leaves=slots)


@lru_cache(maxsize=2 * thread_count())
def _scratch_for(_thread: int, capacity: int, stack_length: int) -> tuple[Candidates, Shortlists, Int32s]:
    """Kept for each thread: making it holds the GIL for a tenth as long as a sweep takes."""
    return empty_candidates(32 * capacity + 2048), empty_shortlists(capacity), np.empty(stack_length, np.int32)


@kernel
def _sweep(
    tree: Tree,
    queries: Tree,
    leaves: Int32s,
    found: Slots,
    ordered: bool,
    candidates: Candidates,
    lists: Shortlists,
    stack: Int32s,
) -> None:
    k = found.shape[1]
    first_slot = queries.nodes[leaves[0], FIRST]
    target_size = np.float32(0.5 * (k + len(lists.keys)))  # of a shortlist: midway between too short and too long
    guessed_limit = np.float32(0)
    needed_reach = 0.0  # by the last leaf
    district_size = 0
    district_reach = 0.0
    district_end = 0

    for number, leaf in enumerate(leaves):
        low, high = corners(queries.boxes, leaf)
        middle = 0.5 * (low[0] + high[0]), 0.5 * (low[1] + high[1]), 0.5 * (low[2] + high[2])
        leaf_girth = girth(low, high)
        reach = _LEAF_MARGIN * needed_reach
        needed_reach = 0.0
        gathered = 0
        gathers = 0

        for slot in range(queries.nodes[leaf, FIRST], queries.nodes[leaf, END]):
            row = slot - first_slot
            lane = row % WIDTH
            at = position(queries.xyz, np.uint64(slot))
            x, y, z = minus(at, middle)
            local = np.float32(x), np.float32(y), np.float32(z)

            # Make a shortlist, and gather from further out for as long as the candidates fall short.
            listed = OVERFLOW
            limit = guessed_limit
            for attempt in range(_GATHERS_FOR_A_POINT if reach > _LEAST_REACH else 0):
                if attempt > 0:
                    reach *= 2.0
                if attempt > 0 or gathered == 0:
                    if number >= district_end or reach > district_reach:
                        district_reach = _DISTRICT_MARGIN * reach
                        district_size, served = list_district(
                            tree, queries.boxes, leaves[number:], district_reach, candidates, stack
                        )
                        district_end = number + served
                    gathered = gather(tree, low, high, middle, reach, district_size, candidates)
                    gathers += 1
                listed = OVERFLOW
                if gathered > 0:
                    listed, limit = shortlist(
                        local, k, target_size, limit, np.float32(reach), candidates, gathered, lists, lane
                    )
                if listed != TOO_FEW:
                    break
                limit *= np.float32(1.5)

            if listed > 0:
                kth_distance: Number = np.float64(limit * np.float32(k) / np.float32(listed))  # an estimate
                lists.sizes[lane] = listed
                lists.limits[lane] = limit
                lists.tolerances[lane] = _tolerance(limit, leaf_girth, lists.index_mask)
            else:
                kth_distance = walk(tree, at, k, found[row], lists.exact_keys, stack)
                lists.sizes[lane] = 0
                if gathers < _GATHERS_FOR_A_LEAF:
                    reach = _WALK_MARGIN * kth_distance
                    gathered = 0
            guessed_limit = np.float32(kth_distance) * target_size / np.float32(k)
            needed_reach = max(needed_reach, kth_distance)

            if lane == WIDTH - 1 or row == len(found) - 1:
                sort_shortlists(lists)
                find_ties(lists, k, ordered)
                write_neighbours(tree, queries.xyz, slot - lane, lists, found[row - lane : row + 1], stack)


@inline
def _tolerance(limit: Number, leaf_girth: float, index_mask: int) -> float:
    """How far apart two sort keys under `limit` may be, and yet be in the wrong order."""
    share_cut_off = (index_mask + 1) * 2.0**-22  # by putting the index in a distance's last bits
    return limit * share_cut_off + _FLOAT32_ERROR * (limit + math.sqrt(limit) * leaf_girth) + 1e-36
