"""DCTN, the dual-branch convolutional transformer network: Zhou et al., IEEE TGRS 62, 2024.

Reference: AllFever/DeepHyperX-DCTN at 8b63316dee79.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import ChannelsLastSequential, Conv2d, repeat_last_band
from hsibench.nn.conv3d import SpectralConv3d, as_volume
from hsibench.nn.drop import DropPath, compute_drop_path_rates
from hsibench.nn.linear import Linear, create_normal_linear, linear
from hsibench.nn.norm import BatchNorm, LayerNorm
from hsibench.nn.reference import is_reference_mode


class PooledConv3d(nn.Conv3d):
    """A convolution of (batch, channels, rows, columns, bands), then adaptive pooling of bands.

    It pads rows and columns to keep their size, and does not pad bands. Both steps are linear,
    so the optimized implementation pools first: for each bin and each band tap it averages the
    input over the bin's range shifted by the tap, which leaves one 2-D convolution for each bin.
    """

    averages: Tensor

    def __init__(
        self, channels: int, width: int, taps: int, side: int, bands: int, bins: int
    ) -> None:
        super().__init__(channels, width, (side, side, taps), padding=(side // 2, side // 2, 0))
        self.bins = bins
        self.register_buffer("averages", _build_pooling_matrix(bands, bins, taps), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode():
            return F.adaptive_avg_pool3d(super().forward(x), (None, None, self.bins))
        pooled = linear(rearrange(x, "n k r c b -> n r c k b").contiguous(), self.averages)
        images = rearrange(pooled, "n r c k (m t) -> (n m) r c (k t)", m=self.bins)
        kernels = rearrange(self.weight, "o k r c t -> o (k t) r c")
        y = F.conv2d(images.movedim(-1, 1), kernels, self.bias, padding="same")
        return rearrange(y, "(n m) o r c -> n o r c m", m=self.bins)


def _build_pooling_matrix(bands: int, bins: int, taps: int) -> Tensor:
    """(bins·taps, bands): bin i of Z outputs covers ⌊iZ/bins⌋ to ⌈(i+1)Z/bins⌉ - 1."""
    edges = torch.arange(bins + 1).view(-1, 1, 1) * (bands - taps + 1)
    start, stop = edges[:-1] // bins, (edges[1:] + bins - 1) // bins
    output_band = torch.arange(bands) - torch.arange(taps)[:, None]
    return (((start <= output_band) & (output_band < stop)) / (stop - start)).flatten(0, 1)


class Gate(nn.Module):
    """sigmoid(conv(sigmoid(z))) along z, a learned blend of `sources` profiles."""

    def __init__(self, sources: int) -> None:
        super().__init__()
        self.blend = nn.Parameter(torch.empty(sources).uniform_(-1, 1) / math.sqrt(sources))
        self.conv = nn.Conv1d(1, 1, 3, padding=1)

    def forward(self, *profiles: Tensor) -> Tensor:
        z = (torch.stack(profiles, dim=-1) * self.blend).sum(-1)
        return self.conv(z.sigmoid()[:, None])[:, 0].sigmoid()


class EISA(nn.Module):
    """Gates three projections by row, by column and by channel; each gate sees those before it."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            _create_xavier_linear(width, width, bias=False) for _ in range(3)
        )
        self.row_gate, self.column_gate, self.channel_gate = Gate(1), Gate(2), Gate(3)
        self.from_rows = create_normal_linear(side, width)
        self.from_columns = create_normal_linear(side, width)
        self.merge = _create_xavier_linear(3 * width, width, bias=False)
        self.out = create_normal_linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        f1, f2, f3 = (F.gelu(projection(x)) for projection in self.projections)
        rows, columns, channels = f1.mean(3).mean(2), f2.mean(3).mean(1), f3.mean((1, 2))
        channel_gate = self.channel_gate(self.from_rows(rows), self.from_columns(columns), channels)
        gated = (
            f1 * self.row_gate(rows)[:, :, None, None],
            f2 * self.column_gate(rows, columns)[:, None, :, None],
            f3 * channel_gate[:, None, None],
        )
        return self._project_output(torch.cat(gated, dim=-1))

    def _project_output(self, x: Tensor) -> Tensor:
        # Multiplying the two matrices costs as much as 3·width pixels through the second.
        if is_reference_mode() or x.shape[:-1].numel() <= x.shape[-1]:
            return self.out(self.merge(x))
        return linear(x, self.out.weight @ self.merge.weight, self.out.bias)


