"""The network of the `pyramid` engines."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.engines.pyramid.fits import NEIGHBOURS
from runtime.engines.pyramid.levels import LEVELS
from runtime.engines.pyramid.tokens import BALLOTS, FEATURES, SUMMARY_FEATURES, VOTE_FEATURES

TRUST_GAIN = 4
NUDGE_GAIN = 0.25
LOG_ERROR_OFFSET = -2
# The head's outputs: a nudge to the normal, the logarithm of its expected error, and each ballot's share.
_NUDGE = slice(0, 3)
_LOG_ERROR = 3
_SHARES = slice(4, 4 + BALLOTS)
_READINGS = 32  # channels that are drawn from the summary alone, such as the kind of instrument


@dataclass(frozen=True)
class PyramidConfig:
    width: int = 32
    """Channels of a token."""
    hidden: int = 192
    """Channels of a point."""
    evidence: bool = False
    """Whether it reads the evidence of the wider surroundings. Checkpoints of 0.2.0 do not."""
    views: int = 1
    """Over how many differently merged pyramids the engine averages. Training sees one."""

    @property
    def summary_features(self) -> int:
        return SUMMARY_FEATURES if self.evidence else FEATURES

    @property
    def summary_channels(self) -> int:
        return SUMMARY_FEATURES + _READINGS if self.evidence else FEATURES


def _pointwise(inputs: int, outputs: int, *, per_level: bool = False, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, groups=LEVELS if per_level else 1, bias=bias)


# These two give the same sums either way. Training is twice as fast with the channels innermost in every gradient,
# while ONNX Runtime fuses only pooling and resizing with its convolutions.
def _pooled(tokens: Tensor) -> Tensor:
    if tokens.requires_grad:
        return (tokens.permute(0, 2, 3, 1).sum(1, keepdim=True).contiguous() / NEIGHBOURS).permute(0, 3, 1, 2)
    return functional.avg_pool2d(tokens, (NEIGHBOURS, 1))


def _plus_row(tokens: Tensor, row: Tensor) -> Tensor:
    if tokens.requires_grad:
        return (tokens.permute(0, 2, 3, 1) + row.permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)
    return tokens + functional.interpolate(row, scale_factor=(NEIGHBOURS, 1))


class PyramidNet(nn.Module):
    """Pools each level, tells every token what all the levels saw, then lets the nodes vote with their normals.

    Takes the tokens and summary of the engine's `Patches`. Returns (B, 3) normals in the points' frames,
    not of unit length, and their (B,) expected errors in radians.
    """

    def __init__(self, config: PyramidConfig) -> None:
        super().__init__()
        self.config = config
        channels = LEVELS * config.width
        hidden = config.hidden
        self.embed = _pointwise(LEVELS * FEATURES, channels, per_level=True)
        self.interpret = _pointwise(SUMMARY_FEATURES, _READINGS) if config.evidence else None
        self.context = _pointwise(channels + config.summary_channels, hidden)
        self.advise = _pointwise(hidden, channels)
        self.mix = _pointwise(channels, channels, per_level=True, bias=False)
        self.trust = _pointwise(channels, BALLOTS, bias=False)
        self.weigh = _pointwise(hidden + channels, hidden)
        self.weigh_ballots = _pointwise(VOTE_FEATURES * BALLOTS, hidden, bias=False)
        self.head = nn.Sequential(nn.ReLU(), _pointwise(hidden, hidden), nn.ReLU(), _pointwise(hidden, _SHARES.stop))

    def forward(self, tokens: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        if summary.shape[1] > self.config.summary_features:
            summary = summary[:, : self.config.summary_features]
        embedded = self.embed(tokens).relu()
        known = [_pooled(embedded), summary.to(embedded)]
        if self.interpret:
            known.append(self.interpret(summary).relu())
        context = self.context(torch.cat(known, 1)).relu()
        informed = _plus_row(self.mix(embedded), self.advise(context)).relu()
        ballots = self._ballots(tokens, informed)

        weighed = self.weigh(torch.cat([context, _pooled(informed)], 1))
        weighed = weighed + self.weigh_ballots(2 * ballots.reshape(1, VOTE_FEATURES * BALLOTS, 1, -1))
        out = self.head(weighed).float()[0, :, 0]
        ballot_normals = ballots.reshape(BALLOTS, VOTE_FEATURES, -1)[:, :3]
        normal = (out[_SHARES].softmax(0)[:, None] * ballot_normals).sum(0) + NUDGE_GAIN * out[_NUDGE]
        return normal.T, (out[_LOG_ERROR] + LOG_ERROR_OFFSET).exp()

    def _ballots(self, tokens: Tensor, informed: Tensor) -> Tensor:
        """(LEVELS, 2, VOTE_FEATURES, 1, B): the mean of each level's votes of either kind, weighted by trust."""
        by_ballot = LEVELS, 2, -1, NEIGHBOURS, tokens.shape[3]
        trust = (TRUST_GAIN * self.trust(informed).float()).clamp(-30, 30).exp().reshape(by_ballot).contiguous()
        votes = tokens.reshape(LEVELS, FEATURES, NEIGHBOURS, -1)[:, : 2 * VOTE_FEATURES].reshape(by_ballot).contiguous()
        with torch.autocast(tokens.device.type, enabled=False):
            over_nodes = trust.new_ones(1, NEIGHBOURS)
            return (over_nodes @ (trust * votes)) / (over_nodes @ trust)

    @torch.no_grad()
    def grow_from(self, smaller: "PyramidNet") -> None:
        """Start with the answers of a network that is no larger in any way.

        New channels keep their random weights, but none of the old channels listens to them yet.
        """
        old = smaller.config
        new = self.config
        if old.width > new.width or old.hidden > new.hidden or old.summary_features > new.summary_features:
            raise RuntimeError(f"{old} does not fit into {new}")
        in_level = torch.arange(old.width)
        channels = (torch.arange(LEVELS)[:, None] * new.width + in_level).flatten()
        hidden = torch.arange(old.hidden)
        summary = torch.arange(old.summary_channels)
        # Where each layer's old outputs and inputs now lie.
        kept = {
            "embed": (channels, torch.arange(FEATURES)),
            "context": (hidden, torch.cat([channels, LEVELS * new.width + summary])),
            "advise": (channels, hidden),
            "mix": (channels, in_level),
            "trust": (torch.arange(BALLOTS), channels),
            "weigh": (hidden, torch.cat([hidden, new.hidden + channels])),
            "weigh_ballots": (hidden, torch.arange(VOTE_FEATURES * BALLOTS)),
            "head.1": (hidden, hidden),
            "head.3": (torch.arange(_SHARES.stop), hidden),
        }
        if smaller.interpret:
            kept["interpret"] = (torch.arange(_READINGS), torch.arange(SUMMARY_FEATURES))
        for name, (outputs, inputs) in kept.items():
            source = dict(smaller.get_submodule(name).named_parameters())
            target = dict(self.get_submodule(name).named_parameters())
            target["weight"][outputs] = 0
            target["weight"][outputs[:, None], inputs] = source["weight"]
            if "bias" in source:
                target["bias"][outputs] = source["bias"]
