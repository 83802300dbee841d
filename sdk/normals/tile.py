"""One tile, from file to file."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime.errors import InputError
from runtime.jit import kernel
from sdk.blocks import WANTED, Chunk
from sdk.formats import Source, check_target, open_source, write_with_fields
from sdk.las import NORMAL_NAMES
from sdk.normals.model import Model
from sdk.normals.orient import face_along, face_up
from sdk.normals.pipeline import capacity_of, estimated
from sdk.normals.reading import chunk_of, measured_units, record_chunks
from sdk.normals.settings import FIELDS, FileOptions, Settings
from sdk.normals.trajectory import Trajectory
from sdk.progress import Progress, counter
from sdk.survey.borders import Loan

_STEPS = 4096  # stored values are multiples of its inverse: 0.01° at most, for half the compressed size


@dataclass(frozen=True)
class NormalsResult:
    input: Path
    output: Path | None = None
    points: int = 0
    invalid: int = 0  # points that were to get a normal, and have none
    filtered: int = 0  # points that `classes` or `returns` left out
    engine: str = ""
    device: str = ""
    backend: str = ""  # what ran the engine there
    seconds: float = 0.0
    notes: tuple[str, ...] = ()  # what was assumed or changed
    neighbours: tuple[Path, ...] = ()  # tiles that lent their border points
    skipped: bool = False  # an earlier run had finished it
    error: str | None = None  # set only by `run_many`; `run` raises instead


def run_tile(
    path: Path,
    output: Path,
    model: Model,
    settings: Settings,
    options: FileOptions,
    trajectory: Trajectory | None,
    loans: Sequence[Loan] = (),
    progress: Progress | None = None,
) -> NormalsResult:
    """Read, bring to metres, block with halo, search and patch, infer, orient, write."""
    started = time.perf_counter()
    source = open_source(path)
    check_target(source, output, overwrite=options.overwrite)
    model.warn_if_long(source.count)
    count = source.count + sum(loan.count for loan in loans)
    tile = _Tile(
        source, settings, options, trajectory, progress, keep=count <= capacity_of(model, settings, source.record_size)
    )
    chunks = chain(tile.read(), *(loan.chunks(tile.units) for loan in loans))
    advance = counter(progress, "estimating", source.count)
    with estimated(
        chunks, count, model, settings, fields=options.fields, units=tile.units, scratch=output.parent, advance=advance
    ) as values:
        names = (*NORMAL_NAMES, *(FIELDS[field] for field in options.fields))
        remarks = write_with_fields(
            source, output, names, tile.oriented(values), overwrite=options.overwrite, keep_version=options.keep_version
        )
    notes = tuple(filter(None, (tile.units.note, *remarks)))
    seconds, lenders = time.perf_counter() - started, tuple(loan.tile for loan in loans)
    invalid, filtered = tile.wanted - tile.with_normal, source.count - tile.wanted
    return NormalsResult(
        path, output, source.count, invalid, filtered, model.name, model.device, model.backend, seconds, notes, lenders
    )


class _Tile:
    """The two passes over a tile's records. With `keep`, they are decoded only once."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        options: FileOptions,
        trajectory: Trajectory | None,
        progress: Progress | None,
        *,
        keep: bool,
    ) -> None:
        self.source, self.settings, self.options, self.trajectory, self.progress = (
            source,
            settings,
            options,
            trajectory,
            progress,
        )
        self.units, self.wanted, self.with_normal = measured_units(source), 0, 0
        self._kept: list[np.ndarray] | None = [] if keep else None

    def read(self) -> Iterator[Chunk]:
        advance = counter(self.progress, "reading", self.source.count)
        for records in record_chunks(self.source):
            chunk = chunk_of(self.source, records, self.units, self.options.classes, self.options.returns)
            if self.trajectory:
                self.trajectory.check_covers(self._times(records)[chunk.roles > 0], self.source.path)
            if self._kept is not None:
                self._kept.append(records)
            self.wanted += int(np.count_nonzero(chunk.roles & WANTED))
            advance(len(records))
            yield chunk

    def oriented(self, results: Iterable[NDArray[np.float32]]) -> Iterator[tuple[np.ndarray, NDArray[np.float32]]]:
        advance = counter(self.progress, "writing", self.source.count)
        # Borrowed points come after the tile's own, so their results are left over.
        for records, values in zip(
            record_chunks(self.source) if self._kept is None else self._kept, results, strict=False
        ):
            if self.trajectory or self.settings.viewpoint:
                scanner = (
                    self.trajectory.at(self._times(records)) if self.trajectory else np.array([self.settings.viewpoint])
                )
                face_along(
                    values, self.units.to_metres(scanner) - self.units.to_metres(self.source.coordinates(records))
                )
            if self.units.globe:
                values[:, :3] = self.units.to_file_axes(values[:, :3], self.source.coordinates(records))
            if self.settings.orient == "up":
                face_up(values)
            self.with_normal += _round_normals(values)
            yield records, values
            advance(len(records))

    def _times(self, records: np.ndarray) -> NDArray[np.float64]:
        if "gps_time" not in (records.dtype.names or ()):
            raise InputError(f"{self.source.path} has no GPS times to match a trajectory to")
        return records["gps_time"]


@kernel
def _round_normals(values: Any) -> int:
    """Returns how many rows have a normal."""
    found = 0
    for i in range(len(values)):
        for axis in range(3):
            values[i, axis] = np.rint(values[i, axis] * np.float32(_STEPS)) / np.float32(_STEPS) + np.float32(0)
        found += (values[i, 0] != 0) | (values[i, 1] != 0) | (values[i, 2] != 0)
    return found
