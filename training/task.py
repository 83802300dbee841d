"""What the training loop needs to know of a model, and the settings of a run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from sdk.io.labelled import Cloud
from training.data.sources import Source

Samples = dict[str, Tensor]
"""Named tensors that share their first axis."""
HeldOut = list[tuple[str, Samples]]
"""The category and samples of each validation cloud."""


@dataclass(frozen=True)
class Recipe:
    """The settings that decide a run's result."""

    model: str
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float
    clouds_per_round: int
    steps_per_round: int  # a round draws fresh clouds, then trains on their samples
    scan_share: float
    optimiser: Literal["muon", "adamw"] = "muon"
    schedule: Literal["hold-then-fade", "two-drops", "twenty-decays"] = "hold-then-fade"
    clip_gradients: bool = True
    small_patches: tuple[tuple[int, int], ...] = ()  # (until this step, points in a patch)
    network: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    passes: int = 1  # over each sample of a round
    lookalike_share: float = 0.0  # of the clouds: shapes that resemble a scanner's noise
    fit_steps: int = 0  # a shorter run gets the fitted files of one this long


class Task(ABC):
    """One kind of model."""

    validation_samples: int
    validation_figure = "held-out RMSE (degrees)"
    needs_clean_clouds = False
    fitted_files: tuple[str, ...] = ()  # the names of what `fit` returns
    optional_files: tuple[str, ...] = ()  # and of what it may return besides
    builds_on: str | None = None  # the model that it keeps frozen, if it trains only a head

    @abstractmethod
    def network(self, config: dict[str, Any]) -> nn.Module:
        """With its settings, a dataclass, as `config`."""

    def inherit(self, network: Any, start: nn.Module) -> None:
        """Start from another run's network. Raises RuntimeError if its weights do not fit."""
        network.load_state_dict(start.state_dict())

    @abstractmethod
    def samples(self, cloud: Cloud, count: int, rng: np.random.Generator, recipe: Recipe, step: int | None) -> Samples:
        """`count` samples of a cloud. `step` is None when they are for validation."""

    def encode(self, network: Any, samples: Samples, count: int, rng: np.random.Generator, device: str) -> Samples:
        """The `count` samples to train on, once any frozen part of the network has done its work on them."""
        return samples

    @abstractmethod
    def inputs(self, batch: Samples) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def loss(self, network: Any, outputs: tuple[Tensor, ...], batch: Samples) -> Tensor: ...

    @abstractmethod
    def validate(self, network: nn.Module, clouds: HeldOut, device: str) -> tuple[dict[str, float], dict[str, Any]]:
        """The figures to plot, and the calibration that the engine is to carry."""

    def fit(self, network: Any, source: Source, recipe: Recipe, device: str) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Files for the engine, fitted on training clouds once the network is trained, and more calibration.

        The recipe's `steps` are those that the run has done.
        """
        return {}, {}
