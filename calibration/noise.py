"""The noise of a scan: how far its points scatter about the hard surfaces that they lie on.

Noise scatters points by the same amount however wide a patch is taken. Edges, curves and foliage do not: the wider the
patch, the more it departs from a quadric. So a place counts as hard if a patch there is a sheet, and agrees with its
own inner part. Patches widen until they are sheets, because in a dense scan the noise can exceed the spacing, and a
small patch is then a ball.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.jit import spans
from runtime.search import nearest
from runtime.surface import QUADRIC, Surfaces, fit_surfaces
from runtime.tree import Tree

# A patch's thickness is its scatter over its width. A ball of points has about 0.4, but a small one may lie flatter.
_STEPS = ((16, 48, 0.22), (48, 192, 0.25), (96, 384, 0.28), (192, 768, 0.28), (512, 2048, 0.28))
"""The points in an inner part and in its patch, and the greatest thickness of a sheet of that size."""
SUPPORT = _STEPS[-1][1]
"""The most neighbours that have a say at one place."""

_THIN, _SMOOTH = 0.11, 0.001  # a patch of the second thickness is hard even if all of its scatter is shape
_THINNING = 0.2  # the power of its size by which a ball can be expected to flatten into a sheet
_AGREEMENT, _SLACK = 1.2, 0.03  # standard errors between the two scatters, and a share on top of that
_LEAST_GROWTH = 1.25  # in width; one noisy scan line is a flat ribbon, which only gets longer
_PARALLEL = 0.95  # the cosine between the two normals
_THICK_BY_CHANCE, _THIN_BY_CHANCE = 0.12, 0.01  # at most these shares of the places in foliage pass for hard
_THICK_IN_A_HEDGE = 0.35


class HardPatches(NamedTuple):
    """One entry for each place asked about. All is NaN where there is no hard surface."""

    noise: NDArray[np.float64]  # a standard deviation along the normal
    thickness: NDArray[np.float64]  # the greatest on the way, since even clutter is thin if taken widely enough
    normal: NDArray[np.float64]  # (Q, 3)
    height: NDArray[np.float64]  # of the place over the surface, along the normal
    off_centre: NDArray[np.float64]  # how far the place is from the patch's middle, as a share of its width


def find_hard_patches(tree: Tree, places: NDArray[np.float64], most_noise: float = np.inf) -> HardPatches:
    """Look for a hard surface at each of (Q, 3) places. A sheet that scatters by over `most_noise` is not one."""
    found = HardPatches(*(np.full((len(places), *shape), np.nan) for shape in ((), (), (3,), (), ())))
    open_rows, thickest = np.arange(len(places)), np.zeros(len(places))
    for small, large, sheet in (step for step in _STEPS if step[1] <= tree.size):
        stays_open = np.zeros(len(open_rows), np.bool_)
        for span in spans(len(open_rows), (1 << 22) // large):
            rows = open_rows[span]
            neighbours = nearest(tree, places[rows], large)
            inner, outer = (fit_surfaces(tree, neighbours[:, :k], places[rows], QUADRIC) for k in (small, large))
            with np.errstate(divide="ignore", invalid="ignore"):
                noise, thickness = _noise_of(outer), np.sqrt(outer.variance) / outer.width
                is_sheet = (thickness < sheet) & _is_one_surface(inner, outer)
                agrees = np.abs(np.log(noise / _noise_of(inner))) < _tolerance(small, large)
                thickest[rows] = np.fmax(thickest[rows], thickness)
                figures = noise, thickest[rows], outer.normal, outer.height, outer.off_centre / outer.width
            is_hard = is_sheet & (agrees | (thickness < _SMOOTH)) & (noise <= most_noise)
            is_hopeless = (thickness * (large / SUPPORT) ** _THINNING > _STEPS[-1][2]) | (noise > most_noise)
            is_rough = is_sheet & (inner.variance < (sheet * inner.width) ** 2)
            stays_open[span] = ~(is_hard | is_hopeless | is_rough)
            for column, values in zip(found, figures, strict=True):
                column[rows[is_hard]] = values[is_hard]
        open_rows = open_rows[stays_open]
    return found


def _is_one_surface(inner: Surfaces, outer: Surfaces) -> NDArray[np.bool_]:
    is_parallel = np.abs(np.einsum("qa,qa->q", inner.normal, outer.normal)) > _PARALLEL
    return is_parallel & (outer.width > _LEAST_GROWTH * inner.width)


def _tolerance(small: int, large: int) -> float:
    return _AGREEMENT * float(np.sqrt(0.5 / (small - QUADRIC) - 0.5 / (large - QUADRIC))) + _SLACK


def _noise_of(patch: Surfaces) -> NDArray[np.float64]:
    """A ball of neighbours holds fewer of the points that lie far off the surface; the factor makes up for them."""
    return np.sqrt(patch.variance * (1 + 2 * patch.variance / patch.radius**2))


def credible(thickness: NDArray[np.float64], thick_by_chance: float = _THICK_BY_CHANCE) -> NDArray[np.bool_]:
    """Which places to believe: the thin patches and the thick ones, each only if foliage would not give so many."""
    is_thin, is_thick = thickness < _THIN, thickness >= _THIN
    thin_count = int(is_thin.sum())
    return (is_thin & _beats_chance(thin_count, len(thickness), _THIN_BY_CHANCE)) | (
        is_thick & _beats_chance(int(is_thick.sum()), len(thickness) - thin_count, thick_by_chance)
    )


def chance_in_parts(thickness: NDArray[np.float64]) -> float:
    """`thick_by_chance` for a small part of these places. Where thick patches are the exception, some are hedges."""
    return _THICK_BY_CHANCE if (thickness[credible(thickness)] >= _THIN).any() else _THICK_IN_A_HEDGE


def _beats_chance(hits: int, tries: int, chance: float) -> bool:
    return hits > chance * tries + 3 * (chance * (1 - chance) * tries) ** 0.5


def typical_noise(noise: NDArray[np.float64], is_credible: NDArray[np.bool_], least: int) -> float | None:
    """The root mean square over the credible places, or None with fewer than `least` of them.

    The noisiest quarter counts only as much as the rest's noisiest, because it holds what edges slipped through.
    """
    believed = noise[is_credible]
    if len(believed) < least:
        return None
    return float(np.sqrt(np.mean(np.minimum(believed, np.quantile(believed, 0.75)) ** 2)))
