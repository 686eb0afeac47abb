"""Deep-ViT: Zhou et al., "DeepViT: Towards Deeper Vision Transformer", arXiv:2103.11886, 2021.

The hyperspectral sizes are those of Li-gzhu/MRFP-Mamba at 3a4e2cde4bb6.
"""

import torch
from torch import Tensor, nn

from hsibench.models.vit import ViT
from hsibench.nn.attention import Attention, compute_attention_weights
from hsibench.nn.norm import LayerNorm


class ReAttention(Attention):
    """Attention whose maps are mixed and normalized across the heads, with no second softmax."""

    def __init__(self, width: int, heads: int, head_width: int, *, qkv_bias: bool) -> None:
        super().__init__(width, heads, head_width, qkv_bias=qkv_bias)
        self.mixing = nn.Parameter(torch.randn(heads, heads))
        self.norm = LayerNorm(heads)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        maps = compute_attention_weights(q, k, self.scale).movedim(1, -1)
        return self.norm(maps @ self.mixing).movedim(-1, 1) @ v


class DeepViT(ViT):
    """ViT with re-attention."""

    attention = ReAttention
