"""The shipped pyramid engines, on what real instruments do to a scan."""

import numpy as np
import pytest

import sdk
from tests.clouds import SLOPE_NORMAL, cube, off_by, slope
from training.data.shapes import box
from training.simulator.instrument import Instrument
from training.simulator.noise import RangeNoise
from training.simulator.rays import Rays
from training.simulator.scene import Parts, Scene, directions_at, turn_about


@pytest.fixture(scope="module")
def estimate():
    return sdk.NormalEstimator(orient="up").estimate


def rmse(normals, truth):
    return np.sqrt(np.mean(off_by(normals, truth) ** 2))


def sweep(noise, elevations, azimuths, rng, room):
    directions = directions_at(np.radians(azimuths), np.radians(elevations)[:, None])
    rays = Rays.from_point(np.zeros(3), directions, len(elevations))
    points, normals, _ = Instrument(noise).measure(Scene(Parts([room])), rays, rng)
    return points, normals


def test_the_bias_of_each_beam_is_not_read_as_facets(estimate):
    floor = box((-50, -50, -3), (50, 50, -1.8))
    noise = RangeNoise(0.003, line_bias=4, drift=3, drift_pulses=30)
    points, truth = sweep(noise, np.linspace(-30, -12, 40), np.arange(0, 90, 0.2), np.random.default_rng(0), floor)
    values = estimate(points, fields=["error"])
    assert rmse(values[:, :3], truth) < 2
    assert 0.7 < values[:, 3].mean() / off_by(values[:, :3], truth).mean() < 4


@pytest.mark.parametrize("count", [4, 10, 25, 60, 150])
def test_a_parked_scanner_is_about_as_good_as_one_frame(estimate, count):
    room = box((-5, -6, -1.6), (6, 5, 3)).transformed(turn_about(2, 0.2))
    rng = np.random.default_rng(0)
    frames = [
        sweep(RangeNoise(0.015), np.linspace(-15, 15, 16), np.arange(0, 60, 0.4), rng, room) for _ in range(count)
    ]
    first, truth = frames[0]
    many = estimate(np.vstack([points for points, _ in frames]), np.arange(len(first)))
    assert rmse(many, truth) < 1.5 * rmse(estimate(first), truth) + 1


@pytest.mark.parametrize(
    ("count", "depth", "gap", "points", "noise"),
    [
        (12, 0.12, 0.2, 2500, 0.001),
        (6, 0.3, 0.35, 1200, 0.002),
        (12, 0.3, 0.3, 1000, 0.0005),
        (8, 0.2, 0.3, 800, 0.003),
    ],
)
def test_shelves_are_not_taken_for_repeated_frames(estimate, count, depth, gap, points, noise):
    rng = np.random.default_rng(0)
    boards = [rng.uniform([0, 0, z], [3, depth, z], (points, 3)) for z in np.arange(count) * gap]
    assert rmse(estimate(rng.normal(np.vstack(boards), noise)), [0, 0, 1]) < 4


@pytest.mark.parametrize("engine", ["pyramid", "pyramid-large"])
def test_strays_get_no_normal(engine):
    points = np.vstack([slope(5000, noise=0.01), [[2, 2, 9], [8, 3, 15], [5, 9, -6]]])
    normals = sdk.NormalEstimator(engine, orient="up").estimate(points)
    assert not normals[5000:].any()
    assert off_by(normals[:5000], SLOPE_NORMAL).max() < 10


def test_the_large_engine_errs_less_than_the_default(estimate):
    points, truth = cube(20_000)
    points += np.random.default_rng(0).normal(0, 0.02, points.shape)
    large = sdk.NormalEstimator("pyramid-large", orient="up").estimate(points)
    assert rmse(large, truth) < rmse(estimate(points), truth)
