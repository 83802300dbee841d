"""Measuring a tile, and setting aside the points along its edge, which are the halo of the tiles around."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.atomic import atomic_output
from runtime.compute.arrays import Bools, Float64s, Ints, Points
from runtime.compute.threads import spans
from runtime.errors import InputError
from sdk.io.frames import Frame
from sdk.io.locations import Location
from sdk.tiles.block import Block
from sdk.tiles.cloud import FileCloud
from sdk.tiles.footprint import Footprint, outline_points
from sdk.tiles.job import Job, Tile

_SAMPLE_POINTS = 200_000
_POINTS_FOR_CORNERS = 20_000
_SAMPLES_IN_A_CELL = 12
_MOST_CELLS_ACROSS = 128
_POINTS_FOR_A_TIME = 100
_PIECE_POINTS = 1 << 19


class Rectangle(NamedTuple):
    """In a file's X and Y."""

    low: Float64s
    high: Float64s

    @classmethod
    def around(cls, footprints: Sequence[Footprint]) -> "Rectangle":
        low = np.min([each.low[:2] for each in footprints], 0)
        return cls(low, np.max([each.high[:2] for each in footprints], 0))

    def widened(self, margin: float) -> "Rectangle":
        return Rectangle(self.low - margin, self.high + margin)

    def holds(self, coordinates: Points) -> Bools:
        x, y = coordinates[:, :2].T
        return (x >= self.low[0]) & (x <= self.high[0]) & (y >= self.low[1]) & (y <= self.high[1])


class BorderFile(NamedTuple):
    """A tile's whole border, as raw records."""

    path: Path
    dtype: np.dtype
    points: int


@dataclass(frozen=True)
class Border:
    """The part of an adjoining tile's border that one tile needs."""

    tile: Location
    file: BorderFile
    needed: Rectangle
    worked: Rectangle | None  # the points in this are wanted too

    def pieces(self, frame: Frame) -> Iterator[Block]:
        """In the frame of the tile that they are the halo of."""
        try:
            with self.file.path.open("rb") as file:
                for rows in spans(self.file.points, _PIECE_POINTS):
                    yield self._piece(np.fromfile(file, self.file.dtype, rows.stop - rows.start), frame)
        except OSError as error:
            raise InputError(f"cannot read the border of {self.tile} in {self.file.path}: {error.strerror}") from error

    def _piece(self, records: np.ndarray, frame: Frame) -> Block:
        records = records.compress(self.needed.holds(records["points"]))
        piece = Block.from_arrays({name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()})
        piece.is_wanted &= self.worked.holds(piece.points) if self.worked else False
        piece.points = frame.to_metres(piece.points)
        if "scanner" in piece.columns:
            piece.save(scanner=frame.to_metres(piece["scanner"]))
        return piece


class Measured(NamedTuple):
    footprint: Footprint
    border: BorderFile


