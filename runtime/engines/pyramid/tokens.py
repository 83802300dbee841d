"""Describes a point by the nodes around its ancestor on each level, in a frame of its own and free of scale."""

import math
from typing import NamedTuple

from runtime.compute.arrays import Float32s, Int32s
from runtime.compute.device import Scratch, here, per_lanes
from runtime.compute.jit import inline
from runtime.compute.lanes import WIDTH, load, load_half_rows, load_rows, store, store_columns, where
from runtime.engines.pyramid.evidence import (
    DIRECTION_LEVEL,
    EVIDENCE_FEATURES,
    TEXTURE_LEVEL,
    Evidence,
    Frame,
    direction_features,
    gather_evidence,
    texture_features,
)
from runtime.engines.pyramid.fits import NEIGHBOURS, Plane, Row, load_planes, offset, squashed
from runtime.engines.pyramid.levels import LEVELS, Level, Levels, build_levels, in_whole_lanes
from runtime.geometry.algebra import F, Number, Vector, dot, eigen, plus, plus_outer, scaled, signed_like
from runtime.search.tree import Tree

BATCH = 11 * WIDTH
"""Points whose tokens and activations fit in a core's cache. An odd multiple keeps rows off the same cache sets."""
FEATURES = 16
"""Of a token. It begins with two votes: those of the node's smooth plane and of its sharp one."""
VOTE_FEATURES = 4
"""A normal, and how far that plane passes from the point."""
BALLOTS = 2 * LEVELS
"""Each level votes once with its smooth normals and once with its sharp ones."""
SUMMARY_FEATURES = FEATURES + EVIDENCE_FEATURES
"""The point's own features come first, and a network of version 1 reads only those."""

# The weight of each level, and of each of its nearest nodes, in the frame: fitted for the least error of its z axis.
_LEVEL_WEIGHTS = tuple(map(F, (0.8, 1, 0.9, 0.7, 0.2)))
_NODE_WEIGHTS = tuple(map(F, (1, 0.2, 0.2, 0.2)))

OUTLOOK_SCRATCH = Scratch(floats=LEVELS, ints=LEVELS * NEIGHBOURS)
"""The first rows of a kernel's scratch, in which `look_around` leaves each level's radius and nodes."""

Features = tuple[Number, ...]


class Outlook(NamedTuple):
    """What all of a point's tokens are relative to."""

    point: Plane
    frame: Frame
    shares: Vector  # of the variance of the normals that the frame was drawn from


class Pyramid(NamedTuple):
    """All that is worked out once for a cloud."""

    levels: Levels
    evidence: Evidence


class Patches(NamedTuple):
    """For B points, rounded up to a multiple of the lane width.

    The batch is the width of one image, whose rows are a level's nodes. The network is then a chain of 1 x 1
    convolutions, which ONNX Runtime fuses and runs three times as fast as the same sums written as matrix products.
    """

    tokens: Float32s  # (1, LEVELS * FEATURES, NEIGHBOURS, B)
    summary: Float32s  # (1, SUMMARY_FEATURES, 1, B): how the radius grows, the frame, the point's fits; the evidence
    frames: Float32s  # (3, 3, B): the frame's x, y and z axes


def build_pyramid(tree: Tree, finest: Level | None = None) -> Pyramid:
    """The arguments are those of `build_levels`."""
    levels = build_levels(tree, finest)
    return Pyramid(levels, gather_evidence(levels))


def describe(pyramid: Pyramid, ancestors: Int32s, nodes: int = NEIGHBOURS) -> Patches:
    """The points whose (LEVELS, B) ancestors are given. With `nodes` of 1, only the ancestors have tokens."""
    xp = here().xp
    chains = in_whole_lanes(ancestors)
    size = chains.shape[1]
    patches = Patches(
        tokens=xp.empty((1, LEVELS * FEATURES, nodes, size), F),
        summary=xp.empty((1, SUMMARY_FEATURES, 1, size), F),
        frames=xp.empty((3, 3, size), F),
    )
    here().each(_describe, size, *pyramid, chains, nodes, patches, scratch=OUTLOOK_SCRATCH)
    return patches


@inline
def _node(levels: Levels, lists: Int32s, level: int, j: int) -> Plane:
    """The planes of the j-th node around the point's ancestor on a level."""
    return load_planes(levels[level].planes, load(lists, (level * NEIGHBOURS + j) * WIDTH))


@inline
def _position(levels: Levels, lists: Int32s, level: int, j: int) -> Row:
    return load_half_rows(levels[level].planes, load(lists, (level * NEIGHBOURS + j) * WIDTH))


@inline
def _in_frame(frame: Frame, vector: Vector) -> Vector:
    return dot(frame[0], vector), dot(frame[1], vector), dot(frame[2], vector)


