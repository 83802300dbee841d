"""`QualityScorer`: the public face of the quality checks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runtime.errors import InputError
from sdk.io import ReadOptions
from sdk.io.locations import Location, LocationLike
from sdk.io.options import Bounds
from sdk.quality.grade import Grader
from sdk.quality.job import QualityJob
from sdk.quality.limits import QualityLimits
from sdk.quality.polygons import Areas
from sdk.quality.report import QualityReport
from sdk.quality.standards.request import Request
from sdk.quality.survey.gaps import with_gaps
from sdk.quality.survey.line_files import with_line_files
from sdk.quality.versions import Comparison, Judge
from sdk.tiles import RunOptions, Tile, run_tiles
from sdk.tiles.cloud import CloudLike, PathLike, open_cloud
from sdk.tiles.finding import Inputs
from sdk.tiles.memory import parse_memory
from sdk.tiles.progress import Progress
from sdk.tiles.tile import run_tile
from sdk.ugd import Ugd

if TYPE_CHECKING:
    from sdk.quality.polygons import PolygonsLike
    from sdk.tiles.workers import Client


class QualityScorer:
    """Judges clouds without a clean reference. A cloud is a file's path, or (N, 3) points in one unit with Z up.

    engine: "ugd", or a folder that `export-engines` or `plumbscan calibrate` wrote.
    memory: the most that a run may use. A larger tile is done in blocks.
    crs, units, columns, bounds: as for `NormalEstimator`.
    """

    def __init__(
        self,
        engine: PathLike = "ugd",
        device: str = "auto",
        *,
        memory: str | int = "2GB",
        crs: str | None = None,
        units: str | None = None,
        columns: str | None = None,
        bounds: Bounds | None = None,
    ) -> None:
        self._options = RunOptions(parse_memory(memory), ReadOptions(crs, units, columns, bounds))
        # A Dask worker has a working folder of its own.
        self._ugd = Ugd(engine if engine == "ugd" else Path(engine).absolute(), device)
        self._grader = Grader()

    @property
    def device(self) -> str:
        """Where the network runs."""
        return self._ugd.device

    def score(
        self,
        cloud: CloudLike,
        *,
        limits: QualityLimits | None = None,
        water: PolygonsLike | None = None,
        boundary: PolygonsLike | None = None,
        spec: str | None = None,
        checkpoints: LocationLike | None = None,
        survey_error: float | None = None,
        rasters: LocationLike | None = None,
        overwrite: bool = False,
        ugd: bool = True,
        progress: Progress | None = None,
    ) -> QualityReport:
        """The cloud's findings, and its figures as a whole, in its worst parts and in its cells.

        limits: give the report a verdict.
        water, boundary: a file of polygons, or a Shapely geometry. Water, and all outside the boundary, is no void.
        spec: "usgs-ql0" to "usgs-ql3". Its table is `report.standard.checks`, and counts towards the verdict.
        checkpoints, survey_error: a file of surveyed points, and their own RMSE in metres; see `assess_delivery`.
        rasters: a folder for GeoTIFFs, which replace others only with `overwrite`.
        ugd: False leaves out `ugd`, and `grade` too unless it has a limit. They are most of the work on a small cloud.
        """
        path = cloud if isinstance(cloud, str | os.PathLike | Location) else None
        areas = Areas.read(water, boundary)
        request = Request.of(
            path, spec, checkpoints, survey_error, rasters, overwrite=overwrite, other_inputs=areas.files
        )
        job = self._job(ugd, limits, areas, request)
        report = run_tile(job, Tile(open_cloud(cloud, self._options.reading), progress), None, self._options)
        report = (limits or QualityLimits()).judge(with_gaps([report], areas)[0])
        return request.judge(report, is_whole_delivery=True) if request else report

    def score_many(
        self,
        inputs: Inputs,
        *,
        limits: QualityLimits | None = None,
        water: PolygonsLike | None = None,
        boundary: PolygonsLike | None = None,
        spec: str | None = None,
        checkpoints: LocationLike | None = None,
        survey_error: float | None = None,
        rasters: LocationLike | None = None,
        overwrite: bool = False,
        ugd: bool = True,
        cache: PathLike | None = None,
        client: Client | None = None,
        progress: Progress | None = None,
        on_result: Callable[[QualityReport], object] | None = None,
    ) -> list[QualityReport]:
        """`score` on files and folders of tiles. A tile that cannot be read has `error` set, and the rest go on.

        Tiles missing among the others are findings, and flight lines with a file each are compared.

        cache: a folder that keeps the figures, so that a rerun skips unchanged tiles.
        client: a Dask client whose workers see the same paths.
        on_result: called for each tile once all are measured, since its neighbours may add to its findings.
        """
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        areas = Areas.read(water, boundary)
        request = Request.of(
            inputs, spec, checkpoints, survey_error, rasters, overwrite=overwrite, other_inputs=areas.files
        )
        job = self._job(ugd, limits, areas, request)
        measured = run_tiles(job, inputs, cache, self._options, client=client, progress=progress)
        measured = with_line_files(measured, areas, self._options, cache, client)
        reports = []
        for report in with_gaps(measured, areas):
            # Limits are applied afterwards, so that new ones need no new measuring.
            judged = report if report.error else (limits or QualityLimits()).judge(report)
            reports.append(request.judge(judged) if request else judged)
            if on_result:
                on_result(reports[-1])
        return reports

    def _job(self, ugd: bool, limits: QualityLimits | None, areas: Areas, request: Request | None) -> QualityJob:
        needs_grade = ugd or (limits is not None and limits.min_grade is not None)
        return QualityJob(self._ugd if ugd else None, self._grader if needs_grade else None, areas, request)

    def compare(
        self, raw: CloudLike, versions: Iterable[CloudLike], *, reference: CloudLike | None = None
    ) -> list[Comparison]:
        """Judge processed versions of a raw scan, in the order given. The highest `score` is the best.

        Versions may have any point count and order. A clean `reference` adds the full-reference measures.
        """
        if isinstance(versions, str | os.PathLike) or (isinstance(versions, np.ndarray) and versions.ndim == 2):
            raise InputError("versions must be a list of clouds; put a single one in brackets")
        judge = self.judge(raw, reference=reference)
        return [judge.compare(version, f"version {number}") for number, version in enumerate(versions)]

    def judge(self, raw: CloudLike, *, reference: CloudLike | None = None) -> Judge:
        """Prepare a raw scan once, for versions that come one at a time: `judge.compare(version)`."""
        return Judge(raw, reference, self._ugd, self._options)
