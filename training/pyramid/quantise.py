"""Turns a trained network into the 8-bit one that x86 processors run, by measuring each channel's range on samples."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runtime.compute.byte_lanes import MOST_IN_A_PAIR
from runtime.engines.pyramid.fits import NEIGHBOURS
from runtime.engines.pyramid.levels import LEVELS
from runtime.engines.pyramid.quantised import (
    IN_A_WORD,
    LOG_ERROR,
    NUDGE,
    OUTPUTS_AT_ONCE,
    Layer,
    Network,
    Scaling,
    stored_arrays,
)
from runtime.engines.pyramid.tokens import SUMMARY_FEATURES
from training.pyramid.network import LOG_ERROR_OFFSET, NUDGE_GAIN, TRUST_GAIN, PyramidConfig, PyramidNet

_STEPS = 255
_HEADROOM = 1.05
_LEAST_RANGE = 1e-3


class _Channels(NamedTuple):
    """A byte stands for `low + byte * step`."""

    low: Tensor
    step: Tensor
    mean: Tensor

    def part(self, span: slice) -> "_Channels":
        return _Channels(*(each[span] for each in self))

    def scaling(self, unit: Tensor | float = 1.0) -> Scaling:
        """To bytes, from values that count in `unit`."""
        return Scaling((unit / self.step).numpy(), (-self.low / self.step).numpy())


def can_be_quantised(config: PyramidConfig) -> bool:
    return config.evidence and config.width % OUTPUTS_AT_ONCE == 0 and config.hidden % OUTPUTS_AT_ONCE == 0


@torch.no_grad()
def quantised(network: PyramidNet, batches: Iterable[Sequence[Tensor]]) -> bytes:
    """The file, for a network on the CPU. The batches are its inputs, and should hold every kind of cloud."""
    seen = _inputs_of_layers(network, batches)
    channels = LEVELS * network.config.width
    hidden = network.config.hidden
    embedded_means = seen["context"].part(slice(channels))
    summary = seen["context"].part(slice(channels, channels + SUMMARY_FEATURES))
    readings = seen["context"].part(slice(channels + SUMMARY_FEATURES, None))
    context = seen["weigh"].part(slice(hidden))
    informed_means = seen["weigh"].part(slice(hidden, None))
    embedded = seen["mix"]
    informed = seen["trust"]
    ballots = seen["weigh_ballots"]
    weighed = seen["head.1"]
    reconsidered = seen["head.3"]

    def weights_of(name: str) -> tuple[Tensor, Tensor]:
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Conv2d)
        return layer.weight.flatten(1), torch.zeros(layer.out_channels) if layer.bias is None else layer.bias

    weigh, weigh_bias = weights_of("weigh")
    weigh = torch.cat([weigh, weights_of("weigh_ballots")[0]], 1)
    weigh_inputs = _Channels(*map(torch.cat, zip(seen["weigh"], ballots, strict=True)))
    decide, decide_bias = (each.clone() for each in weights_of("head.3"))
    decide[NUDGE:LOG_ERROR] *= NUDGE_GAIN
    decide_bias[NUDGE:LOG_ERROR] *= NUDGE_GAIN
    decide_bias[LOG_ERROR] += LOG_ERROR_OFFSET

    parts = Network(
        embed=_layer(*weights_of("embed"), seen["embed"], embedded.step),
        interpret=_layer(*weights_of("interpret"), summary, readings.step),
        context=_layer(*weights_of("context"), seen["context"], context.step),
        advise=_layer(*weights_of("advise"), context, informed.step),
        mix=_layer(*weights_of("mix"), embedded, informed.step),
        trust=_layer(*weights_of("trust"), informed, 1 / TRUST_GAIN),
        weigh=_layer(weigh, weigh_bias, weigh_inputs, weighed.step),
        reconsider=_layer(*weights_of("head.1"), weighed, reconsidered.step),
        decide=_layer(decide, decide_bias, reconsidered, 1.0),
        tokens=seen["embed"].scaling(),
        summary=summary.scaling(),
        embedded_sums=embedded_means.scaling(embedded.step / NEIGHBOURS),
        informed_sums=informed_means.scaling(informed.step / NEIGHBOURS),
        ballots=ballots.scaling(2.0),  # the network doubles them
    )
    arrays: dict[str, Any] = stored_arrays(parts)
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def _inputs_of_layers(network: PyramidNet, batches: Iterable[Sequence[Tensor]]) -> dict[str, _Channels]:
    """By the layers' names. A range begins at 0 unless the channel was seen below it."""
    names: dict[nn.Module, str] = {each: name for name, each in network.named_modules() if isinstance(each, nn.Conv2d)}
    figures: dict[str, list[Tensor]] = {name: [] for name in names.values()}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        axes = 0, 2, 3
        figures[names[layer]].append(torch.stack([inputs[0].amin(axes), inputs[0].amax(axes), inputs[0].mean(axes)]))

    hooks = [layer.register_forward_pre_hook(note) for layer in names]
    for inputs in batches:
        network(*inputs)
    for hook in hooks:
        hook.remove()

    def channels(by_batch: list[Tensor]) -> _Channels:
        lows, highs, means = torch.stack(by_batch, 1)
        low = _HEADROOM * lows.amin(0).clamp(max=0)
        high = _HEADROOM * highs.amax(0).clamp(min=_LEAST_RANGE)
        return _Channels(low, (high - low) / _STEPS, means.mean(0))

    return {name: channels(each) for name, each in figures.items()}


def _layer(weights: Tensor, bias: Tensor, inputs: _Channels, output_step: Tensor | float) -> Layer:
    """With fewer weights for an output than there are inputs, the layer is grouped by level."""
    outputs, count = weights.shape
    groups = len(inputs.step) // count
    low, step, mean = (each.reshape(groups, count).repeat_interleave(outputs // groups, 0) for each in inputs)
    for_bytes = weights * step
    pairs = for_bytes.reshape(outputs, -1, 2).sum(2)
    # Rounding may add 1 to a pair.
    unit = torch.cat([for_bytes, pairs], 1).abs().amax(1).clamp(min=1e-12) / (MOST_IN_A_PAIR - 1)
    whole = (for_bytes / unit[:, None]).round()
    # The offset also takes up what rounding the weights does to the mean input.
    offsets = bias + (weights * mean).sum(1) - unit * (whole * (mean - low) / step).sum(1)

    spare = -outputs % OUTPUTS_AT_ONCE
    words = np.pad(whole.numpy(), ((0, spare), (0, 0))).astype(np.int8, order="C").view(np.int32)
    words = words.reshape(-1, OUTPUTS_AT_ONCE, count // IN_A_WORD).transpose(0, 2, 1)
    scaling = Scaling(*(np.pad((each / output_step).numpy(), (0, spare)) for each in (unit, offsets)))
    return Layer(np.ascontiguousarray(words), scaling)
