"""Writing maps of predicted classes and of their probabilities."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hsibench.data.colors import colorize_map
from hsibench.data.scene import Georeference, get_no_class_value
from hsibench.errors import UserError
from hsibench.files import write_atomically

if TYPE_CHECKING:
    from rasterio.io import DatasetWriter

MAP_SUFFIXES = (".npy", ".mat", ".tif", ".tiff", ".png")


def check_map_path(path: Path) -> None:
    """Raise a UserError if no map could be written to `path`."""
    if path.suffix.lower() not in MAP_SUFFIXES:
        raise UserError(f"{path}: unknown map format. End the name in {', '.join(MAP_SUFFIXES)}.")
    if path.is_dir():
        raise UserError(f"{path}: is a directory. Name a file for the map.")
    # A GIS writes these beside a map, and would apply them to the new one.
    overviews, metadata = (Path(f"{path}{suffix}") for suffix in (".ovr", ".aux.xml"))
    has_grid = metadata.is_file() and b"<GeoTransform>" in metadata.read_bytes()
    if overviews.is_file() or has_grid:
        raise UserError(
            f"{metadata if has_grid else overviews}: describes an earlier map, and a GIS would "
            "apply it to the new one. Delete it, or choose another path."
        )


def write_class_map(
    path: Path,
    class_map: NDArray[np.integer],
    class_names: Mapping[int, str],
    class_colors: NDArray[np.uint8],
    georeference: Georeference | None,
) -> None:
    """Write a map in the format that the suffix of `path` names.

    Args:
        path: The output file.
        class_map: (rows, cols) class ids, with `get_no_class_value` where there is none.
        class_names: By class id, ascending.
        class_colors: (classes, 3).
        georeference: Written to a GeoTIFF.
    """
    class_ids = list(class_names)
    with _open_output(path) as output_path:
        if output_path.suffix.lower() == ".png":
            indices = np.searchsorted(class_ids, class_map, side="right")
            _write_png(output_path, colorize_map(indices, class_colors))
        elif output_path.suffix.lower() in (".npy", ".mat"):
            names = np.array(list(class_names.values()), object)
            _write_arrays(output_path, prediction=class_map, class_ids=class_ids, class_names=names)
        else:
            # A TIFF color table needs unsigned values, so -1 becomes the largest of them.
            has_class_zero = get_no_class_value(class_ids) < 0
            dtype = np.min_scalar_type(max(class_ids) + has_class_zero)
            nodata = int(np.iinfo(dtype).max) if has_class_zero else 0
            with _create_geotiff(output_path, class_map.shape, dtype, nodata, georeference) as file:
                if dtype.itemsize <= 2:  # TIFF has no color table for wider values
                    colors = dict(zip(class_ids, map(tuple, class_colors.tolist()), strict=True))
                    file.write_colormap(1, {nodata: (0, 0, 0), **colors})
                file.update_tags(1, **{f"class_{key}": name for key, name in class_names.items()})
                file.write(class_map.astype(dtype), 1)


def write_confidence_map(
    path: Path, confidence: NDArray[np.float32], georeference: Georeference | None
) -> None:
    """Write (rows, cols) `confidence` to `path`, as `write_class_map` does. NaN is no-data."""
    with _open_output(path) as output_path:
        if output_path.suffix.lower() == ".png":
            gray = np.rint(255 * np.nan_to_num(confidence)).astype(np.uint8)
            _write_png(output_path, np.dstack([gray] * 3))
        elif output_path.suffix.lower() in (".npy", ".mat"):
            _write_arrays(output_path, confidence=confidence)
        else:
            shape, dtype = confidence.shape, confidence.dtype
            with _create_geotiff(output_path, shape, dtype, np.nan, georeference) as file:
                file.write(confidence, 1)


@contextmanager
def _open_output(path: Path) -> Iterator[Path]:
    check_map_path(path)
    try:
        with write_atomically(path) as output_path:
            yield output_path
    except OSError as error:
        raise UserError(
            f"{path}: cannot be written ({error.strerror or error}). Choose another path."
        ) from None


def _write_arrays(path: Path, **arrays: Any) -> None:
    """A MAT file holds all `arrays`, and a .npy file the first."""
    if path.suffix.lower() == ".mat":
        from scipy.io import savemat

        savemat(path, arrays, do_compression=True)
        return
    with path.open("wb") as file:
        np.save(file, next(iter(arrays.values())))


def _write_png(path: Path, image: NDArray[np.uint8]) -> None:
    from matplotlib.image import imsave

    imsave(path, image)


@contextmanager
def _create_geotiff(
    path: Path,
    shape: Sequence[int],
    dtype: np.dtype,
    nodata: float,
    georeference: Georeference | None,
) -> Iterator[DatasetWriter]:
    import rasterio
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.errors import NotGeoreferencedWarning

    profile = {"height": shape[0], "width": shape[1], "count": 1, "dtype": dtype, "nodata": nodata}
    if georeference and georeference.transform:
        profile |= {"crs": georeference.crs, "transform": rasterio.Affine(*georeference.transform)}
    elif georeference:
        points = [GroundControlPoint(*point) for point in georeference.control_points]
        profile |= {"crs": georeference.crs or CRS(), "gcps": points}
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path.absolute(), "w", "GTiff", compress="deflate", **profile) as file,
    ):
        yield file
