"""Scaling and PCA, and the scaled cube that a method reads by strips of rows or by tiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsibench.config.run import Padding, Scaling
from hsibench.data.scene import find_valid_pixels

FIT_CHUNK_PIXELS = 4096  # so that fitting never copies the cube
READ_VALUES = 2**21  # in one read from the source
# Limits of a strip in memory during prediction. Pixels count too: a first layer widens them.
STRIP_VALUES, STRIP_PIXELS = 2**24, 2**17
MIN_STRIP_ROWS = 16
TILE_MARGIN = 5  # pixels of context beyond a tile's core, as in MambaHSI's two strips

type Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Scaler:
    """y = (x - offset) / scale, with `fill` for missing values, then optionally 8 bits and PCA.

    The attribute names are keys in stored weights.

    Attributes:
        fill: (bands,) the mean spectrum.
        offset: (bands,).
        scale: (bands,).
        quantise: A boolean scalar: whether y is clipped to [0, 1] and floored to 255 steps.
        centre: (bands,) what PCA subtracts; empty without PCA.
        components: (bands, components), whitened; empty without PCA.
    """

    fill: Floats
    offset: Floats
    scale: Floats
    quantise: NDArray[np.bool_]
    centre: Floats
    components: Floats

    @property
    def bands(self) -> int:
        """The length of a scaled spectrum."""
        return self.components.shape[1] if self.components.size else len(self.scale)

    def __call__(self, spectra: Floats) -> Floats:
        y = spectra - self.offset
        if np.isnan(y.sum()):
            np.copyto(y, self.fill - self.offset, where=np.isnan(y))
        y /= self.scale
        if self.quantise:
            y = np.floor(255 * y.clip(0, 1, out=y), out=y) / 255
        if self.components.size:
            y -= self.centre
            y = (y.reshape(-1, y.shape[-1]) @ self.components).reshape(*y.shape[:-1], -1)
        return y


@dataclass(frozen=True)
class ScaledCube:
    """A cube that is scaled as it is read.

    Attributes:
        read_raw: From (start, stop) to those rows of the usable bands, as (n, cols, bands).
    """

    rows: int
    cols: int
    read_raw: Callable[[int, int], Floats]
    scaler: Scaler

    @classmethod
    def from_array(cls, cube: Floats, scaler: Scaler) -> Self:
        """Apply `scaler` to `cube`, which is in memory."""
        return cls(cube.shape[0], cube.shape[1], lambda start, stop: cube[start:stop], scaler)

    def iter_strips(self, pixel_mask: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
        """Yield the (start, stop) rows of each strip that has a pixel of `pixel_mask`."""
        height = max(MIN_STRIP_ROWS, min(self._count_rows(STRIP_VALUES), STRIP_PIXELS // self.cols))
        for start in range(0, self.rows, height):
            if pixel_mask[start : start + height].any():
                yield start, min(start + height, self.rows)

    def read_spectra(self, start: int, stop: int, pixel_mask: NDArray[np.bool_]) -> Floats:
        """The pixels of `pixel_mask` in the rows from `start` to `stop`, in row-major order."""
        return self.scaler(self.read_raw(start, stop)[pixel_mask[start:stop]])

    def read(self, start: int, stop: int, patch: int = 1, padding: Padding = "zeros") -> Floats:
        """The rows from `start` to `stop`, with the margin of `padding` that a `patch` reaches.

        The patch of pixel (start + r, c) is `result[r : r + patch, c : c + patch]`.
        """
        source_rows = _pad_indices(self.rows, patch, padding)[start : stop + patch - 1]
        source_cols = _pad_indices(self.cols, patch, padding)
        result = np.zeros((len(source_rows), len(source_cols), self.scaler.bands), np.float32)
        copied_rows, height = np.flatnonzero(source_rows >= 0), self._count_rows(READ_VALUES)
        for rows in np.split(copied_rows, range(height, len(copied_rows), height)):
            first = int(source_rows[rows].min())
            strip = self.scaler(self.read_raw(first, int(source_rows[rows].max()) + 1))
            for row in rows:
                line = strip[source_rows[row] - first]
                np.take(line, source_cols, axis=0, out=result[row], mode="clip")
        result[:, source_cols < 0] = 0
        return result

    def _count_rows(self, value_count: int) -> int:
        return max(1, value_count // (self.cols * len(self.scaler.scale)))


@dataclass(frozen=True)
class Span:
    """A tile along one axis: the range that it reads, and the core that only it classifies."""

    read: slice
    core: slice

    @property
    def inner(self) -> slice:
        """`core`, relative to the start of the tile."""
        return slice(self.core.start - self.read.start, self.core.stop - self.read.start)


def compute_tile_spans(size: int, tile: int) -> list[Span]:
    """The fewest equal cores that cover `size` and, with their margins, are at most `tile` long."""
    count = 1 if size <= tile else -(-size // (tile - 2 * TILE_MARGIN))
    edges = [size * index // count for index in range(count + 1)]
    return [
        Span(slice(max(start - TILE_MARGIN, 0), min(stop + TILE_MARGIN, size)), slice(start, stop))
        for start, stop in pairwise(edges)
    ]


def fit_scaler(
    cube: Floats, pixel_mask: NDArray[np.bool_], scaling: Scaling, pca: int | None
) -> Scaler:
    """Fit a scaler.

    Args:
        cube: (rows, cols, bands).
        pixel_mask: The pixels to fit on. No-data pixels are left out.
        scaling: How the offset and the scale are chosen.
        pca: The number of principal components, capped at the band count; None for no PCA.
    """
    spectra = cube.reshape(-1, cube.shape[-1])
    indices = np.flatnonzero(pixel_mask & find_valid_pixels(cube))
    mean, deviation, low, high = _compute_statistics(spectra, indices)
    offset: ArrayLike
    divisor: ArrayLike
    if scaling == "percentile":
        lower, upper = _compute_percentiles(spectra, indices, (2, 98))
        offset, divisor = lower, upper - lower
    else:
        span = high.max() - low.min()
        choices: dict[str, tuple[ArrayLike, ArrayLike]] = {
            "standard": (mean, deviation),
            "minmax": (low.min(), span),
            "minmax_band": (low, high - low),
            "minmax_centred": (mean, span),
            "max_centred": (mean, abs(high.max())),
            "none": (0.0, 1.0),
        }
        offset, divisor = choices[scaling]
    per_band = (mean, offset, np.where(np.greater(divisor, 0), divisor, 1))
    fill, offsets, scales = (np.full(mean.shape, value, np.float32) for value in per_band)
    quantize, empty = np.array(scaling == "percentile"), np.empty(0, np.float32)
    scaler = Scaler(fill, offsets, scales, quantize, empty, empty)
    if pca is None:
        return scaler
    return Scaler(fill, offsets, scales, quantize, *_fit_pca(spectra, indices, scaler, pca))


def _iter_chunks(spectra: Floats, indices: NDArray[np.intp]) -> Iterator[Floats]:
    for start in range(0, len(indices), FIT_CHUNK_PIXELS):
        yield spectra[indices[start : start + FIT_CHUNK_PIXELS]]


def _compute_statistics(
    spectra: Floats, indices: NDArray[np.intp]
) -> tuple[NDArray[np.float64], ...]:
    """Each band's mean, standard deviation, minimum and maximum, ignoring missing values."""
    count, total, squares = np.zeros((3, spectra.shape[1]))
    low, high = np.full((2, spectra.shape[1]), np.nan)
    for chunk in _iter_chunks(spectra, indices):
        low, high = np.fmin(low, np.fmin.reduce(chunk)), np.fmax(high, np.fmax.reduce(chunk))
        is_missing = np.isnan(chunk)
        values = chunk.astype(np.float64)
        values[is_missing] = 0
        count += len(chunk) - is_missing.sum(axis=0)
        total += values.sum(axis=0)
        squares += np.einsum("nb,nb->b", values, values)
    mean = total / count.clip(1)
    variance = np.where(high > low, squares / count.clip(1) - mean**2, 0)
    return mean, np.sqrt(variance.clip(0)), np.nan_to_num(low), np.nan_to_num(high)


