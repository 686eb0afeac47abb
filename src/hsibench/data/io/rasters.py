"""GeoTIFF, ENVI, ESRI and PNG files, and the resampling of label maps, through rasterio."""

import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.warp
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Interleaving, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader

from hsibench.data.io import envi
from hsibench.data.io.containers import format_color
from hsibench.data.io.lazy import LazyArray, Window, check_size
from hsibench.data.io.paths import IMAGE_DRIVERS, find_header
from hsibench.data.scene import UNLABELED_ID, Georeference, ValueScale
from hsibench.errors import UserError

GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 2**26,  # the default, a fraction of the machine's memory, would hold the cube
    "RAW_CHECK_FILE_SIZE": False,  # envi.check_file_size is exact, and names the cause
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": False,  # would write an index file beside the input
}
BAND_KEYS = ("wavelength", "bbl")
WAVELENGTH_IN_DESCRIPTION = re.compile(r"(\d+\.?\d*) ?(?:nm|[uµ]m|nanomet|micromet)", re.I)


def open_raster(path: Path, stack: ExitStack) -> LazyArray:
    """Open `path` as (bands, rows, cols). It stays open until `stack` closes."""
    header_path = find_header(path)
    header_driver, header = envi.read_header(header_path) if header_path else (None, {})
    image_driver = IMAGE_DRIVERS.get(path.suffix.lower())
    if header_path and not image_driver:
        envi.check_header(header_path, header_driver, header, path.suffix.lower())
    stack.enter_context(rasterio.Env(**GDAL_OPTIONS))
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        # Absolute, so that no name is parsed as a URL.
        dataset = rasterio.open(path.absolute(), driver=image_driver or header_driver)
    stack.enter_context(dataset)
    shape = dataset.count, dataset.height, dataset.width
    check_size(path, (*shape[1:], shape[0]))
    envi.check_band_count(path, dataset.count)
    if not image_driver:
        envi.check_file_size(path, header, shape, np.dtype(dataset.dtypes[0]).itemsize)
    elif dataset.subdatasets:
        raise UserError(
            f"{path}: holds {len(dataset.subdatasets)} separate pages, not one image with bands. "
            "Save it as a multi-band GeoTIFF, or as .npy."
        )
    elif [header.get(key) for key in ("bands", "lines", "samples")] != list(map(str, shape)):
        header = {}  # it describes another file of the same stem

    array, band_numbers = _wrap_dataset(path, dataset)
    embedded = _read_embedded_fields(dataset, band_numbers)
    # GDAL prefers an .aux.xml to an ENVI header, although editing the header leaves it stale.
    fields = {**header, **embedded} if image_driver else {**embedded, **header}
    array = _apply_fields(array, fields)
    if array.shape[0] == 1:
        array = _add_legend(array, dataset, fields)
    has_map_coordinates = header_driver != "EHdr" or image_driver or _has_esri_origin(path, header)
    return replace(
        array,
        georeference=_read_georeference(dataset) if has_map_coordinates else None,
        is_revised=array.is_revised
        or _differs_from_band_tags(array, dataset)
        or bool(image_driver and "wavelength" in header.keys() - embedded.keys()),
    )


def resample_labels(
    ids: NDArray[np.int32], source: Georeference, target: Georeference, shape: tuple[int, ...]
) -> tuple[NDArray[np.int32], int]:
    """Put a label map on another grid: by majority if it is finer, else by nearest neighbor.

    Args:
        ids: Class ids, with UNLABELED_ID elsewhere.
        source: The grid of `ids`.
        target: The grid of the result.
        shape: The result's (rows, cols).

    Returns:
        The map, and the number of labelled source pixels outside it.
    """
    rows, cols = np.nonzero(ids != UNLABELED_ID)
    centers = rasterio.Affine(*source.affine) @ (cols + 0.5, rows + 0.5)
    points = project_to_pixels(np.column_stack(centers), source.crs, target)
    is_inside = ((points >= 0) & (points < shape[::-1])).all(axis=1)
    result = np.full(shape, UNLABELED_ID, np.int32)
    if is_inside.any():
        col, row = cols[is_inside][0], rows[is_inside][0]
        corners = rasterio.Affine(*source.affine) @ (col + np.eye(3)[1], row + np.eye(3)[2])
        origin, *others = project_to_pixels(np.column_stack(corners), source.crs, target)
        is_finer = abs(np.linalg.det(np.subtract(others, origin))) < 0.5
        # Where a CRS is missing, both grids are taken to be in the same one.
        crs_pair = (source.crs, target.crs) if _needs_projection(source.crs, target) else None
        source_crs, target_crs = crs_pair or ("EPSG:3857", "EPSG:3857")
        rasterio.warp.reproject(
            ids,
            result,
            src_transform=rasterio.Affine(*source.affine),
            src_crs=source_crs,
            dst_transform=rasterio.Affine(*target.affine),
            dst_crs=target_crs,
            init_dest_nodata=False,
            resampling=Resampling.mode if is_finer else Resampling.nearest,
            tolerance=0,
        )
    return result, int(np.count_nonzero(~is_inside))


