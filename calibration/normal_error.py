"""Turns an engine's raw error into the angle by which such normals miss, on average."""

from dataclasses import dataclass

import numpy as np

from runtime.compute.arrays import Float32s, Floats

_MOST_BINS = 24
_FEWEST_IN_A_BIN = 50
_GUESS_DEGREES = float(np.degrees(1))  # the mean error of a random direction

Record = dict[str, list[float]]


@dataclass(frozen=True)
class ErrorCurve:
    """A rising, piecewise linear map that starts at the origin."""

    raw_errors: list[float]
    degrees: list[float]

    @classmethod
    def fit(cls, raw_errors: Floats, degrees: Floats) -> "ErrorCurve":
        """From held-out predictions and their true errors."""
        from scipy.optimize import isotonic_regression

        bin_count = int(np.clip(len(raw_errors) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
        bins = np.array_split(np.argsort(raw_errors), bin_count)
        knots = [float(raw_errors[each].mean()) for each in bins]
        means = isotonic_regression([degrees[each].mean() for each in bins]).x.tolist()
        # The last knot lets a raw error beyond what surfaces gave, as in foliage, rise to the error of a guess.
        return cls([0.0, *knots, max(1.0, 1.5 * knots[-1])], [0.0, *means, max(_GUESS_DEGREES, means[-1])])

    @classmethod
    def from_record(cls, record: Record) -> "ErrorCurve":
        return cls(record["doubts"], record["degrees"])

    def record(self) -> Record:
        """As manifests and checkpoints store it."""
        return {"doubts": self.raw_errors, "degrees": self.degrees}

    def __call__(self, raw_errors: Floats) -> Float32s:
        return np.interp(raw_errors, self.raw_errors, self.degrees).astype(np.float32)
