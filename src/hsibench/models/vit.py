"""ViT: Dosovitskiy et al., "An Image is Worth 16x16 Words", ICLR 2021.

The hyperspectral sizes are those of Li-gzhu/MRFP-Mamba at 3a4e2cde4bb6.
"""

import torch
from einops import rearrange
from torch import Tensor, nn

from hsibench.nn.attention import Attention, Block
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm

CELL = 3


class ViT(nn.Module):
    """A transformer on the 3x3 cells of a patch, which classifies by a class token."""

    attention: type[Attention] = Attention

    def __init__(
        self,
        bands: int,
        classes: int,
        patch: int,
        *,
        width: int,
        depth: int,
        heads: int,
        head_width: int,
        mlp_width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embed = Linear(CELL**2 * bands, width)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn((patch // CELL) ** 2 + 1, width))
        self.dropout = Dropout(dropout)
        self.blocks = nn.Sequential()
        for index in range(depth):
            attention = self.attention(width, heads, head_width, qkv_bias=False)
            last = index == depth - 1
            self.blocks.append(
                Block(width, attention, mlp_width, dropout=dropout, class_token_only=last)
            )
        self.norm = LayerNorm(width)
        self.head = Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        cells = self.embed(rearrange(x, "n b (i r) (j c) -> n (i j) (r c b)", r=CELL, c=CELL))
        class_token = self.class_token.to(cells.dtype).expand(len(x), -1, -1)
        tokens = torch.cat([class_token, cells], dim=1) + self.positions.to(cells.dtype)
        return self.norm(self.blocks(self.dropout(tokens))[:, 0])

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
