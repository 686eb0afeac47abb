"""mHC-HSI: spectral streams, joined by hyper-connections whose mixing maps choose what is scanned.

Y. Zhu et al., "mHC-HSI: Clustering-Guided Hyper-Connection Mamba for Hyperspectral Image
Classification", arXiv:2603.03418, 2026. Reference: GSIL-UCalgary/mHC_HyperSpectral, commit 34756ff.
"""

import logging
import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from hsibench.errors import UserError
from hsibench.nn.drop import Dropout
from hsibench.nn.linear import Linear, to_autocast_dtype
from hsibench.nn.mamba import MambaBlock, SpectralMamba
from hsibench.nn.norm import GroupNorm
from hsibench.nn.reference import can_use_triton, is_reference_mode
from hsibench.nn.state_space import GroupedLinear, StateSpace

MIN_WAVELENGTH, MAX_WAVELENGTH = 400, 2500
# In nm, from the first up to but not including the second; SWIR2 includes its end.
BAND_RANGES = {
    "VIS": (MIN_WAVELENGTH, 700),
    "NIR": (700, 1000),
    "SWIR1": (1000, 1800),
    "SWIR2": (1800, math.nextafter(MAX_WAVELENGTH, math.inf)),
}
SINKHORN_ITERATIONS = 20
SINKHORN_EPS = 1e-12
EPS = 1e-6
INITIAL_SCALE = 0.01
GROUPS = 5  # the tokens of the spectral Mamba, and the groups of the head's norm
PIXELS_PER_TOKEN = 10  # each cluster takes a tenth of the pixels
CPU_MEMORY_BYTES = 16 * 2**30  # within which a full tile trains
# The Mambas' activations are about 45 times their input, and may take a ninth of the memory.
MEMORY_PER_RETAINED_BYTE = 400


def group_bands(
    bands: int, wavelengths: Sequence[float] | None, band_centres: str
) -> dict[str, list[int]]:
    """The bands in each range that has any, by `measured` or by `even` band centres."""
    if band_centres == "even":
        span = MAX_WAVELENGTH - MIN_WAVELENGTH
        wavelengths = [MIN_WAVELENGTH + span * band / max(bands - 1, 1) for band in range(bands)]
    elif wavelengths is None or len(wavelengths) != bands:
        raise UserError(
            f"mHC-HSI cuts its streams by wavelength, but its {bands} input bands have none. Give "
            "'wavelengths' in the scene's YAML and use no PCA, or set model.band_centres=even to "
            f"assume even steps from {MIN_WAVELENGTH} to {MAX_WAVELENGTH} nm."
        )
    groups = {}
    for name, (low, high) in BAND_RANGES.items():
        if members := [band for band, nm in enumerate(wavelengths) if low <= nm < high]:
            groups[name] = members
        else:
            logging.getLogger("hsibench").warning(
                "mHC-HSI drops its %s stream: no band lies in %d-%d nm.", name, low, high
            )
    return groups


class StreamEmbedding(nn.Module):
    """From (H, W, bands) to (pixels, streams, width): FULL, with a position code, then each group.

    With `copies`, FULL is repeated that many times instead.
    """

    order: Tensor

    def __init__(self, bands: int, width: int, groups: dict[str, list[int]], copies: int) -> None:
        super().__init__()
        self.width, self.copies = width, max(copies, 1)
        self.names = [f"COPY{index + 1}" for index in range(copies)] or ["FULL", *groups]
        self.full = Linear(bands, width)
        self.sizes = [len(members) for members in groups.values()]
        self.groups = nn.ModuleList(Linear(size, width) for size in self.sizes)
        order = [band for members in groups.values() for band in members]
        self.register_buffer("order", torch.tensor(order, dtype=torch.long), persistent=False)

    def forward(self, x: Tensor, origin: tuple[int, int]) -> Tensor:
        full = self.full(x) + self._encode_positions(x, origin)
        parts = x.gather(2, self.order.expand(*x.shape[:2], -1)).split(self.sizes, 2)
        groups = [embed(part).float() for embed, part in zip(self.groups, parts, strict=True)]
        return torch.stack([full] * self.copies + groups, 2).flatten(0, 1)

    def _encode_positions(self, x: Tensor, origin: tuple[int, int]) -> Tensor:
        """The first half of the channels encodes the row and the second the column."""
        pairs = self.width // 4
        frequencies = 10000 ** (-torch.arange(pairs, device=x.device) / pairs)
        codes = []
        for start, size in zip(origin, x.shape[:2], strict=True):
            angles = (start + torch.arange(size, device=x.device))[:, None] * frequencies
            codes.append(torch.stack([angles.sin(), angles.cos()], 2).flatten(1))
        return torch.cat(torch.broadcast_tensors(codes[0][:, None], codes[1]), 2)


