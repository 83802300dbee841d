"""All of the GPU path that can be checked on a machine that has none."""

import ctypes
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import sdk
from export.half import to_half
from runtime.backends import onnx_cuda, plans
from runtime.backends.onnx_cpu import OnnxCpu, TensorNames, onnx_session
from runtime.backends.parity import HALF_PRECISION
from runtime.backends.tensorrt import TensorRt
from runtime.compute.device import CPU, Cpu
from runtime.compute.driver import gpu_extra
from runtime.engines import loading as engines
from runtime.engines.comparison import results_of, sample_terrain
from runtime.engines.folder import HALF_GRAPH, PLAN, open_folder, write_folder
from runtime.engines.shipped import MODELS
from runtime.geometry.directions import angles_in_degrees
from tests.gpu.half_sums import HALF_PRECISION_BACKENDS, HalfSums, angles_from_fp32, shipped_graphs

needs_no_gpu = pytest.mark.skipif(bool(find_spec("cupy")), reason="is about a machine without CuPy")


def run_module(name, **environment):
    pytest.importorskip("numba_cuda")
    python = os.environ.get("PLUMBSCAN_KERNEL_PYTHON", sys.executable)
    command = [python, "-W", "ignore", "-m", f"tests.gpu.{name}"]
    return subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_kernels_agree_with_the_cpu_in_the_simulator():
    assert run_module("kernels", NUMBA_ENABLE_CUDASIM="1").endswith(" results agree\n")


def test_kernels_compile_for_hopper_without_spills_and_the_heavy_ones_avoid_float64():
    kernels = json.loads(run_module("compiling"))
    assert {name for name, kernel in kernels.items() if kernel["spilled_bytes"]} == set()
    heavy = "_shortlist_alone", "fits._fit", "tokens._describe", "patches._link", "shortcut._draft", "._polish"
    assert {kernels[name]["has_float64"] for ending in heavy for name in kernels if name.endswith(ending)} == {False}
    assert all(any(name.endswith(ending) for name in kernels) for ending in heavy)
    assert kernels["runtime.search.gpu_search._list_nearest"]["has_float64"]  # which puts the shortlist in order


def on_cpu(name, graph):
    folder = open_folder(MODELS / name)
    return engines.Loaded(engines.build_engine(folder.manifest, OnnxCpu(folder.read(graph))), CPU, "")


@pytest.mark.parametrize("emulation", HALF_PRECISION_BACKENDS)
@pytest.mark.parametrize("name", shipped_graphs())
def test_half_precision_agrees(name, emulation):
    folder = shipped_graphs()[name]
    backend = HALF_PRECISION_BACKENDS[emulation](folder)
    angles = angles_from_fp32(folder, backend, sample_terrain(2000), fewest=3, seconds=0.002)
    assert np.mean(angles <= HALF_PRECISION.degrees) >= HALF_PRECISION.share
    assert angles.max() > 0


def test_the_emulation_rounds_its_running_sums():
    """In fp16, 2048 + 1 is 2048."""
    weights = onnx.numpy_helper.from_array(np.ones((64, 16), np.float32), "weights")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["terms", "weights"], ["sums"])],
        "sum",
        [onnx.helper.make_tensor_value_info("terms", onnx.TensorProto.FLOAT, [1, 64])],
        [onnx.helper.make_tensor_value_info("sums", onnx.TensorProto.FLOAT, [1, 16])],
        [weights],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10)
    terms = np.zeros((1, 64), np.float32)
    terms[0, ::16] = 2048, 1, 1, 1
    (sums,) = HalfSums(to_half(model.SerializeToString()))(terms)
    assert sums[0, 0] == 2048


@pytest.mark.parametrize("name", shipped_graphs())
def test_half_precision_stays_finite(name):
    half = on_cpu(name, HALF_GRAPH)
    points = sample_terrain(900) - [6e5, 5e6, 0]
    awkward = points * 4e-4, points * 4e3, np.vstack([[1e9, 0, 0], points]), np.vstack([np.zeros((500, 3)), points])
    assert all(np.isfinite(results_of(half, each, slice(2))).all() for each in awkward)


