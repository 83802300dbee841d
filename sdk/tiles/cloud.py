"""A file or an array as chunks of points in metres, with named columns. Every job reads through this.

A column has laspy's name for a LAS field, or the file's own for any other. Two more are in the points' metric frame:
"normal", the file's own normals at unit length, with zero for none; and "scanner", where each point was seen from,
with NaN for unknown.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Floats, Points
from runtime.compute.threads import spans
from runtime.errors import InputError
from runtime.search.tree import FARTHEST
from sdk.io import ReadOptions, Source, open_source
from sdk.io.arrays import unit_normals
from sdk.io.frames import SAMPLE_POINTS, Frame, frame_of
from sdk.io.locations import Location, LocationLike, located
from sdk.io.objects import PointsLike, read_object
from sdk.io.stored_normals import round_normals
from sdk.tiles.block import Columns

PathLike = str | os.PathLike[str]
CloudLike = LocationLike | PointsLike

NOISE_CLASSES = (7, 18)
SOFT_CLASSES = (3, 4, 5, 13, 14)
"""Vegetation and wires."""
SCALE_TOLERANCE = 0.05
"""How much a projection's scale may differ between two files on the same ground."""

_ARRAY_CHUNK_POINTS = 1 << 19
_CHUNK_BYTES = 24_000_000
_WORKING_BYTES = 32  # for a point of a chunk, beside its record
_LAZ_POINTS = 100_000  # a multiple of LAZ's usual chunks, which are decoded in parallel
_WIDE_RECORD_BYTES = 400
_WIDE_RECORD_POINTS = 1000


class Chunk(ABC):
    """Consecutive points of a cloud. Columns are decoded when they are asked for."""

    def __init__(self, cloud: "Cloud", rows: slice) -> None:
        self.cloud = cloud
        self.rows = rows  # among all the cloud's points

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    @abstractmethod
    def coordinates(self) -> Points:
        """In the file's own units and axes."""

    @cached_property
    def points(self) -> Points:
        """In true metres, with Z up."""
        return self.cloud.frame.to_metres(self.coordinates)

    @abstractmethod
    def get(self, name: str) -> np.ndarray | None:
        """A column, or None if the cloud has no such thing."""

    def __getitem__(self, name: str) -> np.ndarray:
        column = self.get(name)
        if column is None:
            raise InputError(f"{self.cloud.name} has no {name} field")
        return column

    def codes(self, name: str, dtype: type[np.unsignedinteger] = np.uint8) -> np.ndarray:
        """A field that LAS stores as `dtype`. Where it is missing, or holds what is no such code, it is 0."""
        values = self.get(name)
        if values is None:
            return np.zeros(len(self), dtype)
        if values.dtype == dtype:
            return values
        is_code = (values >= 0) & (values <= np.iinfo(dtype).max)
        return np.where(is_code, values, 0).astype(dtype)

    def is_in_chosen_classes(self, classes: tuple[int, ...]) -> Bools:
        """For classes that a user asked for, which it is an error for the cloud to lack."""
        if self.get("classification") is None:
            raise InputError(f"{self.cloud.name} has no classification field to choose classes by")
        return self.is_in_classes(classes)

    def is_in_classes(self, classes: tuple[int, ...]) -> Bools:
        codes = self.codes("classification")
        is_listed = np.zeros(len(self), np.bool_)
        for code in classes:  # comparing bytes is many times as fast as looking them up in a table
            is_listed |= codes == code
        return is_listed

    @property
    def is_withheld(self) -> Bools:
        return self.codes("withheld") != 0

    @property
    def is_first_return(self) -> Bools:
        return self.codes("return_number") <= 1

    @property
    def is_last_return(self) -> Bools:
        """A return with no number counts as its pulse's first."""
        return np.maximum(self.codes("return_number"), 1) >= self.codes("number_of_returns")

    @property
    def is_soft(self) -> Bools:
        """The file itself shows it to be on no surface: by its class, or because the pulse went on."""
        return ~self.is_last_return | self.is_in_classes(SOFT_CLASSES)

    @property
    def has_position(self) -> Bools:
        x, y, z = (np.abs(self.points) <= FARTHEST).T
        return x & y & z

    @property
    def is_usable(self) -> Bools:
        """It has a position, and the file marks it neither as withheld nor as noise."""
        return self.has_position & ~self.is_withheld & ~self.is_in_classes(NOISE_CLASSES)

    @abstractmethod
    def move(self, moves: Floats) -> Floats:
        """Move the points that will be written by (n, 3) metres. Returns the moves as the cloud can store them."""

    @abstractmethod
    def as_stored(self, normals: Float32s) -> Float32s:
        """(n, 3) normals in the axes and the steps in which the cloud stores them. May change its argument."""


