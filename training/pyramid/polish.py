"""Fits the pyramid engine's polish to the drafts that the engine itself makes."""

import logging
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from runtime.engines.pyramid.layers import SUMS_AT_ONCE
from runtime.engines.pyramid.polish import (
    ADVICE,
    ADVISER_FEATURES,
    ADVISERS,
    DRAFT,
    ERROR,
    ERROR_FACTOR,
    FIRST_ADVISER,
    FIRST_TRUST,
    FIT_SHARES,
    FIT_TURNS,
    FITS,
    LEAST_ERROR_FACTOR,
    OWN,
    OWN_FEATURES,
    Layers,
)
from training.normal_task import error_loss, true_angles
from training.optimiser import mixed_precision
from training.pyramid.small_networks import Draw, draw_clouds, file_of, fit_to, kernel_matrix, rmse, squared_errors
from training.task import HeldOut, Recipe, Samples

log = logging.getLogger(__name__)

_OFF_SURFACE_WEIGHT = 0.05  # at full weight, the chance of being foliage inflates the error of every rough surface


class PolishNet(nn.Module):
    def __init__(self, size: int) -> None:
        """`size` multiplies the number of hidden channels."""
        super().__init__()
        channels = size * SUMS_AT_ONCE
        self.first = nn.Linear(OWN_FEATURES, 2 * channels)
        self.second = nn.Linear(2 * channels, ADVICE + channels)
        self.adviser = nn.Linear(ADVISER_FEATURES, channels)
        self.say = nn.Linear(channels, 2, bias=False)
        # The outputs as the runtime reads them are what is learnt, times the scales, plus the offsets.
        scales = torch.ones(ADVICE + channels)
        scales[:ADVICE] = 0.2
        offsets = torch.zeros(ADVICE + channels)
        offsets[ERROR_FACTOR] = 1
        self.scales = nn.Buffer(scales)
        self.offsets = nn.Buffer(offsets)

    def forward(self, known: Tensor, draft: Tensor) -> tuple[Tensor, Tensor]:
        """The normal and its expected error. `known` may be in half precision, which would blur the draft in it."""
        known = known.float()
        advisers = known[:, FIRST_ADVISER:].reshape(len(known), ADVISERS, -1)
        with mixed_precision(known.device.type):
            out = self.second(self.first(known[:, OWN:FIRST_ADVISER]).relu()) * self.scales + self.offsets
            channels = self.adviser(advisers[..., 3:])
            says = self.say((channels + out[:, None, ADVICE:].to(channels)).relu()).float()
        trust = (says[..., 0] + float(FIRST_TRUST)).relu().square()
        shares = trust / (1 + trust.sum(1, keepdim=True)) + says[..., 1] / ADVISERS
        turn = (shares[..., None] * advisers[..., :3]).sum(1)
        to_fits = known[:, FIT_TURNS:OWN].reshape(-1, FITS, 3)
        turn = turn + (out[:, FIT_SHARES : FIT_SHARES + FITS, None] * to_fits).sum(1)
        return draft + turn, (known[:, ERROR] + 1e-5) * out[:, ERROR_FACTOR].clamp(min=float(LEAST_ERROR_FACTOR))

    @torch.no_grad()
    def to_bytes(self) -> bytes:
        first, second, adviser = map(kernel_matrix, (self.first, self.second, self.adviser))
        second *= self.scales
        second[-1] += self.offsets
        return file_of(dict(zip(Layers._fields, (first, second, adviser, self.say.weight.T), strict=True)))


def polish_samples(known: np.ndarray, truth: np.ndarray) -> Samples:
    """The polish leaves a point without an expected error as it is, and so that teaches it nothing."""
    rows = torch.from_numpy(np.ascontiguousarray(known))
    draft = rows[:, DRAFT:ERROR].clone()
    is_kept = (rows[:, ERROR] > 0) & draft.any(1)
    return {"known": rows[is_kept].half(), "answer": draft[is_kept], "truth": torch.from_numpy(truth)[is_kept]}


def fit_polish(draw: Draw, clouds: int, steps: int, recipe: Recipe, size: int) -> tuple[bytes, dict[str, float]]:
    """The file, and what it gains on held-out clouds. The samples are those of `polish_samples`."""
    pool, held_out = draw_clouds(draw, clouds, [recipe.seed, 4])
    torch.manual_seed(recipe.seed)
    network = PolishNet(size).to(pool["truth"].device)
    fit_to(pool, network, lambda batch: _losses(network, batch), steps, recipe)
    figures = _gains(network, held_out)
    log.info("polish: %s", ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
    return network.to_bytes(), figures


def _losses(network: PolishNet, batch: Samples) -> Tensor:
    normal, expected = network(batch["known"], batch["answer"])
    on_surface = batch["truth"].any(1)
    angle = true_angles(normal, batch["truth"])
    misjudged = error_loss(expected + 1e-3, angle, on_surface)
    return torch.where(on_surface, angle.square() + 0.15 * angle + misjudged, _OFF_SURFACE_WEIGHT * misjudged)


@torch.no_grad()
def _gains(network: PolishNet, clouds: HeldOut) -> dict[str, float]:
    gains = defaultdict(list)
    for category, samples in clouds:
        if len(samples["truth"]):
            normals = samples["answer"], network(samples["known"], samples["answer"])[0]
            before, after = (rmse(squared_errors(each, samples), samples).rad2deg() for each in normals)
            gains["objects" if category == "objects" else "scans"].append(float(before - after))
    return {f"degrees gained on {group}": float(np.mean(each)) for group, each in sorted(gains.items())}
