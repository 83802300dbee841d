"""The `plane` engine: the plane through each point's k nearest neighbours."""

from typing import Any

import numpy as np

from runtime.device import Array, here, per_item, per_lanes
from runtime.engine import Advance
from runtime.geometry import LINE, F, eigen, either, plus, plus_outer
from runtime.lanes import load, padded, store_columns
from runtime.tree import Tree, position


class PlaneEngine:
    """Its doubt is the surface variation, which PDAL calls curvature: the least variance over the sum of all three."""

    bytes_per_point = 110
    seconds_per_point = 3e-7

    def __init__(self, k: int) -> None:
        self.k, self.support = k, 4 * k

    def predict(self, tree: Tree, slots: Array, out: Array, advance: Advance) -> None:
        def fit(some: Any, neighbours: Array) -> None:
            out[some] = fit_planes(tree, neighbours)[:4].T

        for done, _ in here().neighbourhoods(tree, slots, min(self.k, tree.size), fit, ordered=False):
            advance(done)


def fit_planes(tree: Tree, neighbours: Array) -> Array:
    """(6, Q) for (Q, k) slots: the unit normal, zero on a line; then the ascending shares of the variance."""
    device = here()
    fits = device.xp.zeros((6, padded(len(neighbours))), F)
    device.each(_sum_moments, len(neighbours), tree.xyz, neighbours, fits)
    device.each(_solve, len(neighbours), fits)
    return fits[:, : len(neighbours)]


@per_item
def _sum_moments(i: int, _: Any, xyz: Any, neighbours: Any, fits: Any) -> None:
    centre, k = position(xyz, neighbours[i, 0]), neighbours.shape[1]
    total, moments = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for j in range(np.uint64(k)):
        offset = plus(position(xyz, np.uint32(neighbours[i, j])), centre, -1.0)
        total, moments = plus(total, offset, 1.0), plus_outer(moments, offset, 1.0)
    for element, moment in enumerate(plus_outer(moments, total, -1.0 / k)):
        fits[element, i] = moment


@per_lanes
def _solve(start: int, _: Any, fits: Any) -> None:
    stride = fits.shape[1]
    diagonal = load(fits, start), load(fits, stride + start), load(fits, 2 * stride + start)
    others = load(fits, 3 * stride + start), load(fits, 4 * stride + start), load(fits, 5 * stride + start)
    shares, normal, _wide, _long = eigen(diagonal + others)
    store_columns(fits, start, stride, either(shares[1] > LINE * shares[2], normal, (F(0), F(0), F(0))) + shares)
