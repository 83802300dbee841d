"""What the normal networks share: the angle that they are judged by, and their validation."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibration.normal_error import ErrorCurve
from runtime.errors import InputError
from training.optimiser import mixed_precision
from training.task import HeldOut, Task

_RANDOM_ANGLE = 1.0  # the mean error, in radians, of a guess: what a point on no surface is taught to report


def angle_between(predicted: Tensor, truth: Tensor) -> Tensor:
    """In radians, from 0 to a right angle, along the last axis. The small constant keeps the gradient finite at 0."""
    predicted = torch.nn.functional.normalize(predicted.float(), dim=-1)
    sine = (torch.linalg.cross(predicted, truth).square().sum(-1) + 1e-7).sqrt()
    return torch.atan2(sine, (predicted * truth).sum(-1).abs())


def true_angles(predicted: Tensor, truth: Tensor) -> Tensor:
    """As `angle_between`, but with a finite gradient where the truth is zero. Those angles mean nothing."""
    return angle_between(predicted, torch.where(truth.any(-1, keepdim=True), truth, 1.0))


def error_loss(expected: Tensor, angle: Tensor, on_surface: Tensor) -> Tensor:
    """The deviance of an exponential distribution is least when it predicts the mean."""
    actual = torch.where(on_surface, angle.detach() + 0.002, _RANDOM_ANGLE)
    return 0.004 * (actual / expected + expected.log())


class NormalTask(Task):
    """Samples hold `truth`, the true normal in their frame or zero. A network gives a normal, then its raw error."""

    share_of_error_left = 1.0
    """Of the network's, in its engine."""

    def validate(self, network: nn.Module, clouds: HeldOut, device: str) -> tuple[dict[str, float], dict[str, Any]]:
        """The mean of the clouds' RMSE in degrees for each category, and the curve from raw error to degrees."""
        rmses = defaultdict(list)
        raw_errors = []
        angles = []
        for category, samples in clouds:
            batch = {name: values.to(device) for name, values in samples.items()}
            labelled = batch["truth"].any(1)
            if not labelled.any():
                continue
            with mixed_precision(device):
                normal, raw_error, *_ = network(*self.inputs(batch))
            raw_errors.append(raw_error[labelled].cpu().numpy())
            degrees = angle_between(normal, batch["truth"])[labelled].rad2deg().cpu().numpy()
            rmses[category].append(np.sqrt(np.mean(degrees**2)))
            angles.append(self.share_of_error_left * degrees)
        if not rmses:
            raise InputError("no point of the held-out clouds has a normal to validate against")
        curve = ErrorCurve.fit(np.concatenate(raw_errors), np.concatenate(angles))
        return {category: float(np.mean(rmses[category])) for category in sorted(rmses)}, {"error": curve.record()}
