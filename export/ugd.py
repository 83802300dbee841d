"""Exports UGD's encoder with WPNet, and measures the graph against them on real patches."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibration.mixture import MIXTURE_FILE, Mixture
from export.graph import to_onnx
from export.torch_backend import TorchBackend
from runtime.backends import OnnxCpu
from runtime.errors import EngineError, InputError
from runtime.folder import GRAPH, Manifest
from runtime.tree import build_tree
from runtime.ugd.anchors import draw_anchors, mean_spacing
from runtime.ugd.engine import KIND
from runtime.ugd.patches import cut_balls
from training.checkpoint import Checkpoint
from training.simulator import simulate_scan
from training.ugd.encoders import Dense

PARITY_ERROR, PARITY_SHARE = 1e-3, 0.95
"""Not every patch, because rounding can change which neighbours DGCNN links."""


class _Folded(nn.Module):
    """A layer whose matrix stays in half precision in the file. Widening it, and folding the batch normalisation into
    it, are operations on constants, which a back end does once as it loads the graph."""

    matrix: Tensor
    scale: Tensor
    shift: Tensor

    def __init__(self, linear: nn.Linear, norm: Any = None) -> None:
        super().__init__()
        scale = torch.ones(linear.out_features)
        shift = torch.zeros_like(scale) if linear.bias is None else linear.bias
        if norm is not None:
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            shift = (shift - norm.running_mean) * scale + norm.bias
        for name, values in {"matrix": linear.weight.T.half(), "scale": scale, "shift": shift}.items():
            self.register_buffer(name, values.detach().contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return x @ (self.matrix.float() * self.scale) + self.shift


def _folded(module: nn.Module) -> nn.Module:
    if isinstance(module, Dense):
        return _Folded(module.linear, module.norm)
    if isinstance(module, nn.Linear):
        return _Folded(module)
    for name, child in module.named_children():
        setattr(module, name, _folded(child))
    return module


def export_ugd_engine(checkpoint: Checkpoint) -> list[tuple[Manifest, dict[str, bytes]]]:
    if MIXTURE_FILE not in checkpoint.fitted:
        raise InputError(
            f"this ugd run was cut off at step {checkpoint.progress.step}, before its mixture was fitted; "
            "resume it with train-models, with --minutes 0 to fit one at once"
        )
    network: Any = checkpoint.network()
    tree = build_tree(simulate_scan("drone", np.random.default_rng(0), points=20_000).points)
    patches = cut_balls(tree, draw_anchors(tree, 1)[0], mean_spacing(tree), network.config.shape)
    graph = to_onnx(_folded(deepcopy(network.describer)), {"patches": patches[:2]}, 0, ["features", "weights"])

    (features, weights), (true_features, true_weights) = (
        backend(patches) for backend in (OnnxCpu(graph), TorchBackend(network.describer))
    )
    errors = np.linalg.norm(features - true_features, axis=1) / np.linalg.norm(true_features, axis=1)
    share = float(np.mean(np.maximum(errors, np.abs(weights - true_weights)) <= PARITY_ERROR))
    if not share >= PARITY_SHARE:
        raise EngineError(
            f"the ugd graph does not match its network: {share:.0%} of patches are within {PARITY_ERROR}, "
            f"and {PARITY_SHARE:.0%} must be"
        )
    likelihoods = Mixture.from_bytes(checkpoint.fitted[MIXTURE_FILE]).log_likelihoods
    parity = {
        "patches": len(patches),
        "worst_relative_feature_error": float(errors.max()),
        "worst_weight_error": float(np.abs(weights - true_weights).max()),
        "worst_log_likelihood_error": float(np.abs(likelihoods(features) - likelihoods(true_features)).max()),
    }
    shape, calibration = network.config.shape._asdict(), checkpoint.progress.calibration
    return [(Manifest(KIND, shape, calibration=calibration, parity={"onnx-fp32": parity}), {GRAPH: graph})]
