"""The `pff` engine: one patch for every point."""

from runtime.backends import Backend
from runtime.device import Array, here
from runtime.engine import DOUBT, Advance, unit
from runtime.geometry import F
from runtime.jit import spans
from runtime.pff.patches import Patches, cut_patches
from runtime.tree import Tree

MOST_IN_A_BATCH = 1024
SECONDS_PER_PATCH_POINT = 1.3e-5
_CACHED_PATCHES, _BYTES_PER_PATCH_POINT = 2, 10_000
_FLAT = 1e-4  # of the patch's radius


def batches(count: int, points: int) -> list[slice]:
    return spans(count, here().batch_size(_CACHED_PATCHES, MOST_IN_A_BATCH, _BYTES_PER_PATCH_POINT * points))


def infer(backend: Backend, patches: Patches) -> list[Array]:
    """The network's outputs. On a perfect plane the frame's z axis is exact, which no network is, so it stands in."""
    xp = here().xp
    normal, doubt, neighbour_normals, coplanarity = backend(patches.points, patches.graph)
    is_flat, z = xp.abs(patches.points[..., 2]).max(1) < _FLAT, xp.eye(3, dtype=F)[2]
    normal, neighbour_normals = (
        xp.where(is_flat[:, None], z, normal),
        xp.where(is_flat[:, None, None], z, neighbour_normals),
    )
    return [normal, doubt * ~is_flat, neighbour_normals, coplanarity]


class PffEngine:
    bytes_per_point = 120

    def __init__(self, backend: Backend, points: int) -> None:
        self._backend, self._points = backend, points
        self.support, self.seconds_per_point = 2 * points, SECONDS_PER_PATCH_POINT * points

    def predict(self, tree: Tree, slots: Array, out: Array, advance: Advance) -> None:
        def predict_batch(span: slice) -> int:
            patches = cut_patches(tree, slots[span], self._points)
            local, out[slots[span], DOUBT], _, _ = infer(self._backend, patches)
            out[slots[span], :DOUBT] = unit((local[:, None] @ patches.frames)[:, 0])
            return len(local)

        for done in here().map(predict_batch, batches(len(slots), self._points)):
            advance(done)
