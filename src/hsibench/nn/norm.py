"""Normalization layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.reference import is_reference_mode


class BatchNorm(nn.BatchNorm2d):
    """`nn.BatchNorm2d`, which uses its running statistics for a batch of one sample of one pixel.

    One value has no variance, so PyTorch would raise an error at an epoch's last batch of size 1.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() > self.num_features:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None
        # Copies, since a later batch may move the statistics before this one's backward pass.
        mean, variance = self.running_mean.clone(), self.running_var.clone()
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm` with a scale and a shift.

    PyTorch's CPU kernel adds up their gradients row by row in the input's type, and in bf16 the
    sum stalls after a few hundred rows. As a separate step they get an ordinary fp32 reduction.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.bfloat16 and torch.is_grad_enabled()):
            return super().forward(x)
        normalized = F.layer_norm(x, self.normalized_shape, eps=self.eps)
        return torch.addcmul(self.bias.to(x.dtype), normalized, self.weight.to(x.dtype))


class VolumeNorm(nn.BatchNorm3d):
    """`nn.BatchNorm3d` with its default arguments.

    The CPU kernel is vectorized over channels, and is ten times slower with four than with many.
    The optimized implementation runs it with every band as channels of its own, and pools their
    statistics.
    """

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        if is_reference_mode():  # the channels-last kernel's fp32 sums lose several digits
            return super().forward(x.contiguous())
        channels_last = x.movedim(1, -1)
        spectra = channels_last.flatten(3).flatten(0, 2)
        if self.training:
            mean, variance = self._update_statistics(spectra.detach())
            y = _BatchNormFunction.apply(spectra, mean, variance, self.weight, self.bias, self.eps)
        else:
            y = _normalize(
                spectra, self.running_mean, self.running_var, self.weight, self.bias, self.eps
            )
        return y.view(channels_last.shape).movedim(-1, 1)

    def _update_statistics(self, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's mean and variance, which also move the running ones."""
        # The kernel returns its statistics in the type of these, and not in bf16.
        unused = self.running_mean.new_zeros(2, spectra.shape[1])
        means, variances = (
            statistic.view(-1, self.num_features)
            for statistic in torch.batch_norm_update_stats(spectra, unused[0], unused[1], 0.0)
        )
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        count = spectra.numel() // self.num_features
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (count / max(count - 1, 1)), self.momentum)
        return mean, variance


def _normalize(
    spectra: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    bands = spectra.shape[1] // len(mean)
    mean, variance, weight, bias = (v.repeat(bands) for v in (mean, variance, weight, bias))
    return F.batch_norm(spectra, mean, variance, weight, bias, eps=eps)


class _BatchNormFunction(torch.autograd.Function):
    """`_normalize`, with the gradient that holds when the mean and variance are the batch's own."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, mean, variance, weight)
        ctx.eps = eps
        return _normalize(x, mean, variance, weight, bias, eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, variance, weight = ctx.saved_tensors
        bands, count = x.shape[1] // len(mean), x.numel() // len(mean)
        repeated = (v.repeat(bands) for v in (weight, mean, variance))
        _, *by_band = torch.ops.aten.native_batch_norm_backward(
            grad.contiguous(), x, *repeated, None, None, False, ctx.eps, [False, True, True]
        )
        grad_weight, grad_bias = (sums.view(bands, -1).sum(0) for sums in by_band)
        # With z the normalized x: grad_x = gain·(grad - (grad_bias + z·grad_weight) / count).
        gain = (weight * (variance + ctx.eps).rsqrt()).to(x.dtype)
        coefficient = -gain.to(weight.dtype) / count
        grad_x = _normalize(
            x, mean, variance, coefficient * grad_weight, coefficient * grad_bias, ctx.eps
        )
        return grad_x.addcmul_(grad, gain.repeat(bands)), None, None, grad_weight, grad_bias, None


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` for channels-last maps, (batch, channels, rows, columns).

    PyTorch's CUDA kernel gives each sample and group one thread block, so a whole scene would
    occupy only a few of them. For one sample, a general reduction computes the statistics.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cuda or len(x) > 1 or is_reference_mode():
            return super().forward(x)
        groups = x.movedim(1, -1).flatten(1, 2).unflatten(2, (self.num_groups, -1))
        groups = groups.to(self.weight.dtype)
        variance, mean = torch.var_mean(groups, (1, 3), correction=0, keepdim=True)
        scale = self.weight.view(self.num_groups, -1) * (variance + self.eps).rsqrt()
        y = torch.addcmul(self.bias.view(self.num_groups, -1) - mean * scale, groups, scale)
        return y.view(len(x), *x.shape[2:], -1).movedim(-1, 1)
