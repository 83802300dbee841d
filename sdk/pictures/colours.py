"""From normals and figures to (N, 3) colours."""

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from sdk.pictures.picture import Camera, Scale

Floats = NDArray[np.floating]

_CLAY, _NO_NORMAL, _GREY = (0.95, 0.92, 0.86), (0.85, 0.2, 0.2), (0.72, 0.72, 0.72)
_LIGHTS = np.array([[-0.55, 0.6, 0.58], [0.6, -0.1, 0.79]])  # on the camera's axes
_AMBIENT, _STRENGTHS = 0.12, (0.76, 0.2)


def brightness(normals: Floats, camera: Camera) -> Floats:
    """(N, 1). Both sides of a surface are lit alike, so a normal's side does not show."""
    return (_AMBIENT + np.abs(normals @ (_LIGHTS @ camera.axes()).T) @ _STRENGTHS).clip(0, 1)[:, None]


def shaded(normals: Floats, camera: Camera) -> Floats:
    return np.where(normals.any(1, keepdims=True), brightness(normals, camera) * _CLAY, _NO_NORMAL)


def by_direction(normals: Floats) -> Floats:
    """X, Y and Z as red, green and blue. No normal gives mid-grey, which no direction does."""
    return ((normals + 1) / 2).clip(0, 1)


def on_scale(values: Floats, scale: Scale) -> Floats:
    shares = (values - scale.low) / (scale.high - scale.low)
    return np.where(np.isnan(values)[:, None], _GREY, colormaps[scale.colour_map](shares.clip(0, 1))[:, :3])
