"""The `pyramid` engine."""

import numpy as np
from numpy.typing import NDArray

from runtime.backends import Backend
from runtime.engine import DOUBT, Advance, unit
from runtime.geometry import LINE
from runtime.jit import in_parallel, spans
from runtime.pyramid.fits import ASPECT, THICKNESS
from runtime.pyramid.levels import Level, build_levels
from runtime.pyramid.tokens import BATCH, ancestors_of, describe
from runtime.tree import Tree

_FLAT = 2e-3  # of a fit's thickness over its width
_FLAT_LEVELS = 4


class PyramidEngine:
    support = 24_000
    bytes_per_point = 330
    seconds_per_point = 5e-6

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def predict(self, tree: Tree, slots: NDArray[np.int32], out: NDArray[np.float32], advance: Advance) -> None:
        levels = build_levels(tree)
        for done in in_parallel(lambda span: self._predict(levels, slots[span], out), spans(len(slots), 64 * BATCH)):
            advance(done)

    def _predict(self, levels: tuple[Level, ...], slots: NDArray[np.int32], out: NDArray[np.float32]) -> int:
        ancestors = ancestors_of(levels, slots)
        fits = np.stack([level.planes.take(nodes, 0) for level, nodes in zip(levels, ancestors, strict=True)])
        is_surface = fits[..., ASPECT].max(0) ** 2 > LINE
        # On a perfect plane the fit is exact, which no network is.
        is_flat = is_surface & (fits[:_FLAT_LEVELS, :, THICKNESS].max(0) < _FLAT)
        out[slots[is_flat], :DOUBT] = fits[1, is_flat, 6:9]
        ancestors = ancestors[:, is_surface & ~is_flat]
        frames, answers = [], []
        for span in spans(ancestors.shape[1], BATCH):
            patches = describe(levels, ancestors[:, span])
            frames.append(patches.frames)
            answers.append(self._backend(patches.tokens, patches.summary))
        if answers:
            local, doubt = (np.concatenate(each) for each in zip(*answers, strict=True))
            normals = unit(np.einsum("abq,aq->bq", np.concatenate(frames, 2), local.T).T)
            out[ancestors[0]] = np.column_stack([normals, doubt])[: ancestors.shape[1]]
        return len(slots)
