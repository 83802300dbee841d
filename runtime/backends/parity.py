"""How closely two ways of running a graph must agree."""

from typing import NamedTuple

import numpy as np

from runtime.compute.arrays import Float64s
from runtime.errors import EngineError


class Limit(NamedTuple):
    """At least `share` of the results must lie within `degrees` of the reference."""

    degrees: float
    share: float

    def check(self, angles: Float64s, what: str) -> dict[str, float]:
        """Return the figures for a manifest, or raise an error that names `what`. An angle of NaN is a miss."""
        is_within = angles <= self.degrees
        misses = np.count_nonzero(~is_within)
        allowed = max(1, (1 - self.share) * len(angles))  # one, in a sample too small to resolve the share
        if misses > allowed:
            raise EngineError(
                f"{what} differ from the reference: {misses} of {len(angles)} are more than {self.degrees}° off, "
                f"and {self.share:.1%} must be within that"
            )
        return {
            "results": len(angles),
            f"share_within_{self.degrees}_degrees": float(is_within.mean()),
            "worst_degrees": float(angles.max()),
        }


SINGLE_PRECISION = Limit(degrees=0.1, share=0.999)
HALF_PRECISION = Limit(degrees=0.5, share=0.99)
EIGHT_BITS = Limit(degrees=2, share=0.97)
"""Rounding moves an unsure normal most, and stays far below its own error."""

NARROWEST_HALF_LAYER = 16
"""A layer with fewer inputs or outputs stays in fp32. It costs little, and takes in coordinates or gives the answer."""
