"""Scans of a grid, (batch, *sides, channels), along several routes at once.

The cross scan and its block are from Y. Liu et al., "VMamba: Visual State Space Model",
arXiv:2401.10166. Reference: MzeroMiko/VMamba, commit 2ed52ea.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.mamba import EXPANSION
from hsibench.nn.norm import LayerNorm
from hsibench.nn.state_space import CausalConv, StateSpace, step_rank

Order = tuple[int, ...]  # the axes of the grid, the slowest first; the batch is axis 0
BY_ROWS, BY_COLUMNS = (1, 2), (2, 1)
MIN_MIXTURE_WEIGHT = 0.1


class RouteScan(nn.Module):
    """Scans forwards and backwards in each order, and sums the results at their own positions.

    Each route has its own weights, and with `causal_conv` its own convolution before the scan.
    """

    def __init__(
        self, channels: int, rank: int, orders: Sequence[Order], *, causal_conv: bool = False
    ) -> None:
        super().__init__()
        self.orders = tuple(orders)
        routes = 2 * len(orders)
        self.conv = CausalConv(routes * channels) if causal_conv else nn.Identity()
        self.scan = StateSpace(channels, rank, routes)

    def forward(self, x: Tensor) -> Tensor:
        grids = [x.permute(0, *order, -1) for order in self.orders]
        sequences = [grid.flatten(1, -2) for grid in grids]
        routes = [route for sequence in sequences for route in (sequence, sequence.flip(1))]
        scanned = self.scan(self.conv(torch.cat(routes, 2))).chunk(len(routes), 2)
        first, *remaining = (
            (forward + backward.flip(1))
            .view(grid.shape)
            .movedim(tuple(range(1, x.ndim - 1)), order)
            for order, grid, forward, backward in zip(
                self.orders, grids, scanned[::2], scanned[1::2], strict=True
            )
        )
        return sum(remaining, first)


class GatedBlock(nn.Module):
    """VMamba's block around any `core`: expand, depthwise convolution, core, gate, contract.

    The convolution covers the last two sides of the grid.
    """

    def __init__(
        self, width: int, kernel: int, core: nn.Module, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        inner = EXPANSION * width
        self.value = Linear(width, inner, bias=False)
        self.gate = Linear(width, inner, bias=False)
        self.conv = nn.Conv2d(inner, inner, kernel, padding=kernel // 2, groups=inner)
        self.core = core
        self.activation = activation
        self.out = Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value = self.value(x)
        mixed = self.conv(value.flatten(0, -4).movedim(-1, 1)).movedim(1, -1)
        scanned = self.core(F.silu(mixed).reshape(value.shape))
        return self.out(scanned * self.activation(self.gate(x)))


def create_cross_scan_block(
    width: int,
    orders: Sequence[Order],
    kernel: int,
    activation: Callable[[Tensor], Tensor] = F.silu,
) -> GatedBlock:
    """The block whose core is the sum of the routes, then a LayerNorm."""
    inner = EXPANSION * width
    core = nn.Sequential(RouteScan(inner, step_rank(width), orders), LayerNorm(inner))
    return GatedBlock(width, kernel, core, activation)


class JointScan(nn.Module):
    """S2Mamba (doi:10.1109/TGRS.2025.3530993; PURE-melo/S2Mamba, commit 2617842).

    Each pixel takes a learned mixture of a cross scan and a scan along the channels. `dropout`
    is the rate on the output of each.
    """

    def __init__(self, width: int, pixels: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.spatial = create_cross_scan_block(width, [BY_ROWS, BY_COLUMNS], 3, F.gelu)
        self.spectral = GatedBlock(width, 3, _ChannelScan(pixels, step_rank(width)), F.gelu)
        self.shares = nn.Sequential(
            LayerNorm(2 * width),
            Linear(2 * width, 2 * width),
            nn.GELU(),
            Linear(2 * width, 2),
            nn.Softmax(-1),
        )

    def forward(self, x: Tensor) -> Tensor:
        spatial, spectral = self.dropout(self.spatial(x)), self.dropout(self.spectral(x))
        mixture = self.shares(torch.cat([spatial, spectral], -1))
        mixture = torch.where(mixture < MIN_MIXTURE_WEIGHT, 0, mixture)
        return mixture[..., :1] * spatial + mixture[..., 1:] * spectral


class _ChannelScan(nn.Module):
    """Scans forwards and backwards along the channels. Each channel's pixels are a token."""

    def __init__(self, pixels: int, rank: int) -> None:
        super().__init__()
        self.routes = RouteScan(pixels, rank, [(1,)])
        self.norm = LayerNorm(pixels)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(1, 2).transpose(1, 2).contiguous()
        return self.norm(self.routes(tokens)).transpose(1, 2).reshape(x.shape)
