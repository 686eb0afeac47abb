"""From a scene's files, or from arrays in memory, to the same validated arrays."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsibench.config.loading import validate_config
from hsibench.config.scene import Role, SceneConfig
from hsibench.config.workspace import is_yaml_path, list_configs
from hsibench.data.io.arrays import open_arrays
from hsibench.data.io.cubes import CubeReader, list_band_axes
from hsibench.data.io.lazy import (
    LazyArray,
    filter_arrays,
    filter_by_name,
    format_shape,
    select_array,
)
from hsibench.data.io.paths import VECTOR_SUFFIXES
from hsibench.data.labels import (
    LabelMap,
    align_label_map,
    count_ids,
    index_classes,
    merge_label_maps,
    read_label_map,
)
from hsibench.data.scene import (
    TRAIN,
    UNLABELED_ID,
    UNUSED,
    Scene,
    find_valid_pixels,
    hash_scene_arrays,
    hash_scene_content,
)
from hsibench.data.spec import SceneSpec, load_scene_spec
from hsibench.data.store import PreparedScene, SceneHeader, create_scene
from hsibench.data.wavelengths import get_wavelengths
from hsibench.errors import UserError

# Stands for the file in messages about arrays in memory.
MEMORY_PATH = Path("the arguments")


def read_scene(spec: SceneSpec) -> PreparedScene:
    """Read the scene `spec` from its source files."""
    if spec.is_public:
        from hsibench.data.public import fetch_public_arrays

        return _assemble_scene(spec, {r: [a] for r, a in fetch_public_arrays(spec).items()})
    if len(spec.config.files) == 1:
        raise UserError(f"{spec.path}: has no labels. Add 'labels: FILE', or 'train' and 'test'.")
    with ExitStack() as stack:
        candidates: dict[Role, Sequence[LazyArray]] = {}
        for role, reference in spec.config.files.items():
            path = spec.find_file(reference)
            if role != "cube" and path.suffix.lower() in VECTOR_SUFFIXES:
                continue
            if reference.attribute:
                raise UserError(f"{path}: is not a vector file. Remove 'attribute' from '{role}'.")
            arrays = stack.enter_context(open_arrays(path))
            candidates[role] = filter_by_name(arrays, reference.variable, role)
        return _assemble_scene(spec, candidates)


def read_memory_scene(arrays: Mapping[str, Any], keys: Mapping[str, Any]) -> Scene:
    """The scene of `arrays` by role, with the scene YAML's `keys`. None means absent."""
    candidates: dict[Any, Sequence[LazyArray]] = {
        role: [wrap_array(role, values)] for role, values in arrays.items() if values is not None
    }
    if len(candidates) == 1:
        raise UserError("The scene has no labels. Give 'labels', or 'train' and 'test'.")
    keys = {key: v if isinstance(v, Mapping) else np.array(v).tolist() for key, v in keys.items()}
    cube, label_array = (arrays[0] for arrays in list(candidates.values())[:2])
    if not keys["band_axis"] and cube.shape[:2] == label_array.squeezed_shape:
        keys["band_axis"] = "last"
    config = validate_config(SceneConfig, keys | {role: role for role in candidates}, MEMORY_PATH)
    spec = SceneSpec(MEMORY_PATH, config)
    return create_scene(spec, _assemble_scene(spec, candidates))


def wrap_array(name: str, values: Any) -> LazyArray:
    """Wrap the argument `name`, whose `values` are array-like. Masked values become NaN."""
    if np.ma.is_masked(values):
        values = values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    array = LazyArray.from_values(MEMORY_PATH, name, np.asarray(values))
    if 0 in array.shape:
        raise UserError(f"{array}: is {format_shape(array.shape)}, and so empty.")
    return array


@contextmanager
def open_cube(
    source: Path | str | LazyArray, variable: str | None = None, *, band_count: int
) -> Iterator[CubeReader]:
    """Open a cube to predict on. Its `array.wavelengths` are in nanometres.

    Args:
        source: A file, a scene's YAML or name, or the result of `wrap_array`.
        variable: The cube's name, in a file with several candidates.
        band_count: The bands of the file that the model was trained on. It tells the band axis.
    """
    spec = find_scene_spec(source) or SceneSpec(MEMORY_PATH, SceneConfig(cube="cube"))
    with ExitStack() as stack:
        candidates: Sequence[LazyArray]
        if isinstance(source, LazyArray):
            candidates = [source]
        elif spec.is_public:
            from hsibench.data.public import fetch_public_arrays

            candidates = [fetch_public_arrays(spec)["cube"]]
        else:
            reference = spec.config.files["cube"]
            path = Path(source) if spec.path == MEMORY_PATH else spec.find_file(reference)
            arrays = stack.enter_context(open_arrays(path))
            candidates = filter_by_name(arrays, variable or reference.variable, "cube")

        def list_matching_axes(array: LazyArray) -> list[int]:
            axes = list_band_axes(array, spec.config.band_axis)
            return [axis for axis in axes if array.shape[axis] == band_count]

        cubes = _filter_cubes(candidates)
        array = select_array(list(filter(list_matching_axes, cubes)) or cubes, "cube")
        axes = list_matching_axes(array) or list_band_axes(array, spec.config.band_axis)[-1:]
        yield _create_reader(spec, array, _select_band_axis(array, axes))


