"""The bumps of soil, paving, stone and clay, which a scene's flat triangles lack."""

import numpy as np

from runtime.compute.arrays import Float32s, Points
from runtime.geometry.quadrics import PLANE, fit_surfaces
from runtime.search.on_device import neighbour_lists
from runtime.search.tree import build_tree, points_of
from training.data.draws import log_uniform
from training.data.shapes import random_waves
from training.simulator.rays import row_dots, unit_rows

_WAVES = 24
_LEVEL = 0.85  # a surface whose normal has a greater z counts as ground
_FORM_NEIGHBOURS = 26
_CREASE_COSINE = 0.25  # where faces meet more sharply than this, points keep their own normals
_CREASE_SHARE = 0.1


def add_relief(points: Points, normals: Float32s, spacing: float, rng: np.random.Generator) -> tuple[Points, Float32s]:
    """Move (N, 3) points along their normals by waves that a scan of this spacing resolves, and tilt the normals.

    The waves cover patches of the scene, and mostly only its level surfaces.
    """
    shortest = spacing * log_uniform(rng, 4, 14)
    wavelengths = shortest * 10 ** rng.uniform(0, 1, _WAVES)
    headings = unit_rows(rng.standard_normal((_WAVES, 3)))
    slopes = np.full(_WAVES, log_uniform(rng, 0.015, 0.25) * np.sqrt(2 / _WAVES))
    phases = points @ (headings.T * (2 * np.pi / wavelengths)) + rng.uniform(0, 2 * np.pi, _WAVES)
    phases = phases.astype(np.float32)  # Single-precision sine is SIMD.
    heights = np.sin(phases) @ (slopes * wavelengths / (2 * np.pi)).astype(np.float32)
    gradients = np.cos(phases) @ (slopes[:, None] * headings).astype(np.float32)

    cover = np.clip(random_waves(points, 40 * shortest, rng) + rng.uniform(0, 1.5), 0, 1)
    if rng.random() < 0.65:
        cover[normals[:, 2] < _LEVEL] = 0
    cover[~normals.any(axis=1)] = 0
    along_surface = gradients - normals * row_dots(gradients, normals)[:, None]
    return points + normals * (cover * heights)[:, None], unit_rows(normals - cover[:, None] * along_surface)


def add_texture(points: Points, normals: Float32s, rng: np.random.Generator) -> tuple[Points, Float32s]:
    """Roughen a surface with bumps a few points wide, and give each point the normal of the plane around it.

    One bump of that size cannot be told from the noise that neighbouring pixels share, so both count as noise.
    """
    tree = build_tree(points)
    if tree.size < _FORM_NEIGHBOURS:
        return points, normals
    neighbours = neighbour_lists(tree, _FORM_NEIGHBOURS)
    by_slot = np.zeros((tree.size, 3), np.float32)
    by_slot[tree.slots] = normals
    cosines = np.einsum("nka,na->nk", by_slot[neighbours[:, 1::3]], by_slot)
    has_crease = (cosines < _CREASE_COSINE).mean(1) > _CREASE_SHARE
    # A mean of the normals that were seen would lean towards the scanner, from which the bumps hide their backs.
    fitted = fit_surfaces(tree, neighbours, points_of(tree), PLANE).normal
    fitted = fitted * np.sign(row_dots(fitted, by_slot))[:, None]
    form = np.where(has_crease[:, None], by_slot, np.nan_to_num(fitted)).astype(np.float32)

    spacing = np.median(np.linalg.norm(points_of(tree, neighbours[:, 2]) - points_of(tree), axis=1))
    wavelength = spacing * log_uniform(rng, 3, 7)
    cover = np.clip(random_waves(points, 100 * spacing, rng) + rng.uniform(0, 1), 0, 2)
    heights = random_waves(points, wavelength, rng) * cover * log_uniform(rng, 0.01, 0.15) * wavelength / (2 * np.pi)
    # A triangulating scanner's calibration also warps the surface, too gently to leave a trace in the points.
    warp_length = spacing * log_uniform(rng, 25, 80)
    heights += random_waves(points, warp_length, rng) * rng.uniform(0.02, 0.07) * warp_length / (2 * np.pi)
    return points + normals * heights[:, None], form[tree.slots]
