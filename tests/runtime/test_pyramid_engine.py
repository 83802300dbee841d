"""The steps around the pyramid's network: strays, repeated frames, views, and the engines of 0.2.0."""

from pathlib import Path

import numpy as np
import pytest

from runtime.backends.onnx_cpu import OnnxCpu
from runtime.compute.device import CPU
from runtime.engines.base import Loaded
from runtime.engines.comparison import results_of
from runtime.engines.folder import GRAPH
from runtime.engines.loading import find_engine, load_on_cpu
from runtime.engines.pyramid.engine import VERSION, PyramidEngine
from runtime.engines.pyramid.levels import build_levels
from runtime.engines.pyramid.racks import find_racks
from runtime.engines.pyramid.strays import find_strays
from runtime.engines.pyramid.streaks import find_streaks
from runtime.errors import EngineError
from runtime.search.tree import build_tree
from tests.clouds import SURVEY, cube, hills, off_by, slope

OLD_ENGINE = Path(__file__).parents[1] / "data" / "pyramid-0.2.0"


def strays_in(points):
    tree = build_tree(points)
    return find_strays(build_levels(tree), np.arange(tree.size, dtype=np.int32))[tree.slots]


def with_views(views):
    return Loaded(PyramidEngine(OnnxCpu(find_engine(OLD_ENGINE).read(GRAPH)), views=views), CPU, "")


def rmse(normals, truth):
    return np.sqrt(np.mean(off_by(normals, truth) ** 2))


def test_an_engine_of_0_2_0_gives_the_normals_that_it_gave_then():
    recorded = np.load(OLD_ENGINE.with_name("pyramid-0.2.0-results.npz"))  # its first three points are strays
    normals = results_of(load_on_cpu(find_engine(OLD_ENGINE)), recorded["points"].astype(float))
    assert normals.any(1).all()
    assert np.mean(off_by(normals, recorded["normals"]) < 0.05) > 0.995


def test_an_engine_of_version_2_gives_the_normals_that_it_gave_then():
    recorded = np.load(OLD_ENGINE.with_name("pyramid-version-2-results.npz"))  # with a parked scanner
    normals = results_of(
        load_on_cpu(find_engine(OLD_ENGINE.with_name("pyramid-version-2"))), recorded["points"].astype(float)
    )
    has_normal = recorded["normals"].any(1)
    assert np.array_equal(normals.any(1), has_normal)
    assert np.mean(off_by(normals[has_normal], recorded["normals"][has_normal]) < 0.05) > 0.995


def test_an_engine_of_a_later_release_is_refused():
    with pytest.raises(EngineError, match="a newer Plumbscan"):
        PyramidEngine(None, version=VERSION + 1)


@pytest.mark.parametrize("together", [1, 3])
def test_strays_are_found_alone_or_in_small_flocks(together):
    rng = np.random.default_rng(together)
    ground = hills(20_000, size=50)
    middles = np.array([[(x, y, rng.uniform(15, 60))] for x in (2, 17, 32, 47) for y in (5, 25, 45)])
    strays = middles + rng.normal(0, 0.2, (12, together, 3))
    is_stray = strays_in(np.vstack([ground, *strays]) + SURVEY)
    assert np.array_equal(np.flatnonzero(is_stray), len(ground) + np.arange(12 * together))


def test_the_far_field_of_a_scan_holds_no_strays():
    rng = np.random.default_rng(0)
    azimuths = rng.uniform(0, 2 * np.pi, 20_000)
    ranges = 1.5 / np.tan(rng.uniform(0.002, 1, 20_000))
    assert not strays_in(
        np.column_stack([ranges * np.cos(azimuths), ranges * np.sin(azimuths), rng.normal(0, 0.005, 20_000)])
    ).any()


def test_a_sparse_roof_over_dense_ground_holds_no_strays():
    roof = slope(150, noise=0.02, size=20) + np.array([-8, -8, 15])
    assert not strays_in(np.vstack([hills(20_000, size=5), roof])).any()


def sheets(depths):
    """Sixteen rows, each drawn out to a sheet that stands on the plane y = 0."""
    rng = np.random.default_rng(0)
    return np.column_stack([rng.uniform(0, 3, len(depths)), depths, rng.integers(16, size=len(depths)) * 0.2])


def test_boards_are_a_rack_and_sheets_of_noise_are_not():
    rng = np.random.default_rng(1)
    assert find_racks(build_levels(build_tree(sheets(rng.uniform(0, 0.12, 40_000))))).mean() > 0.9
    assert not find_racks(build_levels(build_tree(sheets(rng.normal(0, 0.03, 40_000))))).any()


def test_repeated_ranges_are_streaks_and_scan_lines_are_not():
    rng = np.random.default_rng(0)
    wall = np.stack(np.meshgrid(np.arange(60) * 0.05, 0, np.arange(30) * 0.2), -1).reshape(-1, 3)
    frames = wall + rng.normal(0, 0.015, (12, len(wall), 1)) * [0.3, 1, 0]
    assert find_streaks(build_levels(build_tree(np.vstack(frames)))).all()
    assert not find_streaks(build_levels(build_tree(frames[0]))).any()
    uneven_lines = np.column_stack([rng.uniform(0, 10, 20_000), rng.integers(50, size=20_000) * 0.2, np.zeros(20_000)])
    assert find_streaks(build_levels(build_tree(uneven_lines))).mean() < 0.05


def test_more_views_lower_the_error_and_count_each_point_once():
    points, truth = cube(10_000)
    points += np.random.default_rng(0).normal(0, 0.03, points.shape)
    one, three = (rmse(results_of(with_views(views), points), truth) for views in (1, 3))
    assert three < 0.99 * one
    tree, counts = build_tree(points[:1001]), []
    with_views(3).engine.predict(tree, np.arange(1001, dtype=np.int32), np.zeros((1001, 4), np.float32), counts.append)
    assert sum(counts) == 1001


def test_views_do_not_depend_on_point_order():
    points = hills(3000, size=20) + SURVEY
    assert off_by(results_of(with_views(2), points), results_of(with_views(2), points[::-1])[::-1]).max() < 0.05