def find_scene_spec(source: Path | str | LazyArray) -> SceneSpec | None:
    """The scene that `source` stands for, if it is a scene's YAML or name."""
    if isinstance(source, LazyArray):
        return None
    is_name = str(source) in list_configs("scene") and not Path(source).is_file()
    return load_scene_spec(str(source)) if is_name or is_yaml_path(Path(source)) else None


def _assemble_scene(
    spec: SceneSpec, candidates: Mapping[Role, Sequence[LazyArray]]
) -> PreparedScene:
    """Everything that is quick to check comes before the cube is read."""
    reader, label_arrays = _select_arrays(spec, candidates)
    grid, shape = reader.array.georeference, reader.shape[:2]
    maps = {
        role: align_label_map(read_label_map(array, spec), grid, shape)
        for role, array in label_arrays.items()
    }
    maps |= {r: _read_features(spec, r, reader) for r in spec.config.files if r not in candidates}
    label_map, fixed_split = merge_label_maps(maps, spec)
    _, file_class_ids = index_classes(label_map.ids, spec)
    spec.resolve_class_names(file_class_ids)

    cube = reader.read_all()
    usable_bands = _find_usable_bands(cube, spec)
    band_indices = np.flatnonzero(usable_bands)
    cube = cube if usable_bands.all() else cube.compress(usable_bands, axis=2)
    is_valid = find_valid_pixels(cube)
    ids = np.where(is_valid, label_map.ids, np.int32(UNLABELED_ID))
    labels, class_ids = index_classes(ids, spec)
    if fixed_split is not None:
        fixed_split[~is_valid] = UNUSED

    array, digest = reader.array, hash_scene_arrays(cube, labels, class_ids)
    wavelengths = array.wavelengths and tuple(array.wavelengths[i] for i in band_indices)
    is_revised = (
        array.is_revised
        or label_map.is_revised
        or reader.decoded_band_mask[usable_bands].any()
        or not is_valid.all()
    )
    nodata_count = int(np.count_nonzero(ids != label_map.ids))
    excluded_counts = {**label_map.excluded_counts, "pixels without data in the cube": nodata_count}
    header = SceneHeader(
        shape=cube.shape,
        digest=digest,
        revision=hash_scene_content(digest, fixed_split, wavelengths) if is_revised else None,
        class_counts=count_ids(ids),
        train_counts=None if fixed_split is None else count_ids(ids[fixed_split == TRAIN]),
        file_class_ids=file_class_ids,
        class_names=_select_legend(label_map.source.class_names, class_ids),
        class_colors=_select_legend(label_map.source.class_colors, class_ids),
        wavelengths=wavelengths,
        georeference=grid,
        value_scale=array.value_scale and array.value_scale.select(band_indices),
        excluded_counts={cause: count for cause, count in excluded_counts.items() if count},
    )
    return PreparedScene(header, cube, labels, usable_bands, fixed_split)


def _select_arrays(
    spec: SceneSpec, candidates: Mapping[Role, Sequence[LazyArray]]
) -> tuple[CubeReader, dict[Role, LazyArray]]:
    """Choose the cube, its band axis and the label maps by their shapes."""
    cubes = _filter_cubes(candidates["cube"])
    label_arrays: dict[Role, LazyArray] = {
        role: _select_label_array(spec, role, arrays, cubes)
        for role, arrays in candidates.items()
        if role != "cube"
    }

    def fits_labels(cube: LazyArray) -> bool:
        return all(_list_fitting_axes(spec, cube, labels) for labels in label_arrays.values())

    cube = select_array(filter_arrays(cubes, fits_labels, "of the label map's size"), "cube")
    axes = {_find_band_axis(spec, cube, labels) for labels in label_arrays.values()}
    if len(axes) > 1:
        raise UserError(f"{spec.path}: 'train' and 'test' differ in shape. Check both maps.")
    band_axis = axes.pop() if axes else list_band_axes(cube, spec.config.band_axis)[-1]
    return _create_reader(spec, cube, band_axis), label_arrays


def _create_reader(spec: SceneSpec, array: LazyArray, band_axis: int) -> CubeReader:
    keys = spec.config
    array = replace(array, wavelengths=get_wavelengths(spec, array, array.shape[band_axis]))
    detect_fill_values = keys.detects_fill_values and not spec.is_public
    return CubeReader(array, band_axis, keys.nodata, keys.bad_bands, detect_fill_values)


