"""Label maps: from the values in a file to class ids on the cube's grid, and a fixed split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hsibench.config.scene import Role
from hsibench.data.io.lazy import LazyArray
from hsibench.data.io.paths import VECTOR_SUFFIXES
from hsibench.data.scene import MAX_CLASSES, TEST, TRAIN, UNLABELED_ID, Georeference
from hsibench.data.spec import AMBIGUOUS_IDS, NO_CLASS_NAME, SceneSpec
from hsibench.errors import UserError

MAX_ID = 2**31 - 1

type IdMap = NDArray[np.int32]


@dataclass(frozen=True)
class LabelMap:
    """The contents of one label file.

    Attributes:
        source: The array that was read, with its class names and colors keyed like `ids`.
        ids: (rows, cols) class ids, with UNLABELED_ID elsewhere.
        is_revised: Whether the readers of record format 1 gave other ids.
        excluded_counts: The labels that were left out, by cause.
    """

    source: LazyArray
    ids: IdMap
    is_revised: bool = False
    excluded_counts: Mapping[str, int] = field(default_factory=dict)

    @property
    def class_names(self) -> dict[int, str]:
        """The file's names of the classes that occur."""
        names = self.source.class_names
        return {key: names[key] for key in count_ids(self.ids) if key in names}


def read_label_map(array: LazyArray, spec: SceneSpec) -> LabelMap:
    """Read and validate the 2-D `array`, with the meaning that `spec` gives to its values."""
    values = array.read().reshape(array.squeezed_shape)
    has_class_zero = spec.has_class_zero and array.has_class_ids
    # A named class may be renumbered, so `merge_label_maps` excludes it afterwards.
    listed_values = set(spec.config.unlabelled or ())
    with np.errstate(over="ignore"):
        is_unlabeled = ~(values >= 0)
        for value in {*(listed_values - set(array.class_names)), *array.nodata} - {0}:
            is_unlabeled |= values == value
    if not has_class_zero:
        if array.has_class_ids and not spec.is_public and (values == 0).any():
            _check_zero_is_unlabeled(array, spec, values[is_unlabeled])
        is_unlabeled |= values == 0
    elif 0 in listed_values:
        raise UserError(f"{spec.path}: 0 is in both 'classes' and 'unlabelled'. Remove one.")

    distinct = np.unique(values[~is_unlabeled]).astype(np.float64)
    if (invalid := distinct[(distinct != np.round(distinct)) | (distinct > MAX_ID)]).size:
        raise UserError(
            f"{array}: holds {invalid[0]:g}, which is not a class id. Labels are whole numbers: "
            "check that this is the label map, and resample it by nearest neighbour only."
        )
    for value in AMBIGUOUS_IDS:
        if value in distinct and spec.config.unlabelled is None and value not in spec.class_names:
            raise UserError(
                f"{array}: the label {value} could be a class or mean unlabelled. Add to "
                f"{spec.path} either 'unlabelled: [0, {value}]', or 'classes: {{{value}: NAME}}'. "
                f"If 0 is a class, add 'unlabelled: {value}' and 'classes: {{0: NAME}}'."
            )
    ids = np.full(values.shape, UNLABELED_ID, np.int32)
    ids[~is_unlabeled] = values[~is_unlabeled]
    label_map = LabelMap(array, ids, array.is_revised or has_class_zero)
    return label_map if array.has_class_ids or spec.is_public else _apply_yaml_ids(label_map, spec)