def is_same_grid(first: Georeference, second: Georeference, shape: tuple[int, ...]) -> bool:
    """Whether, in images of `shape`, each pixel centre of `first` is in that pixel of `second`."""
    rows, cols = shape
    centers = np.array([(col, row) for col in (0.5, cols - 0.5) for row in (0.5, rows - 0.5)])
    points = np.column_stack(rasterio.Affine(*first.affine) @ tuple(centers.T))
    # Half a pixel is allowed: formats differ on whether the origin is a corner or a centre.
    return bool((np.abs(project_to_pixels(points, first.crs, second) - centers) < 0.501).all())


def project_to_pixels(
    points: NDArray[np.float64], crs: str | None, grid: Georeference
) -> NDArray[np.float64]:
    """Convert (n, 2) `points`, x and y in `crs`, to (col, row) of `grid`; NaN if impossible."""
    x, y = points.T
    if len(points) and _needs_projection(crs, grid):
        try:
            x, y = np.array(rasterio.warp.transform(crs, grid.crs, x, y))
        except Exception:  # PROJ's errors have no public class
            return np.full_like(points, np.nan)
    with np.errstate(invalid="ignore"):
        return np.column_stack(~rasterio.Affine(*grid.affine) @ (x, y))


def format_crs(crs: str | None) -> str | None:
    """The authority code of `crs`, such as 'EPSG:32633', or else its name."""
    if not crs:
        return None
    parsed = CRS.from_user_input(crs)
    authority = parsed.to_authority()
    return ":".join(authority) if authority else parsed.to_wkt().split('"')[1]


def format_grid(grid: Georeference, shape: tuple[int, ...]) -> str:
    """Describe `grid` and `shape` for a message."""
    width, height = grid.pixel_size or (0, 0)
    return (
        f"{shape[0]} x {shape[1]} pixels of {width:g} x {height:g} from the origin "
        f"({grid.affine[2]:.10g}, {grid.affine[5]:.10g}) in {format_crs(grid.crs) or 'no CRS'}"
    )


def _needs_projection(crs: str | None, grid: Georeference) -> bool:
    """False if either CRS is absent or local, since nothing then relates the two."""
    if not (crs and grid.crs):
        return False
    source, target = map(CRS.from_user_input, (crs, grid.crs))
    return source != target and all(c.is_projected or c.is_geographic for c in (source, target))


def _wrap_dataset(path: Path, dataset: DatasetReader) -> tuple[LazyArray, list[int]]:
    """The pixels, with NaN under a mask or a transparent alpha band, and the other bands."""
    roles = dict(enumerate(dataset.colorinterp, 1))
    alpha_numbers = [number for number, role in roles.items() if role == ColorInterp.alpha]
    # By default, GDAL tags the last of four 8-bit bands as alpha, even if it is near infrared.
    if alpha_numbers == [4] == [dataset.count] and len(np.unique(dataset.read(4))) > 2:
        alpha_numbers = []
    band_numbers = [number for number in roles if number not in alpha_numbers]
    mask_flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in mask_flags and MaskFlags.alpha not in mask_flags

    def load(window: Window) -> NDArray[np.generic]:
        bands, rows, cols = window
        area = (rows.start, rows.stop), (cols.start, cols.stop)
        values = dataset.read(band_numbers[bands], window=area)
        masks = [dataset.read(number, window=area) for number in alpha_numbers]
        masks += [dataset.read_masks(1, window=area)] if has_mask else []
        return np.where(np.all(masks, axis=0), values, np.nan) if masks else values

    is_interleaved = dataset.interleaving == Interleaving.pixel
    value_scale = ValueScale(dataset.scales, dataset.offsets).select(np.subtract(band_numbers, 1))
    return LazyArray(
        path,
        None,
        (len(band_numbers), dataset.height, dataset.width),
        load,
        (len(band_numbers) if is_interleaved else 1, *dataset.block_shapes[0]),
        band_axis=0,
        value_scale=ValueScale.create(value_scale.gains, value_scale.offsets),
        is_revised=bool(alpha_numbers),
    ), band_numbers


def _read_embedded_fields(dataset: DatasetReader, band_numbers: Sequence[int]) -> dict[str, str]:
    """GDAL's metadata of `dataset`, as the fields of an ENVI header."""
    tags = dataset.tags() | dataset.tags(ns="ENVI")
    fields = {envi.normalize_key(key): value for key, value in tags.items()}
    fields.pop("data ignore value", None)
    if dataset.nodata is not None:
        fields["data ignore value"] = str(dataset.nodata)
    band_tags = [_read_band_tags(dataset, number) for number in band_numbers]
    if all("wavelength" in band for band in band_tags):
        fields["wavelength"] = ",".join(band["wavelength"] for band in band_tags)
        if "wavelength units" in band_tags[0]:
            fields["wavelength units"] = band_tags[0]["wavelength units"]
    elif "wavelength" not in fields:
        descriptions = dataset.descriptions
        centers = [
            dataset.tags(number, ns="IMAGERY").get("CENTRAL_WAVELENGTH_UM")
            or "".join(WAVELENGTH_IN_DESCRIPTION.findall(descriptions[number - 1] or "")[:1])
            for number in band_numbers
        ]
        fields |= {"wavelength": ",".join(centers)} if all(centers) else {}
    has_flags = len(envi.split_list(fields.get("bbl", ""))) == len(band_tags)
    if not has_flags and any("bbl" in band for band in band_tags):
        fields["bbl"] = ",".join(band.get("bbl", "1") for band in band_tags)
    return fields


