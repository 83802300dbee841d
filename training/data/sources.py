"""Where training clouds come from: meshes and simulated scans, or a user's own labelled clouds."""

import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.errors import InputError
from runtime.search.isolation import measure_isolation
from runtime.search.tree import build_tree
from sdk.evaluate.datasets import LabelledFile, labelled_files, listed_files
from sdk.io.labelled import Cloud
from sdk.io.meshes import MESH_SUFFIXES, Mesh, load_mesh
from training.data.draws import log_uniform
from training.data.labelled import draw_labelled
from training.data.lookalikes import draw_lookalike
from training.data.objects import sample_clean, sample_object
from training.data.shapes import generate_shape
from training.data.versions import first_in_each_voxel
from training.simulator import Scan, simulate_scan

Source = Callable[[np.random.Generator], tuple[str, Cloud]]
"""Draws a cloud, and names its category."""

LOOKALIKES = "lookalikes"

_GENERATED_SHARE = 0.2
_HELD_OUT_EVERY = 10
_PATTERN_SHARES = {
    "airborne": 0.18,
    "drone": 0.12,
    "mobile": 0.13,
    "spinning": 0.16,
    "parked": 0.05,
    "tripod": 0.14,
    "depth": 0.08,
    "closeup": 0.11,
    "photogrammetry": 0.03,
}
_THINNED_PATTERNS = ("airborne", "drone", "mobile", "tripod")
_THINNED_SHARE = 0.12
_SCAN_POINTS = 70_000
_CLOSEUP_POINTS = 35_000


class Sources(NamedTuple):
    training: Source
    validation: Source
    description: str


def open_sources(folder: Path | None, scan_share: float, lookalike_share: float = 0, *, clean: bool = False) -> Sources:
    """Labelled clouds are used as they are. Meshes, or else generated shapes, are mixed with simulated scans."""
    sample = sample_clean if clean else sample_object
    kept: list[Path] = []
    held_out: list[Path] = []
    description = "generated shapes"
    if folder is not None:
        if not folder.is_dir():
            raise InputError(f"{folder}: there is no such folder of training data")
        if files := labelled_files(folder):
            return _labelled_sources(folder, files)
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in MESH_SUFFIXES)
        kept, held_out = split(paths, folder)
        description = f"{len(kept)} meshes, and {len(held_out)} held out"
    training, validation = (_with_scans(_objects(each, sample), each, scan_share) for each in (kept, held_out))
    if lookalike_share:
        training = _with_lookalikes(training, lookalike_share)
    return Sources(training, validation, description)


def _labelled_sources(folder: Path, files: list[LabelledFile]) -> Sources:
    kept = listed_files(folder, "training")
    held_out = listed_files(folder, "validation")
    if not (kept and held_out):
        tested = {file.path for file in listed_files(folder, "test")}
        by_path = {file.path: file for file in kept or files if file.path not in tested}
        kept, held_out = ([by_path[path] for path in part] for part in split(sorted(by_path), folder))
    description = f"{len(kept)} labelled clouds, and {len(held_out)} held out"
    return Sources(partial(draw_labelled, kept), partial(draw_labelled, held_out), description)


def split(paths: list[Path], folder: Path) -> tuple[list[Path], list[Path]]:
    """Hold out a tenth of the files, chosen by their names, so that every run on a folder holds out the same."""
    if len(paths) < 2:
        raise InputError(f"{folder}: training needs at least two files, one of them to validate on; found {len(paths)}")
    ordered = sorted(paths, key=lambda path: zlib.crc32(path.name.encode()))
    held = max(1, len(paths) // _HELD_OUT_EVERY)
    return sorted(ordered[held:]), sorted(ordered[:held])


@cache
def _mesh(path: Path) -> Mesh:
    return load_mesh(path)


def _objects(paths: list[Path], sample: Callable[[Mesh, np.random.Generator], Cloud]) -> Source:
    def draw(rng: np.random.Generator) -> tuple[str, Cloud]:
        generated = not paths or rng.random() < _GENERATED_SHARE
        return "objects", sample(generate_shape(rng) if generated else _mesh(paths[rng.integers(len(paths))]), rng)

    return draw


def _with_lookalikes(source: Source, share: float) -> Source:
    def draw(rng: np.random.Generator) -> tuple[str, Cloud]:
        return (LOOKALIKES, draw_lookalike(rng)) if rng.random() < share else source(rng)

    return draw


def _with_scans(source: Source, meshes: list[Path], share: float) -> Source:
    def draw(rng: np.random.Generator) -> tuple[str, Cloud]:
        if rng.random() >= share:
            return source(rng)
        pattern = str(rng.choice(list(_PATTERN_SHARES), p=list(_PATTERN_SHARES.values())))
        props = [_mesh(meshes[i]) for i in rng.integers(len(meshes), size=2)] if meshes else []
        return pattern, draw_scan(pattern, props, rng)

    return draw


def draw_scan(pattern: str, props: list[Mesh], rng: np.random.Generator) -> Scan:
    if pattern in _THINNED_PATTERNS and rng.random() < _THINNED_SHARE:
        return _thinned(simulate_scan(pattern, rng, props, 2 * _SCAN_POINTS), rng)
    return simulate_scan(pattern, rng, props, _CLOSEUP_POINTS if pattern == "closeup" else _SCAN_POINTS)


def _thinned(scan: Scan, rng: np.random.Generator) -> Scan:
    """Users often keep a random part of a scan, or one point of each voxel. Either hides its rows."""
    order = rng.permutation(len(scan.points))
    if rng.random() < 0.6:
        kept = order[: int(len(order) * log_uniform(rng, 0.15, 0.5)) + 1]
    else:
        sample = scan.points[order[:: int(rng.integers(3, 10))]]
        voxel = 2 * np.median(measure_isolation(build_tree(sample)).gap)
        kept = order[first_in_each_voxel(scan.points[order], voxel)]
    return Scan(scan.points[kept], scan.normals[kept], scan.origins[kept], scan.noise)