def measure(job: Job, cloud: FileCloud, border_file: Path, *, hold: bool) -> Measured | None:
    """Find where the tile lies, and write its border. None if none of its points could be a neighbour.

    `hold` saves decoding it twice.
    """
    rng = np.random.default_rng(0)
    stride = max(1, cloud.count // _SAMPLE_POINTS)
    samples = [np.zeros((0, 3))]
    times = [np.zeros(0)]
    count = 0
    held = []
    for piece, piece_times in _neighbours(job, cloud):
        samples.append(piece.points if stride == 1 else piece.points[rng.random(len(piece)) * stride < 1])
        times.append(piece_times[:: _POINTS_FOR_A_TIME * stride].copy())
        count += len(piece)
        if hold:
            held.append(piece)
    sample = np.concatenate(samples)
    if not len(sample):
        return None

    halo_distance = job.halo_metres / np.diag(cloud.frame.stretch)[:2].min()
    edge = _Edge(sample, job.halo * len(sample) / count, halo_distance)
    border_points = 0
    with atomic_output(border_file, overwrite=True, durable=False) as temporary, temporary.open("wb") as file:
        for piece in held or (piece for piece, _ in _neighbours(job, cloud)):
            records = _records_of(piece.take(edge.holds(piece.points)))
            file.write(records.data)
            border_points += len(records)

    time = np.concatenate(times)
    time = time[np.isfinite(time) & (time != 0)]
    footprint = Footprint(
        count=count,
        crs=cloud.frame.crs or "",
        units=[cloud.frame.stretch[1][1], cloud.frame.stretch[2][2]],
        low=edge.low.tolist(),
        high=edge.high.tolist(),
        outline=rng.choice(sample[:, :2], outline_points(len(sample)), replace=False).tolist(),
        reach=edge.reach,
        time=float(np.median(time)) if len(time) else None,
    )
    return Measured(footprint, BorderFile(border_file, records.dtype, border_points))


def _neighbours(job: Job, cloud: FileCloud) -> Iterator[tuple[Block, Float64s]]:
    """Each chunk's neighbours and GPS times. Positions are as the file has them, since each tile has its own frame."""
    tile = Tile(cloud)
    for chunk in cloud.chunks():
        piece = job.prepare(chunk, tile)
        piece.points = chunk.coordinates
        if "scanner" in piece.columns:
            piece.save(scanner=cloud.frame.to_file(piece["scanner"]))
        is_kept = piece.is_neighbour & chunk.has_position
        times = chunk.get("gps_time")
        yield piece if is_kept.all() else piece.take(is_kept), np.zeros(0) if times is None else times


def _records_of(block: Block) -> np.ndarray:
    arrays = block.arrays()
    records = np.empty(len(block), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
    for name, array in arrays.items():
        records[name] = array
    return records


class _Edge:
    """The cells of a grid over a tile that have too few points between them and the outside to shield them."""

    def __init__(self, sample: Points, halo_samples: float, halo_distance: float) -> None:
        from scipy.ndimage import distance_transform_cdt

        self.low, self.high = _corners(sample)
        self._across = int(np.clip(np.sqrt(len(sample) / _SAMPLES_IN_A_CELL), 1, _MOST_CELLS_ACROSS))
        self._side = max(*(self.high - self.low)[:2], 1e-12) / self._across
        counts = np.bincount(self._cells_of(sample), minlength=self._across**2).reshape(self._across, self._across)
        depths = distance_transform_cdt(np.pad(counts > 0, 1))[1:-1, 1:-1]
        shields = _sums_around(counts, radii=(depths - 2).clip(0))
        self._is_edge = (depths <= 2 + halo_distance / self._side) | (shields <= 1.5 * halo_samples)
        # Shadows within a tile count as outside, and make every cell seem shallow; the mean density sets a floor.
        least_depth = 1.3 * np.sqrt(halo_samples * np.count_nonzero(counts) / (np.pi * len(sample)))
        self.reach = float(max(depths[self._is_edge].max() + 1, least_depth) * self._side)
        self.reach = max(self.reach, halo_distance + self._side)

    def holds(self, points: Points) -> Bools:
        return self._is_edge.take(self._cells_of(points))

    def _cells_of(self, points: Points) -> Ints:
        column, row = (
            ((points[:, axis] - self.low[axis]) / self._side).clip(0, self._across - 1).astype(np.intp)
            for axis in range(2)
        )
        return column * self._across + row


def _corners(sample: Points) -> tuple[Float64s, Float64s]:
    """Of all but the points that lie further from the bulk than the bulk is wide."""
    axes = np.ascontiguousarray(sample.T)
    thinned = axes[:2, :: 1 + len(sample) // _POINTS_FOR_CORNERS]
    bulk_low, bulk_high = np.quantile(thinned, [0.01, 0.99], axis=1)[..., None]
    width = (bulk_high - bulk_low).max()
    is_near = ((axes[:2] >= bulk_low - width) & (axes[:2] <= bulk_high + width)).all(0)
    near = axes.compress(is_near, 1)
    return near.min(1), near.max(1)


def _sums_around(counts: Ints, radii: Ints) -> Ints:
    """For each cell, the sum over the square that reaches its own radius to every side."""
    sums = np.pad(counts.cumsum(0).cumsum(1), (1, 0))
    west, south = np.indices(counts.shape) - radii
    east, north = np.indices(counts.shape) + radii + 1
    return sums[east, north] - sums[west, north] - sums[east, south] + sums[west, south]
