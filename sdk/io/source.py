"""What the rest of the SDK may ask of a point-cloud file, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from runtime.compute.arrays import Float32s, Float64s, Points
from sdk.io.crs import DeclaredUnits
from sdk.io.faults import OutsideBounds
from sdk.io.locations import Location
from sdk.io.options import ReadOptions
from sdk.io.rows import Records, SpooledRows

if TYPE_CHECKING:
    import pyproj

OUTSIDE_THE_BOUNDS = "the points outside the bounds"
_PASS_POINTS = 200_000


class Source(ABC):
    """A checked file, whose points can be read any number of times. Its errors are InputErrors that name it."""

    path: Location
    options: ReadOptions
    count: int
    dtype: np.dtype  # of the records
    field_names: tuple[str, ...]  # all the fields but the coordinates
    extra_names: tuple[str, ...]  # those that LAS does not define
    scales: Float64s  # (3,): the step of the stored coordinates; zero for floating point
    bounds: Float64s | None = None  # (2, 3): the lowest and highest coordinates, as the file claims; may be untrue
    notes: tuple[str, ...] = ()  # what was assumed or left out in reading it
    unread: tuple[str, ...] = ()  # the parts of the file that no field leads to, in words
    has_unused_fields = False  # whether the format gives every point some fields, whether or not they are filled in
    _selection: SpooledRows | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def record_size(self) -> int:
        """In bytes."""
        return self.dtype.itemsize

    def chunks(self, size: int = 1_000_000) -> Iterator[Records]:
        """The records in file order, in fresh arrays of `size` (the last may be shorter)."""
        if size < 1:
            raise ValueError(f"size must be at least 1, not {size}")
        return self._selection.blocks(size) if self._selection else self._all_chunks(size)

    def crop(self, area: Float64s) -> None:
        """From now on, be only the points within a (2, 2) area of the lowest and highest x and y, edges included."""
        selection = SpooledRows(self.dtype)
        corners = []
        # A stored coordinate may come out a last bit away from the decimals that the user typed.
        low, high = area + np.outer([-1e-3, 1e-3], np.abs(self.scales[:2]))
        for records in self._chunks_over(area):
            points = self.coordinates(records)
            is_inside = ((points[:, :2] >= low) & (points[:, :2] <= high)).all(axis=1)
            if is_inside.any():
                selection.append(records.compress(is_inside))
                corners += [np.fmin.reduce(points[is_inside]), np.fmax.reduce(points[is_inside])]
        if not corners:
            spans = "" if self.bounds is None else ",".join(f"{value:.10g}" for value in self.bounds[:, :2].flat)
            raise OutsideBounds(f"{self.path} has no points within the bounds" + (spans and f"; its own are {spans}"))
        if selection.count < self.count:
            self.unread += (OUTSIDE_THE_BOUNDS,)
        self._selection = selection
        self.count = selection.count
        self.bounds = np.array([np.fmin.reduce(corners), np.fmax.reduce(corners)])

    @abstractmethod
    def _all_chunks(self, size: int) -> Iterator[Records]: ...

    def _chunks_over(self, area: Float64s) -> Iterator[Records]:
        """At least all the records within it."""
        return self._all_chunks(_PASS_POINTS)

    @abstractmethod
    def coordinates(self, records: Records) -> Points:
        """(n, 3) in the file's units; NaN for a beam that had no return."""

    @abstractmethod
    def move(self, records: Records, coordinates: Points) -> None:
        """Set the records' coordinates in place, from (n, 3) in the file's units, to the nearest of `scales`."""

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether the file stores the field that `column` would give."""

    @abstractmethod
    def column(self, records: Records, name: str) -> np.ndarray:
        """A field by laspy's name, or one of `field_names`. Those of LAS point format 0 are zero if not stored."""

    @abstractmethod
    def normals(self, records: Records) -> Float32s | None:
        """(n, 3) normals already in the file, or None."""

    def scanners(self, records: Records) -> Points | None:
        """(n, 3): where each point was seen from, NaN if that is unknown. None if the file never says."""
        return None

    def crs(self) -> pyproj.CRS | None:
        """The CRS that the user gave, or else the file's, if it has one that can be parsed."""
        return self.options.parsed_crs() or self._stated_crs()

    def declared_units(self) -> DeclaredUnits:
        """The units that the user gave, or else the file's. They can be known even where the CRS is not."""
        return self._stated_units().overridden_by(self.options)

    @property
    def is_corrected(self) -> bool:
        """Whether the user gave a CRS or units that are not the file's own."""
        if not (self.options.crs or self.options.units):
            return False
        given = self.options.parsed_crs()
        stated = self._stated_crs()
        has_other_crs = given is not None and not (stated and given in (stated, stated.to_2d()))
        return has_other_crs or self.declared_units().names() != self._stated_units().names()

    @abstractmethod
    def _stated_crs(self) -> pyproj.CRS | None: ...

    @abstractmethod
    def _stated_units(self) -> DeclaredUnits: ...
