"""MambaHSI: a spatial and a spectral Mamba side by side, on the whole scene.

Y. Li, Y. Luo, L. Zhang, Z. Wang, B. Du, "MambaHSI: Spatial-Spectral Mamba for Hyperspectral Image
Classification", IEEE TGRS, 2024. Reference: li-yapeng/MambaHSI, commit 4f559b7.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import ChannelsLastSequential, Conv2d
from hsibench.nn.linear import Linear
from hsibench.nn.mamba import RasterMamba, SpectralMamba
from hsibench.nn.norm import GroupNorm
from hsibench.nn.reference import is_reference_mode

GROUPS = 4  # of the norms, and the tokens of the spectral Mamba


def _create_norm_silu(channels: int) -> nn.Module:
    """What follows each projection and each Mamba."""
    return ChannelsLastSequential(GroupNorm(GROUPS, channels), nn.SiLU())


class Block(nn.Module):
    """x + a0 (x + spatial) + a1 (x + spectral), where a0 + a1 = 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(RasterMamba(width), _create_norm_silu(width))
        self.spectral = nn.Sequential(SpectralMamba(width, GROUPS), _create_norm_silu(width))
        self.shares = nn.Parameter(torch.full((2,), 0.5))

    def forward(self, x: Tensor) -> Tensor:
        spatial, spectral = self.spatial(x), self.spectral(x)
        spectral_weight = self.shares.softmax(0)[1]
        return torch.add(spatial + spectral_weight * (spectral - spatial), x, alpha=2)


class MambaHSI(nn.Module):
    """Classifies at a quarter of the resolution, and enlarges the logits."""

    def __init__(self, bands: int, classes: int, *, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Linear(bands, width),
            _create_norm_silu(width),
            Block(width),
            ChannelsLastSequential(nn.AvgPool2d(2)),
            Block(width),
            ChannelsLastSequential(nn.AvgPool2d(2)),
            Block(width),
            Linear(width, width),
            _create_norm_silu(width),
        )
        self.head = Conv2d(width, classes, 1)

    def features(self, x: Tensor) -> Tensor:
        return self.body(x.movedim(1, -1)).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        # fp32: bf16 cannot tell neighboring positions apart in a large image.
        logits = self.head(self.features(x)).float()
        if is_reference_mode() or not x.is_cuda:
            return F.interpolate(logits, x.shape[2:], mode="bilinear", align_corners=True)
        # The deterministic CUDA gradient of `F.interpolate` sorts indices; two products do not.
        with torch.autocast("cuda", enabled=False):
            rows, columns = (
                _build_interpolation_matrix(logits, axis, x.shape[axis]) for axis in (2, 3)
            )
            return rows @ logits @ columns.T


def _build_interpolation_matrix(x: Tensor, axis: int, size: int) -> Tensor:
    """The (size, x.shape[axis]) matrix of linear interpolation with aligned end points."""
    positions = torch.linspace(0, x.shape[axis] - 1, size, device=x.device)
    return F.relu(1 - (positions[:, None] - torch.arange(x.shape[axis], device=x.device)).abs())
