"""The network itself as a back end: the reference that exported graphs are measured against."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn


class TorchBackend:
    def __init__(self, network: nn.Module) -> None:
        self._network = network.eval()

    def __call__(self, *inputs: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with torch.no_grad():
            return [each.numpy() for each in self._network(*map(torch.from_numpy, inputs))]