def align_label_map(
    label_map: LabelMap, grid: Georeference | None, shape: tuple[int, ...]
) -> LabelMap:
    """Resample `label_map` to the cube's `grid` and `shape`, if both have map coordinates."""
    source_grid = label_map.source.georeference
    if not (grid and grid.transform and source_grid and source_grid.transform):
        return label_map
    from hsibench.data.io.rasters import format_grid, is_same_grid, resample_labels

    if label_map.ids.shape == shape and is_same_grid(source_grid, grid, shape):
        return label_map
    ids, outside_count = resample_labels(label_map.ids, source_grid, grid, shape)
    if (ids == UNLABELED_ID).all():
        if label_map.ids.shape == shape and (source_grid.is_pixel_grid or grid.is_pixel_grid):
            return label_map
        raise UserError(
            f"{label_map.source}: no labelled pixel lies on the cube. The labels' grid is "
            f"{format_grid(source_grid, label_map.ids.shape)}, and the cube's is "
            f"{format_grid(grid, shape)}. Correct the georeference, or use the labels of this area."
        )
    is_revised = label_map.is_revised or not np.array_equal(ids, label_map.ids)
    return LabelMap(label_map.source, ids, is_revised, {"pixels outside the cube": outside_count})


def merge_label_maps(
    maps: Mapping[Role, LabelMap], spec: SceneSpec
) -> tuple[LabelMap, NDArray[np.uint8] | None]:
    """One map from `maps`, and the fixed split if they are a training and a test map."""
    if "labels" in maps:
        return _exclude_listed_ids(maps["labels"], spec), None
    train = maps["train"]
    test = maps["test"] if spec.is_public else _match_class_names(train, maps["test"], spec)
    train, test = (_exclude_listed_ids(label_map, spec) for label_map in (train, test))
    is_train, is_test = train.ids != UNLABELED_ID, test.ids != UNLABELED_ID
    if overlap_count := np.count_nonzero(is_train & is_test):
        raise UserError(
            f"{spec.path}: the 'train' and 'test' maps overlap at {overlap_count:,} pixels. "
            "Remove the training pixels from the test map."
        )
    for role, mask in (("train", is_train), ("test", is_test)):
        if not mask.any():
            raise UserError(f"{spec.path}: the '{role}' map has no labelled pixel. Check the file.")
    source = replace(
        train.source,
        class_names={**test.source.class_names, **train.source.class_names},
        class_colors={**test.source.class_colors, **train.source.class_colors},
    )
    counts = [train.excluded_counts, test.excluded_counts]
    merged = LabelMap(
        source,
        np.maximum(train.ids, test.ids),
        train.is_revised or test.is_revised,
        {cause: sum(each.get(cause, 0) for each in counts) for cause in [*counts[0], *counts[1]]},
    )
    return merged, (is_train * TRAIN + is_test * TEST).astype(np.uint8)


def index_classes(ids: IdMap, spec: SceneSpec) -> tuple[NDArray[np.int16], tuple[int, ...]]:
    """`Scene.labels` and `Scene.class_ids` for the map `ids` of the scene `spec`."""
    class_ids = tuple(count_ids(ids))
    if len(class_ids) < 2:
        actual = f"only the class {class_ids[0]}" if class_ids else "no labelled pixel"
        raise UserError(
            f"{spec.path}: the labels hold {actual} where the cube has data, and at least two "
            "classes are needed. If 0 is a class, name it, as in 'classes: {0: Water}'."
        )
    if len(class_ids) > MAX_CLASSES:
        raise UserError(
            f"{spec.path}: the labels hold {len(class_ids):,} classes, over the limit of "
            f"{MAX_CLASSES}. Check that the file is a class map, not a band or a map of segments."
        )
    return np.searchsorted(class_ids, ids, side="right").astype(np.int16), class_ids


