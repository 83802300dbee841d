"""What a scan pattern hands to the instrument: a scene, and the rays to fire at it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from training.simulator.scene import Scene


@dataclass
class Rays:
    """One strip, profiler, sweep or station: (N, 3) origins and unit directions, in firing order."""

    origins: np.ndarray
    directions: np.ndarray


@dataclass
class Survey:
    """A planned scan. `fire(count)` gives about that many rays: more rays cover more ground at the same density."""

    scene: Scene
    fire: Callable[[int], list[Rays]]
    noise: float
    """Range sigma in metres."""
    typical_range: float
    roundings: tuple[float, ...]
    """Coordinate steps in metres to choose from; 0 leaves the coordinates unrounded."""
    max_range: float = np.inf
