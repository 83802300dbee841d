"""From an engine's name or folder to an engine on the best device that works."""

import logging
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.backends.base import Backend
from runtime.backends.onnx_cpu import OnnxCpu
from runtime.backends.onnx_cuda import OnnxCuda
from runtime.backends.parity import HALF_PRECISION
from runtime.backends.plans import built_for, cached_plan, import_tensorrt
from runtime.backends.tensorrt import TensorRt
from runtime.compute.byte_lanes import has_byte_lanes
from runtime.compute.device import CPU
from runtime.compute.driver import gpu_extra
from runtime.engines.base import Loaded
from runtime.engines.comparison import measure_parity
from runtime.engines.folder import (
    GRAPH,
    HALF_GRAPH,
    PLAN,
    DamagedEngineError,
    EngineFolder,
    Manifest,
    digest,
    open_folder,
)
from runtime.engines.grade import engine as grade
from runtime.engines.pff import engine as pff
from runtime.engines.pff.dense import DensePffEngine
from runtime.engines.pff.field import FIELD, AngleField
from runtime.engines.plane import PlaneEngine
from runtime.engines.pyramid.engine import PyramidEngine
from runtime.engines.pyramid.graph import MOST_IN_A_BATCH
from runtime.engines.pyramid.polish import POLISH, Polish
from runtime.engines.pyramid.quantised import QUANTISED, QuantisedNetwork
from runtime.engines.pyramid.shortcut import SHORTCUT, Shortcut
from runtime.engines.shipped import QUALITY_ENGINE, SHIPPED, shipped_or_path
from runtime.engines.ugd import engine as ugd
from runtime.errors import EngineError

if TYPE_CHECKING:  # importing it needs numba-cuda
    from runtime.compute.gpu import Gpu

log = logging.getLogger(__name__)

DEVICES = ("auto", "cpu", "cuda")

_gpu_lock = threading.RLock()
"""Threads that start together must open one GPU between them, and build a TensorRT engine only once."""


class Part(NamedTuple):
    """Something that an engine takes from its folder, if that has it."""

    argument: str
    file: str
    read: Callable[[bytes], object]


class Kind(NamedTuple):
    """What a manifest's `kind` stands for."""

    build: Callable[..., object]  # from a back end, the manifest's patch settings and the parts
    largest_batch: int
    parts: tuple[Part, ...] = ()


_PYRAMID = Kind(PyramidEngine, MOST_IN_A_BATCH, (Part("shortcut", SHORTCUT, Shortcut), Part("polish", POLISH, Polish)))
KINDS = {
    "pyramid": _PYRAMID,
    "pyramid-large": _PYRAMID,
    "pff": Kind(pff.PffEngine, pff.MOST_IN_A_BATCH, (Part("field", FIELD, AngleField),)),
    "pff-dense": Kind(DensePffEngine, pff.MOST_IN_A_BATCH),
    "ugd": Kind(ugd.UgdEngine, ugd.MOST_IN_A_BATCH),
    "grade": Kind(grade.GradeEngine, grade.BATCH),
}


class NoGpuError(EngineError):
    """There is no GPU, or a package that it needs is missing."""


def find_engine(engine: str | os.PathLike[str]) -> EngineFolder:
    """The folder of a normal engine."""
    folder = open_folder(shipped_or_path(engine))
    if folder.manifest.kind not in SHIPPED:
        raise EngineError(f"{folder.path} is a {folder.manifest.kind!r} engine, which does not estimate normals")
    if isinstance(engine, str) and engine in SHIPPED:
        folder.manifest.kind = engine  # shipped engines may share a folder
    return folder


def shipped_sources() -> dict[str, EngineFolder | PlaneEngine]:
    """Every engine that needs no training, by name."""
    sources: dict[str, EngineFolder | PlaneEngine] = {"plane": PlaneEngine(30)}
    sources |= {name: find_engine(name) for name in SHIPPED}
    sources[QUALITY_ENGINE] = open_folder(shipped_or_path(QUALITY_ENGINE))
    return sources


def build_engine(manifest: Manifest, backend: Backend, **parts: object) -> Any:
    """The manifest's patcher around any back end for its network."""
    return KINDS[manifest.kind].build(backend, **manifest.patch, **parts)


def engine_in(folder: EngineFolder, backend: Backend, **further_parts: object) -> Any:
    """With the parts that lie beside the graph, on the active device."""
    parts = {
        part.argument: part.read(folder.read(part.file))
        for part in KINDS[folder.manifest.kind].parts
        if part.file in folder.manifest.files
    }
    return build_engine(folder.manifest, backend, **parts, **further_parts)


