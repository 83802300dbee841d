"""The device path at full size. Each test runs on an NVIDIA GPU, if there is one, and on the stand-in for one.

pytest tests/gpu/test_on_a_gpu.py -k card    runs them on the GPU alone
"""

from unittest.mock import patch

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import sdk
from benchmarks.gpu_search import gpu_tree_of, with_strays, work_of
from runtime.backends.parity import HALF_PRECISION, SINGLE_PRECISION
from runtime.compute import gpu as gpu_module
from runtime.engines import loading
from runtime.engines.base import Loaded
from runtime.engines.comparison import measure_parity, results_of, sample_terrain
from runtime.engines.plane import PlaneEngine
from runtime.engines.shipped import SHIPPED
from runtime.errors import EngineError
from runtime.geometry.directions import angles_in_degrees
from runtime.geometry.features import FEATURES
from runtime.search import gpu_tree, on_device
from runtime.search.nearest import nearest
from runtime.search.tree import build_tree, points_of
from tests.gpu.kernels import compare
from tests.gpu.stand_in import StandIn, standing_in
from tests.runtime.test_search import LAYOUTS
from training.simulator import simulate_scan

NOT_INSTALLED = "installed", "No module", "CPU build", "build of torch"


@pytest.fixture(params=["card", "stand_in"])
def gpu(request, monkeypatch):
    monkeypatch.setattr(loading, "has_byte_lanes", lambda: False)  # a GPU is held against the CPU in float32
    if request.param == "stand_in":
        with standing_in(StandIn()) as stand_in:
            yield stand_in
        return
    try:
        card = loading.open_gpu()
    except loading.NoGpuError as error:
        pytest.skip(str(error))
    yield card


def sized(gpu, count):
    """The stand-in is given less."""
    return count // 100 if isinstance(gpu, StandIn) else count


@pytest.mark.parametrize("size", [0, 5, 5_000_001])
def test_arrays_come_back_as_they_went(gpu, size):
    array = np.random.default_rng(0).random((sized(gpu, size), 3))
    with gpu.active():
        assert np.array_equal(gpu.download(gpu.upload(array) * 2), array * 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("count", "k"), [(0, 3), (1, 3), (33, 30), (3000, 1), (3000, 30), (1000, 300)])
def test_the_search_gives_the_cpu_s_lists(gpu, layout, count, k):
    points = LAYOUTS[layout](np.random.default_rng(0), count).astype(float)
    if count > 100:
        points = np.vstack([points, points[:50], [[np.nan, 0, 0], [-1e15, 0, 0], [0, 3e38, 0]]])
    positions = np.vstack([points[:count:3], points[:20] + 0.005, [[1e25, 0, 0]]])
    with gpu.active():
        tree = on_device.build_tree(gpu.upload(points))
        found = gpu.download(tree.xyz.T[on_device.nearest(tree, gpu.upload(positions), k)])
        at_slots = gpu.download(tree.xyz.T[tree.slots[:count]])
    expected = build_tree(points)
    assert tree.size == expected.size
    assert np.array_equal(at_slots, points[:count])
    assert np.array_equal(found, points_of(expected, nearest(expected, positions, k)))


def test_a_tree_from_the_host_keeps_its_slots(gpu):
    points = sample_terrain(3000)
    tree = build_tree(points)
    with gpu.active():
        found = gpu.download(on_device.nearest(on_device.uploaded(tree), gpu.upload(points), 9))
    assert np.array_equal(found, nearest(tree, points, 9))


@pytest.mark.parametrize("k", [30, 300])
def test_work_that_takes_several_launches(gpu, monkeypatch, k):
    monkeypatch.setattr(gpu_module, "_MOST_THREADS", 512)
    monkeypatch.setattr(gpu_module, "_MOST_SCRATCH_BYTES", 1 << 20)
    points = sample_terrain(1300)
    found = results_of(Loaded(PlaneEngine(k), gpu, ""), points)
    assert angles_in_degrees(found, results_of(loading.load_on_cpu(PlaneEngine(k)), points)).max() < 0.01