def _compute_percentiles(
    spectra: Floats, indices: NDArray[np.intp], ranks: tuple[int, int]
) -> NDArray[np.float64]:
    percentiles = np.zeros((len(ranks), spectra.shape[1]))
    for start in range(0, spectra.shape[1], 16):  # 16 bands fill a cache line
        block = np.ascontiguousarray(spectra[indices, start : start + 16].T)
        for band, values in enumerate(block, start):
            if (valid_values := values[~np.isnan(values)]).size:
                percentiles[:, band] = np.percentile(valid_values, ranks)
    return percentiles


def _fit_pca(
    spectra: Floats, indices: NDArray[np.intp], scaler: Scaler, count: int
) -> tuple[Floats, Floats]:
    """The mean and the first `count` whitened components of the scaled spectra."""
    total, products = np.zeros(scaler.bands), np.zeros((scaler.bands, scaler.bands))
    for chunk in _iter_chunks(spectra, indices):
        values = scaler(chunk).astype(np.float64)
        total += values.sum(axis=0)
        products += values.T @ values
    center = total / len(indices)
    covariance = (products - np.outer(total, center)) / max(len(indices) - 1, 1)
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])  # a fixed sign
    # Whitening a direction that holds only rounding error would amplify it to unit variance.
    has_signal = variances > 1e-11 * variances[0]
    axes = np.where(has_signal, axes / np.sqrt(np.where(has_signal, variances, 1)), 0)
    return center.astype(np.float32), np.ascontiguousarray(axes, np.float32)


def _pad_indices(size: int, patch: int, padding: Padding) -> NDArray[np.intp]:
    """For each position of a padded axis, the index that it copies; -1 stands for zero."""
    margin = (patch // 2, (patch - 1) // 2)
    if padding == "zeros":
        return np.pad(np.arange(size), margin, constant_values=-1)
    return np.pad(np.arange(size), margin, padding)