class Stem(nn.Module):
    """A weighted sum of a 3-D and a 2-D branch, then a convolution of stride 2."""

    def __init__(self, bands: int, width: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.volume = nn.Sequential(
            # Padded apart: a patch smaller than the kernel would have to run in fp32.
            nn.ZeroPad3d((0, 0, 3, 3, 3, 3)),
            SpectralConv3d(1, 4, (7, 7, 11)),
            PooledConv3d(4, 8, taps=9, side=5, bands=bands - 10, bins=width // 8),
            nn.BatchNorm3d(8),
        )
        channels = groups * math.ceil(bands / groups)
        self.entry = ChannelsLastSequential(
            *_create_conv_norm(channels, width, 1, groups), nn.ReLU(inplace=True)
        )
        self.spatial = ChannelsLastSequential(
            *_create_conv_norm(width, width, 3, groups),
            nn.ReLU(inplace=True),
            *_create_conv_norm(width, width, 5, groups),
        )
        self.shortcut = nn.Sequential(
            _create_xavier_linear(width, width), ChannelsLastSequential(nn.BatchNorm2d(width))
        )
        self.volume_weight = nn.Parameter(torch.ones(()))
        self.plane_weight = nn.Parameter(torch.ones(()))
        self.fuse = ChannelsLastSequential(_create_conv(width, width, 3, stride=2))

    def forward(self, x: Tensor) -> Tensor:
        volume = rearrange(self.volume(as_volume(x)), "n k r c m -> n r c (k m)").contiguous()
        y = self.entry(repeat_last_band(x.movedim(1, -1), self.groups))
        plane = F.relu(self.spatial(y) + self.shortcut(y), inplace=True)
        return self.fuse(self.volume_weight * volume + self.plane_weight * plane)


class Block(nn.Module):
    """EISA and a convolutional MLP. Both shortcuts start from the normalized tensor."""

    def __init__(self, width: int, side: int, drop_rate: float) -> None:
        super().__init__()
        groups = math.gcd(width, 16)  # the authors' 8 at width 440, and 16 at 320 and 512
        self.attention_norm = ChannelsLastSequential(nn.GroupNorm(groups, width))
        self.attention = EISA(width, side)
        self.attention_weight = nn.Parameter(torch.ones(()))
        self.input_weight = nn.Parameter(torch.ones(()))
        self.mlp_norm = ChannelsLastSequential(nn.GroupNorm(groups, width))
        self.mlp = nn.Sequential(
            _create_xavier_linear(width, 3 * width, bias=False),
            nn.GELU(),
            ChannelsLastSequential(
                _create_conv(3 * width, 3 * width, 3, groups=3 * width, bias=False)
            ),
            nn.GELU(),
            _create_xavier_linear(3 * width, width, bias=False),
        )
        self.drop = DropPath(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        x = self.drop.residual(self.attention_norm(x), self._attend)
        return self.drop.residual(self.mlp_norm(x), self.mlp)

    def _attend(self, x: Tensor) -> Tensor:
        return self.attention_weight * self.attention(x) + self.input_weight * x


class DCTN(nn.Module):
    """Convolutional, transformer and shortcut branches, side by side on the stem's output."""

    def __init__(
        self,
        bands: int,
        classes: int,
        patch: int,
        *,
        width: int,
        groups: int,
        early_depth: int,
        late_depth: int,
        late_width: int,
        drop_path: float,
    ) -> None:
        super().__init__()
        side = (patch - 1) // 2
        rates = compute_drop_path_rates(drop_path, early_depth + late_depth)
        self.stem = Stem(bands, width, groups)
        transformer = nn.Sequential(
            *(Block(width, side, rate) for rate in rates[:early_depth]),
            ChannelsLastSequential(_create_conv(width, late_width, 2, stride=2)),
            *(Block(late_width, side // 2, rate) for rate in rates[early_depth:]),
        )
        shortcut = ChannelsLastSequential(_create_conv(width, late_width, 2, stride=2))
        self.branches = nn.ModuleList(
            [_create_conv_branch(width, late_width), transformer, shortcut]
        )
        self.merge = _create_xavier_linear(3 * late_width, late_width)
        self.norm = LayerNorm(late_width)
        self.head = create_normal_linear(late_width, classes)

    def features(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = torch.cat([branch(x) for branch in self.branches], dim=-1)
        return self.norm(self.merge(x)).mean((1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def _create_conv_branch(channels: int, width: int) -> nn.Module:
    def create_unit(channels: int, width: int, groups: int = 1) -> list[nn.Module]:
        return [*_create_conv_norm(channels, width, 3, groups), nn.GELU()]

    quarter, half = width // 4, width // 2
    return ChannelsLastSequential(
        *create_unit(channels, quarter),
        *create_unit(quarter, quarter, groups=quarter),
        *create_unit(quarter, half),
        nn.MaxPool2d(2),
        *create_unit(half, half),
        *create_unit(half, width),
        *create_unit(width, width, groups=width),
    )


def _create_conv_norm(channels: int, width: int, size: int, groups: int) -> list[nn.Module]:
    return [_create_conv(channels, width, size, groups=groups), BatchNorm(width)]


def _create_conv(
    channels: int, width: int, size: int, stride: int = 1, groups: int = 1, bias: bool = True
) -> nn.Module:
    """With Xavier-uniform weights. It keeps the size at stride 1, and otherwise has no padding."""
    padding = size // 2 if stride == 1 else 0
    layer = Conv2d(channels, width, size, stride, padding, groups=groups, bias=bias)
    nn.init.xavier_uniform_(layer.weight)
    return layer


def _create_xavier_linear(channels: int, width: int, bias: bool = True) -> Linear:
    """A linear layer, or 1x1 convolution, with Xavier-uniform weights."""
    layer = Linear(channels, width, bias)
    nn.init.xavier_uniform_(layer.weight)
    return layer
