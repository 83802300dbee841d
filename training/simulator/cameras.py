"""Instruments that measure an image of depths: depth cameras, close-range scanners and photogrammetry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from runtime.compute.arrays import Float64s
from sdk.io.meshes import Mesh
from training.data.draws import log_uniform, random_rotation, sometimes
from training.data.shapes import blob, generate_shape, random_waves
from training.simulator.indoors import make_room, make_tabletop
from training.simulator.instrument import Instrument
from training.simulator.noise import RangeNoise
from training.simulator.outdoors import choose_props, make_outdoors
from training.simulator.rays import Rays, equal_lines, unit_rows
from training.simulator.scene import Parts, Scene, directions_at
from training.simulator.survey import Survey

_WIDEST_VIEW = 1.4  # an image's width over its focal length


@dataclass
class _Camera:
    position: Float64s
    target: Float64s
    pixel_angle: float
    """In radians, along a row."""
    row_ratio: float = 1.0
    """The distance between rows over that between the pixels of a row."""

    def rays(self, count: int) -> Rays:
        """The middle of the image, with about `count` pixels."""
        width = min(int(np.sqrt(count * self.row_ratio * 4 / 3)) + 1, int(_WIDEST_VIEW / self.pixel_angle))
        height = min(count // width + 1, int(_WIDEST_VIEW / self.pixel_angle / self.row_ratio))
        axis = self.target - self.position
        axis /= np.linalg.norm(axis)
        right = np.cross(axis, [0.01, 0, 1])
        right /= np.linalg.norm(right)
        along_row = np.outer((np.arange(width) - width / 2) * self.pixel_angle, right)
        by_row = np.outer((np.arange(height) - height / 2) * self.pixel_angle * self.row_ratio, np.cross(axis, right))
        directions = unit_rows((axis + by_row[:, None] + along_row).reshape(-1, 3))
        origins = np.tile(self.position, (len(directions), 1))
        return Rays(origins, directions, equal_lines(len(directions), height), width, axis)


def _survey(scene: Scene, cameras: list[_Camera], instrument: Instrument, roundings: tuple[float, ...]) -> Survey:
    def fire(count: int) -> list[Rays]:
        return [camera.rays(count // len(cameras)) for camera in cameras]

    return Survey(scene, fire, instrument, roundings)


def _around(rng: np.random.Generator, target: Float64s, distance: float, elevation: float, count: int) -> Float64s:
    """(count, 3) viewpoints near one another."""
    azimuths = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.4, count)
    return target + distance * directions_at(azimuths, np.full(count, elevation))


def plan_depth(rng: np.random.Generator, props: Sequence[Mesh], points: int) -> Survey:
    """One frame of a depth camera, of a table or a room. Focal lengths are those of common models, in pixels."""
    pixel_angle = 1 / rng.choice([365, 525, 525, 580, 640, 900])
    if rng.random() < 0.6:
        scene = make_tabletop(rng, props)
        target = rng.normal(0, 0.05, 3)
        position = _around(rng, target, log_uniform(rng, 0.55, 1.6), rng.uniform(0.4, 1.3), 1)[0]
    else:
        scene, stations = make_room(rng, props)
        position = stations[0] + [0, 0, rng.uniform(0.8, 1.7)]
        views = directions_at(rng.uniform(0, 2 * np.pi, 100), rng.uniform(-0.8, 0.1, 100))
        target = scene.pick_target(position, views, rng, farthest=5)
    distance = float(np.linalg.norm(target - position))
    instrument = _depth_camera(rng, max(distance, 0.5), pixel_angle)
    return _survey(scene, [_Camera(position, target, pixel_angle)], instrument, (0, 0, 0.0001, 0.001))


def _depth_camera(rng: np.random.Generator, distance: float, pixel_angle: float) -> Instrument:
    """Structured light matches to an eighth of a pixel, stereo to a thirty-second; time of flight has no such steps."""
    common = Instrument(
        divergence=pixel_angle,
        pointing_noise=sometimes(rng, 0.6, 0.1, 0.8) * pixel_angle,
        min_range=0.25,
        max_range=rng.uniform(2, 3) * distance,
        blind_patches=sometimes(rng, 0.2, 0.1, 1),
        grazing_cosine=rng.uniform(0.1, 0.35),
        mixed_pixels=sometimes(rng, 0.4, 0.05, 0.7),
    )
    kind = rng.choice(["structured light", "stereo", "time of flight"], p=[0.55, 0.27, 0.18])
    if kind == "time of flight":
        noise = RangeNoise(log_uniform(rng, 0.0006, 0.003), distance, growing_share=0.3, incidence_power=0.4)
        noise.material_contrast = 0.3
        noise.shared = ((rng.uniform(0, 1), rng.uniform(0.7, 3)),)
        return replace(common, noise=noise, blur=rng.uniform(0.4, 0.8), range_step=0.001, mixed_pixels=0.7)
    baseline = rng.uniform(0.05, 0.095)
    depth_per_pixel = distance**2 * pixel_angle / baseline
    shared = (log_uniform(rng, 1.5, 8), log_uniform(rng, 1, 4)), (log_uniform(rng, 1, 5), log_uniform(rng, 4, 15))
    disparity_sigma = log_uniform(rng, 0.03, 0.14) / np.sqrt(1 + shared[0][0] ** 2 + shared[1][0] ** 2)
    noise = RangeNoise(
        disparity_sigma * depth_per_pixel,
        distance,
        growing_share=1,
        incidence_power=rng.uniform(0, 0.6),
        material_contrast=rng.uniform(0, 0.3),
        shared=shared,
    )
    subpixels = 8 if kind == "structured light" else 32
    return replace(common, noise=noise, blur=rng.uniform(0.8, 2.5), depth_step=depth_per_pixel / subpixels)


def _specimen(rng: np.random.Generator, props: Sequence[Mesh]) -> Mesh:
    """A prop, a generated shape, or a lump with the bumps of a carving, which hide one another from the side."""
    if rng.random() < 0.5:
        return next(choose_props(rng, props, least=1), None) or generate_shape(rng)
    lump = blob(rng, 12_000)
    wavelength = log_uniform(rng, 0.11, 0.3)
    bumps = random_waves(lump.vertices, wavelength, rng, waves=16)
    if rng.random() < 0.5:
        bumps = 1.6 * np.abs(bumps)
    cover = np.clip(random_waves(lump.vertices, 2, rng) + 1, 0.1, 1.3)
    heights = bumps * cover * rng.uniform(0.1, 0.4) * wavelength / (2 * np.pi)
    return Mesh(lump.vertices * (1 + heights[:, None]), lump.faces)


def plan_closeup(rng: np.random.Generator, props: Sequence[Mesh], points: int) -> Survey:
    """A laser stripe or fringe scanner that looks at one object, 20 cm long, from one to three sides."""
    scene = Scene(Parts([_specimen(rng, props).normalised().transformed(random_rotation(rng) * 0.1)]))
    distance = log_uniform(rng, 0.5, 2)
    row_ratio = rng.choice([1, log_uniform(rng, 0.6, 1.8)])
    views = rng.choice([1, 2, 3], p=[0.8, 0.1, 0.1])
    spacing = log_uniform(rng, 0.13, 0.24) * np.sqrt(views / points)
    cameras = [
        _Camera(position, np.zeros(3), spacing / distance, row_ratio)
        for position in _around(rng, np.zeros(3), distance, 0, views)
    ]
    noise = RangeNoise(
        spacing * log_uniform(rng, 0.015, 0.1),
        distance,
        incidence_power=rng.uniform(0.7, 1.6),
        material_contrast=rng.uniform(0.2, 0.9),
        material_size=spacing * log_uniform(rng, 10, 80) / distance,
        line_bias=sometimes(rng, 0.5, 0.2, 1),
        shared=((log_uniform(rng, 0.7, 3), log_uniform(rng, 0.6, 1.6)),),
    )
    instrument = Instrument(
        noise,
        divergence=spacing / distance,
        blur=rng.uniform(0.4, 1.2),
        pointing_noise=sometimes(rng, 0.2, 0.03, 0.3) * spacing / distance,
        misalignment=noise.sigma * rng.uniform(0, 1),
        min_range=0,
        grazing_cosine=rng.uniform(0.05, 0.3),
        outliers=sometimes(rng, 0.2, 0.0001, 0.002),
    )
    return replace(_survey(scene, cameras, instrument, (0, 0, 0.00001)), resolves_texture=False)


def plan_photogrammetry(rng: np.random.Generator, props: Sequence[Mesh], points: int) -> Survey:
    """The depth maps of one to three drone photographs, fused. Matching errs by about a ground sample distance."""
    spacing = log_uniform(rng, 0.02, 0.15)
    distance = rng.uniform(1500, 3000) * spacing
    views = int(rng.integers(1, 4))
    scene, terrain = make_outdoors(rng, spacing * np.sqrt(points) + 4, spacing, props, from_ground=False)
    target = terrain.at(0, 0)
    pixel_angle = spacing / distance
    positions = _around(rng, target, distance, rng.uniform(0.7, 1.45), views)
    shared = (log_uniform(rng, 1, 5), log_uniform(rng, 1, 3)), (log_uniform(rng, 0.5, 3), log_uniform(rng, 3, 12))
    sigma = spacing * log_uniform(rng, 0.12, 0.8) / np.sqrt(1 + shared[0][0] ** 2 + shared[1][0] ** 2)
    instrument = Instrument(
        RangeNoise(sigma, distance, incidence_power=0.4, material_contrast=rng.uniform(0.2, 0.6), shared=shared),
        divergence=pixel_angle,
        blur=rng.uniform(0.8, 2),
        misalignment=sigma,
        dropouts=sometimes(rng, 0.6, 0.05, 0.5),
        blind_patches=sometimes(rng, 0.3, 1, 8),
        grazing_cosine=rng.uniform(0.15, 0.4),
        outliers=sometimes(rng, 0.3, 0.0001, 0.002),
    )
    return _survey(scene, [_Camera(each, target, pixel_angle) for each in positions], instrument, (0.001, 0.0001, 0))
