"""Finds the points that are far from everything, and so have no normal.

Distance alone does not tell: the far field of a scan is as sparse as any stray. A stray is far by the measure of its
surroundings, continues no denser surface, and forms none with points as sparse as itself.
"""

import math

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Slots
from runtime.compute.device import Scratch, here, per_item
from runtime.compute.jit import inline
from runtime.engines.pyramid.fits import HEIGHT, NEIGHBOURS, SHARP, SMOOTH, THICKNESS, offset
from runtime.engines.pyramid.levels import MIDDLE, Level, Levels, regional_means, to_neighbour
from runtime.geometry.algebra import TINY, F, Vector, dot

_COMPANIONS = 2  # so many may lie close to a stray: they make no surface with it
_FAR = F(1.6)  # times the typical radius of 256 points, which comes to about 15 point spacings
_THIN = F(0.2)  # of a fit's thickness over its width
_CONTINUING = F(0.15)  # the sine of the angle by which a point may miss a denser surface and still continue it
_DENSER = F(0.25)  # of a point's radius: a neighbour with a smaller one belongs to something denser
_IN_A_FLOCK = F(0.1)  # of the radius: points that lie so close together are no separate evidence of a surface
_ON_PLANE = F(0.03)  # of the radius
_FEWEST_IN_A_SURFACE = 9


def find_strays(levels: Levels, slots: Slots) -> Bools:
    xp = here().xp
    log_radii = xp.empty(len(levels[MIDDLE].parents), F)
    here().each(_log_radius, len(log_radii), levels[MIDDLE], log_radii)
    far_gaps = (_FAR * xp.exp(regional_means(levels, log_radii))).astype(F)
    is_stray = xp.empty(len(slots), np.bool_)
    here().each(_mark_stray, len(slots), levels, far_gaps, slots, is_stray)
    return is_stray


@inline
def _distance(level: Level, node: int, j: int) -> float:
    step = to_neighbour(level, node, j)
    return math.sqrt(dot(step, step) + TINY)


@inline
def _normal(plane: Float32s, column: int) -> Vector:
    return plane[column], plane[column + 1], plane[column + 2]


@inline
def _middle_ancestor(levels: Levels, slot: int) -> int:
    return levels[1].parents[levels[0].parents[slot]]


@inline
def _continues_surface(levels: Levels, slot: int) -> bool:
    finest = levels[0]
    continues = False
    for j in range(1, NEIGHBOURS):
        node = _middle_ancestor(levels, finest.neighbours[slot, j])
        if node == _middle_ancestor(levels, slot):  # the point has drawn that plane towards itself
            continue
        plane = levels[MIDDLE].planes[node]
        away = offset(finest.planes[slot], plane)
        height = dot(away, _normal(plane, SMOOTH)) - plane[HEIGHT]
        continues |= plane[THICKNESS] < _THIN and height * height < _CONTINUING * _CONTINUING * dot(away, away)
    return continues


@inline
def _forms_surface(finest: Level, slot: int) -> bool:
    """Either the sparse neighbours fit a thin plane, or, as beside an edge, most lie exactly on the sharp one."""
    plane = finest.planes[slot]
    radius = _distance(finest, slot, NEIGHBOURS - 1)
    sparse = 0
    on_plane = 0
    for j in range(1, NEIGHBOURS):
        neighbour = finest.neighbours[slot, j]
        its_radius = _distance(finest, neighbour, NEIGHBOURS - 1)
        is_in_flock = _distance(finest, neighbour, _COMPANIONS) < _IN_A_FLOCK * its_radius
        if its_radius > _DENSER * radius and not is_in_flock:
            sparse += 1
            if abs(dot(to_neighbour(finest, slot, j), _normal(plane, SHARP))) < _ON_PLANE * radius:
                on_plane += 1
    return on_plane >= _FEWEST_IN_A_SURFACE or (sparse >= _FEWEST_IN_A_SURFACE and plane[THICKNESS] < _THIN)


@per_item
def _log_radius(node: int, _: Scratch, level: Level, log_radii: Float32s) -> None:
    log_radii[node] = math.log(_distance(level, node, NEIGHBOURS - 1))


@per_item
def _mark_stray(i: int, _: Scratch, levels: Levels, far_gaps: Float32s, slots: Slots, is_stray: Bools) -> None:
    slot = slots[i]
    node = _middle_ancestor(levels, slot)
    # Where a cloud merges into a single node, there is no measure of what is far.
    has_measure = levels[MIDDLE].neighbours[node, 1] != node
    is_far = has_measure and _distance(levels[0], slot, _COMPANIONS + 1) > far_gaps[node]
    is_stray[i] = is_far and not _continues_surface(levels, slot) and not _forms_surface(levels[0], slot)