def sinkhorn(logits: Tensor) -> Tensor:
    """Exponentiate (rows, columns, pixels), then normalize rows and columns in turn."""
    matrix = (logits - logits.detach().amax(1, keepdim=True)).exp()
    if can_use_triton(matrix):
        from hsibench.models.mhc_hsi_kernels import normalize_sinkhorn

        return normalize_sinkhorn(matrix, SINKHORN_ITERATIONS, SINKHORN_EPS)
    if not is_reference_mode():
        return _iterate_scales(matrix)
    for _ in range(SINKHORN_ITERATIONS):
        matrix = matrix / (matrix.sum(1, keepdim=True) + SINKHORN_EPS)
        matrix = matrix / (matrix.sum(0, keepdim=True) + SINKHORN_EPS)
    return matrix


def _iterate_scales(matrix: Tensor) -> Tensor:
    """Every iterate is the first with its rows and columns scaled, so only the scales are kept."""
    columns = torch.ones_like(matrix[:1])
    for _ in range(SINKHORN_ITERATIONS):
        rows = ((matrix * columns).sum(1, keepdim=True) + SINKHORN_EPS).reciprocal()
        columns = ((matrix * rows).sum(0, keepdim=True) + SINKHORN_EPS).reciprocal()
    return rows * matrix * columns


def _get_autocast_device_type(x: Tensor) -> str:
    """The device type whose autocast setting applies to `x`."""
    return "cuda" if x.is_cuda else "cpu"


class ConnectionWeights(NamedTuple):
    """Each pixel's H^pre and H^post, (streams, pixels), and H^res, (source, target, pixels)."""

    read: Tensor
    write: Tensor
    mix: Tensor


