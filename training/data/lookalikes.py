"""Real shapes that resemble the streaks and sheets of a scanner's noise.

A network that has never seen them takes a rack of shelves for a wall, measured by a parked scanner.
"""

import numpy as np

from sdk.io.labelled import Cloud
from training.data.draws import log_uniform, random_rotation, sometimes
from training.simulator.relief import add_relief
from training.simulator.scene import turn_about

_POINTS = 25_000


def draw_lookalike(rng: np.random.Generator) -> Cloud:
    """In units of the point spacing, and in a random pose."""
    shapes = _boards, _profiles, _ground_under_strays
    cloud = shapes[rng.choice(len(shapes), p=[0.65, 0.2, 0.15])](rng)
    turn = random_rotation(rng)
    return Cloud(cloud.points @ turn, (cloud.normals @ turn).astype(np.float32))


def _boards(rng: np.random.Generator) -> Cloud:
    """Shelves, fins, louvres, or the treads of open stairs."""
    count = int(log_uniform(rng, 4, 40))
    depth = log_uniform(rng, 4, 30)
    gap = depth * log_uniform(rng, 0.4, 4)
    per_board = _POINTS // count
    if rng.random() < 0.6:
        flat = rng.uniform(0, [per_board / depth, depth], (count, per_board, 2))
    else:
        across = int(depth)
        grid = np.column_stack(np.divmod(np.arange(per_board), across)) * [log_uniform(rng, 0.7, 1.4), 1]
        flat = grid + rng.random((count, 1, 2)) + rng.normal(0, log_uniform(rng, 0.02, 0.3), (count, per_board, 2))
    tilt = turn_about(0, rng.choice([0, rng.uniform(0, 0.9)]))
    points = np.dstack([flat, np.zeros((count, per_board))]) @ tilt
    points[..., 2] += gap * np.arange(count)[:, None]
    points = rng.normal(points.reshape(-1, 3), sometimes(rng, 0.85, 0.01, 0.4))
    return Cloud(points, np.tile(tilt[2], (len(points), 1)).astype(np.float32))


def _profiles(rng: np.random.Generator) -> Cloud:
    """Exact lines that lie far apart, as in sections through a model."""
    gap = log_uniform(rng, 8, 80)
    lines = int(np.sqrt(_POINTS / gap))
    along, across = np.meshgrid(np.arange(_POINTS // lines), gap * np.arange(lines))
    points = np.column_stack([along.ravel(), across.ravel(), np.zeros(along.size)])
    normals = np.tile(np.array([0, 0, 1], np.float32), (len(points), 1))
    if rng.random() < 0.3:
        points, normals = add_relief(points, normals, gap, rng)
    return Cloud(points, normals)


def _ground_under_strays(rng: np.random.Generator) -> Cloud:
    """Strays tip the widest planes, and the ground then seems a sheet that stands on them."""
    count = int(log_uniform(rng, 2000, _POINTS))
    side = np.sqrt(count)
    ground = rng.uniform(0, [side, side, 0], (count, 3))
    up = np.tile(np.array([0, 0, 1], np.float32), (count, 1))
    ground, normals = add_relief(ground, up, 3, rng) if rng.random() < 0.5 else (ground, up)
    ground = rng.normal(ground, log_uniform(rng, 0.01, 0.5))
    height = side * log_uniform(rng, 0.2, 5)
    strays = rng.uniform([0, 0, -height / 3], [side, side, height], (int(log_uniform(rng, 2, 100)), 3))
    return Cloud(np.vstack([ground, strays]), np.vstack([normals, np.zeros_like(strays)]))
