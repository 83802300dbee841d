"""Finds foliage and other clutter, where the network would only make another guess, and so is not asked."""

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Slots
from runtime.compute.device import here
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.levels import MIDDLE, Levels, ancestors_of

_CLUTTERED = 0.52  # radians: the mean error that is expected around a node
_NODES = 8  # around it, which hold about as many probes
_FEWEST_PROBES = 0.3  # added to their number, so that a lone probe's word counts for less


def find_clutter(levels: Levels, probes: Slots, drafts: Float32s) -> Bools:
    """For each node of the MIDDLE level, from the drafts of the probes."""
    xp = here().xp
    around = levels[MIDDLE].neighbours[: len(levels[MIDDLE].hashes), :_NODES]
    nodes = ancestors_of(levels, probes)[MIDDLE]
    excess = xp.bincount(nodes, drafts[probes, RAW_ERROR] - np.float64(_CLUTTERED), len(around))
    return excess[around].sum(1) > _CLUTTERED * _FEWEST_PROBES
