"""The answer that a sample gave, carried to any point."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Float64s, Floats, Int32s, Points
from runtime.compute.blas import one_blas_thread
from runtime.compute.jit import kernel
from runtime.compute.threads import for_spans
from runtime.geometry.algebra import F, dot, plus
from runtime.geometry.sides.relief import Relief
from runtime.geometry.sides.surfels import Surfels, X, Y, Z, row_of

GUESS = 0.15
"""A side whose vote is weaker than this is a guess."""

_ASKED = 8  # surfels around a point, unless they all agree
_ALIKE = 0.15  # the squared difference within which they do, as a share of a squared length


class _Table(NamedTuple):
    """Surfels about the cloud's `origin` in units of `scale`, along the cloud's own axes."""

    origin: Float64s
    scale: float
    centres: Float32s
    radii: Float32s
    neighbours: Int32s
    is_settled: Bools  # it speaks for its neighbours too
    outwards: Float32s
    thinness: Float32s
    middles: Float32s
    normals: Float32s
    roughness: Float32s


class SurfelSides:
    def __init__(self, surfels: Surfels, outwards: Floats, thinness: Floats | None = None) -> None:
        """`outwards`, (S, 3), point to the scanned side, and are longer the surer that is.

        `thinness` is up to 1 for a wall whose two faces share a surfel: each then faces away from the other.
        """
        thinness = np.zeros(len(surfels), F) if thinness is None else thinness.astype(F)
        outwards = (outwards * (1 - 0.8 * thinness[:, None])).astype(F)
        squared_lengths = np.einsum("sa,sa->s", outwards, outwards)
        self.guessed_share = float(surfels.masses @ ((squared_lengths < GUESS**2) & surfels.is_smooth))

        neighbours = np.ascontiguousarray(surfels.neighbours[:, :_ASKED])
        differences = outwards.take(neighbours.T, 0) - outwards
        is_alike = np.einsum("ksa,ksa->ks", differences, differences) < _ALIKE * squared_lengths
        origin, scale, axes = surfels.placement
        turn = axes.astype(F)
        self._cells = surfels.cells
        self._table = _Table(
            origin=origin,
            scale=scale,
            centres=surfels.centres @ turn,
            radii=surfels.radii,
            neighbours=neighbours,
            is_settled=(is_alike & (thinness.take(neighbours.T) == 0)).all(0),
            outwards=outwards @ turn,
            thinness=thinness,
            middles=surfels.middles @ turn,
            normals=surfels.normals @ turn,
            roughness=surfels.roughness,
        )

    def add_votes(self, points: Points, normals: Float32s, votes: Float32s) -> None:
        cells = self._cells.of(points)
        for_spans(lambda span: _add(self._table, cells[span], points[span], normals[span], votes[span]), len(votes))


@dataclass(frozen=True)
class Sides:
    """With nothing to vote by, every vote is 0."""

    evidence: tuple[str, ...] = ()  # the cues that had a say, the weightiest first
    stations: Points = field(default_factory=lambda: np.empty((0, 3)))  # those that were found
    by_surfel: SurfelSides | None = None
    by_relief: Relief | None = None
    by_halves: "Halves | None" = None

    @one_blas_thread()
    def votes(self, points: Points, is_neighbour: Bools, queries: Points, normals: Float32s) -> Float32s:
        """For (Q, 3) finite queries: from 1 if the unit normal surely faces the scanned side, to -1 if surely not.

        `points` are the queries' surroundings, of which only the neighbours count.
        """
        points = np.ascontiguousarray(points, np.float64)
        queries = np.ascontiguousarray(queries, np.float64)
        normals = np.ascontiguousarray(normals, F)
        if self.by_halves:
            return self.by_halves.votes(points, is_neighbour, queries, normals)
        votes = np.zeros(len(queries), F)
        if self.by_relief:
            votes = self.by_relief.votes(points, is_neighbour, queries, normals)
        if self.by_surfel:
            self.by_surfel.add_votes(queries, normals, votes)
        return votes.clip(-1, 1, out=votes)


class Halves(NamedTuple):
    """A scene cut in two by an upright plane, each half with sides of its own."""

    across: Float64s  # (3,): the plane's normal
    cut: float
    low: Sides
    high: Sides

    def votes(self, points: Points, is_neighbour: Bools, queries: Points, normals: Float32s) -> Float32s:
        votes = np.zeros(len(queries), F)
        is_high = queries @ self.across > self.cut
        for sides, rows in (self.low, np.flatnonzero(~is_high)), (self.high, np.flatnonzero(is_high)):
            votes[rows] = sides.votes(points, is_neighbour, queries.take(rows, 0), normals.take(rows, 0))
        return votes


@kernel
def _add(table: _Table, cells: Int32s, points: Points, normals: Float32s, votes: Float32s) -> None:
    """Add the votes of the surfels around each point's cell, the nearest counting most."""
    origin = (table.origin[X], table.origin[Y], table.origin[Z])
    shrink = 1 / table.scale
    for i in range(len(points)):
        cell = np.uint32(cells[i])
        if table.is_settled[cell]:
            votes[i] += dot(row_of(table.outwards, cell), row_of(normals, i))
            continue
        x, y, z = plus(row_of(points, i), origin, -1.0)
        position = (F(x * shrink), F(y * shrink), F(z * shrink))
        squared_radius = table.radii[cell] ** 2
        outwards = (F(0), F(0), F(0))
        total = F(1e-30)
        for rank in range(_ASKED):
            surfel = np.uint32(table.neighbours[cell, rank])
            gap = plus(position, row_of(table.centres, surfel), F(-1))
            weight = (squared_radius / (dot(gap, gap) + F(0.1) * squared_radius + F(1e-30))) ** 2
            outwards = plus(outwards, row_of(table.outwards, surfel), weight)
            total += weight
            if table.thinness[surfel]:
                normal = row_of(table.normals, surfel)
                height = dot(plus(position, row_of(table.middles, surfel), F(-1)), normal)
                side = min(max(height / (table.roughness[surfel] + F(1e-12)), F(-1)), F(1))
                outwards = plus(outwards, normal, weight * table.thinness[surfel] * side)
        votes[i] += dot(outwards, row_of(normals, i)) / total