def count_ids(ids: NDArray[np.integer]) -> dict[int, int]:
    """The pixel count of each class in `ids`, by ascending id."""
    values, counts = np.unique(ids[ids != UNLABELED_ID], return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _check_zero_is_unlabeled(array: LazyArray, spec: SceneSpec, others: NDArray[np.number]) -> None:
    """Refuse a map in which 0 might be a class. `others` are its other unlabelled values."""
    if 0 in (*(spec.config.unlabelled or ()), *spec.class_names, *array.nodata):
        return
    file_name = array.class_names.get(0)
    if file_name and not NO_CLASS_NAME.match(file_name):
        cause = f"the file names it '{file_name}'"
    elif _is_vector(array):
        cause = "a feature has it"
    elif others.size and not file_name:
        cause = f"{others[0]:g} already marks unlabelled pixels"
    else:
        return
    raise UserError(
        f"{array}: the label 0 could be a class, since {cause}. Add to {spec.path} either "
        "'classes: {0: NAME}' if it is one, or 'classes: {0: Unlabelled}' if it is not."
    )


def _is_vector(array: LazyArray) -> bool:
    return array.path.suffix.lower() in VECTOR_SUFFIXES


def _normalize_name(name: str) -> str:
    return " ".join(name.casefold().split())


def _apply_yaml_ids(label_map: LabelMap, spec: SceneSpec) -> LabelMap:
    """Give named regions the ids that `classes` has for their names."""
    classes, names = spec.config.classes, label_map.class_names
    yaml_names = classes if isinstance(classes, dict) else dict(enumerate(classes, 1))
    yaml_ids = {_normalize_name(name): key for key, name in yaml_names.items()}
    if 0 in yaml_names and not spec.has_class_zero:
        yaml_ids[_normalize_name(yaml_names[0])] = UNLABELED_ID
    unknown_names = [name for name in names.values() if _normalize_name(name) not in yaml_ids]
    if not unknown_names:
        return _renumber(label_map, {k: yaml_ids[_normalize_name(n)] for k, n in names.items()})
    if classes and _is_vector(label_map.source):
        raise UserError(
            f"{spec.path}: classes: {label_map.source.path} also has {', '.join(unknown_names)}. "
            "Give each name of the attribute an id, or remove 'classes'."
        )
    return label_map


def _match_class_names(train: LabelMap, test: LabelMap, spec: SceneSpec) -> LabelMap:
    """`test` with the ids that `train` has for the same class names."""
    for named, other in ((train.source, test.source), (test.source, train.source)):
        is_alphabetical = _is_vector(named) and not (named.has_class_ids or spec.config.classes)
        if is_alphabetical and not other.class_names:
            raise UserError(
                f"{spec.path}: {named.path.name} has class names and {other.path.name} has class "
                "ids. Give the id of each name, as in 'classes: {1: Water}'."
            )
    train_names, test_names = train.source.class_names, test.class_names
    train_ids = {_normalize_name(name): key for key, name in reversed(list(train_names.items()))}
    new_ids = {}
    for key, name in test_names.items() if train_names else ():
        if _normalize_name(train_names.get(key, "")) == _normalize_name(name):
            continue
        if _normalize_name(name) in train_ids:
            new_ids[key] = train_ids[_normalize_name(name)]
        elif key in train_names or not test.source.has_class_ids:
            raise UserError(
                f"{spec.path}: the class '{name}' of the 'test' file is not among those of the "
                f"'train' file: {', '.join(train.class_names.values())}. Classes are matched by "
                "name, so use the same names in both."
            )
    return _renumber(test, new_ids)


def _renumber(label_map: LabelMap, new_ids: Mapping[int, int]) -> LabelMap:
    if all(old == new for old, new in new_ids.items()):
        return label_map
    ids, source = label_map.ids.copy(), label_map.source
    for old, new in new_ids.items():
        ids[label_map.ids == old] = new
    names, colors = (
        {new_ids.get(key, key): legend[key] for key in count_ids(label_map.ids) if key in legend}
        for legend in (source.class_names, source.class_colors)
    )
    source = replace(source, class_names=names, class_colors=colors)
    return replace(label_map, source=source, ids=ids, is_revised=True)


def _exclude_listed_ids(label_map: LabelMap, spec: SceneSpec) -> LabelMap:
    is_listed = np.isin(label_map.ids, spec.config.unlabelled or ())
    return replace(label_map, ids=np.where(is_listed, np.int32(UNLABELED_ID), label_map.ids))
