"""A torch network as an engine's back end, on the CPU."""

from collections.abc import Sequence

import torch
from torch import nn

from runtime.compute.arrays import Array


class TorchBackend:
    name = "torch"

    def __init__(self, network: nn.Module) -> None:
        self._network = network.eval()

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        with torch.no_grad():
            return [each.contiguous().numpy() for each in self._network(*map(torch.from_numpy, inputs))]
