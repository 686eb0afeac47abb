"""2-D convolutions, and helpers for maps shaped (batch, rows, columns, channels)."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from hsibench.nn.linear import is_cpu_fp32, linear
from hsibench.nn.reference import HAS_AVX512, is_reference_mode
from hsibench.nn.winograd import convolve_winograd

# Outside these limits, transforming the tiles or the kernels costs more than Winograd saves.
WINOGRAD_MIN_CHANNELS = 32
WINOGRAD_MAX_SIDE = 24
WINOGRAD_MIN_PIXELS = 512  # in a batch
MAX_GRADIENT_KERNEL_WIDTH = 3  # oneDNN's depthwise weight gradient is slow beyond it
# Along an axis: the first pixel, those within, and the last.
_SHIFTS = (-1, 0, 1)
_SPANS = (slice(1), slice(None), slice(-1, None))


class ChannelsLastSequential(nn.Sequential):
    """Channels-first layers applied to a channels-last map. Neither view copies anything."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(-1, 1)).movedim(1, -1)


def repeat_last_band(x: Tensor, multiple: int) -> Tensor:
    """Pad the last axis of `x` with copies of its last entry, up to a multiple of `multiple`."""
    missing = -x.shape[-1] % multiple
    return torch.cat([x, x[..., -1:].expand(*x.shape[:-1], missing)], -1) if missing else x


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` with zero padding given in pixels, and no dilation.

    A 1x1 convolution is a matrix product, and a 3x3 one that trains on a CPU without AVX-512 takes
    Winograd's algorithm.
    """

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode():
            return super().forward(x)
        if self.groups == 1 and self.stride == (1, 1):
            if self.kernel_size == (1, 1) and self.padding == (0, 0):
                return linear(x.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
            if self._prefers_winograd(x):
                return convolve_winograd(x, self.weight, self.bias, int(self.padding[0]))
        return super().forward(x)

    def _prefers_winograd(self, x: Tensor) -> bool:
        """Without AVX-512, oneDNN's weight gradient reaches only a part of MKL's GFLOP/s."""
        return (
            not HAS_AVX512
            and is_cpu_fp32(x)
            and torch.is_grad_enabled()
            and not torch.compiler.is_compiling()
            and self.kernel_size == (3, 3)
            and self.padding[0] == self.padding[1]
            and min(self.in_channels, self.out_channels) >= WINOGRAD_MIN_CHANNELS
            and max(x.shape[2:]) <= WINOGRAD_MAX_SIDE
            and x.numel() // self.in_channels >= WINOGRAD_MIN_PIXELS
        )


class DepthwiseConv2d(nn.Conv2d):
    """Bias-free and of odd size, zero-padded so that stride 1 keeps the sides."""

    def __init__(self, channels: int, size: int, stride: int = 1) -> None:
        super().__init__(channels, channels, size, stride, size // 2, groups=channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode() or not x.is_cpu:
            return super().forward(x)
        return _DepthwiseFunction.apply(x, self.weight.to(x.dtype), self.stride[0])


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return _convolve(x, weight, stride)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        dy = dy.to(x.dtype).contiguous(memory_format=torch.channels_last)
        dilated = dy
        if ctx.stride > 1:
            dilated = torch.zeros_like(x)
            dilated[:, :, :: ctx.stride, :: ctx.stride] = dy
        dx = _convolve(dilated, weight.flip(2, 3), 1)
        return dx, _compute_weight_gradient(x, weight, dy, ctx.stride), None


def _convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    return F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))


def _compute_weight_gradient(x: Tensor, weight: Tensor, dy: Tensor, stride: int) -> Tensor:
    """A few columns of the kernel at a time, each from the columns of x that they read."""
    padded = F.pad(x, (weight.shape[-1] // 2,) * 4)
    strips = []
    for index, strip in enumerate(weight.split(MAX_GRADIENT_KERNEL_WIDTH, 3)):
        window = padded.narrow(
            3, index * MAX_GRADIENT_KERNEL_WIDTH, x.shape[3] + strip.shape[3] - 1
        )
        strips.append(conv2d_weight(window, strip.shape, dy, stride, groups=len(weight)))
    return torch.cat(strips, 3)


def compute_border_variants(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """The part of a zero-padded 3x3 convolution that overlapping patches can share.

    A patch's output differs from the scene's only on its four edges and four corners, where taps
    fall on the padding. Each of those is an unpadded convolution too, with a shifted kernel.

    Args:
        conv: A 3x3 convolution with padding 1.
        x: (batch, channels, rows, columns).

    Returns:
        The nine unpadded convolutions, (batch, 9 x outputs, rows - 2, columns - 2).
    """
    kernels = [F.pad(conv.weight, (j, -j, i, -i)) for i, j in product(_SHIFTS, repeat=2)]
    return F.conv2d(x, torch.cat(kernels), None if conv.bias is None else conv.bias.repeat(9))


def join_border_variants(windows: Tensor) -> Tensor:
    """`conv(x)`, where `windows` is `compute_border_variants(conv, x)`."""
    variants = windows.movedim(1, -1).unflatten(-1, (3, 3, -1))
    strips = [
        torch.cat([variants[:, rows, columns, i, j] for j, columns in enumerate(_SPANS)], dim=2)
        for i, rows in enumerate(_SPANS)
    ]
    return torch.cat(strips, dim=1).movedim(-1, 1)
