"""Labels from polygons and points, rasterized on a cube's grid."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from hsibench.config.scene import FileRef
from hsibench.data.io.arrays import check_data_file
from hsibench.data.io.lazy import LazyArray, wrap_read_errors
from hsibench.data.io.rasters import format_crs, format_grid, project_to_pixels
from hsibench.data.scene import MAX_CLASSES, Georeference
from hsibench.errors import UserError, suggest_choices


def rasterize_features(
    path: Path, reference: FileRef, grid: Georeference, shape: tuple[int, ...]
) -> tuple[LazyArray, dict[str, int]]:
    """Label each pixel whose centre is in a polygon, or that contains a point.

    Args:
        path: A GeoPackage, Shapefile or GeoJSON file.
        reference: Its `variable` names the layer, and its `attribute` the field of the classes.
        grid: The cube's georeference.
        shape: The cube's (rows, cols).

    Returns:
        The map, with NaN where no class or several apply, and the counts of what was excluded.
    """
    check_data_file(path)
    with wrap_read_errors(path):
        crs, geometries, values = _read_features(path, reference)
    feature_ids, class_names = _assign_class_ids(values)
    is_usable = ~np.isnan(feature_ids) & shapely.is_geometry(geometries)
    is_usable &= ~shapely.is_empty(geometries)
    feature_ids, geometries = feature_ids[is_usable], geometries[is_usable]
    if not 0 < (class_count := len(np.unique(feature_ids))) <= MAX_CLASSES:
        raise UserError(
            f"{path}: its features have {class_count:,} classes, and 2 to {MAX_CLASSES} are "
            "needed. Check 'attribute'."
        )
    projected = _project_features(geometries, crs, grid)
    is_inside = shapely.intersects(projected, shapely.box(0, 0, shape[1], shape[0]))
    if not is_inside.any():
        bounds = ", ".join(f"{value:.10g}" for value in shapely.total_bounds(geometries))
        raise UserError(
            f"{path}: no feature lies on the cube. The features' bounds are ({bounds}) in "
            f"{format_crs(crs) or 'no CRS'}, and the cube's grid is {format_grid(grid, shape)}. "
            "Check the CRS of both."
        )
    ids, class_counts = np.full(shape, np.nan), np.zeros(shape, np.uint8)
    for class_id in np.unique(feature_ids[is_inside]):
        mask = rasterize(projected[is_inside & (feature_ids == class_id)], shape, dtype="uint8")
        ids[mask > 0] = class_id
        class_counts += mask
    ids[class_counts > 1] = np.nan
    array = LazyArray.from_values(path, reference.variable, ids)
    return replace(
        array, class_names=class_names, has_class_ids=not class_names, is_revised=True
    ), {
        "features without a class or geometry": int(np.count_nonzero(~is_usable)),
        "features outside the cube": int(np.count_nonzero(~is_inside)),
        "polygons that contain no pixel centre": _count_empty_polygons(projected[is_inside], shape),
        "pixels where different classes overlap": int(np.count_nonzero(class_counts > 1)),
    }


def _read_features(
    path: Path, reference: FileRef
) -> tuple[str | None, NDArray[np.object_], NDArray[np.generic]]:
    """The layer's CRS, its geometries, and their values of the attribute."""
    path = path.absolute()  # so that no name is parsed as a URL
    layers = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    layer = _select_name(path, reference.variable, layers, "variable", "layer")
    fields = pyogrio.read_info(path, layer=layer)["fields"].tolist()
    if not fields:
        raise UserError(
            f"{path}: its features have no attributes. Add one that holds the class. A Shapefile "
            "needs its .dbf file beside it."
        )
    attribute = _select_name(path, reference.attribute, fields, "attribute", "attribute")
    metadata, _, geometries, (values,) = pyogrio.raw.read(
        path, layer=layer, columns=[attribute], force_2d=True
    )
    # GDAL gives UTF-8 whenever the file declares its encoding.
    if metadata["encoding"] != "UTF-8" and not all(str(value).isascii() for value in values):
        raise UserError(
            f"{path}: does not declare the encoding of '{attribute}'. Write its name, such as "
            f"UTF-8, CP1252 or GBK, in {path.stem}.cpg, or export the layer as a GeoPackage."
        )
    return metadata["crs"], shapely.from_wkb(geometries, on_invalid="fix"), values


def _project_features(
    geometries: NDArray[np.object_], crs: str | None, grid: Georeference
) -> NDArray[np.object_]:
    """`geometries` in (col, row) of `grid`, with None for those that cannot be projected."""
    points = project_to_pixels(shapely.get_coordinates(geometries), crs, grid)
    if np.isfinite(points).all():
        return np.asarray(shapely.set_coordinates(geometries.copy(), points.clip(-1e9, 1e9)))
    if len(geometries) == 1:
        return np.array([None])
    # One point outside the domain of the CRS fails a whole call, so bisect to isolate it.
    halves = np.array_split(geometries, 2)
    return np.concatenate([_project_features(half, crs, grid) for half in halves])


def _count_empty_polygons(geometries: NDArray[np.object_], shape: tuple[int, ...]) -> int:
    """The polygons among `geometries` that contain no pixel centre of an image of `shape`."""
    polygons = geometries[shapely.get_dimensions(geometries) == 2]
    shapely.prepare(polygons)
    bounds = np.rint(shapely.bounds(polygons).clip(0, shape[::-1] * 2))
    return sum(
        not shapely.intersects_xy(polygon, *(np.mgrid[left:right, top:bottom] + 0.5)).any()
        for polygon, (left, top, right, bottom) in zip(polygons, bounds, strict=True)
    )


def _select_name(path: Path, name: str | None, names: list[str], key: str, noun: str) -> str:
    if name in names:
        return name
    if name is not None or not names:
        raise UserError(
            f"{path}: has no {noun} '{name or ''}'. {suggest_choices(name or '', names)}"
        )
    if len(names) > 1:
        raise UserError(
            f"{path}: cannot tell which {noun} holds the classes: {', '.join(names)}. Choose one "
            f"in the scene YAML, as in {{path: {path.name}, {key}: {names[0]}}}."
        )
    return names[0]


def _assign_class_ids(values: NDArray[np.generic]) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Numbers are ids. Names are numbered from 1 in alphabetical order. NaN marks no value."""
    if values.dtype.kind in "biuf":
        return values.astype(float), {}
    texts = ["" if value is None else " ".join(str(value).split()) for value in values]
    if all(re.fullmatch(r"-?\d+(\.0*)?", text) for text in texts if text):
        return np.array([text or "nan" for text in texts], float), {}
    names = {text.casefold(): text for text in reversed(texts) if text}
    ids = {key: class_id for class_id, key in enumerate(sorted(names), 1)}
    feature_ids = np.array([ids.get(text.casefold(), np.nan) for text in texts], float)
    return feature_ids, {class_id: names[key] for key, class_id in ids.items()}
