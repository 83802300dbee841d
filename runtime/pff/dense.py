"""The `pff-dense` engine: patch to patch, each giving normals to the quarter of its points nearest its centre.

The published cover picks one centre after another. Here every choice is local and rests on the points' hashes, so all
are made at once, and the result does not depend on point order, threads or tiling.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.backends import Backend
from runtime.engine import DOUBT, Advance
from runtime.jit import in_parallel, spans
from runtime.pff.engine import BATCH, SECONDS_PER_PATCH_POINT, infer
from runtime.pff.patches import KEPT_SHARE, cut_patches
from runtime.search import leaf_groups, nearest, neighbours_in, slot_span
from runtime.tree import Tree

_OVERLAP = 3.8  # patches over an average point


class DensePffEngine:
    bytes_per_point = 220

    def __init__(self, backend: Backend, points: int) -> None:
        self._backend, self._points = backend, points
        self.support, self.seconds_per_point = 5 * points, SECONDS_PER_PATCH_POINT * KEPT_SHARE * _OVERLAP

    def predict(self, tree: Tree, slots: NDArray[np.int32], out: NDArray[np.float32], advance: Advance) -> None:
        centres, covered = cover(tree, self._points // KEPT_SHARE)
        is_wanted = np.zeros(tree.size, np.bool_)
        is_wanted[slots] = True
        centres = centres[is_wanted[covered].any(1)]
        # Summing n nᵀ instead of n merges the patches' answers with no need to agree on their signs first.
        sums, weights, told = np.zeros((tree.size, 3, 3), np.float32), np.zeros(tree.size, np.float32), 0
        batches = spans(len(centres), BATCH)
        for number, votes in enumerate(in_parallel(lambda span: self._votes(tree, centres[span]), batches), 1):
            voted, normals, weight = votes
            np.add.at(sums, voted, np.einsum("q,qa,qb->qab", weight, normals, normals))
            np.add.at(weights, voted, weight)
            advance(len(slots) * number // len(batches) - told)
            told = len(slots) * number // len(batches)
        for span in spans(len(slots), 1 << 16):
            values, vectors = np.linalg.eigh(sums[slots[span]] / weights[slots[span], None, None])
            out[slots[span], :DOUBT] = vectors[..., 2] * (values[:, 2:] > 0)
            out[slots[span], DOUBT] = np.abs(1 - np.sqrt(values[:, 2].clip(0)))

    def _votes(self, tree: Tree, centres: NDArray[np.int32]) -> tuple[NDArray[Any], ...]:
        """Slots, their normals, and weights that favour the middle of a patch and the centre's side of an edge."""
        patches = cut_patches(tree, centres, self._points)
        _, _, local, coplanarity = infer(self._backend, patches)
        kept = local.shape[1]
        weights = (coplanarity + 0.1) * np.linspace(1, 0.2, kept, dtype=np.float32) ** 2
        return patches.slots[:, :kept].ravel(), (local @ patches.frames).reshape(-1, 3), weights.ravel()


def cover(tree: Tree, reach: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Centres such that every point is among the `reach` nearest of one, and those points.

    A centre has the least hash among the points near it. What that leaves uncovered is covered by the same rule.
    """
    reach = max(1, reach * min(tree.size, KEPT_SHARE * reach) // (KEPT_SHARE * reach))  # a small cloud's points repeat
    rivals = max(1, round(reach / _OVERLAP))

    def winners(run: NDArray[np.int32]) -> NDArray[np.int32]:
        span = slot_span(tree, run)
        near = np.empty((span.stop - span.start, rivals), np.int32)
        neighbours_in(tree, run, rivals, near)
        return span.start + np.flatnonzero(tree.hashes[near].min(1) == tree.hashes[span]).astype(np.int32)

    centres, covered = [np.concatenate(list(in_parallel(winners, leaf_groups(tree, rivals))))], []
    is_bare = np.ones(tree.size, np.bool_)
    while True:
        covered.append(nearest(tree, tree.xyz[:, centres[-1]].T, reach))
        is_bare[covered[-1]] = is_bare[centres[-1]] = False
        bare = np.flatnonzero(is_bare).astype(np.int32)
        if not len(bare):
            return np.concatenate(centres), np.concatenate(covered)
        near = nearest(tree, tree.xyz[:, bare].T, rivals)
        centres.append(bare[~(is_bare[near] & (tree.hashes[near] < tree.hashes[bare, None])).any(1)])
