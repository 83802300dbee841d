"""Turns an engine's doubt about a normal into the angle by which such normals miss, on average."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MAX_BINS, _LEAST_IN_A_BIN, _LEAST_FROM_A_CLOUD = 24, 50, 30


@dataclass(frozen=True)
class ErrorCurve:
    """A rising, piecewise linear map that starts at no error for no doubt."""

    doubts: list[float]
    degrees: list[float]

    @classmethod
    def fit(
        cls, doubts: NDArray[np.floating], degrees: NDArray[np.floating], clouds: NDArray[np.integer]
    ) -> "ErrorCurve":
        """From held-out predictions, their true errors, and the number of the cloud that each is from."""
        from scipy.optimize import isotonic_regression

        bins = np.array_split(np.argsort(doubts), int(np.clip(len(doubts) // _LEAST_IN_A_BIN, 1, _MAX_BINS)))
        means = isotonic_regression([_typical_mean(degrees[each], clouds[each]) for each in bins]).x
        knots = [float(doubts[each].mean()) for each in bins]
        # The last knot lets doubt beyond what surfaces gave, as in foliage, rise to the error of a guess.
        guess = max(float(np.degrees(1)), float(means[-1]))
        return cls([0.0, *knots, max(1.0, 1.5 * knots[-1])], [0.0, *map(float, means), guess])

    def __call__(self, doubts: NDArray[np.floating]) -> NDArray[np.float32]:
        return np.interp(doubts, self.doubts, self.degrees).astype(np.float32)


def _typical_mean(degrees: NDArray[np.floating], clouds: NDArray[np.integer]) -> float:
    """The mean error in the median cloud.

    A few scenes hold detail finer than their points, such as steps seen from the air. Its errors are large and leave no
    trace in the points, and a mean over all scenes would charge them to every clean plane.
    """
    counts = np.bincount(clouds)
    means = (np.bincount(clouds, degrees) / counts.clip(1))[counts >= _LEAST_FROM_A_CLOUD]
    return float(np.median(means) if len(means) else degrees.mean())
