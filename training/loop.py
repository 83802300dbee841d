"""The training loop. Each round's data follows from the seed and the round's number, so a run resumes exactly."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from training.checkpoint import FILE_NAME, Checkpoint
from training.data.sources import Sources
from training.optimiser import Optimiser, mixed_precision
from training.recipes import TASKS
from training.rounds import rounds_for, samples_per_cloud
from training.task import HeldOut, Samples

log = logging.getLogger(__name__)

_VALIDATIONS = 6
_MOST_HELD_OUT_CLOUDS = 256
_SAVE_EVERY_SECONDS = 60


def train(
    run: Checkpoint,
    sources: Sources,
    folder: Path,
    *,
    seconds: float = math.inf,
    device: str = "cpu",
) -> Checkpoint:
    """Continue a run to its last step or for `seconds`, whichever comes first, saving it in `folder` as it goes.

    A run always ends by being validated and calibrated, even if it had no step left.
    """
    trainer = _Trainer(run, sources, folder, device)
    recipe = run.recipe
    progress = run.progress
    validate_every = max(recipe.steps // _VALIDATIONS, recipe.steps_per_round)
    deadline = time.monotonic() + seconds
    run.fitted = {}  # it describes the weights as they were
    with closing(trainer.rounds):
        for batch in trainer.batches():
            trainer.step(batch)
            if progress.step == recipe.steps or time.monotonic() >= deadline:
                break
            if progress.step % validate_every == 0:
                trainer.validate()
            if time.monotonic() - trainer.saved_at >= _SAVE_EVERY_SECONDS:
                trainer.save()
    trainer.validate()
    trainer.fit()
    trainer.save()
    return run


class _Trainer:
    """A run's network and optimiser, at work on a device."""

    def __init__(self, run: Checkpoint, sources: Sources, folder: Path, device: str) -> None:
        self._run = run
        self._task = TASKS[run.recipe.model]
        self._sources = sources
        self._folder = folder
        self._device = device
        self._network = run.network().to(device)
        self._optimiser = Optimiser(self._network, run.recipe)
        self._optimiser.restore(run.optimiser)
        self._losses: list[torch.Tensor] = []
        self.rounds = rounds_for(sources.training, run.recipe, device)
        self._sampling_seconds = 0.0
        self._pool: Samples = {}
        self.saved_at = time.monotonic()
        self._core_seconds_at_save = time.process_time()

    def batches(self) -> Iterator[Samples]:
        """From the run's present step to its last."""
        recipe = self._run.recipe
        order: list[torch.Tensor] = []
        for step in range(self._run.progress.step, recipe.steps):
            number, step_in_round = divmod(step, recipe.steps_per_round)
            if not order or step_in_round == 0:
                started = time.monotonic()
                order = self._draw_round(number)
                self._sampling_seconds += time.monotonic() - started
            yield {name: values.index_select(0, order[step_in_round]) for name, values in self._pool.items()}

    def step(self, batch: Samples) -> None:
        with mixed_precision(self._device):
            outputs = self._network.train()(*self._task.inputs(batch))
        loss = self._task.loss(self._network, outputs, batch)
        loss.backward()
        self._optimiser.step(self._run.progress.step)
        self._losses.append(loss.detach())  # reading it now would make the host wait for a GPU
        self._run.progress.step += 1

    @torch.no_grad()
    def validate(self) -> None:
        progress = self._run.progress
        errors, calibration = self._task.validate(self._network.eval(), self._held_out, self._device)
        progress.calibration |= calibration
        figures = ", ".join(f"{category} {error:.2f}" for category, error in errors.items())
        log.info("step %d: held out: %s", progress.step, figures)
        if self._losses:
            losses = torch.stack(self._losses).tolist()
            progress.curve.append({"step": progress.step, "loss": float(np.nanmean(losses)), **errors})
            self._losses.clear()

    @torch.no_grad()
    def fit(self) -> None:
        self._pool = {}
        done = replace(self._run.recipe, steps=max(self._run.progress.step, self._run.recipe.fit_steps))
        self._run.fitted, calibration = self._task.fit(self._network, self._sources.training, done, self._device)
        self._run.progress.calibration |= calibration

    def save(self) -> None:
        run = self._run
        progress = run.progress
        progress.seconds += time.monotonic() - self.saved_at
        progress.core_seconds += time.process_time() - self._core_seconds_at_save
        self.saved_at = time.monotonic()
        self._core_seconds_at_save = time.process_time()
        progress.device = self._device
        run.weights = self._network.state_dict()
        run.optimiser = self._optimiser.state()
        run.save(self._folder / FILE_NAME)
        message = "step %d of %d, after %.1f minutes: saved. This run has waited %.0f s for samples"
        log.info(message, progress.step, run.recipe.steps, progress.seconds / 60, self._sampling_seconds)

    def _draw_round(self, number: int) -> list[torch.Tensor]:
        """Fill the pool with the samples of fresh clouds, and return the rows of each of the round's batches."""
        recipe = self._run.recipe
        rng = np.random.default_rng([recipe.seed, 1, number])
        per_cloud = samples_per_cloud(recipe)
        total = per_cloud * recipe.clouds_per_round
        for cloud, samples in enumerate(self.rounds.samples(number, rng)):
            samples = self._task.encode(self._network, samples, per_cloud, rng, self._device)
            for name, values in samples.items():
                shape = (total, *values.shape[1:])
                if name not in self._pool or self._pool[name].shape != shape:
                    self._pool[name] = values.new_empty(shape, device=self._device)
                self._pool[name][cloud * per_cloud : (cloud + 1) * per_cloud] = values
        rows = np.concatenate([rng.permutation(total) for _ in range(recipe.passes)])
        return list(torch.from_numpy(rows).to(self._device).split(recipe.batch))

    @cached_property
    def _held_out(self) -> HeldOut:
        """The same for every seed, so that runs can be compared."""
        recipe = self._run.recipe
        count = self._task.validation_samples
        clouds = []
        for number in range(min(2 * recipe.clouds_per_round, _MOST_HELD_OUT_CLOUDS)):
            rng = np.random.default_rng([0, 0, number])
            category, cloud = self._sources.validation(rng)
            samples = self._task.samples(cloud, count, rng, recipe, None)
            clouds.append((category, self._task.encode(self._network, samples, count, rng, self._device)))
        return clouds
