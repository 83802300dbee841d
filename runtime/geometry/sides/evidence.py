"""From a sample to its sides: tell what kind of scan it is, and weigh a wide one region by region."""

from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Bools, Float64s, Points
from runtime.compute.blas import one_blas_thread
from runtime.geometry.sides import votes
from runtime.geometry.sides.field import Halves, Sides
from runtime.geometry.sides.layout import coverage_of, rim_share
from runtime.geometry.sides.sample import REGION_POINTS, Sample
from runtime.geometry.sides.scene import Scene
from runtime.geometry.sides.surfels import NEIGHBOURS, Placement, Z, build_surfels
from runtime.geometry.sides.views import Views

_FIRST_LOOK = 24_000  # points, which are enough to know an airborne scan by
_BLANKET_EVENNESS = 0.7
_LANDSCAPE_RIMS = 0.045
_FEW_GUESSES = 0.003  # a scene with no larger a share of them gains nothing from regions
_MANY_GUESSES = 0.04
_MOST_REGIONS = 32
_LARGEST_REGION = 1.3 * REGION_POINTS
_MARGIN = 0.25  # of a region's width


@one_blas_thread()
def find_sides(sample: Sample, *, is_upright: bool = False) -> Sides:
    """`is_upright` says that Z is known to be up, as on a map. Otherwise that is only likely."""
    count = len(sample) / sample.share
    if len(sample) > 1.5 * _FIRST_LOOK and (scene := _all_from_the_air(sample.points[:_FIRST_LOOK], is_upright)):
        return votes.from_the_relief(scene, count)
    scene = _scene_of(sample.points, is_upright)
    if scene is None:
        return Sides()
    scene, sides = _weighed(scene, count)
    size = _region_size(scene, sides, len(sample))
    if len(sample) <= size:
        return sides
    division = _Division(scene.surfels.placement.axes, size, sample.share, sides)
    return division.sides_of(sample.points, np.ones(len(sample), np.bool_))


def _scene_of(points: Points, is_upright: bool) -> Scene | None:
    points = points[:REGION_POINTS]
    surfels = build_surfels(points)
    return None if surfels is None else Scene(points, surfels, is_upright)


def _all_from_the_air(points: Points, is_upright: bool) -> Scene | None:
    """The scene, if nothing in it suggests a scanner on the ground."""
    if len(points) < NEIGHBOURS or coverage_of(points, Placement.around(points)).evenness < _BLANKET_EVENNESS:
        return None
    scene = _scene_of(points, is_upright)
    # So few points show a thin object as a sheet, but it has fewer holes than any landscape.
    if scene is None or not (is_upright or rim_share(scene.surfels) > _LANDSCAPE_RIMS):
        return None
    return scene if _is_all_from_the_air(scene) else None


def _is_all_from_the_air(scene: Scene) -> bool:
    is_blanket = scene.coverage.evenness > _BLANKET_EVENNESS
    if scene.shows_only_tops or (is_blanket and scene.is_from_the_air and scene.overview.ground_share < 0.25):
        return not scene.has_lone_station and not scene.is_enclosed
    return False


def _weighed(scene: Scene, count: float) -> tuple[Scene, Sides]:
    """The scene, turned upright if it was not, and its sides. Its sample stands for `count` points."""
    if scene.has_lone_station:
        return scene, votes.from_one_station(scene)
    if scene.is_enclosed:
        rooms = scene.as_rooms()
        return (rooms[0], votes.from_the_ground(*rooms)) if rooms else (scene, votes.from_outside(scene))
    righted = scene.righted()
    if righted is not scene and scene.has_plausible_station and righted.is_from_the_air:
        return scene, votes.from_the_ground(scene, Views.none(scene.surfels))  # a wall that one station saw
    return righted, _in_the_open(righted, count)


def _in_the_open(scene: Scene, count: float) -> Sides:
    if _is_all_from_the_air(scene):
        return votes.from_the_relief(scene, count)
    if scene.is_from_the_air:
        return votes.from_the_air(scene, count)
    if scene.stands_on_its_floor:
        return votes.from_its_floor(scene)
    if scene.has_plausible_station:
        return votes.from_the_ground(scene, Views.none(scene.surfels))
    return votes.from_its_shape(scene)


def _region_size(scene: Scene, sides: Sides, sample_size: int) -> float:
    """How many of the sample's points to weigh at once: fewer where the scanner moved, and doubt is left."""
    is_whole = len(sides.stations) or sides.evidence[0] in (votes.OUTSIDE, votes.SHAPE)
    if is_whole or sides.by_surfel is None or sides.by_surfel.guessed_share < _FEW_GUESSES:
        return sample_size
    if sides.by_surfel.guessed_share > _MANY_GUESSES and not scene.is_open_to_the_sky:  # a building with many rooms
        return max(_LARGEST_REGION / 4, 1.1 * sample_size / _MOST_REGIONS)
    return _LARGEST_REGION


class _Division(NamedTuple):
    """A scene is halved on the map until each region has at most `size` points of the sample."""

    axes: Float64s  # (3, 3): the last row is up
    size: float
    share: float  # of the cloud's points that the sample holds
    whole: Sides  # for a region that has no floor

    def sides_of(self, points: Points, is_inside: Bools) -> Sides:
        """The points that are not inside are a margin around the region."""
        if np.count_nonzero(is_inside) <= self.size:
            return self._of_one_region(points)
        some = points[np.flatnonzero(is_inside)[:4000]] @ self.axes[:Z].T
        low, middle, high = np.quantile(some, [0.05, 0.5, 0.95], axis=0)
        longer = np.argmax(high - low)
        margin = _MARGIN * (high - low).min()
        offsets = points @ self.axes[longer] - middle[longer]
        if margin == 0:  # a line or a plane on the map
            return self.whole
        halves = []
        for beyond in (offsets, -offsets):
            is_near = beyond < margin
            halves.append(self.sides_of(points.compress(is_near, 0), (is_inside & (beyond < 0))[is_near]))
        evidence = dict.fromkeys(halves[0].evidence + halves[1].evidence)
        return Sides(tuple(evidence), by_halves=Halves(self.axes[longer], middle[longer], *halves))

    def _of_one_region(self, points: Points) -> Sides:
        surfels = build_surfels(points[:REGION_POINTS])
        if surfels is None:
            return self.whole
        scene = Scene(points, surfels.turned(self.axes), is_upright=True)
        if self.whole.by_relief and scene.is_from_the_air:
            return votes.from_the_air(scene, len(points) / self.share)
        return votes.from_its_floor(scene) if scene.floor.share > 0.03 else self.whole
