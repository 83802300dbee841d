"""Turn rays into measured points, with the faults of a real instrument."""

from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import gaussian_filter

from runtime.compute.arrays import Bools, Float32s, Float64s, Points
from training.data.shapes import random_waves
from training.simulator.noise import RangeNoise
from training.simulator.rays import Rays, row_dots, unit_rows
from training.simulator.scene import Scene

# Echoes further apart than a pulse is long, in metres, are told apart, so they do not mix.
_PULSE_LENGTH = 1.5
# Parts of a footprint that lie more than so many of its widths apart in range are on different surfaces.
_SAME_SURFACE = 4.0


@dataclass
class Instrument:
    """Sizes of the faults, in metres, radians or as shares of the pulses. The default is a perfect instrument."""

    noise: RangeNoise = field(default_factory=RangeNoise)
    range_step: float = 0.0
    """Ranges are recorded in steps of this size."""
    depth_step: float = 0.0
    """A camera's step in depth at the typical range. Equal steps in disparity make it grow as the depth squared."""
    pointing_noise: float = 0.0
    """Sigma of the angular and pose jitter."""
    line_pointing: float = 0.0
    """Sigma of the error in direction that a whole beam or scan line shares."""
    divergence: float = 0.0
    """The angle across a laser's footprint, or across a camera's pixel."""
    blur: float = 0.0
    """Sigma, in pixels, of the window over which a camera matches its images."""
    misalignment: float = 0.0
    """Sigma of the shift of a whole strip, sweep or station."""
    min_range: float = 0.4
    max_range: float = np.inf
    dropouts: float = 0.0
    blind_patches: float = 0.0
    """Size of the patches that return nothing, as water, glass and dark paint do; 0 for none."""
    grazing_cosine: float = 0.0
    """Returns fade out as the cosine of the angle of incidence falls below this."""
    mixed_pixels: float = 0.0
    """Share of the pulses at a depth edge that return from between the two surfaces."""
    outliers: float = 0.0

    def measure(self, scene: Scene, rays: Rays, rng: np.random.Generator) -> tuple[Points, Float32s, Points]:
        """Return the points, true normals and scanner positions of the rays that come back."""
        ranges, normals = self._echoes(scene, rays, rng)
        in_range = (ranges > self.min_range) & (ranges < self.max_range)
        ranges[~in_range] = self.noise.typical_range  # Misses keep their places in lines and images until the end.
        if self.blur and rays.image_width:
            self._blur(ranges, normals, in_range, rays.image_width)

        has_surface = normals.any(axis=1)
        cosines = np.where(has_surface, -row_dots(normals, rays.directions), 1)
        returned = in_range & (rng.random(len(ranges)) >= self.dropouts)
        returned &= cosines >= self.grazing_cosine * rng.random(len(ranges))
        if self.mixed_pixels:
            self._mix_at_edges(rays, ranges, normals, returned, rng)
        self._add_outliers(ranges, normals, rng)
        ranges = self._in_steps(ranges + self.noise.draw(rays, ranges, cosines, rng), rays)

        origins = rays.origins + rng.normal(0, self.misalignment, 3)
        points = origins + rays.directions * ranges[:, None]
        if self.blind_patches:
            returned &= random_waves(points, self.blind_patches, rng) < 1.4
        kept = np.flatnonzero(returned)
        return points.take(kept, axis=0), normals.take(kept, axis=0), origins.take(kept, axis=0)

    def _echoes(self, scene: Scene, rays: Rays, rng: np.random.Generator) -> tuple[Float64s, Float32s]:
        """The beam strays, but the instrument records the direction that it meant."""
        directions = rays.directions
        if self.pointing_noise:
            directions = directions + rng.standard_normal(directions.shape, dtype=np.float32) * self.pointing_noise
        if self.line_pointing and rays.lines is not None:
            per_line = rng.normal(0, self.line_pointing, (rays.lines.max(initial=0) + 1, 3))
            directions = directions + per_line.take(rays.lines, axis=0)
        if self.divergence and not self.blur:
            return self._over_footprint(scene, rays.origins, directions, rng)
        return scene.cast(rays.origins, unit_rows(directions), rng)

    def _over_footprint(
        self, scene: Scene, origins: Points, directions: Points, rng: np.random.Generator
    ) -> tuple[Float64s, Float32s]:
        """Two opposite parts of each footprint. Of distinct echoes the first counts.

        Close ones merge, which rounds edges, and the part that meets its surface more squarely prevails.
        """
        aside = rng.standard_normal(directions.shape, dtype=np.float32) * (self.divergence / 4)
        ranges, normals = scene.cast(origins, unit_rows(directions + aside), rng)
        other_ranges, other_normals = scene.cast(origins, unit_rows(directions - aside), rng)
        nearer = np.minimum(ranges, other_ranges)
        farther = np.maximum(ranges, other_ranges)
        merges = (farther < nearer * (1 + _SAME_SURFACE * self.divergence)) | (row_dots(normals, other_normals) > 0.99)
        merges &= farther < nearer + _PULSE_LENGTH
        strength = row_dots(normals, directions) ** 2 + 1e-6
        other_strength = row_dots(other_normals, directions) ** 2 + 1e-6
        share = np.where(merges, strength / (strength + other_strength), ranges <= other_ranges)
        merged = nearer
        merged[merges] = share[merges] * ranges[merges] + (1 - share[merges]) * other_ranges[merges]
        blend = share[:, None] * normals + (1 - share[:, None]) * other_normals
        return merged, unit_rows(blend).astype(np.float32)

    def _blur(self, ranges: Float64s, normals: Float32s, in_range: Bools, image_width: int) -> None:
        """Average each pixel's window, except across a jump in depth. The true normal is that of the window, too."""

        def blurred(values: Float64s | Float32s) -> Float64s | Float32s:
            image = values.reshape(-1, image_width, *values.shape[1:])
            return gaussian_filter(image, self.blur, truncate=2.5, axes=(0, 1), mode="nearest").reshape(values.shape)

        # The inverse range is nearly linear over the image of a plane, so planes stay where they are.
        window_ranges = 1 / blurred(1 / ranges)
        is_whole = blurred(in_range.astype(np.float32)) > 0.999
        is_smooth = is_whole & (np.abs(window_ranges - ranges) < ranges * self.divergence * self.blur)
        is_smooth &= normals.any(axis=1)
        ranges[is_smooth] = window_ranges[is_smooth]
        normals[is_smooth] = unit_rows(blurred(normals)[is_smooth])

    def _mix_at_edges(
        self, rays: Rays, ranges: Float64s, normals: Float32s, returned: Bools, rng: np.random.Generator
    ) -> None:
        """An edge lies between successive pulses when each lands well off the other's plane."""
        steps = np.diff(rays.origins + rays.directions * ranges[:, None], axis=0)
        jumps = np.diff(ranges)
        off_plane = np.minimum(np.abs(row_dots(steps, normals[:-1])), np.abs(row_dots(steps, normals[1:])))
        along_beam = jumps**2 > 0.9 * row_dots(steps, steps)
        edges = (off_plane > 0.02 + 4 * self.noise.sigma) & along_beam & (np.abs(jumps) < _PULSE_LENGTH)
        mixed = np.flatnonzero(edges & returned[:-1] & returned[1:])
        mixed = mixed[rng.random(len(mixed)) < self.mixed_pixels]
        ranges[mixed] += jumps[mixed] * rng.uniform(0.1, 0.9, len(mixed))
        normals[mixed] = 0

    def _add_outliers(self, ranges: Float64s, normals: Float32s, rng: np.random.Generator) -> None:
        strays = rng.integers(len(ranges) or 1, size=rng.binomial(len(ranges), self.outliers))
        reach = np.minimum(ranges[strays] * 0.5, 30)
        ranges[strays] += rng.choice([-1, -1, 1], len(strays)) * reach * 10 ** rng.uniform(-1.3, 0, len(strays))
        normals[strays] = 0

    def _in_steps(self, ranges: Float64s, rays: Rays) -> Float64s:
        if self.depth_step and rays.axis is not None:
            cosines = rays.directions @ rays.axis
            disparity_step = self.depth_step / self.noise.typical_range**2
            disparities = np.maximum(np.round(1 / (ranges * cosines) / disparity_step), 1) * disparity_step
            return 1 / (disparities * cosines)
        if self.range_step:
            return np.round(ranges / self.range_step) * self.range_step
        return ranges
