"""The map between a file's coordinates and true metres on the ground, with Z towards the sky."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from runtime.compute.arrays import Float32s, Float64s, Floats, Points
from runtime.errors import InputError
from sdk.io import evidence, geodesy
from sdk.io.crs import DeclaredUnits, Globe, parse_definition
from sdk.io.evidence import Evidence
from sdk.io.lengths import exact_length, length_name
from sdk.io.rows import Records
from sdk.io.source import Source

if TYPE_CHECKING:
    import pyproj

Matrix = tuple[tuple[float, ...], ...]
Normals = TypeVar("Normals", Float32s, Float64s, Floats)

_IDENTITY: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
SAMPLE_POINTS = 10_000
_PASS_POINTS = 200_000
_WIDEST_TILE_METRES = 300_000
_WIDEST_TILE_TURNS = 3 / 360
_SITE_GRID_METRES = 20_000  # coordinates this small are a site's own, whatever projection the file names
_SEAM_TURNS = 5 / 360


@dataclass(frozen=True)
class Frame:
    """`metres = axes @ stretch @ (coordinates - origin)`. The default is the identity.

    Frames are equal if their maps are; the CRS and the notes do not count.
    """

    stretch: Matrix = _IDENTITY  # symmetric: from the file's units to metres on the ground, along the file's axes
    axes: Matrix = _IDENTITY  # orthogonal: from the file's axes to east, north and up
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    full_turn: float | None = None  # 360 degrees in the file's units, if X is a longitude
    file_meridian: float = field(default=0.0, compare=False)  # the middle of the range that the file's X counts in
    notes: tuple[str, ...] = field(default=(), compare=False)  # what was converted or assumed
    is_declared: bool = field(default=False, compare=False)  # whether the file or the user stated units or a CRS
    crs: str | None = field(default=None, compare=False, repr=False)  # WKT
    crs_units: float = field(default=1.0, compare=False)  # how many of the CRS's units make one of the file's
    units: DeclaredUnits = field(default=DeclaredUnits(), compare=False, repr=False)  # the file's, as they were taken

    @property
    def is_mirrored(self) -> bool:
        """Whether the file's axes are left-handed, so that a triangle's corners run the other way round in it."""
        return bool(np.linalg.det(self.axes) < 0)

    def to_metres(self, coordinates: Points) -> Points:
        """(n, 3) file coordinates as float64 metres; `coordinates` itself if there is nothing to convert."""
        offsets = coordinates - self.origin if any(self.origin) else coordinates
        if self.full_turn:
            offsets = _wrapped(offsets, 0.0, self.full_turn)
        return _mapped(_mapped(offsets, self.stretch), self.axes)

    def to_file(self, metres: Points) -> Points:
        """The reverse of `to_metres`."""
        offsets = _mapped(_mapped(metres, np.transpose(self.axes)), np.linalg.inv(self.stretch))
        coordinates = offsets + self.origin if any(self.origin) else offsets
        return _wrapped(coordinates, self.file_meridian, self.full_turn) if self.full_turn else coordinates

    def normals_to_file(self, normals: Normals) -> Normals:
        """(n, 3) normals as files store them: true directions, along the file's axes. The dtype is kept."""
        return _mapped(normals, np.transpose(self.axes)).astype(normals.dtype, copy=False)

    def normals_from_file(self, normals: Normals) -> Normals:
        """The reverse of `normals_to_file`."""
        return _mapped(normals, self.axes).astype(normals.dtype, copy=False)

    def to_wgs84(self, coordinates: Points) -> Points | None:
        """(..., 2) longitudes and latitudes of (..., 3) file coordinates; None if their place on Earth is unknown.

        Z may be left out, unless the file is geocentric.
        """
        transformer = _transformer_to_wgs84(self.crs) if self.crs else None
        if transformer is None:
            return None
        in_crs_units = coordinates * self.crs_units
        degrees = np.stack(transformer.transform(*np.moveaxis(in_crs_units, -1, 0))[:2], axis=-1)
        return degrees if np.isfinite(degrees).all() else None

    def from_wgs84(self, places: Points) -> Points | None:
        """File coordinates of (n, 3) longitudes, latitudes and heights in metres; None if the CRS gives none."""
        transformer = _transformer_to_wgs84(self.crs) if self.crs else None
        if transformer is None:
            return None
        longitudes, latitudes, heights = places.T
        projected = transformer.transform(longitudes, latitudes, heights, direction="INVERSE")
        coordinates = np.column_stack(projected) / self.crs_units
        if not (transformer.source_crs and transformer.source_crs.is_geocentric):
            _, vertical = self.units.lengths
            coordinates[:, 2] = places[:, 2] / (-vertical if self.units.is_depth else vertical)
        return coordinates if np.isfinite(coordinates).all() else None


