"""A labelled scene in memory, the same whichever files it came from."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsibench.hashing import hash_values

# The codes of a split map.
UNUSED, TRAIN, VALIDATION, TEST = range(4)
# In a map of class ids while it is being read, where 0 may be a class.
UNLABELED_ID = -1
MAX_CLASSES = 255


@dataclass(frozen=True)
class Georeference:
    """The map coordinates of a pixel grid.

    Attributes:
        crs: WKT, or an authority code.
        transform: The six affine coefficients in rasterio's order, if the grid is rectified.
        control_points: Otherwise (row, col, x, y) of each ground control point.
    """

    crs: str | None
    transform: tuple[float, ...] | None
    control_points: tuple[tuple[float, float, float, float], ...] = ()

    @property
    def affine(self) -> tuple[float, ...]:
        """`transform`, for a grid that is known to have one."""
        assert self.transform
        return self.transform

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """The width and height, in the unit of the CRS."""
        if not self.transform:
            return None
        a, b, _, d, e, _ = self.transform
        return math.hypot(a, d), math.hypot(b, e)

    @property
    def is_pixel_grid(self) -> bool:
        """Whether the coordinates are pixel indices, which some writers store in place of none."""
        return self.pixel_size == (1, 1) and abs(self.affine[2]) <= 1


@dataclass(frozen=True)
class ValueScale:
    """physical value = stored value * gain + offset, with one pair for all bands or for each."""

    gains: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def create(cls, gains: Sequence[float], offsets: Sequence[float]) -> Self | None:
        """None for the identity or an invalid scale. Empty `gains` mean 1, empty `offsets` 0."""
        pairs = np.column_stack(np.broadcast_arrays(gains or [1.0], offsets or [0.0]))
        if (pairs == (1, 0)).all() or not (np.isfinite(pairs).all() and pairs[:, 0].all()):
            return None
        pairs = pairs[:1] if (pairs == pairs[0]).all() else pairs
        return cls(tuple(pairs[:, 0].tolist()), tuple(pairs[:, 1].tolist()))

    def select(self, band_indices: NDArray[np.intp]) -> Self:
        """The scale of the bands at `band_indices`."""
        if len(self.gains) == 1:
            return self
        gains, offsets = np.array([self.gains, self.offsets])[:, band_indices].tolist()
        return type(self)(tuple(gains), tuple(offsets))


@dataclass(frozen=True)
class ValueRanges:
    """The 1st and 99th percentiles of a scene's values.

    Attributes:
        low: For each usable band.
        high: For each usable band.
        magnitude: Both percentiles of a pixel's mean absolute value.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    magnitude: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Scene:
    """A cube, its labels, and their metadata.

    Attributes:
        name: The stem of the scene's YAML.
        title: The name that captions print.
        cube: (rows, cols, bands), C order, usable bands only. NaN marks a missing value.
        labels: (rows, cols). 0 is unlabelled, and k is the class `class_ids[k - 1]`.
        class_ids: The ids that the scene's own files use, ascending.
        class_names: One for each id.
        usable_bands: For each band of the original file, whether `cube` holds it.
        wavelengths: The centres of the usable bands in nanometres, if known.
        display_bands: Three bands of `cube` to show as red, green and blue.
        fixed_split: (rows, cols) of UNUSED, TRAIN and TEST, if the scene comes with both maps.
        class_colors: "#rrggbb" by class id, where the YAML or the label file gives it.
        georeference: The cube's, if it has one.
        value_scale: What the file declares for the usable bands. `cube` holds stored values.
        excluded_counts: The labels that were left out, by cause.
        file_hashes: `SceneSpec.file_hashes`.
    """

    name: str
    title: str
    cube: NDArray[np.float32]
    labels: NDArray[np.int16]
    class_ids: tuple[int, ...]
    class_names: tuple[str, ...]
    usable_bands: NDArray[np.bool_]
    wavelengths: tuple[float, ...] | None
    display_bands: tuple[int, int, int]
    fixed_split: NDArray[np.uint8] | None
    class_colors: Mapping[int, str] = field(default_factory=dict)
    georeference: Georeference | None = None
    value_scale: ValueScale | None = None
    excluded_counts: Mapping[str, int] = field(default_factory=dict)
    file_hashes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Scene({self.name!r}, shape={self.cube.shape}, classes={len(self.class_ids)})"

    @staticmethod
    def from_arrays(
        cube: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        train: ArrayLike | None = None,
        test: ArrayLike | None = None,
        name: str = "scene",
        class_names: Mapping[int, str] | Sequence[str] | None = None,
        wavelengths: ArrayLike | None = None,
        nodata: float | Sequence[float] | None = None,
        unlabelled: int | Sequence[int] | None = None,
        bad_bands: Sequence[int] | None = None,
        band_axis: Literal["first", "middle", "last"] | None = None,
    ) -> Scene:
        """Copy arrays into a scene, with the validation that a scene's files get.

        Args:
            cube: (rows, cols, bands). NaN and masked values are missing.
            labels: (rows, cols) class ids. 0, negative, NaN and masked values are unlabelled.
            train: With `test`, in place of `labels`: the training map of a fixed split.
            test: The test map of a fixed split.
            name: For records and captions.
            class_names: By id, or in the order of the ids. A name for 0 makes it a class.
            wavelengths: One for each band, in nanometres or micrometres.
            nodata: Values of `cube` that are missing.
            unlabelled: Further labels that mean unlabelled.
            bad_bands: The numbers, from 1, of bands to drop.
            band_axis: Where the bands are, if not last.
        """
        from hsibench.data.reader import read_memory_scene

        arrays = {"cube": cube, "labels": labels, "train": train, "test": test}
        keys = {
            "classes": class_names,
            "wavelengths": None if wavelengths is None else np.ravel(wavelengths),
            "nodata": nodata,
            "unlabelled": unlabelled,
            "bad_bands": bad_bands,
            "band_axis": band_axis,
        }
        return replace(read_memory_scene(arrays, keys), name=name, title=name)

    @cached_property
    def digest(self) -> str:
        """A hash of the cube and the labels."""
        return hash_scene_arrays(self.cube, self.labels, self.class_ids)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything in the scene that a run's result can depend on."""
        return hash_scene_content(self.digest, self.fixed_split, self.wavelengths)

    @cached_property
    def valid_mask(self) -> NDArray[np.bool_]:
        """(rows, cols), False at the no-data pixels."""
        return find_valid_pixels(self.cube)

    def count_classes(self, pixel_mask: NDArray[np.bool_] | None = None) -> dict[int, int]:
        """The labelled pixels by class id, among those of `pixel_mask` if it is given."""
        labels = self.labels.ravel() if pixel_mask is None else self.labels[pixel_mask]
        counts = np.bincount(labels, minlength=len(self.class_ids) + 1)[1:]
        return dict(zip(self.class_ids, counts.tolist(), strict=True))


