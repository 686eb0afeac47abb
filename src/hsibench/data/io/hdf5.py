"""HDF5 and netCDF-4, with the metadata conventions of CF, NEON, EMIT and PRISMA."""

import itertools
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from hsibench.data.io.containers import (
    WAVELENGTH_NAME,
    attach_wavelengths,
    find_arrays,
    get_contiguous_block_shape,
)
from hsibench.data.io.envi import parse_numbers, scale_wavelengths
from hsibench.data.io.lazy import LazyArray, Window
from hsibench.data.scene import Georeference, ValueScale
from hsibench.errors import UserError

NODATA_NAME = re.compile(r"(_?fill|missing|data.?ignore|no.?data)(.?val(ue)?s?)?", re.I)
BAND_FLAGS_NAME = re.compile("good_wavelengths|bbl", re.I)
NEON_ABSORPTION_ATTRIBUTES = ("Band_Window_1_Nanometers", "Band_Window_2_Nanometers")
BAND_DIMENSION_NAME = re.compile("band|wave", re.I)
COORDINATE_NAMES = (re.compile("lon(gitude)?", re.I), re.compile("lat(itude)?", re.I))
AXIS_NAMES = (
    re.compile("x|lon(gitude)?|eastings?", re.I),
    re.compile("y|lat(itude)?|northings?", re.I),
)
CONTROL_POINTS_PER_AXIS = 10


def open_hdf5(path: Path, stack: ExitStack) -> list[LazyArray]:
    """Open the numeric datasets at `path`, which stays open until `stack` closes."""
    if not h5py.is_hdf5(path):
        raise UserError(
            f"{path}: is not HDF5 or netCDF-4. Convert netCDF-3 with `nccopy -k nc4`, and HDF4 "
            "with `gdal_translate`."
        )
    file = open_file(path, stack)
    datasets = list_datasets(file)
    arrays = attach_wavelengths([_wrap_dataset(path, *item) for item in datasets.items()])
    arrays = [
        _describe_cube(array, dataset, arrays) if len(array.shape) == 3 else array
        for array, dataset in zip(arrays, datasets.values(), strict=True)
    ]
    return _join_gdal_bands(file, _join_prisma_cubes(file, arrays))


def open_file(path: Path, stack: ExitStack) -> h5py.File:
    """Open `path` read-only until `stack` closes, without a lock, which NFS may not support."""
    return stack.enter_context(h5py.File(path, "r", locking=False))


