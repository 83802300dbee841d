"""Writes engine folders from checkpoints, once each graph has been measured against its network on a simulated scan."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from export.half import to_half
from export.normals import export_pff, export_pyramid
from export.torch_backend import inference_network
from export.ugd import export_grade, export_ugd
from runtime.atomic import check_output
from runtime.backends.base import Backend
from runtime.backends.onnx_cpu import OnnxCpu
from runtime.backends.parity import EIGHT_BITS, HALF_PRECISION, SINGLE_PRECISION, Limit
from runtime.backends.plans import build_plan, built_for, import_tensorrt
from runtime.backends.tensorrt import TensorRt
from runtime.compute.arrays import Points
from runtime.compute.byte_lanes import has_byte_lanes
from runtime.compute.device import CPU, Device
from runtime.engines.base import Loaded
from runtime.engines.comparison import measure_parity
from runtime.engines.folder import (
    GRAPH,
    HALF_GRAPH,
    MANIFEST,
    PLAN,
    WEIGHTS,
    EngineFolder,
    Manifest,
    digest,
    write_folder,
)
from runtime.engines.loading import KINDS, NoGpuError, build_engine, first_line, open_gpu
from runtime.engines.pff.engine import Outputs
from runtime.engines.pff.field import FIELD, AngleField
from runtime.engines.pff.patches import cut_patches
from runtime.engines.pyramid.quantised import QUANTISED, QuantisedNetwork
from runtime.errors import InputError
from runtime.geometry.directions import unit
from runtime.search.tree import build_tree
from training.checkpoint import Checkpoint
from training.recipes import TASKS
from training.simulator import simulate_scan
from training.torch_backend import TorchBackend

log = logging.getLogger(__name__)

EXPORTERS: dict[str, Callable[[Any], tuple[bytes, list[Manifest]]]] = {
    "pyramid": partial(export_pyramid, "pyramid"),
    "pyramid-large": partial(export_pyramid, "pyramid-large"),
    "pff": export_pff,
    "ugd": export_ugd,
    "grade": export_grade,
}
"""By the name of the engine's folder."""
_PARITY_SECONDS = 1.2


def engine_name(checkpoint: Checkpoint) -> str:
    """A head goes into the engine of the network that it builds on."""
    return TASKS[checkpoint.recipe.model].builds_on or checkpoint.recipe.model


def export_engines(
    checkpoint: Checkpoint, parent: Path, *, overwrite: bool = False, tensorrt: bool = True
) -> list[EngineFolder]:
    """Write a folder in `parent` for each engine that the checkpoint's network serves."""
    model = engine_name(checkpoint)
    if missing := set(TASKS[checkpoint.recipe.model].fitted_files) - set(checkpoint.fitted):
        raise InputError(
            f"this run was cut off at step {checkpoint.progress.step}, before its {', '.join(missing)} was "
            "fitted; resume it with train-models, with --minutes 0 to fit that at once"
        )
    if (parent / model).exists():
        check_output(parent / model / MANIFEST, overwrite=overwrite)
    # Matrices are stored in half precision, and rounded before the export so that graph and weights agree.
    weights = {name: each.half() if each.ndim > 1 else each for name, each in checkpoint.weights.items()}
    checkpoint = replace(checkpoint, weights=weights, optimiser={})
    network: Any = checkpoint.network()
    graph, manifests = EXPORTERS[model](network.trunk if checkpoint.progress.trunk else network)
    files = {
        GRAPH: graph,
        HALF_GRAPH: to_half(graph),
        WEIGHTS: replace(checkpoint, fitted={}).to_bytes(),
        **checkpoint.fitted,
    }
    tensorrt = tensorrt and model != "grade"  # the grade runs only on the CPU
    gpu = _gpu_if_any() if tensorrt else None
    plan = _add_plan(files, model, gpu) if tensorrt else {}
    record = checkpoint.record()
    calibration = record["progress"].pop("calibration")
    for manifest in manifests:
        manifest.training = record
        manifest.calibration = calibration
        manifest.plan = plan
        manifest.parity = _parity(manifest, files, TorchBackend(inference_network(checkpoint)), gpu)
        if manifest.kind == "pff" and FIELD in files:
            manifest.parity |= _field_parity(network, files)
    return [write_folder(parent / manifest.kind, manifest, files, overwrite=overwrite) for manifest in manifests]


