"""What the training loop needs to know of a model, and the settings of a run."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from torch import Tensor, nn

from training.data.cloud import Cloud

Samples = dict[str, Tensor]
"""Named tensors that share their first axis."""


@dataclass(frozen=True)
class Recipe:
    """The settings that decide a run's result."""

    model: str
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float
    clouds_per_round: int
    steps_per_round: int  # a round draws fresh clouds, then trains on each of their samples once
    scan_share: float
    optimiser: Literal["muon", "adamw"] = "muon"
    schedule: Literal["hold-then-fade", "two-drops"] = "hold-then-fade"
    clip_gradients: bool = True
    small_patches: tuple[tuple[int, int], ...] = ()  # (until this step, points in a patch)
    network: dict[str, Any] = field(default_factory=dict)
    seed: int = 0


class Task(Protocol):
    """One kind of model. `step` is None when validating."""

    def network(self, config: dict[str, Any]) -> nn.Module: ...

    def samples(self, cloud: Cloud, count: int, rng: np.random.Generator, recipe: Recipe, step: int | None) -> Samples:
        """`count` samples, with the true normal in the sample's frame as `truth`."""

    def inputs(self, batch: Samples) -> tuple[Tensor, ...]: ...

    def loss(self, network: Any, outputs: tuple[Tensor, ...], batch: Samples) -> Tensor:
        """The first output of every network is its normal."""

    validation_samples: int
