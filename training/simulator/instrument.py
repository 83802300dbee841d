"""Turn rays into measured points, with the faults of a real instrument."""

from dataclasses import dataclass

import numpy as np

from training.data.objects import log_uniform
from training.data.shapes import random_waves
from training.simulator.scene import Scene
from training.simulator.survey import Rays, Survey

# Scanners ignore echoes from closer than this, in metres.
_MIN_RANGE = 0.4
# Echoes further apart than a pulse is long are told apart, so they do not mix.
_PULSE_LENGTH = 1.5


@dataclass
class Instrument:
    """Sizes of the faults, in metres or as shares of the pulses. The default is a perfect instrument."""

    range_noise: float = 0.0
    pointing_noise: float = 0.0
    """Sigma of the angular and pose jitter, in radians."""
    misalignment: float = 0.0
    """Sigma of the shift of a whole strip, sweep or station."""
    max_range: float = np.inf
    dropouts: float = 0.0
    blind_patches: float = 0.0
    """Size of the patches that return nothing, as water, glass and dark paint do; 0 for none."""
    grazing_cosine: float = 0.0
    """Returns fade out as the cosine of the angle of incidence falls below this."""
    mixed_pixels: float = 0.0
    """Share of the pulses at a depth edge that return from between the two surfaces."""
    outliers: float = 0.0

    @classmethod
    def draw(cls, survey: Survey, rng: np.random.Generator) -> "Instrument":
        """Return a random instrument for the survey. Each fault is often absent, so that clean scans occur too."""

        def sometimes(chance: float, low: float, high: float) -> float:
            return log_uniform(rng, low, high) if rng.random() < chance else 0.0

        return cls(
            range_noise=survey.noise,
            pointing_noise=sometimes(0.7, 0.1, 1.2) * survey.noise / survey.typical_range,
            misalignment=sometimes(0.75, 0.15, 1.2) * survey.noise,
            max_range=survey.max_range,
            dropouts=sometimes(0.5, 0.005, 0.25),
            blind_patches=sometimes(0.2, 1, 12),
            grazing_cosine=sometimes(0.4, 0.03, 0.25),
            mixed_pixels=sometimes(0.45, 0.05, 0.7),
            outliers=sometimes(0.45, 0.0001, 0.006),
        )

    def measure(self, scene: Scene, rays: Rays, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the points, true normals and scanner positions of the rays that come back."""
        # The beam strays, but the instrument records the direction that it meant.
        strayed = rays.directions
        if self.pointing_noise:
            strayed = strayed + rng.standard_normal(strayed.shape, dtype=np.float32) * self.pointing_noise
            strayed /= np.sqrt(np.einsum("ij,ij->i", strayed, strayed))[:, None]
        ranges, normals = scene.cast(rays.origins, strayed, rng)

        incidence = -np.einsum("ij,ij->i", normals, rays.directions)
        returned = (ranges > _MIN_RANGE) & (ranges < self.max_range) & (rng.random(len(ranges)) >= self.dropouts)
        returned &= (incidence == 0) | (incidence >= self.grazing_cosine * rng.random(len(ranges)))
        kept = np.flatnonzero(returned)
        ranges, normals, origins, directions = (
            v.take(kept, axis=0) for v in (ranges, normals, rays.origins, rays.directions)
        )

        if self.mixed_pixels:
            self._mix_at_edges(ranges, normals, origins + directions * ranges[:, None], kept, rng)
        stray = rng.integers(len(ranges) or 1, size=rng.binomial(len(ranges), self.outliers))
        reach = np.minimum(ranges[stray] * 0.5, 30)
        ranges[stray] += rng.choice([-1, -1, 1], len(stray)) * reach * 10 ** rng.uniform(-1.3, 0, len(stray))
        normals[stray] = 0
        ranges += rng.normal(0, self.range_noise, len(ranges))

        origins += rng.normal(0, self.misalignment, 3)
        points = origins + directions * ranges[:, None]
        if self.blind_patches:
            kept = np.flatnonzero(random_waves(points, self.blind_patches, rng) < 1.4)
            points, normals, origins = (v.take(kept, axis=0) for v in (points, normals, origins))
        return points, normals, origins

    def _mix_at_edges(
        self, ranges: np.ndarray, normals: np.ndarray, points: np.ndarray, pulses: np.ndarray, rng: np.random.Generator
    ) -> None:
        """An edge lies between successive pulses when each lands well off the other's plane."""
        steps, jumps = np.diff(points, axis=0), np.diff(ranges)
        off_plane = np.minimum(*(np.abs(np.einsum("ij,ij->i", steps, side)) for side in (normals[:-1], normals[1:])))
        along_beam = jumps**2 > 0.9 * np.einsum("ij,ij->i", steps, steps)
        edges = (off_plane > 0.02 + 4 * self.range_noise) & along_beam & (np.abs(jumps) < _PULSE_LENGTH)
        mixed = np.flatnonzero(edges & (np.diff(pulses) == 1))
        mixed = mixed[rng.random(len(mixed)) < self.mixed_pixels]
        ranges[mixed] += jumps[mixed] * rng.uniform(0.1, 0.9, len(mixed))
        normals[mixed] = 0
