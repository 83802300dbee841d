"""Turns an engine's doubt about a normal into the angle by which such normals miss, on average."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MAX_BINS, _LEAST_IN_A_BIN = 24, 50


@dataclass(frozen=True)
class ErrorCurve:
    """A rising, piecewise linear map that starts at no error for no doubt."""

    doubts: list[float]
    degrees: list[float]

    @classmethod
    def fit(cls, doubts: NDArray[np.floating], degrees: NDArray[np.floating]) -> "ErrorCurve":
        """From held-out predictions and their true errors."""
        from scipy.optimize import isotonic_regression

        bins = np.array_split(np.argsort(doubts), int(np.clip(len(doubts) // _LEAST_IN_A_BIN, 1, _MAX_BINS)))
        means = isotonic_regression([degrees[each].mean() for each in bins]).x
        knots = [float(doubts[each].mean()) for each in bins]
        # The last knot lets doubt beyond what surfaces gave, as in foliage, rise to the error of a guess.
        guess = max(float(np.degrees(1)), float(means[-1]))
        return cls([0.0, *knots, max(1.0, 1.5 * knots[-1])], [0.0, *map(float, means), guess])

    def __call__(self, doubts: NDArray[np.floating]) -> NDArray[np.float32]:
        return np.interp(doubts, self.doubts, self.degrees).astype(np.float32)
