"""Finds racks of shallow boards, such as shelves, which the network can mistake for the sheets of a scanner's noise.

Both stand on a wider plane. But the points of a board are spread evenly over its depth, and noise crowds in the middle.
"""

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Slots
from runtime.compute.device import here
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.drafts import DOUBT
from runtime.engines.pyramid.fits import ASPECT, POSITION_COLUMNS, SHARP, SMOOTH
from runtime.engines.pyramid.levels import MIDDLE, Levels, ancestors_of, probes_of, regional_means
from runtime.engines.pyramid.repeats import SHEET, STANDING, points_in, stands
from runtime.geometry.algebra import F

_LEAST_BOARD_SHARE = 0.6
_WIDE = 0.3  # of a fit's width over its length
_EVEN = 0.695  # the squared mean of the depths' sizes over their mean square: 0.64 for noise, and 0.75 for a board
_AGREEING = 0.995  # the cosine between a draft and its board
_ROUGH_SHEET = 0.5  # of a fit's thickness over its width: too rough to beat any draft but one that stands on it
_SAMPLED_EVERY = 2
_ERROR = F(0.05)  # radians: about that of a plane through sixteen points of a board


def find_racks(levels: Levels) -> Bools:
    """For each node of the MIDDLE level, whether it lies in one."""
    xp = here().xp
    count = len(levels[MIDDLE].hashes)
    probes = ancestors_of(levels, probes_of(levels))
    is_board = _is_board(levels, probes[0], levels[-1].planes[probes[-1], SMOOTH:SHARP])
    has_boards = regional_means(levels, xp.bincount(probes[MIDDLE], is_board - _LEAST_BOARD_SHARE, count)) > 0
    if not has_boards.any():
        return has_boards

    sample = ancestors_of(levels, xp.flatnonzero(levels[0].hashes % _SAMPLED_EVERY == 0))
    halves = levels[0].planes[sample[0], :POSITION_COLUMNS] - levels[-1].planes[sample[-1], :POSITION_COLUMNS]
    depths = ((halves[:, :3] + halves[:, 3:]) * levels[-1].planes[sample[-1], SMOOTH:SHARP]).sum(1, dtype=np.float64)
    points, sizes, squares = (
        regional_means(levels, xp.bincount(sample[MIDDLE], each, count))
        for each in (xp.ones_like(depths), xp.abs(depths), depths * depths)
    )
    return has_boards & (sizes * sizes > _EVEN * points * squares)


def trust_boards(levels: Levels, is_rack: Bools, slots: Slots, drafts: Float32s) -> None:
    """Of some points, those in racks whose drafts overrule their boards get the boards' normals instead."""
    if is_rack.any():
        slots = points_in(levels, is_rack, slots)
        normals = drafts[slots, :RAW_ERROR]
        is_off = _is_board(levels, slots, normals, cosine=_AGREEING)
        is_far_off = _is_board(levels, slots, normals, thickness=_ROUGH_SHEET)
        slots = slots[normals.any(1) & (is_off | is_far_off)]
        drafts[slots, :RAW_ERROR] = levels[0].planes[slots, SMOOTH:SHARP]
        drafts[slots, RAW_ERROR] = _ERROR
        drafts[slots, DOUBT] = 0


def _is_board(
    levels: Levels, slots: Slots, normals: Float32s, cosine: float = STANDING, thickness: float = SHEET
) -> Bools:
    planes = levels[0].planes.take(slots, 0)
    return stands(planes, normals, cosine, thickness) & (planes[:, ASPECT] > _WIDE)
