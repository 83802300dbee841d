"""What runs a graph."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from runtime.errors import EngineError
from runtime.folder import GRAPH, EngineFolder

DEVICES = ("auto", "cpu", "cuda")


class Backend(Protocol):
    def __call__(self, *inputs: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Run one batch. Several threads may call this at once."""


class OnnxCpu:
    """One thread for each call: the callers' threads each take a batch from search to result while it is in cache."""

    def __init__(self, graph: bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the call below covers an earlier import
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._names = [each.name for each in self._session.get_inputs()]

    def __call__(self, *inputs: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))


def choose_device(device: str) -> str:
    if device not in DEVICES:
        raise EngineError(f"there is no device {device!r}; choose from {', '.join(DEVICES)}")
    if device == "cuda":
        raise EngineError("device 'cuda' cannot be had: this release runs its engines on the CPU only")
    return "cpu"


def open_backend(folder: EngineFolder) -> Backend:
    return OnnxCpu(folder.read(GRAPH))
