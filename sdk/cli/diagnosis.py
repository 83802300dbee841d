"""What is installed, what will run, and whether it gives the right answers."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

from runtime.backends.onnx_cuda import SWAP
from runtime.backends.parity import EIGHT_BITS, HALF_PRECISION, Limit
from runtime.compute.driver import gpu_extra
from runtime.compute.threads import thread_count
from runtime.engines import loading
from runtime.engines.base import Loaded
from runtime.engines.comparison import measure_parity, results_of, sample_terrain
from runtime.engines.ugd.engine import UgdEngine
from runtime.errors import EngineError

OK, MISSING, BROKEN = "ok", "missing", "broken"

_GPU_SPEED_UP = 50  # only sizes the timed sample
_FEWEST_TIMED = 2000  # points
_MOST_TIMED = 10_000_000


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    detail: str
    mend: str | None = None  # the remedy, under the name that `--json` gives it


class _Purpose(NamedTuple):
    name: str
    target: str  # for pip
    needs: list[str]  # packages; any of those that a "|" joins will do


def _purposes() -> list[_Purpose]:
    for_gpu = f".[{gpu_extra()}]"
    return [
        _Purpose("LAS/LAZ and CPU kernels", ".", ["laspy", "lazrs", "laszip", "numba"]),
        _Purpose("training and export", ".[train]", ["torch", "loky", "onnx", "onnxscript", "safetensors"]),
        _Purpose("meshing", ".[mesh]", ["open3d-cpu|open3d"]),
        _Purpose("pictures", ".[plot]", ["matplotlib"]),
        _Purpose("GeoTIFF rasters", ".[raster]", ["rasterio"]),
        _Purpose("clusters", ".[cluster]", ["distributed"]),
        _Purpose("GPU kernels", for_gpu, ["cupy|cupy-cuda13x|cupy-cuda12x", "numba-cuda"]),
        _Purpose("TensorRT", for_gpu, ["tensorrt|tensorrt-cu13|tensorrt-cu12|tensorrt-rtx"]),
    ]


def diagnose() -> Iterator[Finding]:
    yield from map(_packages_for, _purposes())
    yield _onnx_runtime()
    yield _gpu()
    yield _default_engine()


def _installed(alternatives: str) -> str | None:
    """The name and version of the first that is."""
    for name in alternatives.split("|"):
        try:
            return f"{name} {version(name)}"
        except PackageNotFoundError:
            continue
    return None


def _packages_for(purpose: _Purpose) -> Finding:
    found = {need: _installed(need) for need in purpose.needs}
    missing = [need.partition("|")[0] for need in purpose.needs if not found[need]]
    if missing:
        remedy = f'pip install "{purpose.target}" in Plumbscan\'s folder'
        return Finding(purpose.name, MISSING, f"no {', '.join(missing)}", remedy)
    return Finding(purpose.name, OK, ", ".join(map(str, found.values())))


def _onnx_runtime() -> Finding:
    subject = "ONNX Runtime"
    builds = [build for build in map(_installed, ("onnxruntime", "onnxruntime-gpu")) if build]
    if not builds:
        return Finding(subject, BROKEN, "not installed", "pip install onnxruntime")
    if len(builds) > 1:
        return Finding(subject, BROKEN, f"{' and '.join(builds)} overwrite each other's files", SWAP)
    return Finding(subject, OK, builds[0])


def _gpu() -> Finding:
    try:
        gpu = loading.open_gpu()
    except EngineError as error:
        return Finding("GPU", MISSING, str(error))
    return Finding("GPU", OK, f"{gpu.model}, {gpu.free_bytes() / 1e9:.0f} GB free")


def _default_engine() -> Finding:
    subject = "the default engine"
    try:
        loaded = loading.load_engine(loading.find_engine("pyramid"), "auto")
    except (EngineError, ImportError) as error:
        return Finding(subject, BROKEN, loading.first_line(error), "install Plumbscan again")
    threads = "" if loaded.device.is_gpu else f", {thread_count()} threads"
    return Finding(subject, OK, f"runs on {loaded.device.name} through {loaded.backend}{threads}")


def check_backends() -> Iterator[Finding]:
    """Every shipped engine on every back end."""
    for name, source in loading.shipped_sources().items():
        reference = loading.load_reference(source)
        yield Finding(f"{name} on {reference.backend}", OK, f"the reference; {_speed(reference)}")
        on_cpu = loading.load_on_cpu(source)
        if on_cpu.backend != reference.backend:
            yield _check_backend(
                f"{name} on {on_cpu.backend}", partial(loading.load_on_cpu, source), reference, EIGHT_BITS
            )
        try:
            loaders = loading.gpu_loaders(source)
        except loading.NoGpuError:
            continue
        for backend, load in loaders.items():
            yield _check_backend(f"{name} on {backend}", load, reference, HALF_PRECISION)


def _check_backend(subject: str, load: Callable[[], Loaded], reference: Loaded, limit: Limit) -> Finding:
    """One that cannot be loaded is missing; one that fails or disagrees is broken."""
    try:
        loaded = load()
    except Exception as error:  # drivers, compilers and providers each have errors of their own
        return Finding(subject, MISSING, loading.first_line(error))
    try:
        figures = limit.check(measure_parity(loaded, reference), "its results")
        return Finding(subject, OK, f"at worst {figures['worst_degrees']:.2g}° from the reference; {_speed(loaded)}")
    except Exception as error:
        return Finding(subject, BROKEN, loading.first_line(error))


def _speed(loaded: Loaded) -> str:
    """From host array to host array, search included, on about a second's work."""
    speed_up = _GPU_SPEED_UP if loaded.device.is_gpu else 1
    count = min(_MOST_TIMED, int(speed_up / loaded.engine.seconds_per_point))
    points = sample_terrain(max(count, _FEWEST_TIMED))
    results_of(loaded, points, slice(2))  # loads the kernels that a cloud of this size needs
    started = time.perf_counter()
    results_of(loaded, points, slice(count))
    unit = "patches" if isinstance(loaded.engine, UgdEngine) else "points"
    return f"{count / (time.perf_counter() - started):,.0f} {unit}/s"