@inline
def _frame(levels: Levels, point: Plane, lists: Int32s, radii: Float32s) -> tuple[Frame, Vector]:
    """z is the consensus of the thin, wide planes that pass near the point, and x the way in which they disagree.

    Also returns the consensus's variance shares, and leaves each level's radius in `radii`.
    """
    zero = point.aspect * F(0)
    consensus = (zero, zero, zero, zero, zero, zero)
    towards_planes = (zero, zero, zero)
    radius = zero + F(1e-15)
    for level in range(LEVELS):
        ancestor = _position(levels, lists, level, 0)
        reach = offset(_position(levels, lists, level, NEIGHBOURS - 1), ancestor)
        drift = offset(ancestor, point.position)
        radius = max(radius, math.sqrt(dot(reach, reach) + dot(drift, drift)))
        store(radii, level * WIDTH, radius)
        shrink = F(1) / radius
        for j, node_weight in enumerate(_NODE_WEIGHTS):
            node = _node(levels, lists, level, j)
            at = scaled(offset(node.position, point.position), shrink)
            height = dot(node.smooth, at) + node.height * shrink
            misfit = node.thickness * node.thickness + F(0.4) * height * height + F(0.03)
            weight = _LEVEL_WEIGHTS[level] * node_weight * node.aspect * node.aspect / (misfit * math.sqrt(misfit))
            consensus = plus_outer(consensus, node.smooth, weight)
            towards_planes = plus(towards_planes, node.smooth, height)
    sharpness = point.aspect * point.aspect / point.roughness
    consensus = plus_outer(consensus, point.sharp, F(0.06) * sharpness * sharpness + F(1e-12))
    shares, y, x, z = eigen(consensus)
    # Fixing the signs from the data leaves the network one mirror image to learn instead of eight.
    z = signed_like(z, dot(z, towards_planes))
    tilt = signed_like(point.smooth, dot(z, point.smooth))
    return (signed_like(x, dot(x, tilt)), signed_like(y, dot(y, tilt)), z), shares


@inline
def _votes(node: Plane, at: Vector, frame: Frame, shrink: Number) -> tuple[Vector, Number, Vector, Number]:
    """Each plane's normal in the frame, on the side of its z axis, and how far it passes from the point."""
    smooth = _in_frame(frame, node.smooth)
    sharp = _in_frame(frame, node.sharp)
    height = dot(smooth, at) + node.height * shrink
    smooth_miss = squashed(where(smooth[2] < F(0), -height, height), F(0.1))
    sharp_miss = squashed(abs(dot(sharp, at)), F(0.02)) * F(2) - F(1)
    return signed_like(smooth, smooth[2]), smooth_miss, signed_like(sharp, sharp[2]), sharp_miss


@inline
def shape_of(node: Plane) -> Vector:
    """Thickness, aspect and roughness, each brought to about -1.5 to 1.5."""
    return (
        math.sqrt(node.thickness) * F(3) - F(1.5),
        node.aspect * F(3) - F(2),
        squashed(node.roughness, F(0.02)) * F(3) - F(1.5),
    )


@inline
def _token(node: Plane, point: Plane, frame: Frame, shrink: Number) -> Features:
    at = _in_frame(frame, scaled(offset(node.position, point.position), shrink))
    smooth, smooth_miss, sharp, sharp_miss = _votes(node, at, frame, shrink)
    distance = math.sqrt(dot(at, at)) * F(3) - F(2)
    place = (*scaled(at, F(2)), squashed(at[2], F(0.05)))
    return (*smooth, smooth_miss, *sharp, sharp_miss, *place, *shape_of(node), distance)


@inline
def _growth(radii: Float32s, level: int) -> Number:
    return load(radii, level * WIDTH) / load(radii, (level + 1) * WIDTH) * F(6) - F(3)


@inline
def _own_features(point: Plane, frame: Frame, shares: Vector, radii: Float32s) -> Features:
    origin = offset(point.position, point.position)
    smooth, smooth_miss, sharp, _ = _votes(point, origin, frame, F(1) / load(radii, 0))
    growth = _growth(radii, 0), _growth(radii, 1), _growth(radii, 2), _growth(radii, 3)
    disagreement = math.sqrt(shares[0]) * F(4), math.sqrt(shares[1]) * F(4)
    # The point's own normals, magnified: on clean data the answer is usually very near one of them.
    knee = F(0.1)
    tilts = squashed(smooth[0], knee), squashed(smooth[1], knee), squashed(sharp[0], knee), squashed(sharp[1], knee)
    return (*growth, *disagreement, *tilts, smooth_miss, sharp[0], sharp[1], *shape_of(point))


@inline
def look_around(levels: Levels, chains: Int32s, start: int, scratch: Scratch) -> Outlook:
    """For the points from the column `start` of some (LEVELS, B) ancestors on."""
    for level in range(LEVELS):
        around = load_rows(levels[level].neighbours, load(chains, level * chains.shape[1] + start))
        store_columns(scratch.ints, level * NEIGHBOURS * WIDTH, WIDTH, around)
    point = load_planes(levels[0].planes, load(chains, start))
    frame, shares = _frame(levels, point, scratch.ints, scratch.floats)
    return Outlook(point, frame, shares)


@inline
def token_of(levels: Levels, outlook: Outlook, scratch: Scratch, level: int, j: int) -> Features:
    shrink = F(1) / load(scratch.floats, level * WIDTH)
    return _token(_node(levels, scratch.ints, level, j), outlook.point, outlook.frame, shrink)


@inline
def summary_of(evidence: Evidence, chains: Int32s, start: int, outlook: Outlook, scratch: Scratch) -> Features:
    size = chains.shape[1]
    own = _own_features(outlook.point, outlook.frame, outlook.shares, scratch.floats)
    textures = texture_features(evidence, load(chains, TEXTURE_LEVEL * size + start))
    directions = direction_features(evidence, load(chains, DIRECTION_LEVEL * size + start), outlook.frame)
    return own + textures + directions


@per_lanes
def _describe(
    start: int, scratch: Scratch, levels: Levels, evidence: Evidence, chains: Int32s, nodes: int, patches: Patches
) -> None:
    size = chains.shape[1]
    outlook = look_around(levels, chains, start, scratch)
    x, y, z = outlook.frame
    store_columns(patches.frames, start, size, x + y + z)
    for level in range(LEVELS):
        for j in range(nodes):
            token = token_of(levels, outlook, scratch, level, j)
            store_columns(patches.tokens, (level * FEATURES * nodes + j) * size + start, nodes * size, token)
    store_columns(patches.summary, start, size, summary_of(evidence, chains, start, outlook, scratch))
