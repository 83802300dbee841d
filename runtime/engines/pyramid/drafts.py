"""Drafts: the normal that the shortcut or the network has given each point, before neighbours have a say."""

import math

from runtime.compute.arrays import Float32s
from runtime.compute.device import here
from runtime.compute.jit import inline
from runtime.compute.lanes import scatter_rows
from runtime.engines.base import RAW_ERROR
from runtime.engines.pyramid.evidence import Frame
from runtime.geometry.algebra import TINY, F, Number, Vector, dot, plus, scaled

DOUBT = RAW_ERROR + 1
"""A draft begins as a prediction does. This column says how much better the network would do; 0 if it has answered."""
_COLUMNS = 8  # as many as `load_half_rows` reads


def empty_drafts(slots: int) -> Float32s:
    return here().xp.zeros((slots, _COLUMNS), F)


@inline
def record(drafts: Float32s, slots: Number, frame: Frame, normal: Vector, error: Number, doubt: Number) -> None:
    """`normal` is in the frame, and of any length."""
    x, y, z = scaled(normal, F(1) / math.sqrt(dot(normal, normal) + TINY))
    x, y, z = plus(plus(scaled(frame[0], x), frame[1], y), frame[2], z)
    scatter_rows(drafts, slots, (x, y, z, error, doubt))