def hash_scene_arrays(
    cube: NDArray[np.float32], labels: NDArray[np.int16], class_ids: tuple[int, ...]
) -> str:
    """`Scene.digest` for these `cube`, `labels` and `class_ids`."""
    digest = hashlib.sha256(repr((cube.shape, class_ids)).encode())
    for array in (cube, labels):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def hash_scene_content(
    digest: str, fixed_split: NDArray[np.uint8] | None, wavelengths: Sequence[float] | None
) -> str:
    """`Scene.fingerprint` for this `digest`, `fixed_split` and `wavelengths`."""
    split_hash = None if fixed_split is None else hashlib.sha256(fixed_split.tobytes()).hexdigest()
    return hash_values(digest, split_hash, wavelengths)


def find_valid_pixels(spectra: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each of the (..., bands) `spectra` has a value in at least one band."""
    mask = ~np.isnan(spectra[..., 0])
    mask[~mask] = ~np.isnan(spectra[~mask]).all(axis=1)
    return mask


def get_no_class_value(class_ids: Sequence[int]) -> int:
    """What marks a pixel without a class in a map of `class_ids`: 0, or -1 if 0 is a class."""
    return -1 if 0 in class_ids else 0


def create_id_table(class_ids: Sequence[int]) -> NDArray[np.integer]:
    """The table from the values of `Scene.labels` to `class_ids`, in the smallest dtype."""
    no_class = get_no_class_value(class_ids)
    dtype = np.min_scalar_type(-max(class_ids) - 1 if no_class else max(class_ids))
    return np.array([no_class, *class_ids], dtype)
