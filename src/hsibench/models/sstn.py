"""SSTN, the spectral-spatial transformer network.

Zhong et al., "Spectral-Spatial Transformer Network for Hyperspectral Image Classification: A
Factorized Architecture Search Framework", 2022.
Follows the Indian Pines network of github.com/zilongzhong/SSTN at 1b377d9c1157.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.conv2d import Conv2d
from hsibench.nn.norm import BatchNorm
from hsibench.nn.reference import is_reference_mode

KEY_REDUCTION = 8


class SpatialAttention(nn.Module):
    """ReLU(x + S2(S1(x))), where S(x) = BN(ReLU(gain · attention(x))) and the gain starts at 0.

    ReLU has no slope at 0, so no gradient ever reaches the gain or passes it. Each S therefore
    gives the bias of its BN, and S2's is the one parameter that trains. The others are frozen, and
    the optimized implementation leaves them out.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _AttentionUnit(width).requires_grad_(False)
        self.second = _AttentionUnit(width).requires_grad_(False)
        self.second.norm.bias.requires_grad_(True)

    def forward(self, x: Tensor) -> Tensor:
        if is_reference_mode():
            return F.relu(x + self.second(self.first(x)))
        return F.relu(x + self.second.norm.bias.to(x.dtype)[:, None, None])


class _AttentionUnit(nn.Module):
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Conv2d(width, width // KEY_REDUCTION, 1)
        self.key = Conv2d(width, width // KEY_REDUCTION, 1)
        self.value = Conv2d(width, width, 1)
        self.register_buffer("gain", torch.zeros(()), persistent=False)
        self.norm = BatchNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (_to_tokens(project(x)) for project in (self.query, self.key, self.value))
        attended = _to_map_like(x, (q @ k.mT).softmax(-1) @ v)
        return self.norm(F.relu(self.gain * attended))


class SpectralAssociation(nn.Module):
    """Two rounds that pool x under spatial masks and spread it back, one guiding the next."""

    def __init__(self, width: int, masks: int) -> None:
        super().__init__()
        self.first_masks = Conv2d(width, masks, 1)
        self.guide_norm = BatchNorm(width)
        self.second_masks = Conv2d(width, masks, 1)
        self.norm = BatchNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        guide = self.guide_norm(_associate(x, self.first_masks(x)))
        return self.norm(x + _associate(x, self.second_masks(guide)))


def _associate(x: Tensor, scores: Tensor) -> Tensor:
    """Σ_m LeakyReLU(pooled[m, c] · mask[p, m]) for each pixel p and channel c."""
    masks = _to_tokens(scores).softmax(1)
    pooled = masks.mT @ _to_tokens(x)
    if is_reference_mode():
        return _to_map_like(x, F.leaky_relu(torch.einsum("nmc,npm->npcm", pooled, masks)).sum(-1))
    # The masks are positive, so they can leave the activation.
    return _to_map_like(x, masks @ F.leaky_relu(pooled))


def _to_tokens(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(1, 2)


def _to_map_like(x: Tensor, pixels: Tensor) -> Tensor:
    return pixels.unflatten(1, x.shape[2:]).movedim(-1, 1)


class SSTN(nn.Module):
    """Spatial attention and spectral association, at one width and again at a narrower one."""

    def __init__(
        self, bands: int, classes: int, *, width: int, second_width: int, masks: int
    ) -> None:
        super().__init__()
        self.stem = nn.Sequential(Conv2d(bands, width, 1), BatchNorm(width))
        self.body = nn.Sequential(
            SpatialAttention(width),
            SpectralAssociation(width, masks),
            Conv2d(width, second_width, 1),
            nn.LeakyReLU(inplace=True),
            BatchNorm(second_width),
            SpatialAttention(second_width),
            SpectralAssociation(second_width, masks),
        )
        self.head = nn.Linear(second_width, classes)
        self.to(memory_format=torch.channels_last)

    def features(self, x: Tensor) -> Tensor:
        return self._pool(self.stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        return self.stem(x)

    def after_stem(self, windows: Tensor) -> Tensor:
        return self.head(self._pool(windows))

    def _pool(self, windows: Tensor) -> Tensor:
        return self.body(windows).movedim(1, -1).mean((1, 2))