class HyperConnection(nn.Module):
    """Weighs, reads and writes fp32 streams, (pixels, streams, width), around a function.

    All of it ignores autocast: pixels are ranked by `mix`, and differ by less than bf16 resolves.
    """

    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        self.streams = streams
        self.norm = nn.RMSNorm(width, EPS)
        # A row for each source stream: its read logit, then its logit for each target stream.
        # The write logits follow.
        self.project = nn.Linear(streams * width, streams * (streams + 2))
        identity = torch.eye(streams)
        self.static = nn.Parameter(torch.cat([identity[:, :1], identity], 1))
        self.static_write = nn.Parameter(torch.full((streams,), 1 / streams))
        self.scale = nn.Parameter(torch.tensor(INITIAL_SCALE))
        self.scale_write = nn.Parameter(torch.tensor(INITIAL_SCALE))
        self.read_norm = nn.RMSNorm(width, EPS)

    def forward(self, streams: Tensor) -> ConnectionWeights:
        n = self.streams
        with torch.autocast(_get_autocast_device_type(streams), enabled=False):
            # Pixels innermost from here on, so that every operation is vectorized along them.
            dynamic = _transpose(self._project(streams)).tanh()
            outgoing, incoming = dynamic.split([n * (n + 1), n])
            logits = self.static[..., None] + self.scale * outgoing.unflatten(0, (n, n + 1))
            write = self.static_write[:, None] + self.scale_write * incoming
            return ConnectionWeights(
                logits[:, 0].sigmoid(), 2 * write.sigmoid(), sinkhorn(logits[:, 1:])
            )

    def read(self, streams: Tensor, weights: ConnectionWeights) -> Tensor:
        """The function's input, (pixels, width)."""
        with torch.autocast(_get_autocast_device_type(streams), enabled=False):
            if can_use_triton(streams):
                from hsibench.models.mhc_hsi_kernels import mix_streams

                summed = mix_streams(streams, weights.read[:, None])
            else:
                summed = torch.bmm(_transpose(weights.read).unsqueeze(1), streams)
            return self.read_norm(summed.squeeze(1))

    def write(self, streams: Tensor, weights: ConnectionWeights, output: Tensor) -> Tensor:
        """The mixed streams, each plus its weighted copy of the function's `output`."""
        if can_use_triton(streams):
            from hsibench.models.mhc_hsi_kernels import mix_streams

            return mix_streams(streams, torch.cat([weights.mix, weights.write[None]]), output)
        mix = _transpose(weights.mix.transpose(0, 1).flatten(0, 1))
        write_weights, update = _transpose(weights.write).unsqueeze(2), output.float().unsqueeze(1)
        with torch.autocast(_get_autocast_device_type(streams), enabled=False):
            mixed = torch.bmm(mix.view(-1, self.streams, self.streams), streams)
            return (
                mixed + write_weights * update
                if is_reference_mode()
                else mixed.baddbmm_(write_weights, update)
            )

    def _project(self, streams: Tensor) -> Tensor:
        if is_reference_mode():
            return self.project(self.norm(streams).flatten(1))
        # The norm's gain moves into the weights and its divisor after the product, which saves
        # two copies of the streams.
        weight = self.project.weight.unflatten(1, (self.streams, -1)) * self.norm.weight
        if streams.is_cuda:  # a batched product would not split its gradient's long sum
            normalized = F.rms_norm(streams, streams.shape[2:], eps=EPS)
            return F.linear(normalized.flatten(1), weight.flatten(1), self.project.bias)
        by_stream = torch.bmm(streams.transpose(0, 1), weight.permute(1, 2, 0))
        mean_square = torch.linalg.vector_norm(streams, dim=2).square() / streams.shape[2]
        return (by_stream * (mean_square + EPS).rsqrt().t()[..., None]).sum(0) + self.project.bias


def _transpose(matrix: Tensor) -> Tensor:
    """A contiguous transpose. The round trip through a vector makes its gradient contiguous too."""
    return matrix.flatten().view(matrix.shape).t().contiguous()


class ClusterGuidedMamba(nn.Module):
    """Eqs. 3-5, on (pixels, width): a spectral Mamba, then a Mamba for each cluster of pixels."""

    def __init__(self, width: int, clusters: int, skips: bool) -> None:
        super().__init__()
        self.skips = skips
        self.spectral = SpectralMamba(width, GROUPS)
        self.spatial = MambaBlock(width, groups=clusters)

    def forward(self, x: Tensor, token_indices: Tensor) -> Tensor:
        """`token_indices`, (clusters, tokens), holds each cluster's pixels in scan order."""
        x = x + self.spectral(x) if self.skips else self.spectral(x)
        pixels = token_indices.t().flatten()
        # This look-up's gradient and the sums below are those that add in a fixed order.
        tokens = F.embedding(pixels, x)
        scanned = self.spatial(tokens.view(1, token_indices.shape[1], -1)).view(tokens.shape)
        base = x if self.skips else torch.zeros_like(x)
        if x.is_cpu:
            return base.index_add(0, pixels, scanned)
        return base.index_put((pixels,), scanned, accumulate=True)


