"""Finds the streaks of a parked scanner that fires at fixed angles: each beam's ranges, frame after frame.

The points of a scan line lie in a row too, but at even steps and along their surface. Those of a streak come at random
steps, and run across it.
"""

import math

import numpy as np

from runtime.compute.arrays import Bools, Slots
from runtime.compute.device import Scratch, here, per_item
from runtime.compute.jit import inline
from runtime.engines.pyramid.fits import ASPECT, NEIGHBOURS, SMOOTH
from runtime.engines.pyramid.levels import (
    MIDDLE,
    Level,
    Levels,
    ancestors_of,
    probes_of,
    regional_means,
    to_neighbour,
)
from runtime.geometry.algebra import TINY, F, Vector, cross, dot, scaled

STREAK_LEVEL = 1
"""Its cells quarter a streak's points. That is repeated for as long as they still form streaks."""

_IN_A_ROW = 3  # neighbours, of a streak too short to fill a neighbourhood
_STRAIGHT = F(0.12)  # a row's width over its length
_UNEVEN = F(0.7)  # the nearest neighbour's distance over the next one's
_ALONG = F(0.3)  # the share of the wider surroundings' spread that lies along a row: 0.5 on a surface that holds it
_ACROSS = F(0.25)  # the sine of the angle between a row and the wider surroundings' plane
_LEAST_SHARE = 0.1


def find_streaks(levels: Levels) -> Bools:
    """For each node of the MIDDLE level, whether many of the points around it lie in streaks."""
    xp = here().xp
    ancestors = ancestors_of(levels, probes_of(levels))
    count = len(levels[MIDDLE].hashes)
    is_in_streak = xp.zeros(ancestors.shape[1], np.bool_)
    here().each(_mark_streak, len(is_in_streak), levels[0], levels[-1], ancestors[0], ancestors[-1], is_in_streak)
    excess = xp.bincount(ancestors[MIDDLE], is_in_streak - _LEAST_SHARE, count)
    return regional_means(levels, excess) > 0


@inline
def _runs_across(top: Level, node: int, direction: Vector) -> bool:
    along = F(0)
    spread = F(0)
    for j in range(1, NEIGHBOURS):
        step = to_neighbour(top, node, j)
        along += dot(step, direction) * dot(step, direction)
        spread += dot(step, step)
    normal = top.planes[node, SMOOTH], top.planes[node, SMOOTH + 1], top.planes[node, SMOOTH + 2]
    return bool(along < _ALONG * spread or abs(dot(normal, direction)) > _ACROSS)


@per_item
def _mark_streak(i: int, _: Scratch, finest: Level, top: Level, slots: Slots, tops: Slots, is_in_streak: Bools) -> None:
    slot = slots[i]
    first = to_neighbour(finest, slot, 1)
    second = to_neighbour(finest, slot, 2)
    if dot(first, first) > _UNEVEN * _UNEVEN * dot(second, second):
        return
    is_long = finest.planes[slot, ASPECT] < _STRAIGHT
    end = to_neighbour(finest, slot, NEIGHBOURS - 1 if is_long else _IN_A_ROW)
    length = math.sqrt(dot(end, end) + TINY)
    direction = scaled(end, F(1) / length)
    aside = F(0)
    for step in (first, second):
        aside = max(aside, dot(cross(step, direction), cross(step, direction)))
    is_straight = is_long or math.sqrt(aside) < F(0.5) * _STRAIGHT * length
    is_in_streak[i] = is_straight and _runs_across(top, tops[i], direction)
