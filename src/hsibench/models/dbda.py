"""DBDA, the double-branch dual-attention network.

Li et al., "Classification of Hyperspectral Image Based on Double-Branch Dual-Attention Mechanism
Network", 2020.
Follows the Mish variant of github.com/lironui/Double-Branch-Dual-Attention-Mechanism-Network at
b499b2219a8b.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F

from hsibench.nn.conv3d import SpectralConv3d, as_volume
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import BatchNorm, VolumeNorm
from hsibench.nn.reference import is_reference_mode

TAPS = 7
DENSE_LAYERS = 3
KEY_REDUCTION = 8
NORM_EPS = 1e-3


class Mish(nn.Module):
    """x·tanh(softplus(x)).

    PyTorch's CPU kernel evaluates three transcendental functions, and again in the backward pass.
    With q = sigmoid(-x), tanh(softplus(x)) = 2 / (1 + q²) - 1, which needs one.
    """

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode() or not x.is_cpu:
            return F.mish(x)
        # At least fp32: the subtraction cancels for negative x.
        return _MishFunction.apply(x.to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype)


class _MishFunction(torch.autograd.Function):
    """Works in place and saves only its input, since its time goes to memory traffic."""

    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        y = x.neg().sigmoid_()
        torch.addcmul(x.new_tensor(1), y, y, out=y)
        return torch.addcdiv(x, x, y, value=-2, out=y).neg_()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # With d = 1 + q², the slope is (2 + 4·x·(1 - q)·(1 - 1 / d)) / d - 1.
        (x,) = ctx.saved_tensors
        q = x.neg().sigmoid_()
        slope = torch.addcmul(x, x, q, value=-1)
        d = torch.addcmul(x.new_tensor(1), q, q, out=q)
        slope.addcdiv_(slope, d, value=-1)
        torch.add(x.new_tensor(2), slope, alpha=4, out=slope)
        return torch.addcdiv(x.new_tensor(-1), slope, d, out=slope).mul_(grad)


class DenseLayer(nn.Module):
    """Appends conv(Mish(norm(x))) to the channels of x."""

    def __init__(self, norm: nn.Module, conv: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(norm, Mish(), conv)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.movedim(1, -1), self.branch(x).movedim(1, -1)], -1).movedim(-1, 1)


class ChannelAttention(nn.Module):
    """Attention among the channels of (batch, positions, width), which favors dissimilar ones."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        channels = x.mT
        attended = F.scaled_dot_product_attention(-channels, channels, channels, scale=1.0)
        return x + self.gain * attended.mT


class PositionAttention(nn.Module):
    """Unscaled attention among the positions of (batch, positions, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Linear(width, width // KEY_REDUCTION)
        self.key = Linear(width, width // KEY_REDUCTION)
        self.value = Linear(width, width)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.query(x), self.key(x), self.value(x)
        return x + self.gain * F.scaled_dot_product_attention(q, k, v, scale=1.0)


class AttentionPool(nn.Module):
    """The mean over the positions of dropout(Mish(BN(x ⊙ attention(x))))."""

    def __init__(self, attention: nn.Module, width: int, dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.norm = BatchNorm(width, eps=NORM_EPS)
        self.activation = nn.Sequential(Mish(), Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        column = (x * self.attention(x))[:, :, None].movedim(-1, 1)
        return self.activation(self.norm(column).movedim(1, -1).flatten(1, 2)).mean(1)


class DBDA(nn.Module):
    """A spectral and a spatial branch of dense layers, each pooled under its own attention."""

    def __init__(
        self, bands: int, classes: int, *, stem_width: int, growth: int, dropout: float
    ) -> None:
        super().__init__()
        self.stem_width, self.width = stem_width, stem_width + DENSE_LAYERS * growth
        self.spectral = nn.Sequential(SpectralConv3d(1, stem_width, (1, 1, TAPS), band_stride=2))
        self.spatial_stem = Linear(bands, stem_width)
        self.spatial = nn.Sequential()
        for inputs in range(stem_width, self.width, growth):
            conv = SpectralConv3d(inputs, growth, (1, 1, TAPS), padding=(0, 0, TAPS // 2))
            self.spectral.append(DenseLayer(VolumeNorm(inputs, eps=NORM_EPS), conv))
            planar_conv = nn.Conv2d(inputs, growth, 3, padding=1)
            self.spatial.append(DenseLayer(BatchNorm(inputs, eps=NORM_EPS), planar_conv))
        self.spatial.to(memory_format=torch.channels_last)
        self.spectral.extend([VolumeNorm(self.width, eps=NORM_EPS), Mish()])
        self.merge = Linear((bands - TAPS + 1) // 2 * self.width, self.width)
        self.spectral_pool = AttentionPool(ChannelAttention(), self.width, dropout)
        self.spatial_pool = AttentionPool(PositionAttention(self.width), self.width, dropout)
        self.head = Linear(2 * self.width, classes)

    def features(self, x: Tensor) -> Tensor:
        return self._pool(self._embed_pixels(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        # A row's volumes stay in a CPU's cache.
        strips = x.split(1, 2) if x.is_cpu else [x]
        return torch.cat([self._embed_pixels(strip) for strip in strips], 2)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._pool(windows))

    def _embed_pixels(self, x: Tensor) -> Tensor:
        """The spatial branch's first layer, then the spectral convolutions, as channels."""
        spectra = self.spectral(as_volume(x)).movedim(1, -1).flatten(3)
        # `merge` is a convolution along the bands: one position, or two for an odd band count.
        length = self.merge.in_features
        starts = range(0, spectra.shape[-1] - length + 1, self.width)
        merged = [self.merge(spectra[..., start : start + length]) for start in starts]
        return torch.cat([self.spatial_stem(x.movedim(1, -1)), *merged], -1).movedim(-1, 1)

    def _pool(self, windows: Tensor) -> Tensor:
        pixels = windows.movedim(1, -1)
        spectral = pixels[..., self.stem_width :].reshape(len(pixels), -1, self.width)
        spatial = self.spatial(pixels[..., : self.stem_width].contiguous().movedim(-1, 1))
        spatial = spatial.movedim(1, -1).flatten(1, 2)
        return torch.cat([self.spectral_pool(spectral), self.spatial_pool(spatial)], 1)
