"""LMamba: multi-scale convolutions alternate with a locally guided scan.

"LMamba: Local-Guided Mamba with Multi-Scale Filtering for Hyperspectral Image Classification".
No code was released. The equations are those of the paper's section 4; widths, strides, norms and
residuals are ours, chosen to give the size in its Table 5.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.models.lmamba_scans import BidirectionalScan, create_cross_scan
from hsibench.nn.conv2d import DepthwiseConv2d
from hsibench.nn.linear import Linear, linear
from hsibench.nn.mamba import RasterMamba
from hsibench.nn.norm import BatchNorm, LayerNorm
from hsibench.nn.reference import is_reference_mode
from hsibench.nn.routes import JointScan
from hsibench.nn.state_space import StateSpace, step_rank

CONTEXT_KERNEL = 3


class LocalGuidance(nn.Module):
    """Eqs. 8 and 9, on (batch, H, W, channels): fuse([x; context(depthwise(x))])."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.depthwise = DepthwiseConv2d(channels, kernel)
        self.context = Linear(channels, channels)
        self.fuse = Linear(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        local = self.depthwise(x.movedim(-1, 1)).movedim(1, -1)
        if is_reference_mode():
            return self.fuse(torch.cat([x, self.context(local)], -1))
        # Two linear maps in a row are one, so the weights are multiplied instead of the tokens.
        on_token, on_context = self.fuse.weight.chunk(2, 1)
        bias = self.fuse(torch.cat([torch.zeros_like(self.context.bias), self.context.bias]))
        return linear(x, on_token, bias) + linear(local, on_context @ self.context.weight)


class Macb(nn.Module):
    """Eqs. 4-6: compress, filter at each scale, fuse. Branch 1 is the compressed map itself."""

    def __init__(self, inputs: int, outputs: int, branches: Sequence[int], stride: int) -> None:
        super().__init__()
        compressed_width = min(inputs, outputs) // 2
        self.compress = Linear(inputs, compressed_width)
        self.branches = nn.ModuleList(
            DepthwiseConv2d(compressed_width, size, stride) if size > 1 else _Subsample(stride)
            for size in sorted(set(branches))
        )
        self.fuse = _Projection(len(self.branches) * compressed_width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        compressed = self.compress(x).movedim(-1, 1)
        scales = [branch(compressed).movedim(1, -1) for branch in self.branches]
        return self.fuse(torch.cat(scales, -1))


class GuidedScan(nn.Module):
    """Eqs. 8-14, between the input map, gate and output map of a Mamba block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.value = Linear(width, width, bias=False)
        self.gate = Linear(width, width, bias=False)
        self.guidance = LocalGuidance(width, CONTEXT_KERNEL)
        self.scan = StateSpace(width, step_rank(width), zoh=True)
        self.out = Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        guided = self.guidance(F.silu(self.value(x)))
        scanned = self.scan(guided.flatten(1, 2), self.gate(x).flatten(1, 2))
        return self.out(scanned).reshape(x.shape)


# Each is built from the width and the number of pixels.
SCANS: dict[str, Callable[[int, int], nn.Module]] = {
    "guided": lambda width, _: GuidedScan(width),
    "raster": lambda width, _: RasterMamba(width),
    "cross": lambda width, _: create_cross_scan(width),
    "bidirectional": lambda width, _: BidirectionalScan(width),
    "joint": JointScan,
}


class Stage(nn.Module):
    """A MACB, then a scan with a norm before it and a residual around it."""

    def __init__(self, macb: Macb, scan: nn.Module, width: int) -> None:
        super().__init__()
        self.macb = macb
        self.norm = LayerNorm(width)
        self.scan = scan

    def forward(self, x: Tensor) -> Tensor:
        x = self.macb(x)
        return x + self.scan(self.norm(x))


class LMamba(nn.Module):
    """One stage for each width; each stage after the first halves the sides."""

    def __init__(
        self,
        bands: int,
        classes: int,
        patch: int,
        *,
        widths: Sequence[int],
        branches: Sequence[int],
        scan: str,
    ) -> None:
        super().__init__()
        self.stem = _Projection(bands, widths[0])
        self.stages = nn.Sequential()
        side, inputs = patch, widths[0]
        for index, width in enumerate(widths):
            stride = 2 if index else 1
            side = -(-side // stride)
            macb = Macb(inputs, width, branches, stride)
            self.stages.append(Stage(macb, SCANS[scan](width, side * side), width))
            inputs = width
        self.norm = LayerNorm(inputs)
        self.head = nn.Linear(inputs, classes)

    def shared_stem(self, x: Tensor) -> Tensor:
        return self.stem(x.movedim(1, -1)).movedim(-1, 1)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._pool(windows))

    def features(self, x: Tensor) -> Tensor:
        return self._pool(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def _pool(self, windows: Tensor) -> Tensor:
        return self.norm(self.stages(windows.movedim(1, -1))).mean((1, 2))


class _Projection(nn.Module):
    """A 1x1 convolution, BatchNorm and SiLU, on (batch, H, W, channels)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs, bias=False)
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(self.linear(x).movedim(-1, 1)).movedim(1, -1))


class _Subsample(nn.Module):
    """The pixels on which a convolution of this stride is centered."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return x if self.stride == 1 else x[:, :, :: self.stride, :: self.stride]
