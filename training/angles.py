"""The unoriented angle between normals, which every loss and score is built on."""

import torch
from torch import Tensor


def angle_between(predicted: Tensor, truth: Tensor) -> Tensor:
    """In radians, from 0 to a right angle, along the last axis. The small constant keeps the gradient finite at 0."""
    predicted = torch.nn.functional.normalize(predicted.float(), dim=-1)
    sine = (torch.linalg.cross(predicted, truth).square().sum(-1) + 1e-7).sqrt()
    return torch.atan2(sine, (predicted * truth).sum(-1).abs())