def test_the_search_does_about_the_cpu_s_work_even_with_strays():
    points = with_strays(sample_terrain(20_000))
    on_cpu = work_of(build_tree(points), points[:10], as_on_gpu=False)
    assert np.divide(work_of(gpu_tree_of(points), points[:10], as_on_gpu=True), on_cpu).max() < 1.5


@pytest.mark.parametrize("count", [60, 3000])
def test_kernels_agree_with_the_cpu(gpu, count):
    compare(gpu, count)


def test_plane_on_a_large_cloud_with_a_stray_point(gpu):
    points = np.vstack([sample_terrain(sized(gpu, 3_000_000)), [0, 0, 0]])
    found = results_of(Loaded(PlaneEngine(30), gpu, ""), points)
    SINGLE_PRECISION.check(
        angles_in_degrees(found, results_of(loading.load_on_cpu(PlaneEngine(30)), points)), "normals"
    )


@pytest.mark.parametrize("name", [name for name in loading.shipped_sources() if name != "plane"])
def test_every_installed_back_end_agrees_with_the_cpu(gpu, name):
    folder = loading.shipped_sources()[name]
    reference = loading.load_reference(folder)
    points = sample_terrain(sized(gpu, 200_000))
    checked = []
    for backend, load in loading.gpu_loaders(folder).items():
        try:
            loaded = load()
        except (ImportError, EngineError) as error:
            if any(words in str(error) for words in NOT_INSTALLED):
                continue
            raise
        seconds = sized(gpu, 300) / 100
        checked.append(HALF_PRECISION.check(measure_parity(loaded, reference, points, seconds), f"{backend}'s results"))
    assert checked, "no back end is installed; see plumbscan doctor"


@pytest.mark.parametrize("engine", ["plane", *(name for name in SHIPPED if name.startswith("pyramid"))])
def test_a_whole_job_gives_the_cpu_s_normals_and_sides(gpu, engine):
    points = sample_terrain(sized(gpu, 300_000))
    found = sdk.NormalEstimator(engine, device="cuda").estimate(points)
    expected = sdk.NormalEstimator(engine, device="cpu").estimate(points)
    assert np.mean((found * expected).sum(1) > np.cos(np.radians(0.5))) > 0.99


@pytest.mark.parametrize("engine", ["plane", "pyramid"])
def test_a_whole_job_with_queries_and_fields(gpu, engine):
    points = sample_terrain(sized(gpu, 300_000))
    options = {"queries": np.arange(0, len(points), 3), "fields": list(FEATURES)}
    found = sdk.NormalEstimator(engine, device="cuda").estimate(points, **options)
    expected = sdk.NormalEstimator(engine, device="cpu").estimate(points, **options)
    assert np.isclose(found, expected, atol=0.01, equal_nan=True).mean(0).min() > 0.99


def test_a_whole_job_on_a_parked_scanner_s_repeated_frames(gpu):
    points = simulate_scan("parked", np.random.default_rng(1), points=40_000).points
    found = sdk.NormalEstimator(device="cuda", orient="up").estimate(points)
    expected = sdk.NormalEstimator(device="cpu", orient="up").estimate(points)
    HALF_PRECISION.check(angles_in_degrees(found, expected)[found.any(1) | expected.any(1)], "normals")


def test_a_whole_job_takes_blocks_that_fit_the_gpu_s_memory(gpu, monkeypatch):
    points = sample_terrain(40_000)
    expected = sdk.NormalEstimator("plane", device="cpu", orient="up").estimate(points)
    monkeypatch.setattr(gpu, "total_bytes", 10_000_000)
    with patch.object(gpu_tree, "sorted_tree", wraps=gpu_tree.sorted_tree) as sorted_tree:
        found = sdk.NormalEstimator("plane", device="cuda", orient="up").estimate(points)
    largest = max(len(call.args[0]) for call in sorted_tree.call_args_list)
    assert largest <= gpu.most_points(PlaneEngine.bytes_per_point) < len(points)
    SINGLE_PRECISION.check(angles_in_degrees(found, expected), "normals")  # halos come from a sample, on any device
