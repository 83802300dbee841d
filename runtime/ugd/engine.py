"""The `ugd` engine: a feature and a weight for the patch at each anchor."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from runtime.backends import Backend
from runtime.jit import in_parallel, spans
from runtime.tree import Tree
from runtime.ugd.patches import PatchShape, cut_balls

KIND = "ugd"
FEATURES = 512

_BATCH_POINTS = 512  # more would spill the activations out of a core's cache
_BATCHES_AT_ONCE = 4


class UgdEngine:
    def __init__(self, backend: Backend, shape: PatchShape) -> None:
        self._backend, self._shape = backend, shape

    def describe(self, tree: Tree, anchors: NDArray[np.float64], spacing: float) -> Iterator[list[NDArray[np.float32]]]:
        """Yield the features, (B, 512), and weights, (B,), of (A, 3) anchors in order, a few at a time."""
        batch = max(1, _BATCH_POINTS // self._shape.points)

        def describe_span(span: slice) -> list[NDArray[np.float32]]:
            patches = cut_balls(tree, anchors[span], spacing, self._shape)
            outputs = [self._backend(patches[part]) for part in spans(len(patches), batch)]
            return [np.concatenate(each) for each in zip(*outputs, strict=True)]

        return in_parallel(describe_span, spans(len(anchors), _BATCHES_AT_ONCE * batch))
