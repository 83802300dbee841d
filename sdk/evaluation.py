"""Scores an estimator against true normals by PCPNet's protocol."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime.atomic import atomic_output
from runtime.errors import InputError
from sdk.accuracy import angles_in_degrees
from sdk.datasets import LabelledFile, labelled_files, listed_files
from sdk.estimator import NormalEstimator
from sdk.progress import Progress, counter

PGP_DEGREES = np.arange(31)
MEAN = "mean"


@dataclass(frozen=True)
class Score:
    clouds: int
    rmse: float  # degrees: per cloud, then averaged
    pgp: list[float]  # the share of points whose error is below each of PGP_DEGREES


def files_to_score(data: Path) -> list[LabelledFile]:
    if not data.exists():
        raise InputError(f"{data}: there is no such file or folder")
    files = (listed_files(data, "test") or labelled_files(data)) if data.is_dir() else [LabelledFile(data, "all")]
    if not files:
        raise InputError(f"{data} holds no meshes, no LAS/LAZ files, and no .xyz files with .normals beside them")
    return files


def evaluate(
    estimator: NormalEstimator, files: list[LabelledFile], queries: int, progress: Progress | None = None
) -> dict[str, Score]:
    """A score for each category, then their mean. Each cloud is scored on at most `queries` points."""
    by_category, advance = defaultdict(list), counter(progress, "scoring tiles", len(files))
    for file in files:
        points, truth, scored = file.read()
        scored = np.random.default_rng(0).permutation(len(points)) if scored is None else scored
        scored = scored[truth[scored].any(1)][:queries]
        if not len(scored):
            raise InputError(f"{file.path}: none of the points to score has a true normal")
        angles = angles_in_degrees(estimator.estimate(points, scored), truth[scored])
        by_category[file.category].append(
            Score(1, np.sqrt(np.mean(angles**2)), (angles[:, None] < PGP_DEGREES).mean(0))
        )
        advance(1)
    scores = {category: _averaged(each) for category, each in by_category.items()}
    return scores | {MEAN: _averaged(list(scores.values()))}


def _averaged(scores: list[Score]) -> Score:
    rmse, pgp = np.mean([each.rmse for each in scores]), np.mean([each.pgp for each in scores], 0)
    return Score(sum(each.clouds for each in scores), float(rmse), pgp.tolist())


def plot_curves(scores: dict[str, Score], title: str, path: Path, *, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for category, score in scores.items():
        style = {"color": "black", "linewidth": 2.5} if category == MEAN else {}
        axes.plot(
            PGP_DEGREES,
            100 * np.array(score.pgp),
            label=f" {category} ({score.rmse:.2f}°)".replace("$", r"\$"),
            **style,
        )
    axes.set(xlabel="error (degrees)", ylabel="points with a smaller error (%)", xlim=(0, 30), ylim=(0, 100))
    axes.set_title(title, parse_math=False)
    axes.legend(title="category (RMSE)")
    axes.grid(alpha=0.3)
    with atomic_output(path, overwrite=overwrite) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=120)
