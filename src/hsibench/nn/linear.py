"""Linear layers and their initializers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.reference import HAS_AVX512, is_reference_mode

# Below this many rows, repacking the weights for the convolution costs more than it saves.
_MIN_ROWS = 256
# MKL uses AVX-512 only on Intel processors, which all lack SSE4a; oneDNN uses it on any.
_IS_ONEDNN_WIDER = HAS_AVX512 and bool(torch.cpu.get_capabilities().get("sse4a"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, as a channels-last 1x1 convolution where that is faster.

    In fp32 on a CPU a matrix product goes to MKL and a convolution to oneDNN, which is faster
    only where it uses wider vectors. In bf16 both go to oneDNN.
    """
    rows = x.shape[:-1]
    is_faster = _IS_ONEDNN_WIDER and is_cpu_fp32(x) and rows.numel() >= _MIN_ROWS
    if not is_faster or is_reference_mode():
        return F.linear(x, weight, bias)
    # On one thread, PyTorch gives a 1x1 convolution to oneDNN only if it is dilated or strided.
    # Dilating a 1x1 kernel changes nothing else.
    image = x.reshape(1, -1, 1, x.shape[-1]).movedim(-1, 1)
    y = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return y.movedim(1, -1).reshape(*rows, -1)


class Linear(nn.Linear):
    """`nn.Linear`, computed by `linear`."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def is_cpu_fp32(x: Tensor) -> bool:
    """Whether products with `x` run on a CPU in fp32, where matrix products go to MKL."""
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def create_normal_linear(channels: int, width: int) -> Linear:
    """A linear layer from `channels` to `width`, with weights from N(0, 0.02²) and zero bias."""
    layer = Linear(channels, width)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


def to_autocast_dtype(x: Tensor) -> Tensor:
    """`x` in the dtype that autocast gives a matrix product on its device."""
    device_type = "cuda" if x.is_cuda else "cpu"
    is_enabled = torch.is_autocast_enabled(device_type)
    return x.to(torch.get_autocast_dtype(device_type)) if is_enabled else x