class Block(nn.Module):
    """A cluster-guided Mamba and a feed-forward network, each inside a hyper-connection."""

    def __init__(self, streams: int, width: int, skips: bool, dropout: float) -> None:
        super().__init__()
        self.round_mamba = HyperConnection(streams, width)
        self.mamba = ClusterGuidedMamba(width, streams * streams, skips)
        self.round_ffn = HyperConnection(streams, width)
        self.ffn = nn.Sequential(Linear(width, 4 * width), nn.GELU(), Linear(4 * width, width))
        self.dropout = Dropout(dropout)

    def forward(self, streams: Tensor, remaining: int) -> Tensor:
        """`remaining` counts this block and those after it."""
        weights = self.round_mamba(streams)
        scores = weights.mix.detach().flatten(0, 1)
        token_indices = scores.topk(len(streams) // PIXELS_PER_TOKEN).indices
        x = to_autocast_dtype(self.round_mamba.read(streams, weights))
        if torch.is_grad_enabled() and remaining * x.nbytes > get_recompute_threshold(x.device):
            x = checkpoint(
                self.mamba, x, token_indices, use_reentrant=False, preserve_rng_state=False
            )
        else:
            x = self.mamba(x, token_indices)
        streams = self.round_mamba.write(streams, weights, self.dropout(x))

        weights = self.round_ffn(streams)
        x = self.ffn(self.round_ffn.read(streams, weights))
        return self.round_ffn.write(streams, weights, self.dropout(x))


class MhcHsi(nn.Module):
    """Takes one image, (1, bands, H, W), and as `origin` its first row and column in the scene."""

    def __init__(
        self,
        bands: int,
        classes: int,
        wavelengths: Sequence[float] | None,
        *,
        width: int,
        depth: int,
        skips: bool,
        band_centres: str,
        copies: int,
        dropout: float,
    ) -> None:
        super().__init__()
        groups = {} if copies else group_bands(bands, wavelengths, band_centres)
        self.embedding = StreamEmbedding(bands, width, groups, copies)
        self.dropout = Dropout(dropout)
        streams = len(self.embedding.names)
        self.blocks = nn.ModuleList(Block(streams, width, skips, dropout) for _ in range(depth))
        self.norm = nn.RMSNorm(width, EPS)
        self.widen = Linear(width, 2 * width)
        self.group_norm = GroupNorm(GROUPS, 2 * width)
        self.head = Linear(2 * width, classes)
        self.apply(_initialize_weights)

    def features(self, x: Tensor, origin: tuple[int, int] = (0, 0)) -> Tensor:
        pixels = self.widen(self.norm(self._compute_streams(x, origin, len(self.blocks)).mean(1)))
        return F.silu(self.group_norm(pixels.view(1, *x.shape[2:], -1).movedim(-1, 1)))

    def forward(self, x: Tensor, origin: tuple[int, int] = (0, 0)) -> Tensor:
        return self.head(self.features(x, origin).movedim(1, -1)).movedim(-1, 1)

    def inspection_maps(self, x: Tensor, origin: tuple[int, int] = (0, 0)) -> dict[str, Tensor]:
        """The maps (H, W) of H^res that choose the last block's tokens, keyed "source→target"."""
        streams = self._compute_streams(x, origin, len(self.blocks) - 1)
        maps = self.blocks[-1].get_submodule("round_mamba")(streams).mix.reshape(-1, *x.shape[2:])
        names = ("→".join(pair) for pair in product(self.embedding.names, repeat=2))
        return dict(zip(names, maps, strict=True))

    def _compute_streams(self, x: Tensor, origin: tuple[int, int], blocks: int) -> Tensor:
        """The streams after the first `blocks` blocks."""
        streams = self.dropout(self.embedding(x.squeeze(0).permute(1, 2, 0), origin))
        for index in range(blocks):
            streams = self.blocks[index](streams, blocks - index)
        return streams


def _initialize_weights(module: nn.Module) -> None:
    """As in the reference this reaches into every Mamba, whose steps therefore start near ln 2."""
    if isinstance(module, nn.Linear | GroupedLinear):
        nn.init.normal_(module.weight, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)
    if isinstance(module, StateSpace):
        nn.init.zeros_(module.step_bias)


def get_recompute_threshold(device: torch.device) -> float:
    """The bytes of Mamba input on `device` up to which the last blocks keep their activations.

    Earlier blocks compute them again in the backward pass, to the same bits.
    """
    is_cuda = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if is_cuda else CPU_MEMORY_BYTES
    return memory / MEMORY_PER_RETAINED_BYTE
