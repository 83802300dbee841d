"""Writes engine folders from checkpoints."""

from dataclasses import replace
from pathlib import Path

from export.normals import export_normal_engines
from export.ugd import export_ugd_engine
from runtime.atomic import check_output
from runtime.folder import MANIFEST, WEIGHTS, EngineFolder, write_folder
from training.checkpoint import Checkpoint

EXPORTERS = {"pyramid": export_normal_engines, "pff": export_normal_engines, "ugd": export_ugd_engine}


def export_engines(checkpoint: Checkpoint, parent: Path, *, overwrite: bool = False) -> list[EngineFolder]:
    """Write a folder in `parent` for each engine that the checkpoint's network serves."""
    if (parent / checkpoint.recipe.model).exists():
        check_output(parent / checkpoint.recipe.model / MANIFEST, overwrite=overwrite)
    # Matrices are stored in half precision, and rounded before the export so that graph and weights agree.
    weights = {name: each.half() if each.ndim > 1 else each for name, each in checkpoint.weights.items()}
    checkpoint, folders = replace(checkpoint, weights=weights, optimiser={}), []
    for manifest, files in EXPORTERS[checkpoint.recipe.model](checkpoint):
        files |= checkpoint.fitted | {WEIGHTS: replace(checkpoint, fitted={}).to_bytes()}
        manifest.training = checkpoint.record()
        del manifest.training["progress"]["calibration"]
        folders.append(write_folder(parent / manifest.kind, manifest, files, overwrite=overwrite))
    return folders
