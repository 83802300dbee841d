"""ONNX Runtime on the CPU."""

import os
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from runtime.compute.arrays import Array

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_ONLY_ERRORS = 3


def import_onnxruntime() -> ModuleType:
    """With its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the call below covers an earlier import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnx_session(graph: bytes, provider: str, **provider_options: str) -> "InferenceSession":
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = _ONLY_ERRORS
    return onnxruntime.InferenceSession(graph, options, providers=[(provider, provider_options)])


class TensorNames(NamedTuple):
    """A graph's, in the order in which back ends take and give them."""

    inputs: list[str]
    outputs: list[str]


class OnnxCpu:
    """One thread for each call: the callers' threads each take a batch from search to result while it is in cache."""

    name = "onnxruntime"

    def __init__(self, graph: bytes) -> None:
        self._graph = graph

    @cached_property
    def _session(self) -> "InferenceSession":
        """Made when it is first needed: an engine that has a quicker way never pays for the import."""
        return onnx_session(self._graph, "CPUExecutionProvider")

    @cached_property
    def tensor_names(self) -> TensorNames:
        return TensorNames(
            inputs=[each.name for each in self._session.get_inputs()],
            outputs=[each.name for each in self._session.get_outputs()],
        )

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        return self._session.run(None, dict(zip(self.tensor_names.inputs, inputs, strict=True)))
