"""Finds where a parked scanner has measured the same beams again and again.

Range noise draws each beam out into a streak, and a row of beams into a sheet that stands on the true surface. After
some tens of frames, the finer levels hold nothing else. Such points take the normal of their cell on a coarse level,
where the frames have been averaged.
"""

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Slots
from runtime.compute.device import here
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.fits import ASPECT, POSITION_COLUMNS, SHARP, SMOOTH, THICKNESS
from runtime.engines.pyramid.levels import (
    MIDDLE,
    PROBED_EVERY,
    Level,
    Levels,
    ancestors_of,
    middle_to_top,
    regional_means,
)
from runtime.search import on_device
from runtime.search.tree import Tree

SHEET_LEVEL = 3
"""Whose cells average the frames of a sheet."""
_FEWEST_CELLS = 64  # on a coarse level: fewer make no surface of their own
SHEET = 0.3  # a fit is one if its thickness over its width is less
_STREAK = 0.05  # or if its width over its length is less
STANDING = 0.6  # a sheet stands on a surface if the cosine between their normals is less
_LEAST_STANDING_SHARE = 0.15
_LEAST_REJECTED_SHARE = 0.15


def find_suspects(levels: Levels) -> Bools:
    """The nodes of the MIDDLE level around which many such nodes are sheets that stand on the top level's plane.

    So do shelves, or walls without their ground. The network tells those from repeats.
    """
    tops = middle_to_top(levels)
    sheets = levels[MIDDLE].planes[: len(tops)]
    is_standing = stands(sheets, levels[-1].planes[tops, SMOOTH:SHARP])
    return regional_means(levels, is_standing) > _LEAST_STANDING_SHARE


def forms_a_surface(level: Level) -> bool:
    return len(level.hashes) >= _FEWEST_CELLS


def points_in(levels: Levels, is_chosen: Bools, slots: Slots) -> Slots:
    """Those of `slots` under some nodes of the MIDDLE level."""
    return slots[is_chosen[levels[1].parents][levels[0].parents[slots]]]


def find_rejected(levels: Levels, probes: Slots, drafts: Float32s) -> Bools:
    """The nodes of the MIDDLE level around which the network rejects the sheets of many probes."""
    xp = here().xp
    count = len(levels[MIDDLE].hashes)
    nodes = ancestors_of(levels, probes)[MIDDLE]
    normals = drafts[probes, :RAW_ERROR]
    is_rejected = normals.any(1) & stands(levels[MIDDLE].planes[nodes], normals)
    rejected = regional_means(levels, xp.bincount(nodes, is_rejected.astype(np.float64), count))
    points = regional_means(levels, xp.bincount(levels[1].parents, xp.bincount(levels[0].parents), count))
    return rejected * PROBED_EVERY > _LEAST_REJECTED_SHARE * points


def coarse_cloud(levels: Levels, coarse: int, slots: Slots) -> tuple[Tree, Slots]:
    """A tree over the centroids of a coarse level's cells, and the slot in it of each point's cell."""
    level = levels[coarse]
    halves = level.planes[: len(level.hashes), :POSITION_COLUMNS].astype(np.float64)
    tree = on_device.build_tree(halves[:, :3] + halves[:, 3:])
    tree.hashes[tree.slots] = level.hashes  # those of the centroids would hang on their last bits
    return tree, tree.slots[ancestors_of(levels, slots)[coarse]]


def stands(planes: Float32s, normals: Float32s, cosine: float = STANDING, thickness: float = SHEET) -> Bools:
    """Whether each fit is a sheet that stands on a surface with the given normal."""
    is_sheet = (planes[:, THICKNESS] < thickness) | (planes[:, ASPECT] < _STREAK)
    x, y, z = (planes[:, SMOOTH:SHARP] * normals).T
    cosines = here().xp.abs(x + y + z)
    return is_sheet & (cosines < cosine)
