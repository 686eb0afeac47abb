"""SSFTT, the spectral-spatial feature tokenization transformer.

Sun et al., "Spectral-Spatial Feature Tokenization Transformer for Hyperspectral Image
Classification", 2022.
Follows github.com/zgr6010/HSI_SSFTT at 994f5d72e4cf.
"""

import torch
from torch import Tensor, nn

from hsibench.nn.attention import Attention, Block, Tokenizer
from hsibench.nn.conv2d import Conv2d
from hsibench.nn.conv3d import SpectralConv3d, as_image, as_volume
from hsibench.nn.drop import Dropout
from hsibench.nn.norm import BatchNorm, VolumeNorm

FILTERS = 8
HEADS = 8


class SSFTT(nn.Module):
    """A 3-D and a 2-D convolution, pooled into a few tokens for one transformer block."""

    def __init__(
        self, bands: int, classes: int, *, width: int, tokens: int, mlp_width: int, dropout: float
    ) -> None:
        super().__init__()
        self.spectral = nn.Sequential(
            SpectralConv3d(1, FILTERS, (3, 3, 3)), VolumeNorm(FILTERS), nn.ReLU()
        )
        self.spatial = nn.Sequential(
            Conv2d(FILTERS * (bands - 2), width, 3), BatchNorm(width), nn.ReLU(inplace=True)
        )
        self.spatial.to(memory_format=torch.channels_last)
        self.tokenizer = Tokenizer(width, tokens)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + tokens, width))
        self.dropout = Dropout(dropout)
        # The authors scale the scores by the whole width, not by a head's.
        attention = Attention(width, HEADS, width // HEADS, qkv_bias=True, scale=width**-0.5)
        self.block = Block(width, attention, mlp_width, dropout=dropout, class_token_only=True)
        self.head = nn.Linear(width, classes)
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.normal_(self.head.bias, std=1e-6)

    def features(self, x: Tensor) -> Tensor:
        return self._encode(self.shared_stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return self.spatial(as_image(self.spectral(as_volume(x))))

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._encode(windows))

    def _encode(self, windows: Tensor) -> Tensor:
        tokens = self.tokenizer(windows.movedim(1, -1).flatten(1, 2))
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], dim=1)
        return self.block(self.dropout(tokens + self.positions))[:, 0]
