"""MASSFormer, a transformer that also attends to a memory of pooled tokens.

Sun et al., "MASSFormer: Memory-Augmented Spectral-Spatial Transformer for Hyperspectral Image
Classification", 2024.
Follows github.com/hz63/MASSFormer at 9320dd44f5cc.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.attention import Attention, Block, compute_attention_weights
from hsibench.nn.conv2d import Conv2d
from hsibench.nn.conv3d import SpectralConv3d, as_image, as_volume
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm

FILTERS = 8
HEADS = 8


class MemoryAttention(Attention):
    """Attention with dropout on its weights, and one projection of the memory as keys and values.

    With `class_token_only`, the weights of the other queries draw no dropout, so that the optimized
    and the reference implementation of the block make the same draws.
    """

    def __init__(self, width: int, dropout: float, class_token_only: bool) -> None:
        super().__init__(width, HEADS, width // HEADS, qkv_bias=False)
        self.memory = Linear(width, width, bias=False)
        self.dropout = Dropout(dropout)
        self.class_token_only = class_token_only

    def forward(self, query_tokens: Tensor, tokens: Tensor, memory: Tensor) -> Tensor:  # type: ignore[override]
        q, k, v, m = (
            part.unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for part in (
                self.query(query_tokens),
                self.key(tokens),
                self.value(tokens),
                self.memory(memory),
            )
        )
        heads = self.attend(q, torch.cat([k, m], 2), torch.cat([v, m], 2))
        return self.out(heads.transpose(1, 2).flatten(2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not self.training:
            return super().attend(q, k, v)
        weights = compute_attention_weights(q, k, self.scale)
        if self.class_token_only:
            return torch.cat([self.dropout(weights[:, :, :1]), weights[:, :, 1:]], 2) @ v
        return self.dropout(weights) @ v


class MASSFormer(nn.Module):
    """A 3-D and a 2-D convolution, whose pixels are the tokens of a transformer."""

    def __init__(
        self,
        bands: int,
        classes: int,
        patch: int,
        *,
        width: int,
        depth: int,
        mlp_width: int,
        dropout: float,
        embedding_dropout: float,
    ) -> None:
        super().__init__()
        self.spectral = SpectralConv3d(1, FILTERS, (3, 3, 3))
        self.spatial = Conv2d(FILTERS * (bands - 2), width, 3)
        self.spatial.to(memory_format=torch.channels_last)
        self.memory_dropout = Dropout(dropout)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.001 * torch.randn(1 + (patch - 4) ** 2, width))
        self.embedding_dropout = Dropout(embedding_dropout)
        self.blocks = nn.ModuleList()
        for index in range(depth):
            is_last = index == depth - 1
            attention = MemoryAttention(width, dropout, is_last)
            self.blocks.append(
                Block(width, attention, mlp_width, dropout=dropout, class_token_only=is_last)
            )
        self.norm = LayerNorm(width)
        self.head = Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        return self._encode(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return F.relu(self.spatial(as_image(F.relu(self.spectral(as_volume(x))))), inplace=True)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._encode(windows))

    def _encode(self, windows: Tensor) -> Tensor:
        pixels = windows.movedim(1, -1).flatten(1, 2)
        memory = self.memory_dropout(pool_memory(pixels))
        class_token = self.class_token.to(pixels.dtype).expand(len(pixels), -1, -1)
        tokens = torch.cat([class_token, pixels], 1) + self.positions.to(pixels.dtype)
        tokens = self.embedding_dropout(tokens)
        for block in self.blocks:
            tokens = block(tokens, memory)
        return self.norm(tokens[:, 0])


def pool_memory(tokens: Tensor) -> Tensor:
    """The means of 3 consecutive `tokens`, then the maxima of 7 at a stride of 5.

    `tokens` is shaped (batch, tokens, width), and the windows cross the ends of the patch's rows.
    """
    column = tokens[:, :, None].movedim(-1, 1)
    pooled = F.avg_pool2d(column, (3, 1)), F.max_pool2d(column, (7, 1), (5, 1))
    return torch.cat([part.movedim(1, -1).squeeze(2) for part in pooled], 1)
