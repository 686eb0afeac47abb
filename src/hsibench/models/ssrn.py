"""SSRN, the spectral-spatial residual network.

Zhong et al., "Spectral-Spatial Residual Network for Hyperspectral Image Classification: A 3-D Deep
Learning Framework", 2018.
Follows the first author's PyTorch version, github.com/zilongzhong/SSTN at 1b377d9c1157.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv3d import SpectralConv3d, as_image, as_volume
from hsibench.nn.norm import BatchNorm, VolumeNorm

TAPS = 7


class SSRN(nn.Module):
    """Residual blocks along the bands of each pixel, then across the pixels."""

    def __init__(self, bands: int, classes: int, *, width: int, blocks: int) -> None:
        super().__init__()
        self.spectral = nn.Sequential(
            SpectralConv3d(1, width, (1, 1, TAPS), band_stride=2, bias=False),
            nn.LeakyReLU(inplace=True),
            *(Residual(_create_spectral_layer, width) for _ in range(blocks)),
        )
        # A 3-D kernel that spans every band is a 2-D one with the bands among its channels.
        depth = (bands - TAPS) // 2 + 1
        self.merge = nn.Sequential(
            nn.Conv2d(width * depth, width, 3, bias=False),
            nn.LeakyReLU(inplace=True),
            BatchNorm(width),
        )
        self.spatial = nn.Sequential(
            *(Residual(_create_spatial_layer, width) for _ in range(blocks))
        )
        for planar in (self.merge, self.spatial):
            planar.to(memory_format=torch.channels_last)
        self.head = nn.Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        return self._pool(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return self.merge(as_image(self.spectral(as_volume(x))))

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._pool(windows))

    def _pool(self, windows: Tensor) -> Tensor:
        return self.spatial(windows).movedim(1, -1).mean((1, 2))


class Residual(nn.Module):
    """LeakyReLU(x + two layers of x)."""

    def __init__(self, layer: Callable[[int], list[nn.Module]], width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layer(width), *layer(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x + self.branch(x), inplace=True)


def _create_spectral_layer(width: int) -> list[nn.Module]:
    conv = SpectralConv3d(width, width, (1, 1, TAPS), padding=(0, 0, TAPS // 2), bias=False)
    return [conv, nn.LeakyReLU(inplace=True), VolumeNorm(width)]


def _create_spatial_layer(width: int) -> list[nn.Module]:
    return [nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(inplace=True), BatchNorm(width)]