def list_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The numeric datasets that `file` itself stores, by path."""
    datasets = {}

    def visit(name: str, item: object) -> None:
        is_numeric = isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "biuf"
        if is_numeric and not (item.external or item.is_virtual):  # type: ignore[attr-defined]
            datasets[name] = item

    file.visititems(visit)
    return datasets


def read_text(value: object) -> str:
    """The text of `value`, an attribute or the contents of a dataset with one element."""
    item = np.ravel(np.asarray(value))[0]
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _read_numbers(attributes: h5py.AttributeManager, *names: str) -> tuple[float, ...]:
    """The numbers in the attributes `names` that exist, whether stored as numbers or as text."""
    items = [item for name in names if name in attributes for item in np.ravel(attributes[name])]
    if all(isinstance(item, np.number) for item in items):
        return tuple(map(float, items))
    return parse_numbers(" ".join(map(read_text, items)))


def _read_wavelength_attribute(item: h5py.Dataset | h5py.Group) -> tuple[float, ...]:
    """From the attributes of `item`, or else of the nearest group that contains it."""
    wavelengths = _read_numbers(item.attrs, *filter(WAVELENGTH_NAME.fullmatch, item.attrs))
    if wavelengths or item.name == "/":
        return wavelengths
    return _read_wavelength_attribute(item.parent)


def _wrap_dataset(path: Path, name: str, dataset: h5py.Dataset) -> LazyArray:
    attributes = dataset.attrs
    # A cube of one date has the axes (time, band, y, x).
    prefix = (0,) if dataset.ndim == 4 and dataset.shape[0] == 1 else ()
    shape = dataset.shape[len(prefix) :]
    wavelengths = _read_wavelength_attribute(dataset) if len(shape) == 3 else ()
    if dataset.ndim == 1 and WAVELENGTH_NAME.fullmatch(name.rpartition("/")[2]):
        unit = read_text(attributes.get("units", attributes.get("Units", "")))
        wavelengths = scale_wavelengths(dataset[:].tolist(), unit) or ()
    # CF multiplies by scale_factor, and NEON divides by Scale_Factor.
    gains = _read_numbers(attributes, "scale_factor") or tuple(
        1 / factor for factor in _read_numbers(attributes, "Scale_Factor") if factor
    )
    nodata = _read_numbers(attributes, *filter(NODATA_NAME.fullmatch, attributes))
    dtype = dataset.dtype
    if dtype.kind == "i" and read_text(attributes.get("_Unsigned", "")).lower() == "true":
        dtype = np.dtype(dtype.str.replace("i", "u"))
        nodata = tuple(value % 256**dtype.itemsize for value in nodata)
    class_ids = map(int, _read_numbers(attributes, "flag_values"))
    class_names = read_text(attributes.get("flag_meanings", "")).split()
    return LazyArray(
        path,
        name,
        shape,
        lambda window: dataset[prefix + window].view(dtype),
        dataset.chunks[len(prefix) :] if dataset.chunks else get_contiguous_block_shape(shape),
        nodata=nodata,
        wavelengths=wavelengths if len(wavelengths) in shape else None,
        georeference=_read_cf_grid(dataset),
        value_scale=ValueScale.create(gains, _read_numbers(attributes, "add_offset")),
        class_names=dict(zip(class_ids, class_names, strict=False)),
        priority=-("Ancillary_Imagery" in name),
    )


def _list_dimension_names(dataset: h5py.Dataset) -> list[str]:
    """The name of each axis's coordinate variable, or "" where it has none."""
    return [scales[0].name.rpartition("/")[2] if len(scales) else "" for scales in dataset.dims]


def _describe_cube(cube: LazyArray, dataset: h5py.Dataset, arrays: list[LazyArray]) -> LazyArray:
    """Add the band axis, the bad bands and the georeference."""
    names = _list_dimension_names(dataset)[-3:]
    candidate_axes = (
        [axis for axis in range(3) if BAND_DIMENSION_NAME.search(names[axis])],
        [axis for axis in range(3) if not any(p.fullmatch(names[axis]) for p in AXIS_NAMES)],
        [axis for axis in range(3) if cube.shape[axis] == len(cube.wavelengths or ())],
    )
    band_axis = next((axes[0] for axes in candidate_axes if len(axes) == 1), None)
    if band_axis is None:
        return cube
    image_shape = cube.shape[:band_axis] + cube.shape[band_axis + 1 :]
    is_bad = np.zeros(cube.shape[band_axis], bool)
    for flags in find_arrays(arrays, BAND_FLAGS_NAME):
        if flags.shape == is_bad.shape:
            is_bad |= flags.read() == 0
    for name in NEON_ABSORPTION_ATTRIBUTES:
        if cube.wavelengths and (limits := _read_numbers(dataset.parent.attrs, name)):
            is_bad |= [min(limits) <= center <= max(limits) for center in cube.wavelengths]
    return replace(
        cube,
        band_axis=band_axis,
        bad_bands=tuple((np.flatnonzero(is_bad) + 1).tolist()),
        georeference=cube.georeference
        or _read_neon_grid(dataset)
        or _sample_control_points(arrays, image_shape),
    )


