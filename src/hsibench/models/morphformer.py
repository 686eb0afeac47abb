"""morphFormer, a transformer whose tokens pass through learned erosions and dilations.

Roy et al., "Spectral-Spatial Morphological Attention Transformer for Hyperspectral Image
Classification", 2023.
Follows github.com/mhaut/morphFormer at 51727267086f, and applies the head that it never calls.
"""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.attention import Attention, Tokenizer, compute_attention_weights
from hsibench.nn.conv3d import SpectralConv3d, as_volume
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear
from hsibench.nn.norm import BatchNorm, LayerNorm, VolumeNorm
from hsibench.nn.reference import is_reference_mode

FILTERS, TAPS = 8, 9
FIELD = 5  # the side of the two convolutions' receptive field
WINDOWS_PER_CHUNK = {"cpu": 32, "cuda": 4096}  # bounds the memory of the shared stem
TOKENS = 32
SIDE = 8  # a token's features are the pixels of a square image
WIDTH = SIDE**2
HEADS = 8
NORM_EPS = 1e-6
OUTPUTS_PER_CHUNK = 4  # bounds the memory of the search on a GPU


class Dilation(nn.Module):
    """y[o, p] = max over channels i and offsets d of x[i, p + d] + weight[o, i, d].

    x is shaped (batch, TOKENS, SIDE, SIDE) and is padded with zeros. The optimized implementation
    finds each maximum's index without a gradient, and differentiates that one sum alone. Of equal
    sums, the first gets the gradient.
    """

    window_starts: Tensor
    tap_offsets: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.weight = nn.Parameter(torch.zeros(TOKENS, TOKENS, size, size))
        side = SIDE + size - 1
        indices = torch.arange(TOKENS * side**2).view(TOKENS, side, side)  # of the padded x
        self.register_buffer("window_starts", indices[0, :SIDE, :SIDE].flatten(), persistent=False)
        self.register_buffer("tap_offsets", indices[:, :size, :size].flatten(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.flatten(1)
        padded = F.pad(x.to(weight.dtype), (self.size // 2,) * 4)
        if is_reference_mode():
            windows = padded.unfold(2, self.size, 1).unfold(3, self.size, 1).movedim(1, 3)
            return (windows.flatten(3)[:, :, :, None] + weight).max(-1).values.movedim(-1, 1)
        values = padded.flatten(1)
        search = find_taps_on_cpu if x.is_cpu else find_taps
        taps = search(values.detach(), weight.detach(), self.window_starts, self.tap_offsets)
        indices = self.window_starts[:, None] + self.tap_offsets.take(taps)
        selected = values.gather(1, indices.flatten(1)).view(-1, TOKENS)
        y = selected + weight.T.gather(0, taps.flatten(0, 1))
        return y.view(-1, SIDE, SIDE, TOKENS).movedim(-1, 1)


def find_taps(values: Tensor, weight: Tensor, starts: Tensor, offsets: Tensor) -> Tensor:
    """The first t that maximizes values[n, starts[p] + offsets[t]] + weight[o, t], as (n, p, o)."""
    windows = values[:, starts[:, None, None] + offsets]
    chunks = weight.split(OUTPUTS_PER_CHUNK)
    return torch.cat([(windows + chunk).argmax(-1) for chunk in chunks], -1)


def find_taps_on_cpu(values: Tensor, weight: Tensor, starts: Tensor, offsets: Tensor) -> Tensor:
    """`find_taps` for TOKENS outputs, in one compiled loop that stores no sum."""
    operands = values, weight.T.contiguous(), starts, offsets
    return torch.from_numpy(_search_taps(*(tensor.numpy() for tensor in operands)))


@njit(cache=True, nogil=True)
def _search_taps(
    values: NDArray[np.floating],
    weight: NDArray[np.floating],
    starts: NDArray[np.integer],
    offsets: NDArray[np.integer],
) -> NDArray[np.int64]:
    taps = np.empty((len(values), len(starts), TOKENS), np.int64)
    maxima, best_taps = np.empty(TOKENS, values.dtype), np.empty(TOKENS, np.int32)
    for sample in range(len(values)):
        for position in range(len(starts)):
            maxima[:], best_taps[:] = -np.inf, 0
            for tap in range(len(offsets)):
                value = values[sample, starts[position] + offsets[tap]]
                for output in range(TOKENS):
                    total, maximum = value + weight[tap, output], maxima[output]
                    # Arithmetic instead of a branch, so that the loop vectorizes without masks.
                    candidate = np.int32(tap) if total > maximum else np.int32(0)
                    best_taps[output] = max(best_taps[output], candidate)
                    maxima[output] = max(maximum, total)
            taps[sample, position] = best_taps
    return taps


class MorphologicalBranch(nn.Module):
    """GELU(BN(conv(eroded) + conv'(dilated))), with kernels of side `size`."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.eroded = nn.Conv2d(TOKENS // 2, TOKENS // 2, size, padding=size // 2)
        self.dilated = nn.Conv2d(TOKENS // 2, TOKENS // 2, size, padding=size // 2)
        self.norm = BatchNorm(TOKENS // 2)

    def forward(self, eroded: Tensor, dilated: Tensor) -> Tensor:
        return F.gelu(self.norm(self.eroded(eroded) + self.dilated(dilated)))


class DropoutAttention(Attention):
    """Attention with dropout on its weights."""

    def __init__(self, dropout: float) -> None:
        super().__init__(WIDTH, HEADS, WIDTH // HEADS, qkv_bias=False)
        self.dropout = Dropout(dropout)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return self.dropout(compute_attention_weights(q, k, self.scale)) @ v


class MorphologicalBlock(nn.Module):
    """Replaces the tokens by two branches' outputs, then updates the class token by attention."""

    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        # The first half of each one's outputs feeds `spectral`, and the second half `spatial`.
        self.erosion, self.dilation = Dilation(size), Dilation(size)
        self.spectral, self.spatial = MorphologicalBranch(1), MorphologicalBranch(3)
        self.attention_norm = LayerNorm(WIDTH, eps=NORM_EPS)
        self.attention = DropoutAttention(dropout)
        self.dropout = Dropout(dropout)
        self.norm = LayerNorm(WIDTH, eps=NORM_EPS)

    def forward(self, class_token: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        image = tokens.unflatten(2, (SIDE, SIDE))
        eroded = (-self.erosion(-image)).chunk(2, 1)  # min(x - w) = -max(-x + w)
        dilated = self.dilation(image).chunk(2, 1)
        branches = self.spectral(eroded[0], dilated[0]), self.spatial(eroded[1], dilated[1])
        tokens = torch.cat(branches, 1).flatten(2).contiguous()
        normalized = self.attention_norm(torch.cat([class_token, tokens], 1))
        update = self.dropout(self.attention(normalized[:, :1], normalized))
        return self.norm(class_token + update), tokens


class MorphFormer(nn.Module):
    """A 3-D and a 2-D convolution, pooled into tokens for one block of each of `kernel_sizes`."""

    def __init__(
        self, bands: int, classes: int, *, kernel_sizes: list[int], dropout: float
    ) -> None:
        super().__init__()
        self.spectral = nn.Sequential(
            SpectralConv3d(1, FILTERS, (3, 3, TAPS), padding=(1, 1, 0)), VolumeNorm(FILTERS)
        )
        channels = FILTERS * (bands - TAPS + 1)
        self.grouped = nn.Conv2d(channels, WIDTH, 3, padding=1, groups=8 if bands % 2 else 16)
        self.grouped.to(memory_format=torch.channels_last)
        self.pointwise = Linear(channels, WIDTH)
        self.spatial_norm = BatchNorm(WIDTH)
        self.tokenizer = Tokenizer(WIDTH, TOKENS)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.blocks = nn.ModuleList(MorphologicalBlock(size, dropout) for size in kernel_sizes)
        self.norm = LayerNorm(WIDTH, eps=NORM_EPS)
        self.head = nn.Linear(WIDTH, classes)
        nn.init.xavier_uniform_(self.head.weight)
        nn.init.normal_(self.head.bias, std=1e-6)

    def features(self, x: Tensor) -> Tensor:
        return self._encode(self._convolve(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))

    def shared_stem(self, x: Tensor) -> Tensor:
        """The convolutions' whole output for each 5x5 window of `x`, as that window's channels.

        Their zero padding affects two pixels at each border. Each output of a patch is therefore
        an output of one of its 5x5 windows, and overlapping patches share those.
        """
        windows = x.movedim(1, -1).unfold(1, FIELD, 1).unfold(2, FIELD, 1).movedim(3, -1)
        chunks = windows.flatten(0, 2).split(WINDOWS_PER_CHUNK["cpu" if x.is_cpu else "cuda"])
        outputs = torch.cat([self._convolve(chunk.movedim(-1, 1)) for chunk in chunks])
        return outputs.reshape(*windows.shape[:3], -1).movedim(-1, 1)

    def after_stem(self, windows: Tensor) -> Tensor:
        outputs = windows.movedim(1, -1).unflatten(-1, (FIELD, FIELD, WIDTH))
        indices = torch.arange(windows.shape[-1] + FIELD - 1, device=windows.device)
        starts = (indices - FIELD // 2).clamp(0, windows.shape[-1] - 1)
        offsets = indices - starts
        pixels = outputs[:, starts[:, None], starts, offsets[:, None], offsets]
        return self.head(self._encode(pixels))

    def _convolve(self, x: Tensor) -> Tensor:
        """From (batch, bands, rows, columns) to (batch, rows, columns, WIDTH)."""
        # Filter-major channels: each group of `grouped` reads adjacent bands of one filter.
        pixels = F.relu(self.spectral(as_volume(x)).movedim(1, 3).flatten(3))
        maps = self.grouped(pixels.movedim(-1, 1)) + self.pointwise(pixels).movedim(-1, 1)
        return F.relu(self.spatial_norm(maps)).movedim(1, -1)

    def _encode(self, pixels: Tensor) -> Tensor:
        tokens = self.tokenizer(pixels.flatten(1, 2))
        class_token = self.class_token.expand(len(pixels), -1, -1)
        for block in self.blocks:
            class_token, tokens = block(class_token, tokens)
        return self.norm(class_token[:, 0])
