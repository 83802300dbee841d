"""The network itself on a GPU, as the last resort among its back ends."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from runtime.backends.parity import NARROWEST_HALF_LAYER
from runtime.compute.arrays import Array
from runtime.engines.folder import WEIGHTS, EngineFolder
from runtime.errors import EngineError
from training.checkpoint import Checkpoint, load_checkpoint

if TYPE_CHECKING:  # importing it needs numba-cuda
    from runtime.compute.gpu import Gpu

_LAYERS = {nn.functional.linear, nn.functional.conv1d, nn.functional.conv2d}
_PRODUCTS = {torch.matmul, torch.bmm, torch.einsum, Tensor.matmul, Tensor.__matmul__}


def inference_network(checkpoint: Checkpoint) -> nn.Module:
    """The part that an engine's graph holds: UGD's heads serve only in training, and the angle field lies apart."""
    network: Any = checkpoint.network()
    if checkpoint.progress.trunk:
        return network.trunk
    return network.describer if checkpoint.recipe.model in ("ugd", "grade") else network


def run_in_half_precision(network: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    """With fp16 where `export.half` puts it in a graph, and fp32 outputs."""
    device = inputs[0].device.type
    with torch.no_grad(), torch.autocast(device, torch.float16), _OnlyWideLayersInHalf(device):
        return [each.float().contiguous() for each in network(*inputs)]


class _OnlyWideLayersInHalf(TorchFunctionMode):
    """Autocast alone does every product in fp16, in which small attention weights vanish and coordinates blur."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        is_narrow_layer = function in _LAYERS and min(args[1].shape[:2]) < NARROWEST_HALF_LAYER
        if not (is_narrow_layer or function in _PRODUCTS):
            return function(*args, **kwargs)
        with torch.autocast(self._device, enabled=False):
            return function(*(each.float() if isinstance(each, Tensor) else each for each in args), **kwargs)


class TorchCuda:
    """Found through the `plumbscan.backends` entry point."""

    name = "torch-cuda"

    def __init__(self, folder: EngineFolder, gpu: "Gpu") -> None:
        if not torch.cuda.is_available():
            raise EngineError("this build of torch sees no CUDA device")
        folder.read(WEIGHTS)  # to check it against the manifest
        self._network = inference_network(load_checkpoint(folder.path / WEIGHTS)).to(f"cuda:{gpu.ordinal}")
        self._xp = gpu.xp
        self._stream = torch.cuda.ExternalStream(gpu.stream.ptr, gpu.ordinal)

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        with torch.cuda.stream(self._stream):
            outputs = run_in_half_precision(self._network, [torch.from_dlpack(each) for each in inputs])
            return [self._xp.from_dlpack(each) for each in outputs]
