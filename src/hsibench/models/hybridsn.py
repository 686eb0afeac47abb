"""HybridSN, three 3-D convolutions and a 2-D one.

Roy et al., "HybridSN: Exploring 3-D-2-D CNN Feature Hierarchy for Hyperspectral Image
Classification", 2020.
Follows github.com/gokriznastic/HybridSN at 8e9fd37cdcbf.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import Conv2d
from hsibench.nn.conv3d import SpectralConv3d, as_image, as_volume
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear

# What the four unpadded convolutions remove from the bands, and from each side of the patch.
BAND_REDUCTION, SIDE_REDUCTION = 12, 8


class HybridSN(nn.Module):
    """Unpadded convolutions without normalization, then three linear layers."""

    def __init__(self, bands: int, classes: int, patch: int, *, dropout: float) -> None:
        super().__init__()
        self.side = patch - SIDE_REDUCTION
        self.spectral = nn.Sequential(
            SpectralConv3d(1, 8, (3, 3, 7)),
            nn.ReLU(),
            SpectralConv3d(8, 16, (3, 3, 5)),
            nn.ReLU(),
            SpectralConv3d(16, 32, (3, 3, 3)),
            nn.ReLU(inplace=True),
        )
        self.spatial = Conv2d(32 * (bands - BAND_REDUCTION), 64, 3)
        self.spatial.to(memory_format=torch.channels_last)
        self.embed = Linear(64 * self.side**2, 256)
        self.hidden = nn.Sequential(
            nn.ReLU(), Dropout(dropout), Linear(256, 128), nn.ReLU(), Dropout(dropout)
        )
        self.head = Linear(128, classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d | nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)  # the defaults of Keras
                nn.init.zeros_(layer.bias)

    def features(self, x: Tensor) -> Tensor:
        return self.hidden(self.embed(self._convolve(x).movedim(1, -1).flatten(1)))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        # Over a scene, `embed` is a convolution whose kernel covers one patch's whole map.
        kernel = self.embed.weight.unflatten(1, (self.side, self.side, -1)).movedim(-1, 1)
        return F.conv2d(self._convolve(x), kernel, self.embed.bias)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self.hidden(windows.flatten(1)))

    def _convolve(self, x: Tensor) -> Tensor:
        return F.relu(self.spatial(as_image(self.spectral(as_volume(x)))), inplace=True)