def _read_cf_grid(dataset: h5py.Dataset) -> Georeference | None:
    """From the pixel centres in evenly spaced x and y coordinate variables, and `grid_mapping`."""
    names = _list_dimension_names(dataset)
    axes = [axis for p in AXIS_NAMES for axis, name in enumerate(names) if p.fullmatch(name)]
    if len(axes) != 2:
        return None
    transform: tuple[float, ...] = ()
    for axis in axes:
        centers = dataset.dims[axis][0][:].astype(float).ravel()
        expected, step = np.linspace(centers[0], centers[-1], len(centers), retstep=True)
        if not np.abs(centers - expected).max() < abs(step) / 2:
            return None
        steps = (float(step), 0.0) if axis == max(axes) else (0.0, float(step))
        transform += (*steps, float(centers[0] - step / 2))
    crs = "EPSG:4326" if COORDINATE_NAMES[0].fullmatch(names[axes[0]]) else None
    # The attribute is "NAME" or "NAME: x y".
    mapping_name = read_text(dataset.attrs.get("grid_mapping", "")).partition(":")[0]
    for group in (dataset.file, dataset.parent) if mapping_name else ():
        if mapping_name in group:
            mapping = group[mapping_name].attrs
            crs = read_text(mapping.get("crs_wkt", mapping.get("spatial_ref", ""))) or crs
    grid = Georeference(crs, transform)
    return None if grid.is_pixel_grid and not crs else grid


def _read_neon_grid(dataset: h5py.Dataset) -> Georeference | None:
    """From `Map_Info`, which has the fields of ENVI's `map info`."""
    group = dataset.parent.get("Metadata/Coordinate_System")
    if group is None or "Map_Info" not in group:
        return None
    fields = read_text(group["Map_Info"][()]).split(",")
    col, row, x, y, width, height = map(float, fields[1:7])
    crs = f"EPSG:{read_text(group['EPSG Code'][()]).strip()}" if "EPSG Code" in group else None
    return Georeference(crs, (width, 0, x - (col - 1) * width, 0, -height, y + (row - 1) * height))


def _sample_control_points(arrays: list[LazyArray], shape: tuple[int, ...]) -> Georeference | None:
    """From the longitude and latitude of each pixel, which swath products give."""
    matches = [[a for a in find_arrays(arrays, n) if a.shape == shape] for n in COORDINATE_NAMES]
    if not all(matches):
        return None
    rows, cols = (
        np.unique(np.linspace(0, n - 1, CONTROL_POINTS_PER_AXIS, dtype=int)) for n in shape
    )
    points = []
    for row in rows.tolist():
        x, y = (each[0].read((slice(row, row + 1), slice(None)))[0].tolist() for each in matches)
        points += [(row + 0.5, col + 0.5, x[col], y[col]) for col in cols.tolist()]
    valid_points = tuple(point for point in points if abs(point[3]) <= 90)
    return Georeference("EPSG:4326", None, valid_points) if valid_points else None


def _join_gdal_bands(file: h5py.File, arrays: list[LazyArray]) -> list[LazyArray]:
    """Restore the raster that GDAL has written as Band1, Band2, ..., with north up."""
    by_name = {array.variable: array for array in arrays}
    if "GDAL" not in file.attrs or "Band1" not in by_name:
        return arrays
    names = list(itertools.takewhile(by_name.get, (f"Band{n}" for n in itertools.count(1))))
    bands = [by_name.pop(name) for name in names]
    (row_count, col_count), grid = bands[0].shape, bands[0].georeference
    is_bottom_up = not grid or grid.affine[4] > 0  # GDAL's default
    if grid and is_bottom_up:
        a, _, c, _, e, f = grid.affine
        grid = replace(grid, transform=(a, 0, c, 0, -e, f + e * row_count))

    def load(window: Window) -> NDArray[np.generic]:
        planes, rows, cols = window
        if is_bottom_up:
            rows = slice(row_count - rows.stop, row_count - rows.start)
        values = np.stack([band.load((rows, cols)) for band in bands[planes]])
        return values[:, ::-1] if is_bottom_up else values

    raster = replace(
        bands[0],
        variable="Band" if len(bands) > 1 else "Band1",
        shape=(len(bands), row_count, col_count),
        load=load,
        block_shape=None,
        band_axis=0,
        wavelengths=sum((_read_wavelength_attribute(file[name]) for name in names), ()),
        georeference=grid,
        priority=1,
    )
    return [raster, *by_name.values()]


