"""Batches of patches or tiles, gathered from a scene that stays on the device."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsibench.config.run import RunConfig, TrainConfig
from hsibench.data.transforms import compute_tile_spans
from hsibench.models.protocols import LabelMap, TrainingData

IGNORE_INDEX = -1  # the label of pixels that a whole-scene loss leaves out

# The probability of each symmetry of the square: four rotations, then each of them mirrored.
AUGMENTATION_PROBABILITIES: dict[str, list[float]] = {
    "none": [1, 0, 0, 0, 0, 0, 0, 0],
    "dihedral": [1 / 8] * 8,
    "flip_or_rotate": [0.5, 0.1, 0.1, 0.1, 0.1, 0, 0.1, 0],
}
# The last entry of a generator's seed, [seed, epoch, stream]. Shuffling uses stream 0.
MIXUP_STREAM, SUBSET_STREAM, STATISTICS_STREAM = 101, 102, 103


class Batch(NamedTuple):
    """The arguments of one step.

    Attributes:
        x: (batch, bands, rows, cols).
        labels: Classes counted from 0: (batch,) for patches, and (1, rows, cols) for a tile.
        origin: A tile's (row, col) in the scene.
        mixup_weight: With mixup, the scalar weight of `x` in the mixture.
    """

    x: Tensor
    labels: Tensor
    origin: tuple[int, int] | None = None
    mixup_weight: Tensor | None = None


class BatchLoader(Protocol):
    """The batches of a run. They depend on its seed, and on no global generator."""

    steps_per_epoch: int

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        """The training batches of `epoch`, counted from 0."""

    def iterate_validation(self) -> Iterator[Batch]:
        """The validation batches."""

    def iterate_statistics(self, sample_count: int) -> Iterator[Batch]:
        """Training batches for BatchNorm's statistics: about `sample_count` patches, or all tiles.

        They are not augmented, and are the same at each call. No call copies data to the device
        but the first.
        """


def create_loader(data: TrainingData, config: RunConfig, device: torch.device) -> BatchLoader:
    """The loader of `data` for the `input` of `config`, with its tensors on `device`."""
    return (TileLoader if config.input == "scene" else PatchLoader)(data, config, device)


class PatchExtractor:
    """The windows of `side` x `side` pixels of `grid`, a (rows, cols, channels) map."""

    def __init__(self, grid: Tensor, side: int) -> None:
        self.side, self.width = side, grid.shape[1]
        self.pixels = grid.flatten(0, 1)
        square = np.arange(side)[:, None] * self.width + np.arange(side)
        rotations = [np.rot90(square, count) for count in range(4)]
        symmetries = np.stack(rotations + [np.fliplr(rotation) for rotation in rotations])
        # A flip or a rotation only reorders the offsets, so augmentation costs nothing.
        self.offsets = torch.from_numpy(symmetries.reshape(8, -1)).to(grid.device)

    def find_corners(self, pixel_mask: NDArray[np.bool_ | np.integer]) -> Tensor:
        """The flat index at which the window of each pixel of `pixel_mask` starts, row by row."""
        rows, cols = np.nonzero(pixel_mask)
        return torch.from_numpy(rows * self.width + cols).to(self.pixels.device)

    def gather(self, corners: Tensor, symmetries: Tensor | int = 0) -> Tensor:
        """The windows at `corners` under `symmetries`: (batch, channels, side, side).

        Channels are last in memory.
        """
        indices = (corners[:, None] + self.offsets[symmetries]).flatten()
        windows = self.pixels.index_select(0, indices)
        return windows.view(len(corners), self.side, self.side, -1).movedim(-1, 1)


class PatchLoader:
    """Shuffled, augmented patches around the labeled pixels."""

    def __init__(self, data: TrainingData, config: RunConfig, device: torch.device) -> None:
        padded = data.image.read(0, data.image.rows, config.patch, config.padding)
        self.extractor = PatchExtractor(torch.from_numpy(padded).to(device), config.patch)
        self.train, self.validation = (
            (self.extractor.find_corners(labels), _to_class_indices(labels[labels > 0], device))
            for labels in (data.train_labels, data.validation_labels)
        )
        self.config, self.device = config, device
        self.batch_sizes = compute_batch_sizes(len(self.train[0]), config)
        self.steps_per_epoch = len(self.batch_sizes)
        self._statistics_indices: dict[int, tuple[Tensor, ...]] = {}

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        corners, labels = self.train
        rng = np.random.default_rng([self.config.seed, epoch])
        order = rng.permutation(len(labels))
        symmetries = rng.choice(8, len(labels), p=AUGMENTATION_PROBABILITIES[self.config.augment])
        draws = _copy_to_device(np.stack([order, symmetries]), self.device)  # one copy an epoch
        batches = draws[:, : sum(self.batch_sizes)].split(self.batch_sizes, dim=1)
        weights = _draw_mixup_weights(self.config, epoch, self.steps_per_epoch, self.device)
        for (indices, symmetry), weight in zip(batches, weights, strict=True):
            x = self.extractor.gather(corners[indices], symmetry)
            yield Batch(x, labels[indices], None, weight)

    def iterate_validation(self) -> Iterator[Batch]:
        chunks = (tensor.split(self.config.batch) for tensor in self.validation)
        for corners, labels in zip(*chunks, strict=True):
            if len(labels):
                yield Batch(self.extractor.gather(corners), labels)

    def iterate_statistics(self, sample_count: int) -> Iterator[Batch]:
        corners, labels = self.train
        if sample_count not in self._statistics_indices:
            self._statistics_indices[sample_count] = self._sample_stratified(sample_count)
        for indices in self._statistics_indices[sample_count]:
            yield Batch(self.extractor.gather(corners[indices]), labels[indices])

    def _sample_stratified(self, sample_count: int) -> tuple[Tensor, ...]:
        """Shuffled batches of indices that keep the class proportions of the training pixels."""
        labels, batch = self.train[1].cpu().numpy(), self.config.batch
        count = min(len(labels), -(-sample_count // batch) * batch)
        rng = np.random.default_rng([self.config.seed, 0, STATISTICS_STREAM])
        by_class = np.lexsort((rng.random(len(labels)), labels))
        indices = rng.permutation(by_class[(2 * np.arange(count) + 1) * len(labels) // (2 * count)])
        sizes = compute_batch_sizes(count, self.config)
        return torch.from_numpy(indices[: sum(sizes)]).to(self.device).split(sizes)


class _Tile(NamedTuple):
    rows: slice
    cols: slice
    labels: LabelMap  # 0 outside the core
    targets: Tensor  # the same as class indices, on the device


class TileLoader:
    """One step for each tile whose core holds a training pixel, in row-major order."""

    def __init__(self, data: TrainingData, config: RunConfig, device: torch.device) -> None:
        self.grid = torch.from_numpy(data.image.read(0, data.image.rows)).to(device)
        self.config, self.device = config, device
        self.train, self.validation = (
            list(self._cut_tiles(labels)) for labels in (data.train_labels, data.validation_labels)
        )
        self.steps_per_epoch = len(self.train)

    def iterate_epoch(self, epoch: int) -> Iterator[Batch]:
        weights = _draw_mixup_weights(self.config, epoch, self.steps_per_epoch, self.device)
        for tile, weight in zip(self.train, weights, strict=True):
            if size := self.config.batch_per_class:
                subset = sample_class_subset(tile.labels, size, self.config.seed, epoch)
                mask = _copy_to_device(subset, self.device)
                tile = tile._replace(targets=tile.targets.where(mask, IGNORE_INDEX))
            yield self._load_batch(tile)._replace(mixup_weight=weight)

    def iterate_validation(self) -> Iterator[Batch]:
        return map(self._load_batch, self.validation)

    def iterate_statistics(self, sample_count: int) -> Iterator[Batch]:
        return map(self._load_batch, self.train)

    def _cut_tiles(self, labels: LabelMap) -> Iterator[_Tile]:
        for rows in compute_tile_spans(labels.shape[0], self.config.tile):
            for cols in compute_tile_spans(labels.shape[1], self.config.tile):
                if (core := labels[rows.core, cols.core]).any():
                    tile_labels = np.zeros_like(labels[rows.read, cols.read])
                    tile_labels[rows.inner, cols.inner] = core
                    targets = _to_class_indices(tile_labels[None], self.device)
                    yield _Tile(rows.read, cols.read, tile_labels, targets)

    def _load_batch(self, tile: _Tile) -> Batch:
        x = copy_as_input(self.grid[tile.rows, tile.cols])
        return Batch(x, tile.targets, (tile.rows.start, tile.cols.start))


def sample_class_subset(labels: LabelMap, size: int, seed: int, epoch: int) -> NDArray[np.bool_]:
    """The mask of the pixels of `labels` that `epoch` trains on: at most `size` of each class.

    Each class is shuffled and cut into chunks of `size`, and subset j joins the j-th chunks.
    Successive epochs take the subsets in random order, and then `seed` gives a new shuffle.
    """
    pixels = np.flatnonzero(labels)
    classes = labels.ravel()[pixels]
    subset_count = -(-int(np.bincount(classes).max()) // size)
    cycle, position = divmod(epoch, subset_count)
    rng = np.random.default_rng([seed, cycle, SUBSET_STREAM])
    order = np.lexsort((rng.random(len(pixels)), classes))
    rank_in_class = np.arange(len(pixels)) - np.searchsorted(classes[order], classes[order])
    mask = np.zeros(labels.shape, bool)
    mask.flat[pixels[order[rank_in_class // size == rng.permutation(subset_count)[position]]]] = (
        True
    )
    return mask


def copy_as_input(grid: Tensor) -> Tensor:
    """A copy of `grid`, (rows, cols, bands), which a model may change: (1, bands, rows, cols)."""
    return grid.clone(memory_format=torch.contiguous_format)[None].movedim(-1, 1)


def compute_batch_sizes(sample_count: int, config: TrainConfig) -> list[int]:
    """The batch sizes of an epoch of `sample_count` samples.

    A last batch under a quarter of `config.batch` joins the one before. Otherwise a few samples
    would get a whole step, and a tenth of BatchNorm's running statistics, just before the test.
    """
    full_count, remainder = divmod(sample_count, config.batch)
    sizes = [config.batch] * full_count
    if not sizes or (remainder >= max(2, config.batch / 4) and not config.drop_last):
        sizes.append(remainder)
    elif not config.drop_last:
        sizes[-1] += remainder
    return sizes


def _draw_mixup_weights(
    config: RunConfig, epoch: int, step_count: int, device: torch.device
) -> list[Tensor] | list[None]:
    if not config.mixup_alpha:
        return [None] * step_count
    rng = np.random.default_rng([config.seed, epoch, MIXUP_STREAM])
    weights = rng.beta(config.mixup_alpha, config.mixup_alpha, step_count).astype(np.float32)
    return list(_copy_to_device(weights, device))


def _copy_to_device(array: NDArray[np.generic], device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)  # the host does not wait


def _to_class_indices(labels: LabelMap, device: torch.device) -> Tensor:
    return torch.from_numpy(labels.astype(np.int64) + IGNORE_INDEX).to(device)
