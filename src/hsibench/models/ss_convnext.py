"""SS-ConvNeXt, the spatial-spectral ConvNeXt: Zhu et al., IEEE JSTARS, 2023.

Reference: ZHUYMGeo/SS-ConvNeXt at 35c4aa598f22.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import ChannelsLastSequential
from hsibench.nn.drop import DropPath, compute_drop_path_rates
from hsibench.nn.linear import Linear, create_normal_linear
from hsibench.nn.norm import LayerNorm

EPS = 1e-6
SPATIAL_STAGES = 2


class Block(nn.Module):
    """x + scale ⊙ MLP(LN(mix(x))), where mix is depthwise 3x3 if `spatial`, else dense 1x1."""

    def __init__(self, width: int, spatial: bool, drop_rate: float) -> None:
        super().__init__()
        self.mix = _create_depthwise(width) if spatial else _create_pointwise(width, width)
        self.norm = LayerNorm(width, EPS)
        self.expand = create_normal_linear(width, 4 * width)
        self.reduce = create_normal_linear(4 * width, width)
        self.scale = nn.Parameter(torch.full((width,), 1e-6))
        self.drop = DropPath(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        # fp32: while the scale is small, a bf16 sum would round the whole branch away.
        return self.drop.residual(x.float(), self._compute_branch)

    def _compute_branch(self, x: Tensor) -> Tensor:
        return self.reduce(F.gelu(self.expand(self.norm(self.mix(x))))) * self.scale


class SSConvNeXt(nn.Module):
    """Two stages of spatial blocks, then stages of spectral ones, all at the size of the patch."""

    def __init__(
        self, bands: int, classes: int, *, widths: list[int], depths: list[int], drop_path: float
    ) -> None:
        super().__init__()
        rates = iter(compute_drop_path_rates(drop_path, sum(depths)))
        self.layers = nn.Sequential()
        channels = bands
        for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            if index % 2 == 0:
                entry = [
                    _create_pointwise(channels, width, bias=False),
                    LayerNorm(width, EPS),
                    nn.GELU(),
                ]
            else:
                entry = [LayerNorm(channels, EPS), _create_pointwise(channels, width)]
            self.layers.extend(entry)
            self.layers.extend(
                Block(width, index < SPATIAL_STAGES, next(rates)) for _ in range(depth)
            )
            channels = width
        self.layers.extend([LayerNorm(channels, EPS), nn.GELU()])
        self.head = create_normal_linear(channels, classes)

    def features(self, x: Tensor) -> Tensor:
        return self.layers(x.movedim(1, -1)).mean((1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def _create_pointwise(channels: int, width: int, bias: bool = True) -> nn.Module:
    layer = Linear(channels, width, bias)
    nn.init.normal_(layer.weight, std=math.sqrt(2 / width))
    return layer


def _create_depthwise(width: int) -> nn.Module:
    layer = nn.Conv2d(width, width, 3, padding=1, groups=width)
    nn.init.normal_(layer.weight, std=math.sqrt(2 / (9 * width)))
    return ChannelsLastSequential(layer)
