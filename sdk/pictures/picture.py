"""What is to be drawn, whichever library draws it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_NEIGHBOURS, _PROBES = 6, 2000


class Camera(NamedTuple):
    azimuth: float = 200.0  # the compass bearing that it stands at, in degrees
    elevation: float = 40.0

    def axes(self) -> NDArray[np.float64]:
        """Rows: to its right, its up, and towards it."""
        bearing, tilt = np.radians(self)
        towards = np.array([np.sin(bearing) * np.cos(tilt), np.cos(bearing) * np.cos(tilt), np.sin(tilt)])
        right = np.array([-np.cos(bearing), np.sin(bearing), 0])
        return np.array([right, np.cross(towards, right), towards])


class Scale(NamedTuple):
    label: str
    low: float
    high: float
    colour_map: str  # matplotlib's name


@dataclass(frozen=True)
class Panel:
    points: NDArray[np.float64]  # (N, 3) offsets from the picture's origin, which lies among them
    colours: NDArray[np.floating]  # (N, 3), from 0 to 1
    title: str = ""
    values: NDArray[np.floating] | None = None  # (N,): what the scale measures; NaN where it is unknown
    scale: Scale | None = None
    arrow: NDArray[np.floating] | None = None  # (3,): drawn from the origin
    cover: float = 1.0  # the dots' width, as a share of that which closes a surface

    def dot_width(self) -> float:
        """In the points' unit."""
        probes, rank = self.points[:: len(self.points) // _PROBES + 1], min(_NEIGHBOURS + 1, len(self.points))
        return 1.4 * self.cover * float(np.median(KDTree(self.points).query(probes, [rank])[0]))


@dataclass(frozen=True)
class Picture:
    panels: list[Panel]
    camera: Camera
    title: str
    caption: str
    origin: NDArray[np.float64]  # in the file's coordinates
    unit: str  # of the points
