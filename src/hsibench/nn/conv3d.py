"""3-D convolutions on volumes shaped (batch, channels, rows, columns, bands).

In memory a volume is (batch, rows, columns, bands, channels), so that a block of bands can be
read as extra channels without a copy.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.reference import HAS_AVX512, is_reference_mode

LANES = 16 if HAS_AVX512 else 8  # output channels that fill a CPU's vector register

Triple = tuple[int, int, int]


def as_volume(x: Tensor) -> Tensor:
    """View `x`, (batch, bands, rows, columns), as a volume with one channel."""
    return x.movedim(1, -1).unsqueeze(-1).movedim(-1, 1)


def as_image(volume: Tensor) -> Tensor:
    """Merge the bands and channels of `volume`: (batch, bands x channels, rows, columns)."""
    return volume.movedim(1, -1).flatten(3).movedim(-1, 1)


class SpectralConv3d(nn.Conv3d):
    """`nn.Conv3d` whose stride is along the bands alone. Triples are (rows, columns, bands).

    A CPU kernel gives each vector lane one output channel, so few channels leave most lanes idle.
    The optimized implementation computes several neighboring bands at once, as the channels of a
    convolution whose wider kernel holds shifted copies of the true one.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Triple,
        *,
        padding: Triple = (0, 0, 0),
        band_stride: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, kernel, (1, 1, band_stride), padding, bias=bias)
        self.margins = padding
        self.weight.data = self.weight.data.to(memory_format=torch.channels_last_3d)

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode() or not x.is_cpu:
            return super().forward(x)
        size, stride = self.kernel_size[2], self.stride[2]
        if min(self.in_channels, self.out_channels) >= LANES:
            return conv3d(x, self.weight, self.bias, self.stride, self.margins)
        fold = max(1, LANES // self.out_channels)
        taps = torch.arange((fold - 1) * stride + size) - stride * torch.arange(fold)[:, None]
        bands = (x.shape[-1] + 2 * self.margins[2] - size) // stride + 1
        y = _convolve_folded(
            x.detach(), self.weight, self.bias, taps, fold * stride, self.margins, bands
        )
        return _FoldedInputGradient.apply(y, x, self.weight.detach(), stride, self.margins)

    def forward_with_head(self, x: Tensor, head: nn.Linear) -> Tensor:
        """`head(flatten_volume(self(x)))`, by convolving the rows of `head`, not the samples."""
        narrow = is_unsafe_in_bf16(x.shape[2:], self.kernel_size, self.stride, self.margins)
        if is_reference_mode() or narrow or len(x) <= head.out_features:
            return head(flatten_volume(self(x)))
        sides = zip(x.shape[2:], self.margins, self.kernel_size, self.stride, strict=True)
        steps, output_padding = zip(
            *(divmod(n + 2 * p - k, s) for n, p, k, s in sides), strict=True
        )
        rows = head.weight.unflatten(1, (*(n + 1 for n in steps), self.out_channels))
        merged = F.conv_transpose3d(
            rows.movedim(-1, 1), self.weight, None, self.stride, self.margins, output_padding
        )
        logits = F.linear(flatten_volume(x), flatten_volume(merged), head.bias)
        return logits if self.bias is None else logits + rows.sum((1, 2, 3)) @ self.bias


def conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int]
) -> Tensor:
    """`F.conv3d` on a CPU, in fp32 for the shapes that `is_unsafe_in_bf16` names."""
    bf16 = x.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
    if not (bf16 and is_unsafe_in_bf16(x.shape[2:], weight.shape[2:], stride, padding)):
        return F.conv3d(x, weight, bias, stride, padding)
    with torch.autocast("cpu", enabled=False):
        return F.conv3d(x.float(), weight.float(), bias, stride, padding).to(x.dtype)


def flatten_volume(volume: Tensor) -> Tensor:
    """One vector for each sample of `volume`, in memory order."""
    return volume.movedim(1, -1).flatten(1)


def _convolve_folded(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    taps: Tensor,
    step: int,
    padding: Triple,
    bands: int,
) -> Tensor:
    """The first `bands` bands of a convolution that gives one block of bands for each `step`.

    Band j of a block weighs band u of its window by tap `taps[j, u]`, or by 0 if there is none.
    """
    fold, window = taps.shape
    tap_mask = (taps[..., None] == torch.arange(weight.shape[-1])).to(weight.dtype)
    banded = torch.einsum("oirct,jut->jorcui", weight, tap_mask).flatten(0, 1).contiguous()
    end_padding = (bands - 1) // fold * step + window - x.shape[-1] - 2 * padding[2]
    if end_padding > 0:
        x = F.pad(x.movedim(1, -1), (0, 0, 0, end_padding)).movedim(-1, 1)
    bias = None if bias is None else bias.repeat(fold)
    y = conv3d(x, banded.movedim(-1, 1), bias, (1, 1, step), padding).movedim(1, -1)
    y = y.reshape(*y.shape[:3], -1, len(weight))
    return (y if y.shape[3] == bands else y[:, :, :, :bands].contiguous()).movedim(-1, 1)


class _FoldedInputGradient(torch.autograd.Function):
    """Passes on y, the convolution of x, and gives x its gradient by a second folded convolution.

    Autograd's own would have the few channels of x as its outputs, and so idle lanes again.
    """

    @staticmethod
    def forward(
        ctx: Any, y: Tensor, x: Tensor, weight: Tensor, stride: int, padding: Triple
    ) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.geometry = stride, padding, x.shape[-1]
        return y.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return grad, None, None, None, None
        (weight,), (stride, padding, bands) = ctx.saved_tensors, ctx.geometry
        step = max(1, LANES // weight.shape[1] // stride)
        rows, columns, reach = (k - 1 - p for k, p in zip(weight.shape[2:], padding, strict=True))
        # Band i of x reached band o of y through tap i + padding - o·stride.
        padded = torch.arange(step * stride) + padding[2]
        reached = torch.arange(-(reach // stride), (step * stride - 1 + padding[2]) // stride + 1)
        taps = padded[:, None] - stride * reached
        flipped = weight.transpose(0, 1).flip(2, 3).to(grad.dtype)
        grad_x = _convolve_folded(
            grad, flipped, None, taps, step, (rows, columns, reach // stride), bands
        )
        return grad, grad_x, None, None, None


def is_unsafe_in_bf16(
    sides: Sequence[int], kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> bool:
    """Whether one of `sides` is below `kernel`, or `stride` and `padding` reduce it to one output.

    On some such maps oneDNN's bf16 kernels give wrong outputs or weight gradients, or write out of
    bounds (PyTorch 2.13). Its fp32 kernels are right.
    """
    return any(
        side < size or (step > 1 and side + 2 * margin - size < step)
        for side, size, step, margin in zip(sides, kernel, stride, padding, strict=True)
    )
