"""The angle field: from a patch's pooled vector, how far any direction is from the normal. And the search of it."""

import io
from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Float32s
from runtime.compute.device import here
from runtime.geometry.algebra import F

FIELD = "field.npz"
"""In an engine folder: `matrix0`, `bias0` and so on, for each layer in order."""
EMBEDDING_LAYERS = 3
"""These see only the direction. The next takes their result and then the pooled vector."""

_CANDIDATES = 32
# Each disc of candidates is a little wider than the gaps in the one before it. The first holds every direction.
_RADII = np.radians([90, 26, 8, 2.5, 0.8, 0.25])


class _Layer(NamedTuple):
    matrix: Float32s  # (inputs, outputs)
    bias: Float32s


class AngleField:
    def __init__(self, stored: bytes) -> None:
        device = here()
        arrays = np.load(io.BytesIO(stored))
        self._layers = [
            _Layer(
                matrix=device.upload(np.ascontiguousarray(arrays[f"matrix{number}"].T, F)),
                bias=device.upload(arrays[f"bias{number}"].astype(F)),
            )
            for number in range(len(arrays) // 2)
        ]
        self._discs = device.upload(np.stack([_disc(radius) for radius in _RADII]))

    def angles(self, pooled: Float32s, directions: Float32s) -> Float32s:
        """(B, C) radians, for (B, 128) pooled vectors and (B, C, 3) unit vectors in the patches' frames."""
        xp = here().xp
        # Every product is made patch by patch, so that its rounding does not depend on the rest of the batch.
        values = _upwards(directions)
        for number, (matrix, bias) in enumerate(self._layers):
            if number == EMBEDDING_LAYERS:  # the pooled vector's part is the same for all of a patch's directions
                embedded = values.shape[2]
                bias = pooled[:, None] @ matrix[embedded:] + bias
                matrix = matrix[:embedded]
            values = values @ matrix
            values += bias
            if number < len(self._layers) - 1:
                xp.maximum(values, F(0), out=values)
        return xp.abs(values[..., 0])

    def search(self, pooled: Float32s, start: Float32s) -> Float32s:
        """The directions of least angle, from coarse to fine around the (B, 3) unit vectors `start`."""
        patches = here().xp.arange(len(start))
        best = _upwards(start)
        for disc in self._discs:
            candidates = disc @ _frames_about(best)
            best = candidates[patches, self.angles(pooled, candidates).argmin(1)]
        return best


def _upwards(directions: Float32s) -> Float32s:
    return here().xp.where(directions[..., 2:] < 0, -directions, directions)


def _disc(radius: float) -> Float32s:
    """Unit vectors in an even spiral out to `radius` from the z axis, which is the first."""
    steps = np.arange(_CANDIDATES)
    tilt = 2 * np.arcsin(np.sin(radius / 2) * np.sqrt(steps / _CANDIDATES))
    turn = steps * np.pi * (3 - 5**0.5)  # by the golden angle
    return np.column_stack([np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), np.cos(tilt)]).astype(F)


def _frames_about(axes: Float32s) -> Float32s:
    """(B, 3, 3): two tangents and then the axis itself, as rows."""
    xp = here().xp
    x, y, z = axes.T
    sign = xp.copysign(F(1), z)
    shrink = -1 / (sign + z)
    first_tangent = 1 + sign * x * x * shrink, sign * x * y * shrink, -sign * x
    second_tangent = x * y * shrink, sign + y * y * shrink, -y
    return xp.stack([*first_tangent, *second_tangent, x, y, z], 1).reshape(-1, 3, 3)
