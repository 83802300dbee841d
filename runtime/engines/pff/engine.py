"""The `pff` engine: one patch for every point."""

from contextlib import nullcontext
from typing import NamedTuple

from runtime.backends.base import Backend
from runtime.compute.arrays import Bools, Float32s, Slots
from runtime.compute.blas import one_blas_thread
from runtime.compute.device import here
from runtime.compute.threads import spans
from runtime.engines.base import RAW_ERROR, Advance
from runtime.engines.pff.field import AngleField
from runtime.engines.pff.patches import Patches, cut_patches
from runtime.errors import EngineError
from runtime.geometry.algebra import F
from runtime.geometry.directions import unit
from runtime.search.tree import Tree

MOST_IN_A_BATCH = 1024
SECONDS_PER_PATCH_POINT = 1.3e-5

_CACHED_PATCHES = 2
_MOST_CUT_AT_ONCE = 1 << 14
_CUTTING_BYTES = 250  # for each point of a patch
_NETWORK_BYTES = 10_000
_FLAT = 1e-4  # of the patch's radius


class Outputs(NamedTuple):
    """The graph's, in order, with directions in each patch's frame. Older graphs lack the last two."""

    normal: Float32s  # (B, 3)
    raw_error: Float32s  # (B,)
    neighbour_normals: Float32s  # (B, N / 4, 3)
    coplanarity: Float32s  # (B, N / 4): the paper's τ
    distance_weights: Float32s | None = None  # (B, N): the paper's w
    pooled: Float32s | None = None  # (B, 128): what the normal is read from


def batches(count: int, patch_points: int) -> list[slice]:
    """Of patches to cut together. A GPU gives each a thread, so it needs far more of them than its network takes."""
    return spans(count, here().batch_size(_CACHED_PATCHES, _MOST_CUT_AT_ONCE, _CUTTING_BYTES * patch_points))


def infer(backend: Backend, patches: Patches) -> Outputs:
    """The network's outputs. On a perfect plane the frame's z axis is exact, which no network is, so it stands in."""
    xp = here().xp
    count, patch_points, _ = patches.points.shape
    at_once = here().batch_size(_CACHED_PATCHES, MOST_IN_A_BATCH, _NETWORK_BYTES * patch_points)
    parts = [backend(patches.points[span], patches.graph[span]) for span in spans(count, at_once)]
    outputs = Outputs(*map(xp.concatenate, zip(*parts, strict=True)))
    is_flat = _is_flat(patches)
    z_axis = xp.eye(3, dtype=F)[2]
    return outputs._replace(
        normal=xp.where(is_flat[:, None], z_axis, outputs.normal),
        raw_error=xp.where(is_flat, F(0), outputs.raw_error),
        neighbour_normals=xp.where(is_flat[:, None, None], z_axis, outputs.neighbour_normals),
    )


def _is_flat(patches: Patches) -> Bools:
    heights = here().xp.abs(patches.points[..., 2])
    return heights.max(1) < _FLAT


class PffEngine:
    bytes_per_point = 120

    def __init__(self, backend: Backend, points: int, field: AngleField | None = None) -> None:
        self._backend = backend
        self._patch_points = points
        self._field = field
        self.support = 2 * points
        self.seconds_per_point = SECONDS_PER_PATCH_POINT * points

    def predict(self, tree: Tree, slots: Slots, out: Float32s, advance: Advance) -> None:
        self.refine(tree, slots, None, out, advance)

    def refine(self, tree: Tree, slots: Slots, given: Float32s | None, out: Float32s, advance: Advance) -> None:
        """As `predict`, but by searching the angle field around `given`, and with the result on its side.

        `given` is (slots of the tree, 3), of any length. The direct prediction stands where it is zero, and
        everywhere if the engine has no field. The raw error is always that of the direct prediction.
        """

        def do_batch(span: slice) -> int:
            centres = slots[span]
            patches = cut_patches(tree, centres, self._patch_points)
            outputs = infer(self._backend, patches)
            in_frames = outputs.normal if given is None else self._refined(patches, outputs, given[centres])
            normals = (in_frames[:, None] @ patches.frames)[:, 0]
            out[centres, :RAW_ERROR] = unit(normals)
            out[centres, RAW_ERROR] = outputs.raw_error
            return len(centres)

        with nullcontext() if given is None else one_blas_thread():
            for done in here().map(do_batch, batches(len(slots), self._patch_points)):
                advance(done)

    def explain(self, tree: Tree, slots: Slots) -> tuple[Patches, Outputs]:
        """The patches of a few slots, and all that the network makes of them, its weights w and τ included."""
        patches = cut_patches(tree, slots, self._patch_points)
        outputs = infer(self._backend, patches)
        if outputs.distance_weights is None:
            raise EngineError("this engine's graph does not give its weights; run export-engines on its folder")
        return patches, outputs

    def _refined(self, patches: Patches, outputs: Outputs, given: Float32s) -> Float32s:
        """In each patch's frame."""
        xp = here().xp
        start = unit((patches.frames @ given[:, :, None])[..., 0])
        normals = outputs.normal
        if self._field and outputs.pooled is not None:
            is_searched = start.any(1) & ~_is_flat(patches)
            normals = xp.where(is_searched[:, None], self._field.search(outputs.pooled, start), normals)
        faces_away = (normals * start).sum(1, keepdims=True) < 0
        return xp.where(faces_away, -normals, normals)
