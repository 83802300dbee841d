"""How far normals are from the truth, by the measures that the literature uses."""

import numpy as np
from numpy.typing import NDArray


def angles_in_degrees(predicted: NDArray[np.floating], truth: NDArray[np.floating]) -> NDArray[np.float64]:
    """The unoriented angle of each row. A missing normal is 90° wrong."""
    predicted, truth = np.asarray(predicted, np.float64), np.asarray(truth, np.float64)
    sine, cosine = np.linalg.norm(np.cross(predicted, truth), axis=1), np.abs(np.einsum("qa,qa->q", predicted, truth))
    return np.where(sine + cosine > 0, np.degrees(np.arctan2(sine, cosine)), 90.0)
