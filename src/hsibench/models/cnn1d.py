"""1D-CNN, a convolutional network on one pixel's spectrum.

Hu et al., "Deep Convolutional Neural Networks for Hyperspectral Image Classification", 2015.
Follows `hu` of github.com/nshaud/DeepHyperX at 176e582e53df, since the authors released no code.
"""

import math
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.linear import Linear, linear
from hsibench.nn.reference import is_reference_mode

INITIAL_WEIGHT_BOUND = 0.05


class CNN1D(nn.Module):
    """One convolution along the bands, max pooling and a hidden layer.

    Of a patch larger than 1 it reads the center pixel alone.
    """

    def __init__(self, bands: int, classes: int, *, filters: int, hidden_width: int) -> None:
        super().__init__()
        self.kernel_size = math.ceil(bands / 9)
        self.pool_size = math.ceil(self.kernel_size / 5)
        length = (bands - self.kernel_size + 1) // self.pool_size
        # With one input channel, the convolution is a linear map of each window of bands.
        self.conv = Linear(self.kernel_size, filters)
        self.hidden = Linear(length * filters, hidden_width)
        self.head = Linear(hidden_width, classes)
        for layer in (self.conv, self.hidden, self.head):
            nn.init.uniform_(layer.weight, -INITIAL_WEIGHT_BOUND, INITIAL_WEIGHT_BOUND)
            nn.init.zeros_(layer.bias)

    def features(self, x: Tensor) -> Tensor:
        center = x.shape[-1] // 2
        return self.hidden(self._convolve_and_pool(x[:, :, center, center]).tanh()).tanh()

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def _convolve_and_pool(self, spectra: Tensor) -> Tensor:
        """From (batch, bands) to (batch, positions x filters)."""
        size, stride = self.kernel_size, self.pool_size
        if is_reference_mode():
            maps = self.conv(spectra.unfold(1, size, 1))
        else:
            # The outputs of one pooling window read overlapping bands, which are copied once.
            windows = spectra.unfold(1, size + stride - 1, stride).contiguous()
            kernels = [
                F.pad(self.conv.weight, (shift, stride - 1 - shift)) for shift in range(stride)
            ]
            if not torch.is_grad_enabled():  # a running maximum, which needs no indices
                maxima = reduce(torch.maximum, (linear(windows, kernel) for kernel in kernels))
                return maxima.add_(self.conv.bias).flatten(1)
            maps = linear(windows, torch.cat(kernels), self.conv.bias.repeat(stride))
        column = maps.reshape(len(maps), -1, 1, self.conv.out_features).movedim(-1, 1)
        return F.max_pool2d(column, (stride, 1)).movedim(1, -1).flatten(1)
