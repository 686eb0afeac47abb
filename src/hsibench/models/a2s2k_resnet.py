"""A2S2K-ResNet, the attention-based adaptive spectral-spatial kernel residual network.

Roy et al., "Attention-Based Adaptive Spectral-Spatial Kernel ResNet for Hyperspectral Image
Classification", 2021.
Follows github.com/suvojit-0x55aa/A2S2K-ResNet at 0bba673d6343.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv3d import SpectralConv3d, as_volume
from hsibench.nn.linear import Linear
from hsibench.nn.norm import BatchNorm, VolumeNorm

TAPS = 7
NORM_EPS = 1e-3  # outside the residual blocks
POOL_SIDE = 5  # of the top left window that the head averages


class KernelSelection(nn.Module):
    """Weighs a spectral and a spectral-spatial convolution by a softmax over the two.

    As released, both get the same logit. Each weight is therefore 1/2, and `logits` gets a zero
    gradient.
    """

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.spectral = _create_stem(width, side=1)
        self.spatial = _create_stem(width, side=3)
        self.logits = nn.Sequential(
            nn.Linear(width, bands // 2), nn.ReLU(), nn.Linear(bands // 2, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        summed = self.spectral(x) + self.spatial(x)
        logits = self.logits(_compute_channel_means(summed.detach()))
        weight = torch.stack([logits, logits]).softmax(0)[0]
        return _scale_channels(summed, weight)


class GatedResidual(nn.Module):
    """x + G(branch(x)), where G scales each channel by a function of 3 adjacent channel means."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        # The authors' kernel is 3x3. Its first and last row only multiply padding.
        self.gate = nn.Parameter(torch.empty(3, 3).uniform_(-1 / 3, 1 / 3))

    def forward(self, x: Tensor) -> Tensor:
        update = self.branch(x)
        neighbors = F.pad(_compute_channel_means(update), (1, 1)).unfold(1, 3, 1)
        return x + _scale_channels(update, (neighbors * self.gate[1]).sum(-1).sigmoid())


class A2S2KResNet(nn.Module):
    """Two residual blocks along the bands of each pixel, then two across the pixels."""

    def __init__(self, bands: int, classes: int, *, width: int, merge_width: int) -> None:
        super().__init__()

        def create_spectral_conv() -> nn.Module:
            return SpectralConv3d(width, width, (1, 1, TAPS), padding=(0, 0, TAPS // 2))

        def create_spatial_conv() -> nn.Module:
            return nn.Conv2d(width, width, 3, padding=1)

        def create_branch(
            create_conv: Callable[[], nn.Module], norm: Callable[[int], nn.Module]
        ) -> list[nn.Module]:
            return [create_conv(), nn.ReLU(inplace=True), norm(width), nn.ReLU(), create_conv()]

        self.spectral = nn.Sequential(
            KernelSelection(bands, width),
            GatedResidual(*create_branch(create_spectral_conv, VolumeNorm), VolumeNorm(width)),
            GatedResidual(
                VolumeNorm(width), nn.ReLU(), *create_branch(create_spectral_conv, VolumeNorm)
            ),
        )
        # A 3-D kernel that spans every band is a linear map of each pixel.
        self.merge = Linear(width * ((bands - TAPS) // 2 + 1), merge_width)
        self.spatial = nn.Sequential(
            BatchNorm(merge_width, eps=NORM_EPS),
            nn.ReLU(),
            nn.Conv2d(merge_width, width, 3),
            BatchNorm(width, eps=NORM_EPS),
            nn.ReLU(),
            *(
                GatedResidual(
                    BatchNorm(width), nn.ReLU(), *create_branch(create_spatial_conv, BatchNorm)
                )
                for _ in range(2)
            ),
            BatchNorm(width),
            nn.ReLU(),
        )
        self.spatial.to(memory_format=torch.channels_last)
        self.head = nn.Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        spectra = self.spectral(as_volume(x)).movedim(1, -1).flatten(3)
        maps = self.spatial(self.merge(spectra).movedim(-1, 1))
        return maps[:, :, :POOL_SIDE, :POOL_SIDE].mean((2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def _create_stem(width: int, side: int) -> nn.Module:
    padding = (side // 2, side // 2, 0)
    conv = SpectralConv3d(1, width, (side, side, TAPS), padding=padding, band_stride=2)
    return nn.Sequential(conv, VolumeNorm(width, eps=NORM_EPS), nn.ReLU())


def _as_rows(x: Tensor) -> Tensor:
    """A map or volume as (batch, rows, repeats x channels): long rows vectorize on a CPU."""
    return x.movedim(1, -1).flatten(-2).flatten(1, -2)


def _compute_channel_means(x: Tensor) -> Tensor:
    sums = _as_rows(x).sum(1).unflatten(1, (-1, x.shape[1])).sum(1)
    return sums / x.shape[2:].numel()


def _scale_channels(x: Tensor, scales: Tensor) -> Tensor:
    scaled = _as_rows(x) * scales.to(x.dtype).repeat(1, x.shape[-1])[:, None]
    return scaled.view(x.movedim(1, -1).shape).movedim(-1, 1)
