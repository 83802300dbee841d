"""The network as a graph on a back end, which reads its tokens from memory."""

from runtime.backends.base import Backend
from runtime.compute.arrays import Float32s, Int32s
from runtime.compute.device import Scratch, here, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import load
from runtime.compute.threads import spans
from runtime.engines.pyramid.drafts import record
from runtime.engines.pyramid.fits import NEIGHBOURS
from runtime.engines.pyramid.levels import in_whole_lanes
from runtime.engines.pyramid.tokens import BATCH, Pyramid, describe
from runtime.geometry.algebra import F, Vector

MOST_IN_A_BATCH = 1 << 15
_BYTES_IN_A_BATCH = 50_000  # for each point: its tokens, and the network's activations


def batch_size(nodes: int = NEIGHBOURS) -> int:
    """How many points to describe at once on the active device, with tokens for so many nodes of each level."""
    size = here().batch_size(BATCH, MOST_IN_A_BATCH, _BYTES_IN_A_BATCH)
    return size if nodes == NEIGHBOURS else 9 * size


class GraphNetwork:
    def __init__(self, backend: Backend, summary_features: int) -> None:
        self._backend = backend
        self._summary_features = summary_features

    def draft(self, pyramid: Pyramid, ancestors: Int32s, drafts: Float32s) -> None:
        xp = here().xp
        chains = in_whole_lanes(ancestors)
        frames = []
        answers = []
        for span in spans(chains.shape[1], batch_size()):
            patches = describe(pyramid, chains[:, span])
            frames.append(patches.frames)
            answers.append(self._backend(patches.tokens, patches.summary[:, : self._summary_features]))
        normals, errors = (xp.concatenate(each) for each in zip(*answers, strict=True))
        normals = xp.ascontiguousarray(normals.T)
        here().each(_record, chains.shape[1], chains, xp.concatenate(frames, 2), normals, errors, drafts)


@inline
def _vector(array: Float32s, start: int, stride: int) -> Vector:
    return load(array, start), load(array, start + stride), load(array, start + 2 * stride)


@per_lanes
def _record(
    start: int, _: Scratch, chains: Int32s, frames: Float32s, normals: Float32s, errors: Float32s, drafts: Float32s
) -> None:
    size = chains.shape[1]
    x = _vector(frames, start, size)
    y = _vector(frames, start + 3 * size, size)
    z = _vector(frames, start + 6 * size, size)
    error = load(errors, start)
    record(drafts, load(chains, start), (x, y, z), _vector(normals, start, size), error, error * F(0))
