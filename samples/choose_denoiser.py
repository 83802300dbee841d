"""Choose a denoiser's strength with no clean reference: `python samples/choose_denoiser.py`.

The cloud is generated, so the true error can be printed beside the estimate. The scorer never sees it.
"""

import numpy as np
from scipy.spatial import KDTree

import sdk


def onto_planes(points: np.ndarray, k: int) -> np.ndarray:
    """A simple denoiser, which stands in for yours: move each point onto the plane through its k nearest."""
    normals = sdk.NormalEstimator("plane", k=k).estimate(points)
    centres = points[KDTree(points).query(points, k)[1]].mean(1)
    return points + normals * np.sum((centres - points) * normals, axis=1, keepdims=True)


def true_error(points: np.ndarray) -> float:
    """The root mean square distance from the surface of the cube."""
    beyond = np.abs(points) - 1
    distances = np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(1).clip(max=0)
    return float(np.sqrt(np.mean(distances**2)))


rng = np.random.default_rng(0)
cube = rng.uniform(-1, 1, (15_000, 3))
cube[np.arange(len(cube)), rng.integers(3, size=len(cube))] = rng.choice([-1, 1], len(cube))
raw = rng.normal(cube, 0.015)

versions = {"raw": raw} | {f"k={k}": onto_planes(raw, k) for k in (6, 24, 100, 400)}
results = dict(zip(versions, sdk.QualityScorer().compare(raw, versions.values()), strict=True))

print("version    score  true error")
for name, result in results.items():
    print(f"{name:<7}{result.score:>9.4f}{true_error(versions[name]):>12.4f}")
print(f"keep {max(results, key=lambda name: results[name].score)}")