def _mapped(vectors: Floats, matrix: Matrix | Floats) -> Points:
    """`vectors @ matrix.T`, in which a row's last bits do not depend on the other rows, as they may with BLAS."""
    matrix = np.asarray(matrix)
    if np.array_equal(matrix, _IDENTITY):
        return cast(Points, vectors)
    if np.array_equal(matrix, np.diag(matrix.diagonal())):
        return vectors * matrix.diagonal()
    x, y, z = (vectors[..., axis, None] * matrix[:, axis] for axis in range(3))
    return x + y + z


def _wrapped(coordinates: Points, meridian: float, full_turn: float) -> Points:
    wrapped = np.array(coordinates, np.float64)
    wrapped[..., 0] -= np.rint((wrapped[..., 0] - meridian) / full_turn) * full_turn
    return wrapped


@lru_cache(maxsize=16)
def _transformer_to_wgs84(wkt: str) -> pyproj.Transformer | None:
    import pyproj

    crs = pyproj.CRS(wkt)
    try:
        if crs.is_geocentric:
            return pyproj.Transformer.from_crs(crs, "EPSG:4979", always_xy=True)
        return pyproj.Transformer.from_crs(crs.to_2d(), "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        return None


def frame_of(source: Source, chunks: Iterable[Records] | None = None) -> Frame:
    """The frame of a file, from what it or the user declares and from where its points lie.

    `chunks` are its records, if they have been read.
    Raises InputError if the coordinates could as well be degrees as metres, or cannot be what the user says.
    """
    sample = _first_points(source, chunks or source.chunks(SAMPLE_POINTS))
    declared = source.declared_units()
    units, corrections = _believed_units(source, declared, sample)
    crs = _crs_for(units, source.crs())
    frame = Frame(
        notes=(*corrections, *_unit_notes(units)),
        is_declared=units != DeclaredUnits() or crs is not None,
        crs=crs.to_wkt() if crs else None,
        units=units,
    )
    if not len(sample):
        return frame
    if units.globe:
        return _in_angles(frame, units.globe, source.bounds, sample)
    place = _middle(source.bounds, sample, _WIDEST_TILE_METRES / units.lengths[0])
    if crs is None and units.are_metres and evidence.looks_geocentric(place):
        crs = parse_definition("EPSG:4978")
        note = "The coordinates lie on the Earth's surface as seen from its centre, and were taken as geocentric."
        frame = replace(frame, notes=(note,), is_declared=True, crs=crs.to_wkt() if crs else None)
    return _in_lengths(frame, crs, place)


def _first_points(source: Source, chunks: Iterable[Records]) -> Points:
    """Some that have a position. Those of a stray first record alone would not do."""
    found = np.empty((0, 3))
    for records in chunks:
        found = np.concatenate([found, _finite(source.coordinates(records))])
        if len(found) >= SAMPLE_POINTS // 2:
            break
    return found


def _spread_points(source: Source) -> Points:
    """A sample of the whole file, which takes a pass over it."""
    step = max(1, source.count // SAMPLE_POINTS)
    return np.concatenate([_finite(source.coordinates(records[::step])) for records in source.chunks(_PASS_POINTS)])


def _finite(points: Points) -> Points:
    return points[np.isfinite(points).all(axis=1)]


def _believed_units(source: Source, declared: DeclaredUnits, sample: Points) -> tuple[DeclaredUnits, list[str]]:
    """The declared units unless the coordinates contradict them, and a note if they do."""
    is_given = bool(source.options.crs or source.options.units)
    if not len(sample):
        return declared, []
    if not is_given and evidence.has_latitude_first(sample) and evidence.has_latitude_first(_spread_points(source)):
        raise InputError(
            f"{source.path} seems to have latitude in X and longitude in Y, as in {_shown(sample[0])}; "
            "swap them, or give --units m if they are metres"
        )
    if declared.globe:
        if _could_be_angles(source, declared.globe, sample, is_given=is_given):
            return declared, []
        if is_given:
            raise InputError(f"{source.path} cannot be in degrees: its points lie around {_shown(sample[0])}")
        return DeclaredUnits(), ["The file says degrees, but the coordinates cannot be; they were taken as metres."]

    # The first points alone may be one upright scan line.
    if is_given or evidence.evidence_of_degrees(sample) is Evidence.NONE:
        return declared, []
    found = evidence.evidence_of_degrees(_spread_points(source))
    if found is Evidence.CLEAR:
        note = "X and Y can only be longitude and latitude, though the file does not say so; --crs or --units decides."
        return DeclaredUnits(None, declared.vertical, Globe(), declared.is_depth), [note]
    if found is Evidence.SOME and declared.horizontal is None:
        raise InputError(
            f"{source.path} states no units, and {_shown(sample[0])} could be longitude and latitude; "
            "give --crs EPSG:4326 if it is, or else --units m"
        )
    return declared, []


def _could_be_angles(source: Source, globe: Globe, sample: Points, *, is_given: bool) -> bool:
    is_coarse = not is_given and evidence.is_coarse_for_angles(source.scales, globe)
    known = sample if source.bounds is None else np.concatenate([sample, source.bounds])
    if not is_coarse and evidence.are_on_the_globe(known, globe):
        return True
    # Bounds may be untrue, and a few points may be strays.
    bulk = np.quantile(_spread_points(source), [0.02, 0.98], axis=0)
    return evidence.are_on_the_globe(bulk, globe) and not (is_coarse and evidence.is_wide_for_angles(bulk, globe))


def _shown(point: Float64s) -> str:
    return f"{point[0]:.10g}, {point[1]:.10g}"


def _crs_for(units: DeclaredUnits, stated: pyproj.CRS | None) -> pyproj.CRS | None:
    """The stated CRS, if it is of the same kind as the units. Angles without one are taken as WGS 84."""
    if stated is not None and stated.is_geographic == bool(units.globe):
        return stated
    return parse_definition("EPSG:4326") if units.globe and units.globe.full_turn == 360 else None


def _unit_notes(units: DeclaredUnits) -> list[str]:
    horizontal, vertical = map(length_name, units.lengths)
    notes = ["Z is a depth, so normals that face the sky have a negative Z."] if units.is_depth else []
    if units.globe:
        heights = f"heights {'in' if units.vertical else 'assumed to be in'} {vertical}"
        notes.append(f"Coordinates are in degrees, with {heights}; normals are east, north, up.")
    elif horizontal != vertical:
        notes.append(f"X and Y in {horizontal} and Z in {vertical} were converted to metres.")
    elif units.lengths != (1.0, 1.0) and units.vertical:
        notes.append(f"Coordinates in {horizontal} were converted to metres.")
    elif units.lengths != (1.0, 1.0):
        notes.append(f"X and Y are in {horizontal}, and Z was assumed to be too.")
    return notes


def _middle(bounds: Float64s | None, sample: Points, widest: float) -> Float64s:
    """The middle of the bounds, unless a stray point or an untrue header has made those useless."""
    median = np.median(sample, axis=0)
    if bounds is None:
        return median
    low, high = bounds
    with np.errstate(all="ignore"):
        is_credible = (low <= median) & (median <= high) & (high - low <= widest)
        return np.where(is_credible, (low + high) / 2, median)


def _in_angles(frame: Frame, globe: Globe, bounds: Float64s | None, sample: Points) -> Frame:
    turn = globe.full_turn
    longitude, latitude, _ = _middle(bounds, sample, _WIDEST_TILE_TURNS * turn)
    _, vertical = frame.units.lengths
    # Longitudes count from -180 or from 0. Either way they are made to run on across the file's own seam.
    counts_from_zero = max(sample[:, 0].max(), bounds[1, 0] if bounds is not None else 0) > turn / 2
    is_near_seam = abs(longitude % turn / turn - 0.5) < _SEAM_TURNS
    return replace(
        frame,
        stretch=_matrix(np.diag([*geodesy.metres_per_angle(globe, latitude), vertical])),
        axes=_matrix(np.diag([1.0, 1.0, -1.0 if frame.units.is_depth else 1.0])),
        origin=(turn / 2 if is_near_seam else 0.0, 0.0, 0.0),
        full_turn=turn,
        file_meridian=turn / 2 if counts_from_zero and longitude >= 0 else 0.0,
    )


def _in_lengths(frame: Frame, crs: pyproj.CRS | None, place: Float64s) -> Frame:
    horizontal, vertical = frame.units.lengths
    stretch = np.diag([horizontal, horizontal, vertical])
    axes = np.diag([1.0, 1.0, -1.0 if frame.units.is_depth else 1.0])
    if crs is None or not crs.axis_info:
        return replace(frame, stretch=_matrix(stretch), axes=_matrix(axes))

    # The file's own unit wins over that of its CRS: surveys in feet often cite the metric twin.
    frame = replace(frame, crs_units=horizontal / exact_length(crs.axis_info[0].unit_conversion_factor or 1.0))
    if crs.is_geocentric and evidence.is_near_the_surface(place * horizontal):
        axes, foot = geodesy.tangent_plane(place * horizontal)
        frame = replace(frame, origin=tuple((foot / horizontal).tolist()))
    else:
        axes[:2, :2] = geodesy.compass_axes(crs)
    if crs.is_projected and np.abs(place[:2]).max() * horizontal > _SITE_GRID_METRES:
        scale = geodesy.ground_scale(crs, place[:2] * frame.crs_units)
        stretch[:2, :2] = horizontal * scale
        if not np.array_equal(scale, np.eye(2)):
            along = f"{scale[0, 0]:.3f} along X and {scale[1, 1]:.3f} along Y"
            frame = replace(frame, notes=(*frame.notes, f"Map lengths were brought to the ground's: times {along}."))
    return replace(frame, stretch=_matrix(stretch), axes=_matrix(axes))


def _matrix(array: Float64s) -> Matrix:
    return tuple(map(tuple, (array + 0.0).tolist()))  # the sum turns -0.0 into 0.0
