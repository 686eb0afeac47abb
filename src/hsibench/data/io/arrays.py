"""Opening a file of any supported format as a list of LazyArray. Nothing here unpickles."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hsibench.data.io import containers
from hsibench.data.io.lazy import LazyArray, check_size, wrap_read_errors
from hsibench.data.io.paths import HDF5_SUFFIXES, IMAGE_DRIVERS, find_data_file, find_header
from hsibench.errors import UserError

PLACEHOLDER_PATTERNS = {
    "an empty file": rb"\Z",
    "a Git LFS pointer": rb"version https://git-lfs",
    "an HTML page": rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)",
}


@contextmanager
def open_arrays(path: Path) -> Iterator[list[LazyArray]]:
    """Yield the non-empty numeric arrays of the file at `path`."""
    with ExitStack() as stack:
        with wrap_read_errors(path):
            check_data_file(path)
            check_data_file(data_path := find_data_file(path))
            arrays = [array for array in _list_arrays(data_path, stack) if math.prod(array.shape)]
        if not arrays:
            raise UserError(
                f"{path}: holds no numeric array. Save the cube or map as a plain array, "
                "outside any cell array or dictionary."
            )
        for array in arrays:
            check_size(array, array.shape)
        yield arrays


def check_data_file(path: Path) -> None:
    """Raise a UserError if `path` is absent, or is what a failed download leaves."""
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the path.")
    if kind := detect_placeholder_file(path):
        raise UserError(f"{path}: is {kind}, not the data. Download the file itself.")


def detect_placeholder_file(path: Path) -> str | None:
    """The key of PLACEHOLDER_PATTERNS that matches the start of `path`, if any."""
    with path.open("rb") as file:
        start = file.read(256)
    patterns = PLACEHOLDER_PATTERNS.items()
    return next((kind for kind, pattern in patterns if re.match(pattern, start, re.I)), None)


def _list_arrays(path: Path, stack: ExitStack) -> list[LazyArray]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return [containers.open_npy(path)]
    if suffix == ".npz":
        return containers.open_npz(path)
    if suffix == ".mat":
        return containers.open_mat(path, stack)
    if suffix == ".txt":
        return [containers.open_roi_export(path)]
    if suffix in HDF5_SUFFIXES:
        from hsibench.data.io.hdf5 import open_hdf5

        return open_hdf5(path, stack)
    if suffix in IMAGE_DRIVERS or find_header(path):
        from hsibench.data.io.rasters import open_raster

        return [open_raster(path, stack)]
    raise UserError(
        f"{path}: unknown format. Use .mat, .npy, .npz, .tif, .h5, .nc, or an ENVI or ESRI file "
        f"with its header {path.stem}.hdr beside it. Labels may also be .gpkg, .shp or .geojson."
    )
