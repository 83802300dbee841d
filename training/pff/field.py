"""The angle field of PFF-Net's refinement experiment, after Li et al.'s NGLO, as a head on a trained network."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.compute.blas import one_blas_thread
from runtime.engines.pff.field import FIELD, AngleField
from runtime.errors import InputError
from runtime.geometry.directions import angles_in_degrees
from sdk.io.labelled import Cloud
from training.data.sources import Source
from training.normal_task import angle_between
from training.optimiser import mixed_precision
from training.pff.blocks import linear_of_parts
from training.pff.network import PffConfig, PffNet, perceptron
from training.pff.task import PffTask
from training.task import HeldOut, Recipe, Samples

_POINTS_AT_ONCE = 3200  # of patches, to stay in a CPU's cache
_SPREADS = (0.02, 2.0)  # of candidates about the direct prediction: from about a degree to anywhere


@dataclass(frozen=True)
class FieldConfig(PffConfig):
    reuse: int = 10  # the steps that each patch serves in
    candidates: int = 40  # fresh directions for each use


class FieldHead(nn.Module):
    """From (B, 128) pooled vectors and (B, C, 3) unit vectors to their (B, C) angles from the normal, in radians."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = perceptron(3, 128, 128, 128, last_relu=True)
        self.join = nn.Linear(256, 256)
        self.judge = perceptron(256, 256, 256, 1, last_relu=False)

    def forward(self, pooled: Tensor, directions: Tensor) -> Tensor:
        upwards = torch.where(directions[..., 2:] < 0, -directions, directions)
        return self.judge(linear_of_parts(self.join, self.embed(upwards), pooled[:, None]).relu())[..., 0].float()

    def to_bytes(self) -> bytes:
        """As `AngleField` reads it."""
        arrays: dict[str, Any] = {}
        for number, layer in enumerate(each for each in self.modules() if isinstance(each, nn.Linear)):
            arrays[f"matrix{number}"] = layer.weight.half().numpy(force=True)
            arrays[f"bias{number}"] = layer.bias.numpy(force=True)
        np.savez(stored := io.BytesIO(), **arrays)
        return stored.getvalue()


class FieldNet(nn.Module):
    """A frozen PFF-Net and the head that is trained on its pooled vectors."""

    def __init__(self, config: FieldConfig, trunk: PffNet) -> None:
        super().__init__()
        self.config = config
        self.trunk = trunk.requires_grad_(False)
        self.head = FieldHead()

    def forward(self, pooled: Tensor, directions: Tensor) -> tuple[Tensor]:
        return (self.head(pooled, directions),)


class FieldTask(PffTask):
    validation_samples = 4
    builds_on = "pff"
    fitted_files = (FIELD,)

    def network(self, config: dict[str, Any]) -> nn.Module:
        trunk: Any = super().network(_of_trunk(config))
        return FieldNet(FieldConfig(**config), trunk)

    def inherit(self, network: Any, start: nn.Module) -> None:
        super().inherit(network.trunk, start)

    def patch_points(self, recipe: Recipe) -> int:
        return FieldConfig(**recipe.network).patch_points

    def samples(self, cloud: Cloud, count: int, rng: np.random.Generator, recipe: Recipe, step: int | None) -> Samples:
        patches = count if step is None else -(-count // FieldConfig(**recipe.network).reuse)
        return super().samples(cloud, patches, rng, recipe, step)

    @torch.no_grad()
    def encode(self, network: Any, samples: Samples, count: int, rng: np.random.Generator, device: str) -> Samples:
        """Run the trunk once for each patch, and repeat the results with fresh candidates."""
        points, graph = (each.to(device) for each in super().inputs(samples))
        size = max(1, _POINTS_AT_ONCE // points.shape[1]) if device == "cpu" else 64
        with mixed_precision(device):
            parts = [network.trunk.eval()(*part) for part in zip(points.split(size), graph.split(size), strict=True)]
        rows = torch.arange(count) % len(points)
        direct, pooled = (torch.cat([part[place] for part in parts]).cpu()[rows] for place in (0, -1))
        # Candidates crowd where the search ends. Crowding them about the truth instead would give the answer away.
        shape = (count, network.config.candidates)
        (low, high) = np.log(_SPREADS)
        offsets = rng.standard_normal((*shape, 3)) * np.exp(rng.uniform(low, high, (*shape, 1)))
        directions = functional.normalize(direct, dim=1)[:, None] + torch.from_numpy(offsets).float()
        return {
            "pooled": pooled,
            "directions": functional.normalize(directions, dim=2),
            "direct": direct,
            "truth": samples["truth"][rows],
        }

    def inputs(self, batch: Samples) -> tuple[Tensor, ...]:
        return batch["pooled"], batch["directions"]

    def loss(self, network: Any, outputs: tuple[Tensor, ...], batch: Samples) -> Tensor:
        """The paper adds the loss of τ, which is the frozen trunk's."""
        truth = batch["truth"][:, None]
        return 0.5 * ((outputs[0] - angle_between(batch["directions"], truth)).abs() * truth.any(2)).mean()

    def validate(self, network: Any, clouds: HeldOut, device: str) -> tuple[dict[str, float], dict[str, Any]]:
        """The RMSE in degrees of the direct prediction, and of the patch's own plane once it is refined."""
        pooled, direct, truth = (
            torch.cat([samples[name][samples["truth"].any(1)] for _, samples in clouds]).numpy()
            for name in ("pooled", "direct", "truth")
        )
        if not len(truth):
            raise InputError("no point of the held-out clouds has a normal to validate against")
        planes = np.broadcast_to(np.eye(3, dtype=np.float32)[2], truth.shape)
        with one_blas_thread():
            refined = AngleField(network.head.to_bytes()).search(pooled, planes)
        normals = {"direct": direct, "refined": refined}
        return {name: float(np.mean(angles_in_degrees(each, truth) ** 2) ** 0.5) for name, each in normals.items()}, {}

    def fit(self, network: Any, source: Source, recipe: Recipe, device: str) -> tuple[dict[str, bytes], dict[str, Any]]:
        return {FIELD: network.head.to_bytes()}, {}


def _of_trunk(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name in PffConfig.__dataclass_fields__}
