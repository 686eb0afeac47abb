"""SpectralFormer, a transformer with one token for each band.

Hong et al., "SpectralFormer: Rethinking Hyperspectral Image Classification With Transformers",
2022.
Follows mode `CAF` of github.com/danfenghong/IEEE_TGRS_SpectralFormer at fd08eb5edc95.
"""

import torch
from torch import Tensor, nn

from hsibench.nn.attention import Attention, Block
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import LayerNorm

HEADS, HEAD_WIDTH = 4, 16
FUSION_DISTANCE = 2  # in blocks


class SpectralFormer(nn.Module):
    """Embeds each band's image with its neighbors', and classifies by a class token.

    From the third block on, a block's input is fused with the input of the block two before it.
    """

    def __init__(
        self,
        bands: int,
        classes: int,
        patch: int,
        *,
        group_size: int,
        width: int,
        depth: int,
        mlp_width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.band_offsets = range(-(group_size // 2), (group_size + 1) // 2)
        self.embed = Linear(group_size * patch**2, width)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(bands + 1, width))
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(
            Block(
                width,
                Attention(width, HEADS, HEAD_WIDTH, qkv_bias=False),
                mlp_width,
                dropout=dropout,
                class_token_only=index == depth - 1,
            )
            for index in range(depth)
        )
        # The tokens are the channels: a fusion mixes tokens, not features.
        self.fusions = nn.ModuleList(
            nn.Conv1d(2 * (bands + 1), bands + 1, 1) for _ in range(depth - FUSION_DISTANCE)
        )
        self.norm = LayerNorm(width)
        self.head = Linear(width, classes)

    def features(self, x: Tensor) -> Tensor:
        images = x.flatten(2).contiguous()
        # A group wraps around the ends of the spectrum, as in the authors' data pipeline.
        tokens = self.embed(torch.cat([images.roll(-offset, 1) for offset in self.band_offsets], 2))
        class_token = self.class_token.to(tokens.dtype).expand(len(x), -1, -1)
        tokens = self.dropout(torch.cat([class_token, tokens], 1) + self.positions.to(tokens.dtype))
        block_inputs = []
        for index, block in enumerate(self.blocks):
            block_inputs.append(tokens)
            if (earlier := index - FUSION_DISTANCE) >= 0:
                tokens = self.fusions[earlier](torch.cat([tokens, block_inputs[earlier]], 1))
            tokens = block(tokens)
        return self.norm(tokens[:, 0])

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
