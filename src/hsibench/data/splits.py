"""Dividing labelled pixels. A split depends on the labels, its config and the seed alone."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hsibench.config.run import SplitConfig, TrainConfig
from hsibench.data.scene import TEST, TRAIN, UNUSED, VALIDATION, Scene
from hsibench.errors import UserError

# Every cluster costs the test pixels within the gap, however small it is. Where a class has many
# small fields, as on Houston, a cluster in each would leave nothing to test.
PIXELS_PER_CLUSTER = 8


def make_split(scene: Scene, config: SplitConfig, seed: int) -> NDArray[np.uint8]:
    """The (rows, cols) map of UNUSED, TRAIN, VALIDATION and TEST for `scene`, `config`, `seed`."""
    if config.kind == "fixed":
        if scene.fixed_split is None:
            raise UserError(f"{scene.name}: split.kind=fixed needs 'train' and 'test' maps.")
        split = scene.fixed_split.copy()
    elif config.kind == "all":
        split = np.where(scene.labels > 0, TRAIN, UNUSED).astype(np.uint8)
    else:
        split = _sample_training_pixels(scene, config, seed)
    if config.gap:
        is_near = compute_chebyshev_distance(split == TRAIN) < config.gap
        split[(split == TEST) & is_near] = UNUSED
    _check_class_counts(scene, split, config)
    if config.has_validation:
        _sample_validation_pixels(scene, split, config, seed)
    return split


def count_training_pixels(class_size: int, config: SplitConfig) -> int:
    """The training pixels of a class of `class_size`: half if `config` would leave none."""
    if config.kind == "all":
        return class_size
    requested = config.per_class or _round_fraction(class_size, config.fraction or 0)
    return requested if requested < class_size else class_size // 2


def get_scaler_fit_mask(split: NDArray[np.uint8], config: TrainConfig) -> NDArray[np.bool_]:
    """The pixels that scaling and PCA are fitted on.

    Args:
        split: The map from `make_split`.
        config: Its `scaling_pixels` decides, except under a buffered split, which always takes
            the pixels near the training pixels that no test patch reaches.
    """
    if gap := config.split.gap:
        return compute_chebyshev_distance(split == TRAIN) <= (gap - 1) // 2
    return np.ones(split.shape, dtype=bool) if config.scaling_pixels == "all" else split != TEST


def compute_chebyshev_distance(mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Each pixel's Chebyshev distance to `mask`. Patches of side p overlap at less than p."""
    return ndimage.distance_transform_cdt(~mask, metric="chessboard")


def _check_class_counts(scene: Scene, split: NDArray[np.uint8], config: SplitConfig) -> None:
    """With one class, any method scores 100, or cannot be fitted."""
    parts = {"training": TRAIN} if config.kind == "all" else {"training": TRAIN, "test": TEST}
    for noun, part in parts.items():
        indices = np.unique(scene.labels[split == part])
        if len(indices) >= 2:
            continue
        actual = f"no {noun} pixels"
        if len(indices):
            actual = f"{noun} pixels of only one class, {scene.class_names[indices[0] - 1]}"
        cause, hint = f"split.kind={config.kind}", "Label more pixels of the other classes."
        if config.gap and part == TEST:
            size_key = "per_class" if config.per_class else "fraction"
            cause, hint = f"split.gap={config.gap}", f"Lower split.gap or split.{size_key}."
        raise UserError(
            f"{scene.name}: {cause} leaves {actual}, and at least two classes are needed. {hint}"
        )


def _sample_training_pixels(scene: Scene, config: SplitConfig, seed: int) -> NDArray[np.uint8]:
    split = np.where(scene.labels > 0, TEST, UNUSED).astype(np.uint8)
    rng = np.random.default_rng([seed, TRAIN])
    for indices in _shuffle_classes(scene, rng):
        count = count_training_pixels(len(indices), config)
        if config.kind == "buffered":
            indices = _sample_clusters(indices, split.shape, count, rng)
        split.flat[indices[:count]] = TRAIN
    return split


def _sample_validation_pixels(
    scene: Scene, split: NDArray[np.uint8], config: SplitConfig, seed: int
) -> None:
    # An official test set stays whole, so there validation comes out of the training pixels.
    source = TRAIN if config.kind in ("fixed", "all") else TEST
    for indices in _shuffle_classes(scene, np.random.default_rng([seed, VALIDATION])):
        pool = indices[split.flat[indices] == source]
        class_size = len(pool if source == TRAIN else indices)
        count = config.validation_per_class or _round_fraction(class_size, config.validation)
        split.flat[pool[: min(count, len(pool) // 2)]] = VALIDATION


def _shuffle_classes(scene: Scene, rng: np.random.Generator) -> Iterator[NDArray[np.intp]]:
    """Each class's flat pixel indices. A larger fraction takes more of the same order."""
    # A pixel's rank does not depend on any label, so test labels cannot move validation pixels.
    ranks = rng.random(scene.labels.size)
    for label in range(1, len(scene.class_ids) + 1):
        indices = np.flatnonzero(scene.labels == label)
        yield indices[ranks[indices].argsort()]


def _round_fraction(size: int, fraction: float) -> int:
    return max(1, int(round(size * fraction, 6) + 0.5))  # halves round up


def _sample_clusters(
    indices: NDArray[np.intp], shape: tuple[int, ...], count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Exactly `count` of a class's shuffled flat `indices`, in at most one cluster a field."""
    mask = np.zeros(shape, dtype=bool)
    mask.flat[indices] = True
    field_ids = ndimage.label(mask, structure=np.ones((3, 3)))[0].flat[indices] - 1
    sizes = np.bincount(field_ids)
    members = np.split(indices[field_ids.argsort(kind="stable")], sizes.cumsum()[:-1])

    # A random order in which larger fields tend to come first.
    order = (rng.exponential(size=len(sizes)) / sizes).argsort()
    min_field_count = int(np.searchsorted(sizes[order].cumsum(), count)) + 1
    fields = order[: max(min_field_count, count // PIXELS_PER_CLUSTER)]
    quotas = _apportion_count(count, sizes[fields])
    angles = rng.uniform(0, 2 * np.pi, len(fields))
    clusters = zip(fields, quotas, angles, strict=True)
    return np.concatenate([_select_cluster(members[f], shape, n, a) for f, n, a in clusters])


def _apportion_count(count: int, sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Integer parts of `count` in proportion to `sizes`, by the largest remainder method."""
    quotas, remainders = np.divmod(count * sizes, sizes.sum())
    quotas[(-remainders).argsort(kind="stable")[: count - quotas.sum()]] += 1
    return quotas


def _select_cluster(
    field: NDArray[np.intp], shape: tuple[int, ...], count: int, angle: float
) -> NDArray[np.intp]:
    """The `count` pixels nearest to the end of `field` in the direction `angle`."""
    rows, cols = np.unravel_index(field, shape)
    end = np.argmax(rows * np.sin(angle) + cols * np.cos(angle))
    squared_distances = (rows - rows[end]) ** 2 + (cols - cols[end]) ** 2
    return field[squared_distances.argsort(kind="stable")[:count]]
