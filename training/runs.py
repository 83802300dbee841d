"""Starting or resuming a run in a folder, and the curves that it leaves there."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import torch

from runtime.atomic import atomic_output
from runtime.errors import InputError
from sdk.io.choices import one_of
from training.checkpoint import FILE_NAME, Checkpoint, Progress, load_checkpoint
from training.recipes import TASKS
from training.task import Recipe


def open_run(
    folder: Path, recipe: Recipe, data: Path | None, start_from: Path | None, average_with: Path | None = None
) -> Checkpoint:
    """The run that `folder` holds, or a new one."""
    starts = " and ".join(each.name for each in (start_from, average_with) if each)
    progress = Progress(data.resolve().name if data else None, starts or None)
    if (folder / FILE_NAME).exists():
        return _resumed(folder, recipe, progress)
    torch.manual_seed(recipe.seed)
    task = TASKS[recipe.model]
    network = task.network(recipe.network)
    if start_from:
        start = load_checkpoint(start_from)
        if average_with:
            start.weights = _mean_weights(start, average_with)
        if task.builds_on:
            progress.trunk = start.progress.trunk or start.record()
            progress.calibration = start.progress.calibration
        try:
            task.inherit(network, start.network())
        except RuntimeError as error:
            raise InputError(f"{start_from}: these weights do not fit this {recipe.model} network") from error
    return Checkpoint(recipe, progress, network.state_dict())


def _mean_weights(start: Checkpoint, other_path: Path) -> dict[str, torch.Tensor]:
    """Two stages of one line of training each have quirks from their last clouds, and their mean has fewer."""
    other = load_checkpoint(other_path).weights
    if {name: each.shape for name, each in other.items()} != {name: each.shape for name, each in start.weights.items()}:
        raise InputError(f"{other_path} is another kind or size of network, so it cannot be averaged with this one")
    return {name: (each.float() + other[name].float()) / 2 for name, each in start.weights.items()}


def _resumed(folder: Path, recipe: Recipe, progress: Progress) -> Checkpoint:
    """A run may go on with more or fewer steps, but with no other change."""
    run = load_checkpoint(folder / FILE_NAME)
    stored = _settings(run.recipe, run.progress)
    wanted = _settings(recipe, progress)
    changed = [
        f"{name} {str(value).lower() if isinstance(value, bool) else value}"
        for name, value in stored.items()
        if name != "steps" and value != wanted.get(name, value)
    ]
    if changed:
        raise InputError(f"{folder} holds a run with {', '.join(changed)}: repeat that, or name another folder")
    return replace(run, recipe=recipe)


def _settings(recipe: Recipe, progress: Progress) -> dict[str, Any]:
    """By the names that `--set` takes."""
    own = {name: value for name, value in asdict(recipe).items() if name != "network"}
    network: Any = TASKS[recipe.model].network(recipe.network)
    return own | asdict(network.config) | {"data": progress.data}


def continuing(recipe: Recipe, start_from: Path) -> Recipe:
    """The recipe for a run that starts from trained weights: with their network's settings, and gentler or a head."""
    start = load_checkpoint(start_from).recipe
    if not (wanted := TASKS[recipe.model].builds_on):
        network = start.network if start.model == recipe.model else recipe.network
        return replace(recipe, learning_rate=recipe.learning_rate / 10, small_patches=(), network=network)
    if start.model not in (wanted, recipe.model):
        raise InputError(f"{start_from} is a {start.model} network, and {recipe.model} builds on {wanted}")
    return replace(recipe, network=start.network | recipe.network)


def with_settings(recipe: Recipe, settings: list[str]) -> Recipe:
    """Apply `name=value` pairs, each to the recipe or to the network's configuration."""
    own = {name: kind for name, kind in get_type_hints(Recipe).items() if name not in ("model", "network")}
    kinds = own | get_type_hints(type(TASKS[recipe.model].network({}).config))
    for setting in settings:
        name, _, text = setting.partition("=")
        if name not in kinds:
            raise InputError(f"--set {setting}: there is no such setting; choose from {', '.join(kinds)}")
        value = _parsed(name, text, kinds[name])
        changes = {name: value} if name in own else {"network": recipe.network | {name: value}}
        recipe = replace(recipe, **changes)
    return recipe


def _parsed(name: str, text: str, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return one_of(name, text, get_args(kind))
    if kind is bool:
        return one_of(name, text, ("true", "false")) == "true"
    try:
        if get_origin(kind) is tuple:
            return tuple(tuple(each) if isinstance(each, list) else each for each in json.loads(text))
        value = kind(text)
        least = 1 if kind is int and name != "seed" else 0
        if value >= least:
            return value
    except (TypeError, ValueError):
        pass
    raise InputError(f"--set {name}={text}: expected a {'JSON list' if get_origin(kind) else 'positive number'}")


def draw_curves(progress: Progress, path: Path, label: str = "held-out RMSE (degrees)") -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    loss_axes, error_axes = figure.subplots(1, 2)
    steps = [point["step"] for point in progress.curve]
    for name in dict.fromkeys(name for point in progress.curve for name in point):
        if name != "step":
            values = [point.get(name, float("nan")) for point in progress.curve]
            (loss_axes if name == "loss" else error_axes).plot(steps, values, marker="o", label=name)
    loss_axes.set(xlabel="step", ylabel="training loss")
    error_axes.set(xlabel="step", ylabel=label)
    error_axes.legend()
    with atomic_output(path, overwrite=True) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
