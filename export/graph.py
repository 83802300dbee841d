"""A torch network as an ONNX graph."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn


def to_onnx(network: nn.Module, example: dict[str, NDArray[Any]], batch_axis: int, outputs: Sequence[str]) -> bytes:
    """The example gives the inputs' names, types and shapes. Its batch must hold at least two samples."""
    inputs = tuple(torch.from_numpy(each) for each in example.values())
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter warns of its own internals
        program = torch.onnx.export(
            network.eval().requires_grad_(False),
            inputs,
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=tuple({batch_axis: "batch"} for _ in inputs),
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: Any = program.model_proto
    # The exporter notes each node's stack trace, and with it the paths of the machine that it ran on.
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    return model.SerializeToString()