def _join_prisma_cubes(file: h5py.File, arrays: list[LazyArray]) -> list[LazyArray]:
    """Add each swath's VNIR and SWIR cubes as one array, named after their group."""
    if "List_Cw_Vnir" not in file.attrs:
        return arrays
    by_name = {array.variable: array for array in arrays}
    for name in list(by_name):
        group = str(name).removesuffix("/VNIR_Cube")
        if group != name and f"{group}/SWIR_Cube" in by_name:
            vnir, swir = (
                _describe_prisma_cube(
                    file, by_name[f"{group}/{sensor.upper()}_Cube"], sensor, arrays
                )
                for sensor in ("Vnir", "Swir")
            )
            by_name |= {
                cube.variable: cube for cube in (vnir, swir, _join_bands(vnir, swir, group))
            }
    return list(by_name.values())


def _describe_prisma_cube(
    file: h5py.File, cube: LazyArray, sensor: str, arrays: list[LazyArray]
) -> LazyArray:
    """The cube is (rows, bands, cols), and a wavelength of 0 marks a band that is off."""
    rows, band_count, cols = cube.shape
    wavelengths = _read_numbers(file.attrs, f"List_Cw_{sensor}")
    value_scale = None
    if limits := _read_numbers(file.attrs, f"L2Scale{sensor}Min", f"L2Scale{sensor}Max"):
        low, high = limits
        value_scale = ValueScale(((high - low) / 65535,) * band_count, (low,) * band_count)
    corner_names = (f"Product_{c}corner_{a}ing" for c in ("UL", "LR") for a in ("east", "north"))
    if corners := _read_numbers(file.attrs, *corner_names):  # the centres of the corner pixels
        left, top, right, bottom = corners
        width, height = (right - left) / (cols - 1), (top - bottom) / (rows - 1)
        transform = (width, 0, left - width / 2, 0, -height, top + height / 2)
        georeference = Georeference(f"EPSG:{read_text(file.attrs['Epsg_Code'])}", transform)
    return replace(
        cube,
        band_axis=1,
        wavelengths=wavelengths,
        bad_bands=tuple(number for number, center in enumerate(wavelengths, 1) if not center),
        value_scale=value_scale,
        georeference=georeference if corners else _sample_control_points(arrays, (rows, cols)),
    )


def _join_bands(first: LazyArray, second: LazyArray, variable: str) -> LazyArray:
    """Concatenate two (rows, bands, cols) cubes, in ascending order of wavelength."""
    wavelengths = np.array([*(first.wavelengths or ()), *(second.wavelengths or ())])
    order = wavelengths.argsort(kind="stable")

    def load(window: Window) -> NDArray[np.generic]:
        parts = [cube.load((window[0], slice(None), window[2])) for cube in (first, second)]
        return np.concatenate(parts, axis=1)[:, order[window[1]]]

    value_scale = None
    if (a := first.value_scale) and (b := second.value_scale):
        value_scale = ValueScale(a.gains + b.gains, a.offsets + b.offsets).select(order)
    block_rows, _, block_cols = first.block_shape or first.shape
    return replace(
        first,
        variable=variable,
        shape=(first.shape[0], len(order), first.shape[2]),
        load=load,
        block_shape=(block_rows, len(order), block_cols),
        wavelengths=tuple(wavelengths[order].tolist()),
        bad_bands=tuple(range(1, np.count_nonzero(wavelengths == 0) + 1)),
        value_scale=value_scale,
        priority=1,
    )
