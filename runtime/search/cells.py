"""Space divided into cells that hold similar numbers of points, by the leaves of a tree over a sample."""

import numpy as np

from runtime.compute.arrays import Float64s, Int8s, Int32s, Int64s, Points
from runtime.compute.jit import kernel
from runtime.compute.threads import for_spans, spans
from runtime.search.nearest import MAX_K
from runtime.search.nodes import CHILD, END, FIRST, HIGH, LOW
from runtime.search.sweep import nearest_to_many
from runtime.search.tree import LEAF_SIZE, build_tree, points_of

_PROBE_EVERY = 6  # of a cell's points, when its surroundings are searched
_CELLS_AT_ONCE = 256
_POINTS_AT_ONCE = 16


class Cells:
    """Cells are numbered in the tree's order, so a run of numbers is a compact region."""

    def __init__(self, sample: Points, leaf_size: int = LEAF_SIZE) -> None:
        """A cell holds at most `leaf_size` points of the sample."""
        tree = build_tree(sample, leaf_size)
        self._tree = tree
        self.count = len(tree.leaves)
        self._cell_of_node = np.zeros(len(tree.nodes), np.int32)
        self._cell_of_node[tree.leaves] = np.arange(self.count)
        leaf_sizes = tree.nodes[tree.leaves, END] - tree.nodes[tree.leaves, FIRST]
        self._cell_of_slot = np.repeat(np.arange(self.count), leaf_sizes)

        # A node was cut across its longest side, in the gap between its children. A leaf's cut is never used.
        self._axes = (tree.boxes[:, HIGH:] - tree.boxes[:, :HIGH]).argmax(1).astype(np.int8)
        children = tree.nodes[:, CHILD].clip(max=len(tree.nodes) - 2)
        self._cuts = (tree.boxes[children, HIGH + self._axes] + tree.boxes[children + 1, LOW + self._axes]) / 2

    def of(self, points: Points) -> Int32s:
        """The cell of each point."""
        cells = np.empty(len(points), np.int32)

        def find(span: slice) -> None:
            _descend(self._tree.nodes, self._axes, self._cuts, self._cell_of_node, points[span], cells[span])

        for_spans(find, len(points))
        return cells

    def around(self, samples: int) -> list[Int64s]:
        """For each cell, the cells that hold the `samples` nearest of its sample's points; itself among them."""
        tree = self._tree
        k = min(MAX_K, samples + 2 * LEAF_SIZE)  # the probes stand in for the rest of their cell
        surroundings = []
        for span in spans(self.count, _CELLS_AT_ONCE):
            probes = [np.arange(node[FIRST], node[END], _PROBE_EVERY) for node in tree.nodes[tree.leaves[span]]]
            neighbours = nearest_to_many(tree, points_of(tree, np.concatenate(probes)), k)
            ends = np.cumsum([len(each) for each in probes])
            for cell, reached in enumerate(np.split(self._cell_of_slot[neighbours], ends[:-1]), span.start):
                surroundings.append(np.union1d(reached, cell))
        return surroundings


@kernel
def _descend(nodes: Int32s, axes: Int8s, cuts: Float64s, cell_of_node: Int32s, points: Points, cells: Int32s) -> None:
    """Several points go down side by side, so that one's waits for memory overlap the others'.

    Until they all arrive, `cells` holds the node that each has come to.
    """
    for start in range(0, len(points), _POINTS_AT_ONCE):
        end = min(start + _POINTS_AT_ONCE, len(points))
        for i in range(start, end):
            cells[i] = 0
        any_moved = True
        while any_moved:
            any_moved = False
            for i in range(np.uint64(start), np.uint64(end)):
                node = np.uint32(cells[i])
                first_child = nodes[node, CHILD]
                child = first_child + int(points[i, np.uint8(axes[node])] > cuts[node])
                cells[i] = child if first_child else cells[i]
                any_moved |= first_child != 0
        for i in range(start, end):
            cells[i] = cell_of_node[cells[i]]


def sorted_by_cell(cells: Int32s, count: int) -> tuple[Int32s, Int32s]:
    """The order that groups points by cell, and where each of `count` cells begins in it, with the total last."""
    starts = np.zeros(count + 1, np.int32)
    order = np.empty(len(cells), np.int32)
    _counting_sort(cells, starts, order)
    return order, starts


@kernel
def _counting_sort(cells: Int32s, starts: Int32s, order: Int32s) -> None:
    """Each cell is filled from its end, so that what marks the end comes to mark the start."""
    for cell in cells:
        starts[np.uint32(cell)] += 1
    end = 0
    for cell in range(np.uint64(len(starts))):
        end += starts[cell]
        starts[cell] = end
    for i in range(len(cells) - 1, -1, -1):
        cell = np.uint32(cells[np.uint64(i)])
        starts[cell] -= 1
        order[np.uint32(starts[cell])] = i