class Cloud(ABC):
    name: str  # for messages
    path: Location | None
    count: int
    frame: Frame
    notes: tuple[str, ...]  # what was assumed or left out in reading it
    record_size: int  # the bytes that holding a point between two passes takes

    @abstractmethod
    def chunks(self, *, hold: bool = False) -> Iterator[Chunk]:
        """All the points in order. With `hold`, the whole cloud may be in memory, and stays there for later passes."""

    @property
    def is_in_metres(self) -> bool:
        """A file that declares no units is taken to be; a bare array may be in any unit."""
        return self.path is not None or self.frame.is_declared

    def usable_points(self) -> Iterator[Points]:
        for chunk in self.chunks():
            yield chunk.points.compress(chunk.is_usable, 0)


def open_cloud(
    cloud: CloudLike, options: ReadOptions | None = None, *, name: str = "the cloud", fallback: Frame | None = None
) -> Cloud:
    """`name` is for an array. Clouds that are to be compared share a `fallback` frame, unless they declare another."""
    if isinstance(cloud, str | os.PathLike | Location):
        return FileCloud(located(cloud), options, fallback)
    return array_cloud(cloud, options, name=name, fallback=fallback)


def array_cloud(
    cloud: PointsLike, options: ReadOptions | None = None, *, name: str = "the cloud", fallback: Frame | None = None
) -> "ArrayCloud":
    """What a user passed where an array is taken."""
    coordinates, columns, frame = read_object(cloud, options or ReadOptions(), name)
    return ArrayCloud(coordinates, columns, name=name, frame=_shared_frame(frame, fallback))


def _shared_frame(own: Frame, fallback: Frame | None) -> Frame:
    if fallback and (not own.is_declared or _have_the_same_coordinates(own, fallback)):
        return fallback
    return own


@lru_cache(maxsize=256)
def is_same_crs(one: str | None, other: str | None) -> bool:
    """Of two texts in WKT, either of which may be missing."""
    if one == other or not (one and other):
        return one == other
    import pyproj

    return pyproj.CRS(one).equals(other, ignore_axis_order=True)


def _have_the_same_coordinates(one: Frame, other: Frame) -> bool:
    """Each file's frame is fitted to its own middle, so the same place may come to different metres in the two."""
    scales = np.diag(one.stretch) / np.diag(other.stretch)
    is_alike = one.crs_units == other.crs_units and np.allclose(scales, 1, atol=SCALE_TOLERANCE)
    return is_alike and one.crs is not None and is_same_crs(one.crs, other.crs)


class ArrayCloud(Cloud):
    """A tile with no file."""

    def __init__(
        self, points: Points, columns: Columns | None = None, *, name: str = "the cloud", frame: Frame | None = None
    ) -> None:
        self.name = name
        self.path = None
        self.count = len(points)
        self.frame = frame or Frame()
        self.notes = self.frame.notes
        self.record_size = 0
        self.coordinates = points
        self.columns = columns or {}

    def chunks(self, *, hold: bool = False) -> Iterator[Chunk]:
        size = max(self.count, 1) if hold else _ARRAY_CHUNK_POINTS
        return (_ArrayChunk(self, rows) for rows in spans(self.count, size))

    def moved(self, moves: Floats) -> Points:
        """Its own coordinates after (n, 3) moves in metres. Those of a point that does not move stay exact."""
        if self.frame == Frame():
            return self.coordinates + moves
        points = self.frame.to_metres(self.coordinates)
        return self.coordinates + (self.frame.to_file(points + moves) - self.frame.to_file(points))


