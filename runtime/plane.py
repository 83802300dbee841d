"""The `plane` engine: the plane through each point's k nearest neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.engine import Advance
from runtime.geometry import LINE, F, eigen, either, plus, plus_outer
from runtime.jit import in_parallel, kernel
from runtime.lanes import WIDTH, load, padded, store_columns
from runtime.search import leaf_groups, nearest, neighbours_in, slot_span
from runtime.tree import Tree

_WALK_COST = 8  # searching for one point alone, over its share of a sweep


class PlaneEngine:
    """Its doubt is the surface variation, which PDAL calls curvature: the least variance over the sum of all three."""

    bytes_per_point = 110
    seconds_per_point = 3e-7

    def __init__(self, k: int) -> None:
        self.k, self.support = k, 4 * k

    def predict(self, tree: Tree, slots: NDArray[np.int32], out: NDArray[np.float32], advance: Advance) -> None:
        k = min(self.k, tree.size)

        def fit_run(run: NDArray[np.int32]) -> int:
            span = slot_span(tree, run)
            wanted = slots[slice(*slots.searchsorted(np.array([span.start, span.stop], np.int32)))]
            if len(wanted) * _WALK_COST < span.stop - span.start:
                out[wanted] = fit_planes(tree, nearest(tree, tree.xyz[:, wanted].T, k))[:4].T
            else:
                neighbours = np.empty((span.stop - span.start, k), np.int32)
                neighbours_in(tree, run, k, neighbours)
                out[span] = fit_planes(tree, neighbours)[:4].T
            return len(wanted)

        for done in in_parallel(fit_run, leaf_groups(tree, k)):
            advance(done)


def fit_planes(tree: Tree, neighbours: NDArray[np.int32]) -> NDArray[np.float32]:
    """(6, Q) for (Q, k) slots: the unit normal, zero on a line; then the ascending shares of the variance."""
    fits = np.zeros((6, padded(len(neighbours))), np.float32)
    _fit(tree.xyz, neighbours, fits)
    return fits[:, : len(neighbours)]


@kernel
def _fit(xyz: Any, neighbours: Any, fits: Any) -> None:
    stride, k = fits.shape[1], neighbours.shape[1]
    for i in range(len(neighbours)):
        centre = neighbours[i, 0]
        x, y, z = xyz[0, centre], xyz[1, centre], xyz[2, centre]
        total, moments = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for j in range(np.uint64(k)):
            slot = np.uint32(neighbours[i, j])
            offset = xyz[0, slot] - x, xyz[1, slot] - y, xyz[2, slot] - z
            total, moments = plus(total, offset, 1.0), plus_outer(moments, offset, 1.0)
        moments = plus_outer(moments, total, -1.0 / k)
        for element in range(6):
            fits[element, i] = moments[element]
    for start in range(0, stride, WIDTH):
        diagonal = load(fits, start), load(fits, stride + start), load(fits, 2 * stride + start)
        others = load(fits, 3 * stride + start), load(fits, 4 * stride + start), load(fits, 5 * stride + start)
        shares, normal, _, _ = eigen(diagonal + others)
        store_columns(fits, start, stride, either(shares[1] > LINE * shares[2], normal, (F(0), F(0), F(0))) + shares)
