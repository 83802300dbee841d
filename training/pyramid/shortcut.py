"""Fits the pyramid engine's shortcut to a trained network: it learns its answers, and where it falls short."""

import logging
from collections import defaultdict

import torch
from torch import Tensor, nn

from runtime.engines.pyramid.levels import LEVELS
from runtime.engines.pyramid.shortcut import (
    INPUTS,
    LEAST_VOTE,
    LOG_DOUBT,
    LOG_ERROR,
    NUDGE,
    OUTPUTS,
    TOKEN_INPUTS,
    VOTES,
    Layers,
)
from runtime.engines.pyramid.tokens import BALLOTS, FEATURES, VOTE_FEATURES
from training.normal_task import angle_between, error_loss, true_angles
from training.optimiser import mixed_precision
from training.pyramid.small_networks import Draw, draw_clouds, file_of, fit_to, kernel_matrix, rmse, squared_errors
from training.task import HeldOut, Recipe, Samples

log = logging.getLogger(__name__)

_HIDDEN = 36
_GUESS = 0.6  # radians: where the network expects to miss by more, as in foliage, its answer is worth little
_MOST_FROM_A_CLOUD = 1.0  # degrees; one odd cloud must not turn the shortcut off for all


class ShortcutNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(INPUTS, _HIDDEN)
        self.second = nn.Linear(_HIDDEN, _HIDDEN)
        self.third = nn.Linear(_HIDDEN, OUTPUTS)
        # The outputs as the runtime reads them are what is learnt, times the scales, plus the offsets.
        scales = torch.ones(OUTPUTS)
        scales[NUDGE:LOG_ERROR] = 0.25
        scales[LOG_DOUBT] = 2
        offsets = torch.ones(OUTPUTS)
        offsets[:VOTES] = torch.tensor([0, 0, 0, -2, -5])
        self.scales = nn.Buffer(scales)
        self.offsets = nn.Buffer(offsets)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The normal, its expected error, and the logarithm of what the full network would gain."""
        out = self.third(self.second(self.first(inputs).relu()).relu()) * self.scales + self.offsets
        tokens = inputs[:, :TOKEN_INPUTS].reshape(-1, LEVELS, FEATURES // VOTE_FEATURES, VOTE_FEATURES)
        votes = tokens[:, :, :2, :3].flatten(1, 2)
        weights = out[:, VOTES : VOTES + BALLOTS].relu().square() + float(LEAST_VOTE)
        normal = (weights[..., None] * votes).sum(1) / weights.sum(1, keepdim=True) + out[:, NUDGE:LOG_ERROR]
        return normal, out[:, LOG_ERROR].exp(), out[:, LOG_DOUBT]

    @torch.no_grad()
    def to_bytes(self, least_gain: float) -> bytes:
        """A point with the logarithmic gain `least_gain` gets a doubt of 1."""
        layers = {name: kernel_matrix(getattr(self, name)) for name in Layers._fields}
        layers["third"] *= self.scales
        layers["third"][-1] += self.offsets
        layers["third"][-1, LOG_DOUBT] -= least_gain
        return file_of(layers)


def shortcut_inputs(samples: Samples) -> Tensor:
    return torch.cat([samples["tokens"][:, 0], samples["summary"].half()], 1)


def fit_shortcut(
    draw: Draw, clouds: int, steps: int, recipe: Recipe, allowed_loss: float
) -> tuple[bytes, dict[str, float]]:
    """The file, and what it costs and saves on the clouds that were held out to set its threshold.

    Samples hold its `inputs`, the `truth`, and the network's `answer` and `expected` error.
    """
    pool, held_out = draw_clouds(draw, clouds, [recipe.seed, 2])
    torch.manual_seed(recipe.seed)
    network = ShortcutNet().to(pool["truth"].device)
    fit_to(pool, network, lambda batch: _losses(network, batch), steps, recipe)
    least_gain, figures = _threshold(network, held_out, allowed_loss)
    log.info("shortcut: %s", ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
    return network.to_bytes(least_gain), figures


def _losses(network: ShortcutNet, batch: Samples) -> Tensor:
    """The network's answer stands in for the truth, of which it is a far steadier estimate than one sample.

    The gain is what the network would take off the cloud's RMSE. Off a surface it has nothing to gain.
    """
    with mixed_precision(batch["truth"].device.type):
        normal, expected, gain = network(batch["inputs"].float())
    on_surface = batch["truth"].any(1)
    apart = angle_between(normal, batch["answer"])
    misses = torch.where(on_surface, 1.02, 0.02) * (apart.square() + 0.15 * apart)
    worth = on_surface * batch["weight"] / (1 + (batch["expected"] / _GUESS) ** 8)
    actual_gain = worth * apart.detach().square() + 2e-5
    gain_loss = 0.002 * (actual_gain / gain.exp() + gain)
    return misses + gain_loss + error_loss(expected, true_angles(normal, batch["truth"]), on_surface)


@torch.no_grad()
def _threshold(network: ShortcutNet, clouds: HeldOut, allowed_loss: float) -> tuple[float, dict[str, float]]:
    """The highest gain that can be passed over, without losing more degrees than allowed there or at any lower one."""
    gains = torch.linspace(-14, -2, 193, device=network.scales.device)
    tables: dict[str, list[Tensor]] = defaultdict(list)
    for category, samples in clouds:
        normal, _, gain = network(samples["inputs"].float())
        own = squared_errors(normal, samples)
        full = squared_errors(samples["answer"], samples)
        is_taken = gain <= gains[:, None]
        loss = (rmse(torch.where(is_taken, own, full), samples) - rmse(full, samples)).rad2deg()
        group = "objects" if category == "objects" else "scans"
        tables[f"degrees lost on {group}"].append(loss.clamp(0, _MOST_FROM_A_CLOUD))
        tables[f"share of {group} answered"].append(is_taken.float().mean(1))
    means = {name: torch.stack(each).mean(0) for name, each in sorted(tables.items())}
    worst = torch.stack([each for name, each in means.items() if "lost" in name]).amax(0)
    chosen = max(0, int((worst.cummax(0).values <= allowed_loss).sum()) - 1)
    return float(gains[chosen]), {name: float(each[chosen]) for name, each in means.items()}