@pytest.mark.parametrize("name", shipped_graphs())
def test_tensorrt_builds_the_engine(name):
    pytest.importorskip("tensorrt_rtx")
    graph = open_folder(MODELS / name).read(HALF_GRAPH)
    assert len(plans.build_plan(plans.import_tensorrt(), graph, engines.KINDS[name].largest_batch, "")) > len(graph) / 2


def test_a_plan_for_another_machine_is_rebuilt_once_and_a_damaged_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    builds = []
    monkeypatch.setattr(plans, "build_plan", lambda *arguments: builds.append(arguments) or b"rebuilt")
    shipped, trt = open_folder(MODELS / "pyramid"), SimpleNamespace(__name__="tensorrt", __version__="10.16")
    shipped.manifest.plan = plans.built_for(
        trt, "H100", shipped.manifest.files[HALF_GRAPH], engines.KINDS["pyramid"].largest_batch
    )
    files = {HALF_GRAPH: shipped.read(HALF_GRAPH), PLAN: b"exported"}
    folder = write_folder(tmp_path / "engine", shipped.manifest, files, overwrite=False)

    newer = SimpleNamespace(__name__="tensorrt", __version__="11.4")
    large = SimpleNamespace(model="H100", largest_batch=lambda most: most)
    small = SimpleNamespace(model="T4", largest_batch=lambda most: most // 2)
    machines = (trt, large), (trt, small), (trt, small), (newer, large)
    assert [engines.plan_for(version, folder, gpu) for version, gpu in machines] == [b"exported"] + [b"rebuilt"] * 3
    most = engines.KINDS["pyramid"].largest_batch
    assert [largest_batch for _trt, _graph, largest_batch, _model in builds] == [most // 2, most]
    (folder.path / PLAN).write_bytes(b"exporte")
    with pytest.raises(sdk.EngineError, match=r"model\.engine is damaged"):
        engines.plan_for(trt, folder, large)


class Pointing(np.ndarray):
    """A host array that gives its address as CuPy's do."""

    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))


HOST = SimpleNamespace(
    ordinal=0,
    model="",
    stream=SimpleNamespace(ptr=7),
    xp=SimpleNamespace(
        empty=lambda *layout: np.empty(*layout).view(Pointing),
        ascontiguousarray=lambda array: np.ascontiguousarray(array).view(Pointing),
    ),
)


@pytest.mark.parametrize("name", shipped_graphs())
def test_the_cuda_provider_s_bindings_on_host_memory(name):
    """ONNX Runtime binds raw pointers in the same way on every device."""
    folder = open_folder(MODELS / name)
    session = onnx_session(folder.read(HALF_GRAPH), "CPUExecutionProvider")

    def on_host(bind):
        return lambda name, device, *rest: bind(name, "cpu", *rest)

    def io_binding(make=session.io_binding):
        binding = make()
        binding.bind_input, binding.bind_output = on_host(binding.bind_input), on_host(binding.bind_output)
        return binding

    session.io_binding, backend = io_binding, object.__new__(onnx_cuda.OnnxCuda)
    backend._gpu, backend._session = HOST, session
    engine = engines.build_engine(
        folder.manifest,
        lambda *inputs: [np.asarray(each) for each in backend(*(each.view(Pointing) for each in inputs))],
    )
    points = sample_terrain(900)
    assert np.array_equal(
        *(results_of(each, points, slice(3)) for each in (engines.Loaded(engine, CPU, ""), on_cpu(name, HALF_GRAPH)))
    )