class _ArrayChunk(Chunk):
    cloud: ArrayCloud

    @property
    def coordinates(self) -> Points:
        return self.cloud.coordinates[self.rows]

    def get(self, name: str) -> np.ndarray | None:
        if name not in self.cloud.columns:
            return None
        column = self.cloud.columns[name][self.rows]
        return self.cloud.frame.normals_from_file(column) if name == "normal" else column

    def move(self, moves: Floats) -> Floats:
        return moves

    def as_stored(self, normals: Float32s) -> Float32s:
        return self.cloud.frame.normals_to_file(normals)


class FileCloud(Cloud):
    path: Location

    def __init__(self, path: Location, options: ReadOptions | None = None, fallback: Frame | None = None) -> None:
        self.source: Source = open_source(path, options or ReadOptions())
        self.name = str(path)
        self.path = path
        self.count = self.source.count
        self.record_size = self.source.record_size
        # Finding the frame would decode all of so small a file anyway.
        self._held = list(self.source.chunks(self._chunk_points())) if self.count <= SAMPLE_POINTS else None
        self.frame = _shared_frame(frame_of(self.source, self._held), fallback)
        self.notes = (*self.source.notes, *self.frame.notes)

    def chunks(self, *, hold: bool = False) -> Iterator["FileChunk"]:
        first = 0
        for records in self._records(hold):
            yield FileChunk(self, slice(first, first + len(records)), records)
            first += len(records)

    def has(self, name: str) -> bool:
        """Whether its chunks have this column."""
        records = next(self.source.chunks(1), None)
        return records is not None and FileChunk(self, slice(0, 1), records).get(name) is not None

    def _records(self, hold: bool) -> Iterator[np.ndarray]:
        if self._held is not None:
            yield from self._held
            return
        held = []
        for records in self.source.chunks(self._chunk_points()):
            if hold:
                held.append(records)
            yield records
        if hold:
            self._held = held

    def _chunk_points(self) -> int:
        if self.record_size >= _WIDE_RECORD_BYTES:
            return _WIDE_RECORD_POINTS
        fitting = _CHUNK_BYTES // (self.record_size + _WORKING_BYTES)
        return max(1, fitting // _LAZ_POINTS) * _LAZ_POINTS


class FileChunk(Chunk):
    cloud: FileCloud

    def __init__(self, cloud: FileCloud, rows: slice, records: np.ndarray) -> None:
        super().__init__(cloud, rows)
        self.records = records

    @cached_property
    def coordinates(self) -> Points:
        return self.cloud.source.coordinates(self.records)

    @property
    def has_position(self) -> Bools:
        is_integer = self.cloud.source.scales.all()
        return np.ones(len(self), np.bool_) if is_integer else super().has_position

    def get(self, name: str) -> np.ndarray | None:
        source = self.cloud.source
        frame = self.cloud.frame
        if name == "normal":
            normals = source.normals(self.records)
            return None if normals is None else frame.normals_from_file(unit_normals(normals))
        if name == "scanner":
            scanners = source.scanners(self.records)
            return None if scanners is None else frame.to_metres(scanners)
        return source.column(self.records, name) if source.has(name) else None

    def move(self, moves: Floats) -> Floats:
        source = self.cloud.source
        frame = self.cloud.frame
        rows = np.flatnonzero(moves.any(1))
        moving = self.records.take(rows)
        before = frame.to_metres(source.coordinates(moving))
        source.move(moving, frame.to_file(before + moves[rows]))
        self.records.put(rows, moving)
        stored = np.zeros(moves.shape)
        stored[rows] = frame.to_metres(source.coordinates(moving)) - before
        return stored

    def as_stored(self, normals: Float32s) -> Float32s:
        stored = np.ascontiguousarray(self.cloud.frame.normals_to_file(normals), np.float32)
        round_normals(stored)
        return stored
