"""The `plane` engine: the plane through each point's k nearest neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.geometry import LINE, F, eigen, either, plus, plus_outer
from runtime.jit import kernel
from runtime.lanes import WIDTH, load, padded, store_columns
from runtime.tree import Tree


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
