"""FreeNet, an encoder-decoder that classifies the whole scene.

Zheng et al., "FPGA: Fast Patch-Free Global Learning Framework for Fully End-to-End Hyperspectral
Image Classification", 2020.
Follows github.com/Z-Zheng/FreeNet at ac0f5a35262e.
"""

from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.linear import Linear, is_cpu_fp32
from hsibench.nn.norm import GroupNorm
from hsibench.nn.reference import HAS_AVX512, is_reference_mode

NORM_GROUPS = 16
GATE_REDUCTION = 16
# The norms and the gates average over the padding too, so this multiple affects the output.
SIDE_MULTIPLE = 16


def convolve_scene(x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    """The zero-padded convolution of a large map `x` with a 3x3 `weight` and `bias`, at `stride`.

    Without AVX-512, oneDNN's weight gradient takes several times as long as its forward pass.
    There the optimized implementation computes it by matrix products.
    """
    if is_reference_mode() or HAS_AVX512 or not is_cpu_fp32(x):
        return F.conv2d(x, weight, bias, stride, 1)
    y = F.conv2d(x, weight.detach(), bias.detach(), stride, 1)
    return _ParameterGradients.apply(y, x.detach(), weight, bias, stride)


class _ParameterGradients(torch.autograd.Function):
    """Passes on y, the convolution of x, and gives the weight and the bias their gradients."""

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor, stride: int
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.stride = stride
        return y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        padded = F.pad(x.movedim(1, -1), (0, 0, 1, 1, 1, 1))
        windows = padded.unfold(1, 3, ctx.stride).unfold(2, 3, ctx.stride).flatten(0, 1)
        rows = grad.movedim(1, -1).contiguous().flatten(0, 1)
        taps = grad.new_zeros(3, 3, grad.shape[1], x.shape[1])
        for i, j in product(range(3), repeat=2):
            taps[i, j].addbmm_(rows.mT, windows[..., i, j])  # summed over the rows, with no copy
        return grad, None, taps.permute(2, 3, 0, 1), rows.sum((0, 1)), None


class SceneConv(nn.Conv2d):
    """A 3x3 `nn.Conv2d`, computed by `convolve_scene`."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride, 1)

    def forward(self, x: Tensor) -> Tensor:
        return convolve_scene(x, self.weight, self.bias, self.stride[0])


class ChannelGate(nn.Module):
    """Squeeze and excitation: scales each channel by a function of all channels' means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(width, width // GATE_REDUCTION)
        self.expand = nn.Linear(width // GATE_REDUCTION, width)

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.movedim(1, -1)
        gate = self.expand(F.relu(self.reduce(pixels.mean((1, 2), keepdim=True)))).sigmoid()
        return (pixels * gate).movedim(-1, 1)


class FreeNet(nn.Module):
    """Each stage after the first halves the sides. The decoder is linear and sums the stages."""

    def __init__(self, bands: int, classes: int, *, widths: list[int], decoder_width: int) -> None:
        super().__init__()
        entries = [_create_unit(bands, widths[0])] + [
            nn.Sequential(SceneConv(inputs, outputs, 2), nn.ReLU(inplace=True))
            for inputs, outputs in pairwise(widths)
        ]
        self.stages = nn.ModuleList(
            nn.Sequential(entry, ChannelGate(width), _create_unit(width, width))
            for entry, width in zip(entries, widths, strict=True)
        )
        self.laterals = nn.ModuleList(Linear(width, decoder_width) for width in widths)
        self.decoder = nn.ModuleList(SceneConv(decoder_width, decoder_width) for _ in widths[1:])
        self.last = SceneConv(decoder_width, decoder_width)
        self.head = nn.Conv2d(decoder_width, classes, 1)
        self.to(memory_format=torch.channels_last)

    def features(self, x: Tensor) -> Tensor:
        return self.last(self._sum_stages(x))[:, :, : x.shape[2], : x.shape[3]]

    def forward(self, x: Tensor) -> Tensor:
        summed = self._sum_stages(x)
        if is_reference_mode():
            logits = self.head(self.last(summed))
        else:
            # No activation lies between `last` and `head`, so they are one convolution.
            head = self.head.weight.flatten(1)
            weight = (head @ self.last.weight.movedim(1, -1).flatten(1)).unflatten(1, (3, 3, -1))
            bias = F.linear(self.last.bias, head, self.head.bias)
            logits = convolve_scene(summed, weight.movedim(-1, 1), bias)
        return logits[:, :, : x.shape[2], : x.shape[3]]

    def _sum_stages(self, x: Tensor) -> Tensor:
        """The input of the decoder's last convolution, at the padded size of `x`."""
        multiple = max(SIDE_MULTIPLE, 2 ** len(self.decoder))
        x = F.pad(x, (0, -x.shape[3] % multiple, 0, -x.shape[2] % multiple))
        laterals = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            x = stage(x)
            laterals.append(lateral(x.movedim(1, -1)).movedim(-1, 1))
        summed = laterals.pop()
        for conv in self.decoder:  # from the coarsest stage
            summed = laterals.pop() + F.interpolate(conv(summed), scale_factor=2.0)
        return summed


def _create_unit(inputs: int, outputs: int) -> nn.Module:
    norm = GroupNorm(NORM_GROUPS, outputs)
    return nn.Sequential(SceneConv(inputs, outputs), norm, nn.ReLU(inplace=True))
