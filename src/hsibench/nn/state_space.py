"""The selective state-space model of Mamba, for several independent groups in one scan.

Sequences are (batch, length, groups * channels), with the groups side by side.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.linear import linear
from hsibench.nn.reference import is_reference_mode
from hsibench.scan import selective_scan

STATE = 16
TAPS = 4
STEP_RANGE = (0.001, 0.1)


def step_rank(width: int) -> int:
    """The rank of the projection to the step Δ, in a block of `width` channels."""
    return math.ceil(width / 16)


class GroupedLinear(nn.Module):
    """One bias-free linear map for each group."""

    def __init__(self, inputs: int, outputs: int, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(groups, outputs, inputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        if self.groups == 1:
            return linear(x, self.weight.squeeze(0))
        if x.is_cpu and not is_reference_mode():
            # Faster there than a batched product, which transposes its operands in memory.
            pairs = zip(x.chunk(self.groups, -1), self.weight, strict=True)
            return torch.cat([linear(part, weight) for part, weight in pairs], -1)
        by_group = x.flatten(0, -2).unflatten(1, (self.groups, -1)).transpose(0, 1)
        y = torch.bmm(by_group, self.weight.transpose(1, 2))
        return y.transpose(0, 1).reshape(*x.shape[:-1], -1)


class CausalConv(nn.Module):
    """A depthwise convolution over each token and the three before it, then SiLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # The sequence runs down an image's rows and is padded by hand: oneDNN's fast weight
        # gradient takes tall kernels, but neither wide ones nor this much padding.
        self.conv = nn.Conv2d(channels, channels, (TAPS, 1), groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        before = x.new_zeros(x.shape[0], TAPS - 1, x.shape[2])
        image = torch.cat([before, x], 1).unsqueeze(2).movedim(-1, 1)
        return F.silu(self.conv(image).movedim(1, -1).squeeze(2))


class StateSpace(nn.Module):
    """Derives the step, B and C from each token, and scans, with a skip and an optional gate.

    Args:
        channels: Of one group.
        rank: Of the map to the step.
        groups: How many models, which share no weight.
        zoh: Whether the input term is the exact zero-order hold, not Mamba's step times B.
    """

    def __init__(self, channels: int, rank: int, groups: int = 1, *, zoh: bool = False) -> None:
        super().__init__()
        self.rank, self.groups, self.zoh = rank, groups, zoh
        self.select = GroupedLinear(channels, rank + 2 * STATE, groups)
        self.step = GroupedLinear(rank, channels, groups)
        total = groups * channels
        step = torch.empty(total).uniform_(*map(math.log, STEP_RANGE)).exp()
        self.step_bias = nn.Parameter(step.expm1().log())  # the inverse of softplus
        self.log_decay = nn.Parameter(torch.arange(1.0, STATE + 1).log().repeat(total, 1))
        self.skip = nn.Parameter(torch.ones(total))

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        selected = self.select(x).unflatten(2, (self.groups, -1))
        low_rank, B, C = selected.split([self.rank, STATE, STATE], -1)
        return selective_scan(
            x,
            self.step(low_rank.flatten(2)),
            -self.log_decay.exp(),
            B,
            C,
            zoh=self.zoh,
            D=self.skip,
            z=gate,
            delta_bias=self.step_bias,
            delta_softplus=True,
        )
