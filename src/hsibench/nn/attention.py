"""The pre-norm transformer block and a tokenizer, on tokens shaped (batch, tokens, width)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear, linear
from hsibench.nn.norm import LayerNorm
from hsibench.nn.reference import is_reference_mode


def compute_attention_weights(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """softmax(scale·q·kᵀ) over the keys, for tensors shaped (..., tokens, head_width)."""
    return ((q * scale) @ k.contiguous().transpose(-1, -2)).softmax(-1)


class Attention(nn.Module):
    """Multi-head self-attention. `scale` multiplies the scores, and is 1/√head_width if None."""

    def __init__(
        self, width: int, heads: int, head_width: int, *, qkv_bias: bool, scale: float | None = None
    ) -> None:
        super().__init__()
        self.heads = heads
        self.scale = head_width**-0.5 if scale is None else scale
        self.query = Linear(width, heads * head_width, bias=qkv_bias)
        self.key = Linear(width, heads * head_width, bias=qkv_bias)
        self.value = Linear(width, heads * head_width, bias=qkv_bias)
        self.out = Linear(heads * head_width, width)

    def forward(self, query_tokens: Tensor, tokens: Tensor) -> Tensor:
        """Attend from `query_tokens` to `tokens`, which give the keys and the values."""
        if query_tokens is tokens and tokens.is_cuda and not is_reference_mode():
            layers = self.query, self.key, self.value
            weight = torch.cat([layer.weight for layer in layers])
            bias = None if self.key.bias is None else torch.cat([layer.bias for layer in layers])
            parts = linear(tokens, weight, bias).chunk(3, -1)
        else:
            parts = self.query(query_tokens), self.key(tokens), self.value(tokens)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """softmax(scale·q·kᵀ)·v, on tensors shaped (batch, heads, tokens, head_width)."""
        # The CPU's fused kernel has a backward pass several times slower in bf16.
        if q.is_cpu and q.dtype == torch.bfloat16 and not is_reference_mode():
            return compute_attention_weights(q, k, self.scale) @ v
        return F.scaled_dot_product_attention(q, k, v, scale=self.scale)


class Block(nn.Module):
    """x + attention(LN(x)), then x + MLP(LN(x)), with dropout after each and inside the MLP.

    With `class_token_only` it returns the first token alone, shaped (batch, 1, width), and the
    optimized implementation spends nothing on the outputs of the others.
    """

    def __init__(
        self,
        width: int,
        attention: Attention,
        mlp_width: int,
        *,
        dropout: float = 0.0,
        class_token_only: bool = False,
    ) -> None:
        super().__init__()
        self.class_token_only = class_token_only
        self.attention_norm = LayerNorm(width)
        self.attention = attention
        self.mlp_norm = LayerNorm(width)
        self.expand = Linear(width, mlp_width)
        self.reduce = Linear(mlp_width, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, *context: Tensor) -> Tensor:
        """Transform the tokens `x`. `context` holds any further arguments of the attention."""
        query_tokens = tokens = self.attention_norm(x)
        if self.class_token_only and not is_reference_mode():
            x, query_tokens = x[:, :1], tokens[:, :1]
        x = x + self._drop(self.attention(query_tokens, tokens, *context))
        hidden = self._drop(F.gelu(self.expand(self.mlp_norm(x))))
        x = x + self._drop(self.reduce(hidden))
        return x[:, :1] if self.class_token_only else x

    def _drop(self, x: Tensor) -> Tensor:
        if self.class_token_only and is_reference_mode():
            # Discarded tokens draw nothing, so that both forms make the same draws.
            return torch.cat([self.dropout(x[:, :1]), x[:, 1:]], dim=1)
        return self.dropout(x)


class Tokenizer(nn.Module):
    """Pools pixels X, shaped (batch, pixels, width), into tokens softmax(Wa·Xᵀ)·X·Wv."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(_sample_xavier_normal(tokens, width))
        self.values = nn.Parameter(_sample_xavier_normal(width, width))

    def forward(self, x: Tensor) -> Tensor:
        weights = linear(x, self.queries).mT.softmax(-1)
        return weights @ (x @ self.values) if is_reference_mode() else (weights @ x) @ self.values


def _sample_xavier_normal(rows: int, columns: int) -> Tensor:
    # The authors' matrices have a leading axis of 1, which makes the fans rows·columns and columns.
    return torch.randn(rows, columns) * math.sqrt(2 / ((rows + 1) * columns))
