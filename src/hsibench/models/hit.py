"""HiT, the hyperspectral image transformer: Yang et al., IEEE TGRS 60, 2022.

Reference: xiachangxue/DeepHyperX at e7e83b587d59.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import ChannelsLastSequential
from hsibench.nn.drop import DropPath, compute_drop_path_rates
from hsibench.nn.linear import Linear, create_normal_linear
from hsibench.nn.norm import LayerNorm

BANKS = 4
TEMPERATURE = 4


class DynamicConv(nn.Module):
    """A 3x3x3 convolution of band-gated input, by a blend of kernels that each sample chooses."""

    def __init__(self, channels: int, width: int, stride: tuple[int, int, int]) -> None:
        super().__init__()
        self.stride = stride
        self.banks = nn.Parameter(torch.randn(BANKS, width, channels, 3, 3, 3))
        self.choose = nn.Sequential(
            Linear(channels, 4 * channels + 1, bias=False),
            nn.ReLU(),
            Linear(4 * channels + 1, BANKS, bias=False),
        )
        last = nn.Conv1d(4 * channels, channels, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.gate = nn.Sequential(
            nn.Conv1d(channels, 4 * channels, 3, padding=1),
            nn.BatchNorm1d(4 * channels),
            nn.ReLU(),
            last,
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        spectra = x.mean((3, 4))
        blend = (self.choose(spectra.mean(2)) / TEMPERATURE).softmax(-1)
        x = x * self.gate(spectra)[..., None, None]
        kernels = (blend @ self.banks.flatten(1)).view(-1, *self.banks.shape[2:])
        # The batch becomes the groups of one convolution.
        y = F.conv3d(x.flatten(0, 1)[None], kernels, None, self.stride, padding=1, groups=len(x))
        return y[0].unflatten(0, (len(x), -1))


class ConvPermutator(nn.Module):
    """Blends convolutions along rows, columns and channels, by weights drawn from their means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.along_row, self.along_column = (
            ChannelsLastSequential(
                nn.Conv2d(width, width, size, padding=padding, groups=width, bias=False)
            )
            for size, padding in (((1, 3), (0, 1)), ((3, 1), (1, 0)))
        )
        self.along_channels = Linear(width, width, bias=False)
        self.score = _create_mlp(width, width // 4, 3 * width)
        self.out = create_normal_linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        row, column, channel = self.along_row(x), self.along_column(x), self.along_channels(x)
        scores = self.score((row + column + channel).mean((1, 2), keepdim=True))
        a, b, c = scores.unflatten(-1, (-1, 3)).movedim(-1, 0).softmax(0).to(row.dtype).unbind()
        y = (a * row).addcmul(b, column).addcmul(c, channel)
        # The authors refill the channels-first map as a channels-last one without transposing,
        # which scrambles channels with positions. Their results rest on it, so it stays.
        pixels = y.flatten(1).unflatten(1, (-1, y.shape[-1]))  # makes y's gradient contiguous
        return self.out(pixels.transpose(1, 2).reshape(x.shape))


class Block(nn.Module):
    """A pre-norm block whose token mixer is the Conv-Permutator."""

    def __init__(self, width: int, drop_rate: float) -> None:
        super().__init__()
        self.mix = nn.Sequential(LayerNorm(width), ConvPermutator(width))
        self.mlp = nn.Sequential(LayerNorm(width), _create_mlp(width, 3 * width, width))
        self.drop = DropPath(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop.residual(self.drop.residual(x, self.mix), self.mlp)


class HiT(nn.Module):
    """A dynamic 3-D stem, blocks as wide as its output, then blocks on a map of half the side."""

    def __init__(
        self,
        bands: int,
        classes: int,
        *,
        early_depth: int,
        late_depth: int,
        late_width: int,
        drop_path: float,
    ) -> None:
        super().__init__()
        width = 8 * math.ceil(bands / 4)
        rates = compute_drop_path_rates(drop_path, early_depth + late_depth)
        self.stem = nn.Sequential(DynamicConv(1, 4, (2, 2, 2)), DynamicConv(4, 8, (2, 1, 1)))
        self.layers = nn.Sequential(
            *(Block(width, rate) for rate in rates[:early_depth]),
            ChannelsLastSequential(nn.Conv2d(width, late_width, 2, stride=2)),
            *(Block(late_width, rate) for rate in rates[early_depth:]),
            LayerNorm(late_width),
        )
        self.head = create_normal_linear(late_width, classes)

    def features(self, x: Tensor) -> Tensor:
        x = rearrange(self.stem(x[:, None]), "n k b r c -> n r c (k b)")
        return self.layers(x.contiguous()).mean((1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def _create_mlp(channels: int, hidden: int, width: int) -> nn.Module:
    return nn.Sequential(
        create_normal_linear(channels, hidden), nn.GELU(), create_normal_linear(hidden, width)
    )
