"""What the fits of the shortcut and of the polish share."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from training.normal_task import true_angles
from training.optimiser import Optimiser
from training.task import Recipe, Samples

Draw = Callable[[np.random.Generator], tuple[str, Samples]]
"""A cloud's category, and samples of a fixed number of its points. Their `answer` is what the engine has so far."""

HELD_OUT_EVERY = 5
_BATCH = 2048
_LEARNING_RATE = 4e-3


def draw_clouds(draw: Draw, count: int, seed: list[int]) -> tuple[Samples, list[tuple[str, Samples]]]:
    """The pooled samples to fit on, and the clouds that are held out.

    Each sample has a `weight` that makes every cloud's RMSE count alike.
    """
    clouds = [draw(np.random.default_rng([*seed, number])) for number in range(count)]
    for _, samples in clouds:
        error = rmse(squared_errors(samples["answer"], samples), samples)
        samples["weight"] = (0.3 / (error + 0.05)).expand(len(samples["truth"]))
    kept = [samples for number, (_, samples) in enumerate(clouds) if number % HELD_OUT_EVERY]
    pool = {name: torch.cat([samples.pop(name) for samples in kept]) for name in list(kept[0])}
    return pool, clouds[::HELD_OUT_EVERY]


@torch.enable_grad()
def fit_to(pool: Samples, network: nn.Module, loss: Callable[[Samples], Tensor], steps: int, recipe: Recipe) -> None:
    """`loss` gives one for each sample of a batch."""
    schedule = replace(recipe, steps=steps, learning_rate=_LEARNING_RATE, schedule="hold-then-fade")
    optimiser = Optimiser(network, schedule)
    for step in range(steps):
        rows = torch.randint(len(pool["truth"]), (_BATCH,), device=pool["truth"].device)
        batch = {name: values.index_select(0, rows) for name, values in pool.items()}
        (batch["weight"] * loss(batch)).mean().backward()
        optimiser.step(step)


def squared_errors(normal: Tensor, samples: Samples) -> Tensor:
    return torch.where(samples["truth"].any(1), true_angles(normal, samples["truth"]).square(), 0)


def rmse(squared: Tensor, samples: Samples) -> Tensor:
    return (squared.sum(-1) / samples["truth"].any(1).sum().clamp(min=1)).sqrt()


def kernel_matrix(layer: nn.Linear) -> Tensor:
    """A row for every input, and a last one for the bias."""
    return torch.cat([layer.weight.T, layer.bias[None]])


def file_of(tensors: Mapping[str, Tensor]) -> bytes:
    arrays: dict[str, Any] = {name: each.detach().contiguous().cpu().numpy() for name, each in tensors.items()}
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()
