"""The `train-models` command."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from runtime.errors import InputError
from sdk.cli.shell import new_app, print_message, run_app

app = new_app()

_EXAMPLES = """\b
Examples:
  train-models --data meshes/ -o runs/mine             the default engine, on your meshes
  train-models --data las/ --start-from pyramid --steps 5000 -o runs/tuned
  train-models pff-paper --data pcpnet/ --minutes 600  stop after ten hours; the same command resumes
  train-models pff --set graph_branch=false            one of the paper's ablations
  train-models pff-refine --start-from runs/pff        add the head that refines given normals
  train-models ugd --data meshes/                      the quality score's encoder and mixture
"""


@app.command(epilog=_EXAMPLES)
def train_models(
    preset: Annotated[
        str, Argument(help="pyramid, pyramid-large, pff, pff-refine, ugd, grade, pff-paper or ugd-paper.")
    ] = "pyramid",
    data: Annotated[
        Path | None, Option(help="Meshes, PCPNet's layout, or LAS/LAZ with normals. Default: generated shapes.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="The run's folder. Default: runs/PRESET.")] = None,
    steps: Annotated[int | None, Option(min=1, help="The length of the schedule. Default: the preset's.")] = None,
    minutes: Annotated[float | None, Option(min=0, help="Save and stop after this long.")] = None,
    start_from: Annotated[
        str | None, Option(help="Fine-tune a shipped model (by name), a checkpoint or an engine folder.")
    ] = None,
    average_with: Annotated[
        str | None, Option(help="Start from the mean of --start-from and this, another stage of its training.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change the recipe or the network.")
    ] = None,
) -> None:
    """Train a network, or resume the run in the output folder. export-engines turns the result into an engine."""
    import torch

    from runtime.atomic import make_folder
    from runtime.engines.shipped import shipped_or_path
    from training.data.sources import open_sources
    from training.loop import train
    from training.recipes import PRESETS, TASKS
    from training.runs import continuing, draw_curves, open_run, with_settings

    if preset not in PRESETS:
        raise InputError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: this build of torch sees no CUDA device")
    if average_with and not start_from:
        raise InputError("--average-with needs --start-from, to name the other run")
    recipe = replace(PRESETS[preset], steps=steps or PRESETS[preset].steps, seed=seed)
    task = TASKS[recipe.model]
    start_name = start_from or task.builds_on
    start = shipped_or_path(start_name) if start_name else None
    if start:
        recipe = continuing(recipe, start)
    recipe = with_settings(recipe, settings or [])
    folder = output or Path("runs") / preset
    sources = open_sources(data, recipe.scan_share, recipe.lookalike_share, clean=task.needs_clean_clouds)
    run = open_run(folder, recipe, data, start, shipped_or_path(average_with) if average_with else None)
    make_folder(folder)
    chosen = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
    print_message(
        f"training {recipe.model} on {sources.description} ({chosen}), from step {run.progress.step} of {recipe.steps}"
    )
    run = train(run, sources, folder, seconds=math.inf if minutes is None else 60 * minutes, device=chosen)
    draw_curves(run.progress, folder / "curves.png", task.validation_figure)
    if run.progress.step < recipe.steps:
        print_message(f"stopped at step {run.progress.step} of {recipe.steps}; the same command resumes")
    else:
        print_message(f"finished; next: export-engines {folder} -o engines")


def main() -> None:
    run_app(app)