def test_tensorrt_gets_every_shape_and_address_and_its_failures_are_raised():
    shapes, addresses = {"out": (2,)}, {}

    def execute(stream):
        source = np.ctypeslib.as_array((ctypes.c_float * 6).from_address(addresses["in"])).reshape(shapes["in"])
        (ctypes.c_float * 2).from_address(addresses["out"])[:] = source.sum(1).tolist()
        return stream == 7

    backend = object.__new__(TensorRt)
    backend._gpu = HOST
    backend._names = TensorNames(["in"], ["out"])
    backend._context = SimpleNamespace(
        set_input_shape=lambda name, shape: shapes.update({name: shape}) or shape[0] <= 2,
        get_tensor_shape=shapes.get,
        set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
        execute_async_v3=execute,
    )
    assert backend(np.float32([[1, 2, 3], [4, 5, 6]]).view(Pointing))[0].tolist() == [6, 15]
    with pytest.raises(sdk.EngineError, match=r"could not take in of shape \(3, 3\)"):
        backend(np.zeros((3, 3), np.float32).view(Pointing))


@needs_no_gpu
def test_an_explicit_cuda_names_what_is_missing():
    with pytest.raises(sdk.EngineError, match="device cuda needs cupy"):
        sdk.NormalEstimator(device="cuda")


def test_the_first_back_end_that_gives_right_answers_is_taken(monkeypatch, caplog):
    folder, gpu = engines.find_engine("pyramid"), type("Stand-in", (Cpu,), {"name": "cuda"})()
    right = OnnxCpu(folder.read(HALF_GRAPH))

    def loader(backend, name):
        return lambda: engines.Loaded(engines.engine_in(folder, backend), gpu, name)

    loaders = {
        "absent": lambda: __import__("no_such_package"),
        "wrong": loader(lambda *x: [each + 0.1 for each in right(*x)], "wrong"),
    }
    monkeypatch.setattr(engines, "check_device", lambda device: device)
    monkeypatch.setattr(engines, "gpu_loaders", lambda _: loaders)
    with pytest.raises(sdk.EngineError, match=r"absent: No module.*wrong: its results differ"):
        engines.load_engine(folder, "cuda")
    assert engines.load_engine(folder, "auto").device.name == "cpu"
    assert "running on the CPU" in caplog.text
    loaders["right"] = loader(right, "right")
    assert engines.load_engine(folder, "auto").backend == "right"


@pytest.mark.parametrize(
    ("cuda", "card", "extra"), [(13_000, (9, 0), "gpu"), (12_080, (9, 0), "gpu-cuda12"), (13_000, (6, 1), "gpu-cuda12")]
)
def test_the_extra_suits_the_driver_and_the_card(monkeypatch, cuda, card, extra):
    def answer(pointer, value):
        pointer.contents.value = value
        return 0

    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDriverGetVersion=lambda pointer: answer(pointer, cuda),
        cuDeviceGet=answer,
        cuDeviceGetAttribute=lambda pointer, attribute, _: answer(pointer, {75: card[0], 76: card[1]}[attribute]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert gpu_extra() == extra


def test_angles_are_exact_when_small_and_ignore_sign_and_length():
    assert angles_in_degrees([[1, 0, 0]] * 3, [[-5, 5e-9, 0], [1, 1, 0], [0, 0, 0]]) == pytest.approx(
        [np.degrees(1e-9), 45, 90]
    )


@needs_no_gpu
def test_doctor(tmp_path):
    def findings(*arguments, **environment):
        command = [sys.executable, "-c", "from sdk.cli import main; main()", "doctor", "--json", *arguments]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
        return done.returncode, {each["subject"]: each for each in map(json.loads, done.stdout.splitlines())}

    code, found = findings("--check")
    assert (code, found["GPU"]["state"]) == (0, "missing")
    assert '".[gpu]"' in found["GPU kernels"]["mend"]
    assert "runs on cpu" in found["the default engine"]["detail"]
    assert "points/s" in found["pff-dense on onnxruntime"]["detail"]

    (rival := tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (rival / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    code, found = findings(PYTHONPATH=str(tmp_path))
    assert (code, found["ONNX Runtime"]["mend"]) == (1, onnx_cuda.SWAP)
