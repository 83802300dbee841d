"""The five kinds of noise that UGD learns from."""

import numpy as np
from numpy.typing import NDArray

NOISE_TYPES = ("gaussian", "uniform", "impulse", "exponential", "mixed")
PURE_TYPES = 4

_REACH = 3  # of uniform noise and of an impulse, in levels
_IMPULSE_SHARE = 0.1  # each way


def draw_mix(kind: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """How much of each pure type a kind of noise holds, as a vector of unit length."""
    mix = np.eye(PURE_TYPES)[kind] if kind < PURE_TYPES else rng.random(PURE_TYPES)
    return mix / np.linalg.norm(mix)


def draw_noise(mix: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """(count, 3) offsets at level 1, independent in each coordinate."""

    def impulses(size: tuple[int, int]) -> NDArray[np.float64]:
        draws = rng.random(size)
        return _REACH * ((draws < _IMPULSE_SHARE).astype(np.float64) - (draws >= 1 - _IMPULSE_SHARE))

    pure = (rng.standard_normal, lambda size: rng.uniform(-_REACH, _REACH, size), impulses, rng.standard_exponential)
    offsets = np.zeros((count, 3))
    for share, draw in zip(mix, pure, strict=True):
        if share:
            offsets += share * draw((count, 3))
    return offsets
