"""The `pff` engine: one patch for every point."""

import numpy as np
from numpy.typing import NDArray

from runtime.backends import Backend
from runtime.engine import Advance, unit
from runtime.jit import in_parallel, spans
from runtime.pff.patches import Patches, cut_patches
from runtime.tree import Tree

BATCH = 2
"""Patches in one call. More would spill the activations out of a core's cache."""
SECONDS_PER_PATCH_POINT = 1.3e-5
_FLAT = 1e-4  # of the patch's radius


def infer(backend: Backend, patches: Patches) -> list[NDArray[np.float32]]:
    """The network's outputs. On a perfect plane the frame's z axis is exact, which no network is, so it stands in."""
    normal, doubt, neighbour_normals, coplanarity = backend(patches.points, patches.graph)
    is_flat = np.abs(patches.points[..., 2]).max(1) < _FLAT
    normal[is_flat], doubt[is_flat], neighbour_normals[is_flat] = (0, 0, 1), 0, (0, 0, 1)
    return [normal, doubt, neighbour_normals, coplanarity]


class PffEngine:
    bytes_per_point = 120

    def __init__(self, backend: Backend, points: int) -> None:
        self._backend, self._points = backend, points
        self.support, self.seconds_per_point = 2 * points, SECONDS_PER_PATCH_POINT * points

    def predict(self, tree: Tree, slots: NDArray[np.int32], out: NDArray[np.float32], advance: Advance) -> None:
        def predict_batch(span: slice) -> int:
            patches = cut_patches(tree, slots[span], self._points)
            local, doubt, _, _ = infer(self._backend, patches)
            out[slots[span]] = np.column_stack([unit(np.einsum("qab,qa->qb", patches.frames, local)), doubt])
            return len(local)

        for done in in_parallel(predict_batch, spans(len(slots), BATCH)):
            advance(done)
