"""2D-CNN, a plain 2-D convolutional network.

Yang et al., "Hyperspectral Image Classification With Deep Learning Models", 2018.
Follows `conv2d` of github.com/xiachangxue/DeepHyperX at e7e83b587d59.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from hsibench.nn.conv2d import Conv2d, compute_border_variants, join_border_variants

POOLS = {"average": nn.AvgPool2d, "max": nn.MaxPool2d}


class CNN2D(nn.Module):
    """Three stages of convolution, normalization and pooling, each twice as wide as the last."""

    def __init__(self, bands: int, classes: int, patch: int, *, width: int, pool: str) -> None:
        super().__init__()
        self.first = _create_conv(bands, width)
        self.rest = nn.Sequential(*_create_norm_pool(width, pool))
        for inputs, outputs in pairwise((width, 2 * width, 4 * width)):
            self.rest.extend([_create_conv(inputs, outputs), *_create_norm_pool(outputs, pool)])
        self.rest.append(nn.Flatten())
        self.head = nn.Linear(4 * width * (patch // 8) ** 2, classes)
        self.to(memory_format=torch.channels_last)

    def features(self, x: Tensor) -> Tensor:
        return self.rest(self.first(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return compute_border_variants(self.first, x)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self.rest(join_border_variants(windows)))


def _create_conv(inputs: int, outputs: int) -> nn.Conv2d:
    conv = Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv


def _create_norm_pool(width: int, pool: str) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True), POOLS[pool](2)]
