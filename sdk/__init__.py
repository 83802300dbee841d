"""Plumbscan: surface normals and quality checks for LAS/LAZ point clouds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runtime.errors import EngineError, InputError, OutputError, PlumbscanError

if TYPE_CHECKING:
    from sdk.denoise.tile import DenoiseResult
    from sdk.denoiser import Denoiser
    from sdk.estimator import NormalEstimator
    from sdk.mesher import Mesher, MeshResult
    from sdk.normals.tile import NormalsResult
    from sdk.quality.limits import QualityLimits
    from sdk.quality.report import QualityReport
    from sdk.quality.versions import Comparison
    from sdk.scorer import QualityScorer

__all__ = [
    "Comparison",
    "DenoiseResult",
    "Denoiser",
    "EngineError",
    "InputError",
    "MeshResult",
    "Mesher",
    "NormalEstimator",
    "NormalsResult",
    "OutputError",
    "PlumbscanError",
    "QualityLimits",
    "QualityReport",
    "QualityScorer",
]

# Loaded on first use, because the command line imports this package before it knows what it needs.
_MODULES = {
    "NormalEstimator": "sdk.estimator",
    "NormalsResult": "sdk.normals.tile",
    "QualityScorer": "sdk.scorer",
    "QualityLimits": "sdk.quality.limits",
    "QualityReport": "sdk.quality.report",
    "Comparison": "sdk.quality.versions",
    "Denoiser": "sdk.denoiser",
    "DenoiseResult": "sdk.denoise.tile",
    "Mesher": "sdk.mesher",
    "MeshResult": "sdk.mesher",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sdk' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
