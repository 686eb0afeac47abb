"""Formats without map coordinates: NumPy, MATLAB, and ENVI's text export of regions."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from hsibench.data.io.lazy import LazyArray, Window, check_size
from hsibench.errors import UserError

if TYPE_CHECKING:
    import h5py

MATLAB_NUMERIC_CLASS = re.compile(r"double|single|logical|sparse|u?int\d+")
WAVELENGTH_NAME = re.compile(r"(cent(er|re|ral)_?)?wavelengths?|wv?l|band_?cent(er|re)s", re.I)
ROW_COUNT_NAME = re.compile(r"(n|num)?_?(rows?|lines)|h|height", re.I)
COLUMN_COUNT_NAME = re.compile(r"(n|num)?_?(col(umn)?s?|samples)|w|width", re.I)


def open_npy(path: Path) -> LazyArray:
    """Open the .npy file at `path`. A 3-D array is read by windows."""
    with path.open("rb") as file:
        shape, is_fortran, dtype = _read_npy_header(file)
        data_offset = file.tell()
    if dtype.hasobject:
        raise UserError(f"{path}: holds pickled objects, which are never loaded. Save numbers.")
    disk_axes = (2, 1, 0) if is_fortran else (0, 1, 2)

    def load(window: Window) -> NDArray[np.generic]:
        if len(shape) != 3:
            return np.load(path)[window]
        # Plain reads, because every page that a memory map touches counts as resident memory.
        _, height, width = (shape[axis] for axis in disk_axes)
        planes, lines, columns = (window[axis] for axis in disk_axes)
        values = np.empty((planes.stop - planes.start, lines.stop - lines.start, width), dtype)
        with path.open("rb") as file:
            for index, plane in enumerate(values, planes.start):
                file.seek(data_offset + (index * height + lines.start) * width * dtype.itemsize)
                if file.readinto(plane.view(np.uint8).data) < plane.nbytes:
                    raise EOFError("it is shorter than its header says")
        return values[..., columns].transpose(disk_axes)

    block_shape = get_contiguous_block_shape(shape)
    if is_fortran:
        block_shape = get_contiguous_block_shape(shape[::-1])[::-1]
    return LazyArray(path, None, shape, load, block_shape)


def open_npz(path: Path) -> list[LazyArray]:
    """Open the numeric members of the .npz file at `path`."""

    def load_member(name: str) -> NDArray[np.generic]:
        with np.load(path) as archive:
            return archive[name]

    arrays = []
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                shape, _, dtype = _read_npy_header(file)
            if dtype.kind in "biuf":
                name = member.removesuffix(".npy")
                arrays.append(_defer_load(path, name, shape, partial(load_member, name)))
    return attach_wavelengths(arrays)


def open_mat(path: Path, stack: ExitStack) -> list[LazyArray]:
    """Open the variables and struct fields at `path`, which stays open until `stack` closes."""
    import h5py

    arrays = list(_list_mat73(path, stack) if h5py.is_hdf5(path) else _list_mat5(path))
    return attach_wavelengths(_reshape_pixel_matrices(arrays))


def open_roi_export(path: Path) -> LazyArray:
    """Open the text file at `path` as a map whose ids are its regions' positions, from 1."""
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    size = re.search(r"^; File Dimension: (\d+) x (\d+)", text, re.M)
    if not size:
        raise UserError(f"{path}: is not an ENVI ROI export. Save the map as .mat, .npy or .tif.")
    shape = int(size[2]), int(size[1])
    check_size(path, shape)
    # The line that names the columns is the only comment with text and no colon.
    heading = re.findall(r"^;\s*?((?:ID|X|Map X|Lat|B1)\b[^:\n]*)$", text, re.M)
    columns = re.findall(r"Map \w|\S+", heading[-1]) if heading else ["ID", "X", "Y"]
    if not {"X", "Y"} <= set(columns):
        raise UserError(
            f"{path}: has the columns {', '.join(columns[:5])}, without the pixel coordinates X "
            "and Y. Export the regions again with 'ROI Location'."
        )
    counts = [int(count) for count in re.findall(r"^; ROI npts: (\d+)", text, re.M)]
    indices = columns.index("X"), columns.index("Y")
    points = np.loadtxt(text.splitlines(), int, comments=";", usecols=indices, ndmin=2)
    if len(points) != sum(counts):
        raise ValueError(f"{len(points)} points where its header declares {sum(counts)}")
    if points.min() < 1:
        raise ValueError("a point lies outside the image")
    cols, rows = points.T - 1
    point_ids = np.repeat(np.arange(1, len(counts) + 1), counts)
    ids = np.zeros(shape, np.int16)
    ids[rows, cols] = point_ids
    if (ids[rows, cols] != point_ids).any():
        raise UserError(f"{path}: some pixels are in two regions. Give each pixel one class.")
    names = re.findall(r"^; ROI name: *(.*?) *$", text, re.M)
    colors = re.findall(r"^; ROI rgb value: \{(\d+), *(\d+), *(\d+)\}", text, re.M)
    return replace(
        LazyArray.from_values(path, None, ids),
        class_names=dict(enumerate(names, 1)) if len(names) == len(counts) else {},
        class_colors={key: format_color(color) for key, color in enumerate(colors, 1)},
        has_class_ids=False,
    )


def format_color(channels: Sequence[int | str]) -> str:
    """Format the first three `channels`, each from 0 to 255, as '#rrggbb'."""
    return "#" + bytes(int(channel) % 256 for channel in channels[:3]).hex()


