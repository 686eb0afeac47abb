"""3D-CNN, a plain 3-D convolutional network.

Yang et al., "Synergistic 2D/3D Convolutional Neural Network for Hyperspectral Image
Classification", 2020.
Follows `conv3d` of github.com/xiachangxue/DeepHyperX at e7e83b587d59.
"""

import math
from itertools import pairwise

from torch import Tensor, nn

from hsibench.nn.conv3d import SpectralConv3d, as_volume, flatten_volume
from hsibench.nn.norm import VolumeNorm


class CNN3D(nn.Module):
    """Stages of two 3x3x3 convolutions, of which the second halves the bands and stays linear."""

    def __init__(self, bands: int, classes: int, patch: int, *, widths: list[int]) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for inputs, width in pairwise([1, *widths]):
            if self.body:
                self.body.append(_create_conv(inputs, inputs, band_stride=2))
            self.body.extend(
                [_create_conv(inputs, width, band_stride=1), VolumeNorm(width), nn.ReLU()]
            )
        self.last = _create_conv(widths[-1], widths[-1], band_stride=2)
        self.head = nn.Linear(widths[-1] * math.ceil(bands / 2 ** len(widths)) * patch**2, classes)

    def features(self, x: Tensor) -> Tensor:
        return flatten_volume(self.last(self.body(as_volume(x))))

    def forward(self, x: Tensor) -> Tensor:
        return self.last.forward_with_head(self.body(as_volume(x)), self.head)


def _create_conv(inputs: int, outputs: int, band_stride: int) -> SpectralConv3d:
    return SpectralConv3d(inputs, outputs, (3, 3, 3), padding=(1, 1, 1), band_stride=band_stride)
