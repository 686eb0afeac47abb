"""GAHT, the group-aware hierarchical transformer: Mei et al., IEEE TGRS 60, 2022.

Reference: MeiShaohui/Group-Aware-Hierarchical-Transformer at d9340ded8fca.
"""

import math

from torch import Tensor, nn

from hsibench.nn.attention import Attention, Block
from hsibench.nn.conv2d import ChannelsLastSequential, repeat_last_band
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm

HEAD_WIDTH = 32


class Stage(nn.Module):
    """A grouped convolution, then transformer blocks whose tokens are the pixels."""

    def __init__(self, channels: int, width: int, depth: int, groups: int) -> None:
        super().__init__()
        self.embed = ChannelsLastSequential(
            nn.Conv2d(channels, width, 3, padding=1, groups=groups),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        self.blocks = nn.Sequential()
        for _ in range(depth):
            # The authors leave the scores unscaled.
            attention = Attention(width, width // HEAD_WIDTH, HEAD_WIDTH, qkv_bias=True, scale=1.0)
            self.blocks.append(Block(width, attention, width))
        self.norm = LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        return self.norm(self.blocks(x.flatten(1, 2))).view(x.shape)


class GAHT(nn.Module):
    """Stages that narrow the channels and keep the size of the patch."""

    def __init__(
        self, bands: int, classes: int, *, groups: int, widths: list[int], depths: list[int]
    ) -> None:
        super().__init__()
        self.groups = groups
        self.stages = nn.Sequential()
        channels = groups * math.ceil(bands / groups)
        for width, depth in zip(widths, depths, strict=True):
            self.stages.append(Stage(channels, width, depth, groups))
            channels = width
        self.head = Linear(channels, classes)

    def features(self, x: Tensor) -> Tensor:
        return self.stages(repeat_last_band(x.movedim(1, -1), self.groups)).mean((1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
