"""The samples and the loss of the `pyramid` engines."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runtime.compute.arrays import Float32s, Float64s, Ints
from runtime.compute.byte_lanes import has_byte_lanes
from runtime.compute.device import here
from runtime.compute.threads import spans
from runtime.engines.pyramid.engine import VERSION, PyramidEngine
from runtime.engines.pyramid.fits import NEIGHBOURS
from runtime.engines.pyramid.graph import batch_size
from runtime.engines.pyramid.levels import ancestors_of
from runtime.engines.pyramid.polish import POLISH, known_to_the_polish
from runtime.engines.pyramid.quantised import QUANTISED, QuantisedNetwork
from runtime.engines.pyramid.shortcut import SHORTCUT, Shortcut
from runtime.engines.pyramid.tokens import FEATURES, Patches, Pyramid, build_pyramid, describe
from runtime.search import on_device
from runtime.search.tree import build_tree
from sdk.io.labelled import Cloud
from training.data.sources import LOOKALIKES, Source
from training.normal_task import NormalTask, error_loss, true_angles
from training.optimiser import mixed_precision
from training.pyramid.network import PyramidConfig, PyramidNet
from training.pyramid.polish import fit_polish, polish_samples
from training.pyramid.quantise import can_be_quantised, quantised
from training.pyramid.shortcut import fit_shortcut, shortcut_inputs
from training.task import Recipe, Samples
from training.torch_backend import TorchBackend

_CANDIDATES = 4  # for each training sample
_EVIDENCE_JITTER = 0.08  # keeps the network from knowing a cloud, or a quirk of the simulator, by exact figures
_LEAST_STEPS_TO_FIT = 3000
_RANGE_CLOUDS = 100
# Of each cloud.
_RANGE_SAMPLES = 400
_SHORTCUT_SAMPLES = 3000
_POLISH_SAMPLES = 3000
_CLUMP = 3


class PyramidTask(NormalTask):
    validation_samples = 1500
    share_of_error_left = 0.945  # after the polish; chosen on real scans
    optional_files = (QUANTISED, SHORTCUT, POLISH)

    def __init__(self, shortcut_loss: float, polish_size: int) -> None:
        """Before the polish, the shortcut may add so many degrees to the mean RMSE of objects, and of scans."""
        self._shortcut_loss = shortcut_loss
        self._polish_size = polish_size

    def network(self, config: dict[str, Any]) -> nn.Module:
        return PyramidNet(PyramidConfig(**config))

    def inherit(self, network: Any, start: nn.Module) -> None:
        if not isinstance(start, PyramidNet):
            raise RuntimeError("not a pyramid network")
        network.grow_from(start)

    def samples(self, cloud: Cloud, count: int, rng: np.random.Generator, recipe: Recipe, step: int | None) -> Samples:
        """For training, hard points are drawn more often; for validation, all alike."""
        device = here()
        tree = on_device.build_tree(device.upload(cloud.points))
        pyramid = build_pyramid(tree)
        slots = device.download(tree.slots)
        rows = rng.integers(len(cloud.points), size=count if step is None else _CANDIDATES * count)
        rows = rows[np.argsort(slots[rows])]

        frames = np.concatenate([device.download(each.frames) for each in _patches(pyramid, slots[rows], 1)], 2)
        truth = np.einsum("abq,qb->qa", frames[..., : len(rows)], cloud.normals[rows])
        if step is None:
            chosen: Ints = np.arange(count)
            weights = np.ones(count)
        else:
            chosen, weights = _hard_ones(truth, count, rng)

        tokens = []
        summaries = []
        for patches in _patches(pyramid, slots[rows[chosen]], NEIGHBOURS):
            tokens.append(torch.from_dlpack(patches.tokens[0]).half().permute(2, 1, 0))
            summaries.append(torch.from_dlpack(patches.summary)[0, :, 0].T)
        summary = torch.cat(summaries)[:count]
        if step is not None:
            evidence = summary[:, FEATURES:]
            evidence += _EVIDENCE_JITTER * torch.from_numpy(rng.standard_normal(evidence.shape, np.float32)).to(summary)
        return {
            "tokens": torch.cat(tokens)[:count],
            "summary": summary,
            "truth": torch.from_numpy(truth[chosen]),
            "weight": torch.from_numpy(weights).float(),
        }

    def inputs(self, batch: Samples) -> tuple[Tensor, ...]:
        """With the channels innermost in memory, which is what a CPU's convolutions train fastest on."""
        tokens = batch["tokens"].transpose(0, 1).contiguous().float()[None]
        summary = batch["summary"][None, None]
        return tokens.permute(0, 3, 1, 2), summary.permute(0, 3, 1, 2)

    def loss(self, network: Any, outputs: tuple[Tensor, ...], batch: Samples) -> Tensor:
        normal, expected = outputs
        on_surface = batch["truth"].any(1)
        angle = true_angles(normal, batch["truth"])
        misses = angle.square() + 0.15 * angle
        losses = torch.where(on_surface, misses, 0) + error_loss(expected, angle, on_surface)
        return (batch["weight"] * losses).mean()

    def fit(self, network: Any, source: Source, recipe: Recipe, device: str) -> tuple[dict[str, bytes], dict[str, Any]]:
        """What makes the engine quick, and its polish, in up to ten minutes of one core. A short run goes without."""
        if recipe.steps < _LEAST_STEPS_TO_FIT:
            return {}, {}
        network = deepcopy(network).cpu()
        clouds = min(recipe.steps // 7, 600)
        steps = min(2 * recipe.steps, 8000)
        files = {}
        figures = {}
        if can_be_quantised(network.config):
            files[QUANTISED] = quantised(network, self._inputs_of_all_kinds(source, recipe))
        source = partial(_unambiguous, source)
        if self._shortcut_loss:
            draw = partial(self._shortcut_samples, network, source, recipe)
            files[SHORTCUT], figures["shortcut"] = fit_shortcut(draw, clouds, steps, recipe, self._shortcut_loss)
        draw = partial(_polish_samples, _drafting_engine(network, files), source)
        files[POLISH], figures["polish"] = fit_polish(draw, clouds, steps, recipe, self._polish_size)
        return files, figures

    def _inputs_of_all_kinds(self, source: Source, recipe: Recipe) -> Iterator[tuple[Tensor, ...]]:
        for number in range(_RANGE_CLOUDS):
            rng = np.random.default_rng([recipe.seed, 5, number])
            yield self.inputs(self.samples(source(rng)[1], _RANGE_SAMPLES, rng, recipe, None))

    def _shortcut_samples(
        self, network: PyramidNet, source: Source, recipe: Recipe, rng: np.random.Generator
    ) -> tuple[str, Samples]:
        category, cloud = source(rng)
        samples = self.samples(cloud, _SHORTCUT_SAMPLES, rng, recipe, None)
        with torch.no_grad(), mixed_precision("cpu"):
            answer, expected = network(*self.inputs(samples))
        teaching = {"answer": nn.functional.normalize(answer), "expected": expected}
        return category, {"inputs": shortcut_inputs(samples), "truth": samples["truth"], **teaching}


def _unambiguous(source: Source, rng: np.random.Generator) -> tuple[str, Cloud]:
    """Only the network can tell boards from a parked scanner's sheets. A smaller one would learn to guess."""
    category, cloud = source(rng)
    while category in (LOOKALIKES, "parked"):
        category, cloud = source(rng)
    return category, cloud


def _drafting_engine(network: PyramidNet, files: dict[str, bytes]) -> PyramidEngine:
    return PyramidEngine(
        TorchBackend(network),
        Shortcut(files[SHORTCUT]) if SHORTCUT in files else None,
        quantised=QuantisedNetwork(files[QUANTISED]) if QUANTISED in files and has_byte_lanes() else None,
        version=VERSION,
        views=network.config.views,
    )


def _polish_samples(engine: PyramidEngine, source: Source, rng: np.random.Generator) -> tuple[str, Samples]:
    """Of small clumps of points, which share most of the drafts that they need."""
    category, cloud = source(rng)
    tree = build_tree(cloud.points)
    pyramid = build_pyramid(tree)
    truth = np.zeros((tree.size + 1, 3), np.float32)
    truth[tree.slots] = cloud.normals
    neighbours = pyramid.levels[0].neighbours
    slots = np.unique(neighbours[rng.integers(tree.size, size=_POLISH_SAMPLES // _CLUMP), :_CLUMP])
    drafts = engine.drafts(tree, pyramid, np.unique(neighbours[slots]), len(slots), lambda _: None)
    return category, polish_samples(known_to_the_polish(pyramid, slots, drafts), truth[slots])


def _patches(pyramid: Pyramid, slots: Ints, nodes: int) -> Iterator[Patches]:
    ancestors = ancestors_of(pyramid.levels, here().upload(slots))
    for span in spans(len(slots), batch_size(nodes)):
        yield describe(pyramid, ancestors[:, span], nodes)


def _hard_ones(truth: Float32s, count: int, rng: np.random.Generator) -> tuple[Ints, Float64s]:
    """Favour points whose frame is off. The weights undo that bias, and make each cloud's RMSE count alike."""
    on_surface = truth.any(1)
    tilt = np.where(on_surface, np.arccos(np.abs(truth[:, 2]).clip(max=1)), 0)
    chance = 0.06 + tilt.clip(max=0.6).astype(np.float64)
    chance /= chance.sum()
    chosen = np.searchsorted(chance.cumsum(), (np.arange(count) + rng.random()) / count).clip(max=len(truth) - 1)
    rmse = np.sqrt(np.square(tilt).sum() / max(1, on_surface.sum()))
    # In rows of a scan the frame is often far off where the network is not, and so its error is counted only so far.
    return chosen, 0.3 / (min(rmse, 0.5) + 0.05) / (chance[chosen] * len(truth))