def _read_band_tags(dataset: DatasetReader, number: int) -> dict[str, str]:
    return {envi.normalize_key(key): value for key, value in dataset.tags(number).items()}


def _apply_fields(array: LazyArray, fields: envi.Header) -> LazyArray:
    """A list of another length was left over when bands were removed, and is ignored."""
    centers, flags = (_parse_numbers(fields.get(key, ""), array.shape[0]) for key in BAND_KEYS)
    wavelengths = envi.scale_wavelengths(centers, fields.get("wavelength units", ""))
    value_scale = array.value_scale
    if not value_scale and any(
        factor := _parse_numbers(fields.get("reflectance scale factor", ""))
    ):
        value_scale = ValueScale.create([1 / factor[0]], [])
    return replace(
        array,
        nodata=_parse_numbers(fields.get("data ignore value", "")),
        wavelengths=wavelengths or None,
        bad_bands=tuple(number for number, flag in enumerate(flags, 1) if flag == 0),
        value_scale=value_scale,
    )


def _parse_numbers(value: str, expected_count: int = 1) -> tuple[float, ...]:
    numbers = envi.parse_numbers(value)
    return numbers if len(numbers) == expected_count else ()


def _differs_from_band_tags(array: LazyArray, dataset: DatasetReader) -> bool:
    """Whether GDAL's band tags alone, which format 1 was read from, contradict `array`."""
    band_tags = [_read_band_tags(dataset, number) for number in dataset.indexes]
    fields = {
        "wavelength": ",".join(band.get("wavelength", "") for band in band_tags),
        "bbl": _read_embedded_fields(dataset, dataset.indexes).get("bbl", ""),
        "data ignore value": str(dataset.nodata),
    }
    unit = band_tags[0].get("wavelength units", "")
    fields |= {"wavelength units": unit} if envi.NON_WAVELENGTH_UNIT.match(unit) else {}
    old = _apply_fields(array, fields)
    return (
        old.wavelengths not in (None, array.wavelengths)
        or old.bad_bands != array.bad_bands
        or not np.array_equal(np.array(old.nodata, "f4"), np.array(array.nodata, "f4"), True)
    )


def _add_legend(array: LazyArray, dataset: DatasetReader, fields: envi.Header) -> LazyArray:
    """Class names and colors, from the header, the band's tags and color table, or the .aux.xml."""
    names = dict(enumerate(envi.split_list(fields.get("class names", ""))))
    for key, name in dataset.tags(1).items():
        if match := re.fullmatch(r"class_(\d+)", key):
            names[int(match[1])] = name
    channels = envi.split_list(fields.get("class lookup", ""))
    colors = dict(enumerate(zip(channels[::3], channels[1::3], channels[2::3], strict=False)))
    if not colors and dataset.colorinterp[0] == ColorInterp.palette:
        colors = dataset.colormap(1)
    return replace(
        array,
        class_names=names or _read_category_names(Path(f"{array.path}.aux.xml")),
        class_colors={key: format_color(color) for key, color in colors.items()},
    )


def _read_category_names(path: Path) -> dict[int, str]:
    """GDAL's category names or raster attribute table, neither of which rasterio exposes."""
    try:
        root = ElementTree.parse(path)
    except OSError, ElementTree.ParseError:
        return {}
    names = {key: item.text for key, item in enumerate(root.iter("Category")) if item.text}
    usages = [item.findtext("Usage") for item in root.iter("FieldDefn")]
    if not names and "2" in usages:  # GFU_Name is 2, and GFU_MinMax, the class id, is 5
        for index, row in enumerate(root.iter("Row")):
            cells = dict(zip(usages, (cell.text or "" for cell in row), strict=False))
            names[int(float(cells.get("5", index)))] = cells["2"]
    return names


def _has_esri_origin(path: Path, header: envi.Header) -> bool:
    """Without one, GDAL invents a transform."""
    has_world_file = any(path.with_suffix(suffix).exists() for suffix in (".blw", ".wld"))
    return has_world_file or bool({"ulxmap", "xllcorner", "xllcenter"} & set(header))


def _read_georeference(dataset: DatasetReader) -> Georeference | None:
    points, points_crs = dataset.gcps
    if not dataset.transform.is_identity:
        return Georeference(dataset.crs.to_wkt() if dataset.crs else None, dataset.transform[:6])
    if points:
        # ENVI's `geo points` are longitudes and latitudes, for which GDAL reports no CRS.
        default_crs = "EPSG:4326" if dataset.driver == "ENVI" else None
        coordinates = tuple((point.row, point.col, point.x, point.y) for point in points)
        return Georeference(points_crs.to_wkt() if points_crs else default_crs, None, coordinates)
    return None