def check_device(device: str) -> str:
    """What can be told without loading an engine: "auto" is "cpu" where no GPU package is installed."""
    if device not in DEVICES:
        raise EngineError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if device == "cuda":
        open_gpu()
    if device == "auto" and not find_spec("cupy"):
        return "cpu"
    return device


def load_engine(source: EngineFolder | PlaneEngine, device: str) -> Loaded:
    """A GPU is used only once it has given the CPU's answers on a sample."""
    device = check_device(device)
    if device == "cpu":
        return load_on_cpu(source)
    try:
        with _gpu_lock:
            return _first_to_agree(gpu_loaders(source), load_reference(source))
    except NoGpuError as error:
        if device == "cuda":
            raise EngineError(f"device cuda has no working back end. {error}. See plumbscan doctor") from error
        log.warning("running on the CPU. %s", error)
        return load_on_cpu(source)


def _first_to_agree(loaders: dict[str, Callable[[], Loaded]], reference: Loaded) -> Loaded:
    problems = []
    for name, load in loaders.items():
        try:
            loaded = load()
            HALF_PRECISION.check(measure_parity(loaded, reference), "its results")
            return loaded
        except DamagedEngineError:
            raise
        except Exception as error:  # drivers, compilers and providers each have errors of their own
            problems.append(f"{name}: {first_line(error)}")
    raise NoGpuError("; ".join(problems))


def load_on_cpu(source: EngineFolder | PlaneEngine) -> Loaded:
    """In the quickest way that the folder and the processor allow."""
    if isinstance(source, PlaneEngine) or QUANTISED not in source.manifest.files or not has_byte_lanes():
        return load_reference(source)
    quantised = QuantisedNetwork(source.read(QUANTISED))
    with CPU.active():
        return Loaded(engine_in(source, OnnxCpu(source.read(GRAPH)), quantised=quantised), CPU, quantised.name)


def load_reference(source: EngineFolder | PlaneEngine) -> Loaded:
    """On the CPU and in float32: what every other way of running it is compared with."""
    if isinstance(source, PlaneEngine):
        return Loaded(source, CPU, "numba")
    with CPU.active():
        return Loaded(engine_in(source, OnnxCpu(source.read(GRAPH))), CPU, OnnxCpu.name)


def gpu_loaders(source: EngineFolder | PlaneEngine) -> dict[str, Callable[[], Loaded]]:
    """The ways of running an engine on the GPU, best first. Each raises if it cannot be had."""
    gpu = open_gpu()
    if isinstance(source, PlaneEngine):
        return {"numba-cuda": lambda: Loaded(source, gpu, "numba-cuda")}

    def load(name: str, make_backend: Callable[[], Backend]) -> Loaded:
        with gpu.active():
            return Loaded(engine_in(source, make_backend()), gpu, name)

    return {name: partial(load, name, make_backend) for name, make_backend in _backend_makers(source, gpu).items()}


def _backend_makers(folder: EngineFolder, gpu: "Gpu") -> dict[str, Callable[[], Backend]]:
    def plugged_in(entry: EntryPoint) -> Backend:
        return entry.load()(folder, gpu)

    makers: dict[str, Callable[[], Backend]] = {
        TensorRt.name: lambda: TensorRt(plan_for(import_tensorrt(), folder, gpu), folder.read(HALF_GRAPH), gpu),
        OnnxCuda.name: lambda: OnnxCuda(folder.read(HALF_GRAPH), gpu),
    }
    # Back ends that need torch live outside this package, and announce themselves.
    for entry in entry_points(group="plumbscan.backends"):
        makers[entry.name] = partial(plugged_in, entry)
    return makers


def plan_for(trt: ModuleType, folder: EngineFolder, gpu: "Gpu") -> bytes:
    """The folder's own TensorRT engine if it suits this machine; else one built from its graph."""
    graph = folder.read(HALF_GRAPH)
    largest_batch = gpu.largest_batch(KINDS[folder.manifest.kind].largest_batch)
    if folder.manifest.plan == built_for(trt, gpu.model, digest(graph), largest_batch):
        return folder.read(PLAN)
    return cached_plan(trt, graph, largest_batch, gpu.model)


def open_gpu() -> "Gpu":
    """The same one throughout a process."""
    with _gpu_lock:
        return _opened_gpu()


@cache
def _opened_gpu() -> "Gpu":
    missing = [name for name in ("cupy", "numba_cuda") if not find_spec(name)]
    if missing:
        remedy = f'in Plumbscan\'s folder, run pip install ".[{gpu_extra()}]"'
        raise NoGpuError(f"device cuda needs {' and '.join(missing)}: {remedy}")
    try:
        from runtime.compute.gpu import Gpu

        return Gpu()
    except Exception as error:
        cause = first_line(error)
        raise NoGpuError(f"device cuda needs an NVIDIA GPU and its driver, and none answers: {cause}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