def get_contiguous_block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """One run along the last axis of a C-order array of `shape`."""
    return (1,) * (len(shape) - 1) + shape[-1:]


def find_arrays(arrays: Sequence[LazyArray], name_pattern: re.Pattern[str]) -> list[LazyArray]:
    """The `arrays` whose name, without its groups or structs, matches `name_pattern`."""
    return [a for a in arrays if name_pattern.fullmatch(re.split("[./]", a.variable or "")[-1])]


def attach_wavelengths(arrays: list[LazyArray]) -> list[LazyArray]:
    """Give each 3-D array the one wavelength vector of `arrays` that fits one of its axes."""
    vectors = [a for a in find_arrays(arrays, WAVELENGTH_NAME) if len(a.squeezed_shape) == 1]

    def attach(array: LazyArray) -> LazyArray:
        if len(array.shape) != 3 or array.wavelengths:
            return array
        matches = {
            vector.wavelengths or tuple(vector.read().ravel().tolist())
            for vector in vectors
            if vector.squeezed_shape[0] in array.shape
        }
        return replace(array, wavelengths=matches.pop()) if len(matches) == 1 else array

    return list(map(attach, arrays))


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _defer_load(
    path: Path,
    name: str | None,
    shape: tuple[int, ...],
    load_all: Callable[[], NDArray[np.generic]],
) -> LazyArray:
    """An array that can only be read whole. It is then kept, in its own dtype."""
    load_all = cache(load_all)
    return LazyArray(path, name, shape, lambda window: load_all()[window])


def _list_mat5(path: Path) -> Iterator[LazyArray]:
    from scipy.io import loadmat, whosmat

    def load_variable(name: str) -> NDArray[np.generic]:
        values = loadmat(path, variable_names=[name], spmatrix=False)[name]
        return values if isinstance(values, np.ndarray) else values.toarray()

    def list_fields(name: str, values: object) -> Iterator[LazyArray]:
        if not isinstance(values, np.ndarray):
            return
        if values.dtype.kind in "biuf":
            yield replace(LazyArray.from_values(path, name, values), priority=-1)
        elif values.size == 1:
            for key in values.dtype.names or ():
                yield from list_fields(f"{name}.{key}", values[key].item())

    for name, shape, matlab_class in whosmat(path):
        if matlab_class == "struct":  # its fields' shapes are not in any header
            yield from list_fields(name, load_variable(name))
        elif MATLAB_NUMERIC_CLASS.fullmatch(matlab_class) and not name.startswith("__"):
            yield _defer_load(path, name, shape, partial(load_variable, name))


def _list_mat73(path: Path, stack: ExitStack) -> Iterator[LazyArray]:
    from hsibench.data.io.hdf5 import list_datasets, open_file, read_text

    def load(dataset: h5py.Dataset, window: Window) -> NDArray[np.generic]:
        return dataset[window[::-1]].T

    for name, dataset in list_datasets(open_file(path, stack)).items():
        matlab_class = read_text(dataset.attrs.get("MATLAB_class", "double"))
        if MATLAB_NUMERIC_CLASS.fullmatch(matlab_class) and not name.startswith("#"):
            # MATLAB is column-major, so HDF5 lists its axes in reverse.
            yield LazyArray(
                path,
                name.replace("/", "."),
                dataset.shape[::-1],
                partial(load, dataset),
                (dataset.chunks or get_contiguous_block_shape(dataset.shape))[::-1],
                priority=-("/" in name),
            )


def _reshape_pixel_matrices(arrays: list[LazyArray]) -> list[LazyArray]:
    """Present each bands x pixels matrix as a cube, if the file gives its rows and columns."""
    scalars = [array for array in arrays if array.shape == (1, 1)]
    counts = [find_arrays(scalars, name) for name in (ROW_COUNT_NAME, COLUMN_COUNT_NAME)]
    if any(len(matches) != 1 for matches in counts):
        return arrays
    rows, cols = (int(matches[0].read().item()) for matches in counts)
    matrices = [a for a in arrays if len(a.shape) == 2 and rows * cols in a.shape]
    if not matrices or min(rows, cols) < 2:
        return arrays

    def read_pixels(array: LazyArray) -> NDArray[np.generic]:
        return np.moveaxis(array.read(), array.shape.index(rows * cols), 0)

    @cache
    def get_order() -> Literal["C", "F"]:
        """One order for the file: a vector of sparse labels does not reveal its own."""
        cube = max(matrices, key=lambda array: math.prod(array.shape))
        return _infer_pixel_order(read_pixels(cube), (rows, cols))

    def reshape(array: LazyArray) -> LazyArray:
        shape = rows, cols, math.prod(array.shape) // (rows * cols)
        cube = _defer_load(
            array.path,
            array.variable,
            shape,
            lambda: read_pixels(array).reshape(shape, order=get_order()),
        )
        return replace(cube, band_axis=2, priority=-2)

    return [reshape(array) if array in matrices else array for array in arrays]


def _infer_pixel_order(spectra: NDArray[Any], shape: tuple[int, int]) -> Literal["C", "F"]:
    """MATLAB's column-major order, unless row-major gives a far smoother image of `shape`."""
    brightness = spectra.sum(axis=1, dtype=np.float64, where=np.isfinite(spectra))
    column_major, row_major = (
        sum(np.abs(np.diff(image, axis=axis)).sum() for axis in (0, 1))
        for image in (brightness.reshape(shape, order="F"), brightness.reshape(shape))
    )
    return "C" if row_major < 0.8 * column_major else "F"