def _gpu_if_any() -> Any:
    try:
        return open_gpu()
    except NoGpuError:
        return None


def _add_plan(files: dict[str, bytes], kind: str, gpu: Any) -> dict[str, str]:
    """Returns what the TensorRT engine was built for; nothing if this machine cannot build one."""
    try:
        trt = import_tensorrt()
        if not gpu and trt.__name__ == "tensorrt":
            raise NoGpuError("tensorrt builds only on the GPU that is to run the engine; see plumbscan doctor")
    except (NoGpuError, ImportError) as error:
        log.warning("no TensorRT engine for %s, only ONNX: %s", kind, first_line(error))
        return {}
    gpu_model = gpu.model if gpu else ""
    largest_batch = gpu.largest_batch(KINDS[kind].largest_batch) if gpu else KINDS[kind].largest_batch
    files[PLAN] = build_plan(trt, files[HALF_GRAPH], largest_batch, gpu_model)
    return built_for(trt, gpu_model, digest(files[HALF_GRAPH]), largest_batch)


def _sample_scan() -> Points:
    return simulate_scan("drone", np.random.default_rng(0), points=20_000).points


def _field_parity(network: Any, files: dict[str, bytes]) -> dict[str, Any]:
    """The angles that the stored field reads from each graph's pooled vectors, against the network's."""
    tree = build_tree(_sample_scan())
    rng = np.random.default_rng(0)
    field = AngleField(files[FIELD])
    patches = cut_patches(tree, rng.integers(tree.size, size=16), network.config.patch_points)[:2]
    directions = unit(rng.standard_normal((16 * 32, 3), np.float32)).reshape(16, 32, 3)
    (expected,) = TorchBackend(network)(Outputs(*TorchBackend(network.trunk)(*patches)).pooled, directions)

    def measure(graph: str, limit: Limit) -> dict[str, float]:
        pooled = Outputs(*OnnxCpu(files[graph])(*patches)).pooled
        assert pooled is not None  # every graph that is exported now has it
        angles = field.angles(pooled, directions)
        return limit.check(np.degrees(np.abs(angles - np.abs(expected))).ravel(), f"the field's angles on {graph}")

    return {"field-fp32": measure(GRAPH, SINGLE_PRECISION), "field-fp16": measure(HALF_GRAPH, HALF_PRECISION)}


def _parity(manifest: Manifest, files: dict[str, bytes], reference: Backend, gpu: Any) -> dict[str, Any]:
    points = _sample_scan()

    def measure(backend: Backend, device: Device, limit: Limit, name: str, **parts: object) -> dict[str, float]:
        exported = Loaded(build_engine(manifest, backend, **parts), device, name)
        original = Loaded(build_engine(manifest, reference), CPU, "")
        angles = measure_parity(exported, original, points, _PARITY_SECONDS)
        return limit.check(angles, f"the results of {manifest.kind}'s {name}")

    parity: dict[str, Any] = {
        "onnx-fp32": measure(OnnxCpu(files[GRAPH]), CPU, SINGLE_PRECISION, "fp32 graph"),
        "onnx-fp16": measure(OnnxCpu(files[HALF_GRAPH]), CPU, HALF_PRECISION, "fp16 graph"),
    }
    if QUANTISED in files:
        parity["int8"] = None  # unmeasured
        if has_byte_lanes():
            quantised = QuantisedNetwork(files[QUANTISED])
            parity["int8"] = measure(reference, CPU, EIGHT_BITS, "8-bit network", quantised=quantised)
    if PLAN in files:
        parity["tensorrt-fp16"] = None  # unmeasured; like every GPU back end, it is checked when it is loaded
        if gpu:
            with gpu.active():
                backend = TensorRt(files[PLAN], files[HALF_GRAPH], gpu)
            parity["tensorrt-fp16"] = measure(backend, gpu, HALF_PRECISION, "TensorRT engine")
    return parity
