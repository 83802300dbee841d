"""Exports a trained normal network, and measures the engine against it on real patches."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from export.graph import to_onnx
from export.torch_backend import TorchBackend
from runtime.backends import Backend, OnnxCpu
from runtime.engines import build_engine
from runtime.errors import EngineError
from runtime.folder import GRAPH, EngineFolder, Manifest
from runtime.pff.patches import cut_patches
from runtime.pyramid.levels import build_levels
from runtime.pyramid.tokens import ancestors_of, describe
from runtime.tree import Tree, build_tree
from sdk.accuracy import angles_in_degrees
from training.checkpoint import Checkpoint
from training.pff.network import PffConfig
from training.simulator import simulate_scan

PARITY_DEGREES, PARITY_SHARE = 0.1, 0.999


def export_normal_engines(checkpoint: Checkpoint) -> list[tuple[Manifest, dict[str, bytes]]]:
    """The manifest and graphs of each engine that the network serves."""
    tree, network = (
        build_tree(simulate_scan("drone", np.random.default_rng(0), points=20_000).points),
        checkpoint.network(),
    )
    slots = np.arange(32, dtype=np.int32)
    example: dict[str, Any]
    if checkpoint.recipe.model == "pyramid":
        levels = build_levels(tree)
        tokens, summary, _ = describe(levels, ancestors_of(levels, slots))
        example, batch_axis, outputs = {"tokens": tokens, "summary": summary}, 3, ["normal", "doubt"]
        checks, patch = {"pyramid": tree.size}, {}
    else:
        patch = {"points": PffConfig(**checkpoint.recipe.network).patch_points}
        points, links, _, _ = cut_patches(tree, slots[:2], patch["points"])
        example, batch_axis = {"points": points, "graph": links}, 0
        outputs, checks = ["normal", "doubt", "neighbour_normals", "coplanarity"], {"pff": 100, "pff-dense": 1000}
    graph = to_onnx(network, example, batch_axis, outputs)
    engines = []
    for kind, count in checks.items():
        manifest = Manifest(kind, patch, calibration=checkpoint.progress.calibration)
        parity = _parity(manifest, tree, count, OnnxCpu(graph), TorchBackend(network))
        engines.append((replace(manifest, parity={"onnx-fp32": parity}), {GRAPH: graph}))
    return engines


def _parity(manifest: Manifest, tree: Tree, count: int, backend: Backend, reference: Backend) -> dict[str, float]:
    # Dense patches serve neighbouring points, so those are taken in one run; the others from all over the scan.
    slots = np.arange(count, dtype=np.int32) * (1 if manifest.kind == "pff-dense" else tree.size // count)
    results = np.zeros((2, tree.size, 4), np.float32)
    for each, out in zip((backend, reference), results, strict=True):
        build_engine(EngineFolder(Path(), manifest), each).predict(tree, slots, out, lambda _: None)
    ours, theirs = results[:, slots, :3]
    angles = angles_in_degrees(ours, theirs)[ours.any(1) | theirs.any(1)]
    share = float(np.mean(angles <= PARITY_DEGREES))
    if not share >= PARITY_SHARE:
        raise EngineError(
            f"the {manifest.kind} graph does not match its network: {share:.2%} of normals are within "
            f"{PARITY_DEGREES}°, and {PARITY_SHARE:.1%} must be"
        )
    return {
        "normals": len(angles),
        f"share_within_{PARITY_DEGREES}_degrees": share,
        "worst_degrees": float(angles.max()),
    }