def _filter_cubes(arrays: Sequence[LazyArray]) -> Sequence[LazyArray]:
    cubes = filter_arrays(arrays, lambda a: len(a.shape) == 3, "a cube with three axes")
    if len(cubes[0].shape) != 3:
        raise UserError(
            f"{cubes[0]}: is {format_shape(cubes[0].shape)}, but a cube has three axes. Save it "
            "as rows x cols x bands, or as a MAT file with the scalars nRow and nCol beside it."
        )
    return [cube for cube in cubes if len(cube.squeezed_shape) == 3] or cubes


def _select_label_array(
    spec: SceneSpec, role: Role, arrays: Sequence[LazyArray], cubes: Sequence[LazyArray]
) -> LazyArray:
    def fits_cube(array: LazyArray) -> bool:
        return any(_list_fitting_axes(spec, cube, array) for cube in cubes)

    arrays = filter_arrays(arrays, lambda a: len(a.squeezed_shape) == 2, "a map of rows x cols")
    expected = f"of the size of the cube ({format_shape(cubes[0].shape)})"
    array = select_array(filter_arrays(arrays, fits_cube, expected), role)
    if len(array.squeezed_shape) != 2:
        raise UserError(
            f"{array}: is {format_shape(array.shape)}, but a label map is rows x cols. "
            "Save one class number for each pixel, not colours or a list."
        )
    return array


def _list_fitting_axes(spec: SceneSpec, cube: LazyArray, labels: LazyArray) -> list[int]:
    """The possible band axes of `cube` with which `labels` can cover it."""
    axes = list_band_axes(cube, spec.config.band_axis)
    if all(each.georeference and each.georeference.transform for each in (cube, labels)):
        return axes
    return [a for a in axes if cube.shape[:a] + cube.shape[a + 1 :] == labels.squeezed_shape]


def _find_band_axis(spec: SceneSpec, cube: LazyArray, labels: LazyArray) -> int:
    if axes := _list_fitting_axes(spec, cube, labels):
        return _select_band_axis(cube, axes)
    if cube.band_axis is None and cube.shape[::2] == labels.squeezed_shape:
        hint = f"If the cube is rows x bands x cols, add 'band_axis: middle' to {spec.path}."
    elif labels.squeezed_shape[::-1] in (cube.shape[:2], cube.shape[1:]):
        hint = "One of them seems transposed: save both as rows x cols."
    elif spec.config.band_axis:
        hint = f"Check 'band_axis' in {spec.path}, and that both cover the same pixels."
    else:
        hint = "Both must cover the same pixels, or both be georeferenced."
    shape = cube.shape if cube.band_axis is None else CubeReader(cube, cube.band_axis).shape
    raise UserError(
        f"{labels}: the label map is {format_shape(labels.squeezed_shape)}, but the cube ({cube}) "
        f"is {format_shape(shape)}. {hint}"
    )


def _select_band_axis(cube: LazyArray, axes: Sequence[int]) -> int:
    if len(axes) > 1:
        raise UserError(
            f"{cube}: is {format_shape(cube.shape)}, so the bands could come first or last. "
            "Say which in the scene YAML: 'band_axis: first' or 'band_axis: last'."
        )
    return axes[0]


def _read_features(spec: SceneSpec, role: Role, reader: CubeReader) -> LabelMap:
    from hsibench.data.io.vectors import rasterize_features

    reference, grid = spec.config.files[role], reader.array.georeference
    path = spec.find_file(reference)
    if not (grid and grid.transform):
        raise UserError(
            f"{reader.array}: has no map transform, so the features of {path} cannot be placed on "
            "it. Orthorectify the cube, or give the labels as a raster of its size."
        )
    array, excluded_counts = rasterize_features(path, reference, grid, reader.shape[:2])
    return replace(read_label_map(array, spec), excluded_counts=excluded_counts)


def _find_usable_bands(cube: NDArray[np.float32], spec: SceneSpec) -> NDArray[np.bool_]:
    """The bands in which two pixels differ. Bad bands have been read as NaN."""
    spectra = cube.reshape(-1, cube.shape[2])
    usable_bands = np.fmin.reduce(spectra) < np.fmax.reduce(spectra)
    if not usable_bands.any():
        raise UserError(
            f"{spec.path}: every band of the cube is constant, missing or marked bad. "
            "Check the file, 'nodata' and 'bad_bands'."
        )
    return usable_bands


def _select_legend(legend: Mapping[int, str], class_ids: Sequence[int]) -> dict[int, str]:
    """The entries of `class_ids`, without text that was not valid UTF-8."""
    return {key: legend[key] for key in class_ids if key in legend and legend[key].isprintable()}
