"""GSC-ViT, the groupwise separable convolutional vision transformer: Zhao et al., TGRS 62, 2024.

Reference: flyzzie/TGRS-GSC-VIT at 2ac8719321e1.
"""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.attention import compute_attention_weights
from hsibench.nn.conv2d import Conv2d
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm

WINDOW = 4
HEAD_WIDTH = 16


class WindowAttention(nn.Module):
    """Attention inside each 4x4 window, then between the windows by their summary tokens."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        inner = heads * HEAD_WIDTH
        self.heads = heads
        self.token = nn.Parameter(torch.randn(width))
        self.qkv = Linear(width, 3 * inner, bias=False)
        self.summary_norm = LayerNorm(HEAD_WIDTH)
        self.summary_qk = Linear(inner, 2 * inner)
        self.out = Linear(inner, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        windows = rearrange(x, "n (i r) (j c) d -> n (i j) (r c) d", r=WINDOW, c=WINDOW)
        token = self.token.to(x.dtype).expand(*windows.shape[:2], 1, -1)
        qkv = self.qkv(torch.cat([token, windows], dim=2))
        # Unbound before the heads move, so that the gradient of qkv is stacked in its own layout.
        q, k, v = (part.movedim(3, 1) for part in qkv.unflatten(3, (3, self.heads, -1)).unbind(3))
        summaries, pixels = self._attend(q, k, v).split([1, WINDOW**2], dim=3)

        summaries = rearrange(F.gelu(self.summary_norm(summaries)), "n h w 1 d -> n w (h d)")
        qk = rearrange(self.summary_qk(summaries), "n w (h s d) -> s n h w d", s=2, h=self.heads)
        q, k = qk.unbind()
        mixed = self._attend(q, k, pixels.flatten(3))

        pattern = "n h (i j) (r c d) -> n (i r) (j c) (h d)"
        x = rearrange(mixed, pattern, i=x.shape[1] // WINDOW, r=WINDOW, c=WINDOW)
        return self.dropout(self.out(x))

    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.dropout(compute_attention_weights(q, k, HEAD_WIDTH**-0.5)) @ v


class Unit(nn.Module):
    """A groupwise separable convolution, then window attention with a shortcut."""

    def __init__(self, channels: int, width: int, heads: int, groups: int, dropout: float) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(channels, width, 1, groups=groups)
        self.spatial = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=groups),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        self.branch = nn.Sequential(
            LayerNorm(width),
            WindowAttention(width, heads, dropout),
            LayerNorm(width),
            Linear(width, width),
        )
        self.norm = nn.BatchNorm2d(width)

    def after_pointwise(self, x: Tensor) -> Tensor:
        x = self.spatial(x)
        return F.relu(self.norm(x + self.branch(x.movedim(1, -1)).movedim(-1, 1)), inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.after_pointwise(self.pointwise(x))


class GSCViT(nn.Module):
    """A per-pixel stem and one unit for each of `widths`."""

    def __init__(
        self,
        bands: int,
        classes: int,
        *,
        stem_width: int,
        widths: list[int],
        heads: int,
        groups: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            Conv2d(bands, stem_width, 1),
            nn.BatchNorm2d(stem_width),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(stem_width),
            nn.ReLU(inplace=True),
        )
        first, *rest = (
            Unit(channels, width, heads, groups, dropout)
            for channels, width in pairwise([stem_width, *widths])
        )
        self.first, self.rest = first, nn.Sequential(*rest)
        self.norm = LayerNorm(widths[-1])
        self.head = Linear(widths[-1], classes)
        self.to(memory_format=torch.channels_last)

    def shared_stem(self, x: Tensor) -> Tensor:
        return self.first.pointwise(self.stem(x))

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._pool(windows))

    def features(self, x: Tensor) -> Tensor:
        return self._pool(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def _pool(self, windows: Tensor) -> Tensor:
        x = self.rest(self.first.after_pointwise(windows))
        return self.norm(x.movedim(1, -1).mean((1, 2)))
