"""Loading scenes: from their source files once, and from one prepared file after that."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from hsibench.config.workspace import PACKAGE, PREPARED
from hsibench.data.scene import TRAIN, Georeference, Scene, ValueScale
from hsibench.data.spec import SceneSpec
from hsibench.errors import UserError
from hsibench.files import write_atomically
from hsibench.hashing import hash_source_files, hash_values

READER_SOURCE = PACKAGE / "data" / "reader.py"
RED_GREEN_BLUE_NM = (650, 550, 470)
ARCHIVE_ERRORS = (OSError, ValueError, KeyError, EOFError, BadZipFile)


class SceneHeader(BaseModel):
    """What the readers found, other than the arrays. The YAML's names and colors are not in it.

    Attributes:
        shape: (rows, cols, usable bands).
        revision: `Scene.fingerprint`, if the readers of record format 1 read the files otherwise.
        file_class_ids: With the classes that lie wholly on no-data pixels.
    """

    shape: tuple[int, ...]
    digest: str
    revision: str | None
    class_counts: dict[int, int]
    train_counts: dict[int, int] | None
    file_class_ids: tuple[int, ...]
    class_names: dict[int, str]
    class_colors: dict[int, str]
    wavelengths: tuple[float, ...] | None
    georeference: Georeference | None
    value_scale: ValueScale | None
    excluded_counts: dict[str, int]


@dataclass(frozen=True)
class PreparedScene:
    """The contents of a prepared file. The arrays are those of `Scene`."""

    header: SceneHeader
    cube: NDArray[np.float32]
    labels: NDArray[np.int16]
    usable_bands: NDArray[np.bool_]
    fixed_split: NDArray[np.uint8] | None = None


@dataclass(frozen=True)
class SceneMetadata:
    """What planning needs. `bands` counts the usable ones, and counts are by class id."""

    rows: int
    cols: int
    bands: int
    class_counts: dict[int, int]
    has_wavelengths: bool
    train_counts: dict[int, int] | None

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        """The sizes of `scene`, which is in memory."""
        rows, cols, bands = scene.cube.shape
        is_train = None if scene.fixed_split is None else scene.fixed_split == TRAIN
        train_counts = None if is_train is None else scene.count_classes(is_train)
        return cls(rows, cols, bands, scene.count_classes(), bool(scene.wavelengths), train_counts)


# By the name of the prepared file, which is a hash of everything that determines the header.
_header_cache: dict[str, SceneHeader] = {}


def load_scene(spec: SceneSpec) -> Scene:
    """Load the scene `spec`, from its prepared file if there is one. Only downloads are written."""
    path = get_prepared_path(spec)
    try:
        with path.open("rb") as file, np.load(file) as members:
            arrays = dict(members)
        prepared = PreparedScene(_parse_header(arrays.pop("header")), **arrays)
    except ARCHIVE_ERRORS:
        prepared = None
    if prepared is None:
        prepared = _read_sources(spec)
        if path.exists():  # it is damaged
            _write_prepared_file(path, prepared)
    return replace(create_scene(spec, prepared), file_hashes=spec.file_hashes)


def prepare_scene(spec: SceneSpec) -> Path:
    """Write the prepared file of the scene `spec`, unless it exists, and return its path."""
    from filelock import FileLock

    path = get_prepared_path(spec)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if _read_header(path) is None:
            _write_prepared_file(path, _read_sources(spec))
    return path


def get_prepared_path(spec: SceneSpec) -> Path:
    """The prepared file of `spec`. Its name changes with the source files and with the readers."""
    key = hash_values(spec.source_hash, _hash_readers())
    return PREPARED / f"{spec.name}-{key[:10]}.npz"


def load_scene_header(spec: SceneSpec) -> SceneHeader:
    """The header of the scene `spec`. Without a prepared file, this reads the whole scene once."""
    return find_scene_header(spec) or _read_sources(spec).header


def find_scene_header(spec: SceneSpec) -> SceneHeader | None:
    """The header of the scene `spec`, if it is known without reading the source files."""
    path = get_prepared_path(spec)
    if path.name not in _header_cache and (header := _read_header(path)):
        _header_cache[path.name] = header
    return _header_cache.get(path.name)


def has_other_data(spec: SceneSpec, digest: str) -> bool:
    """Whether the public scene `spec` is prepared, with another `Scene.digest` than `digest`.

    A public scene's run ids do not cover its files, and format 1 accepted a cube by its shape.
    """
    header = find_scene_header(spec) if spec.is_public else None
    return header is not None and header.digest != digest


def get_scene_metadata(spec: SceneSpec) -> SceneMetadata:
    """The sizes of the scene `spec`. A public scene's come from its YAML, with no download."""
    if public := spec.config.public:
        rows, cols, bands = public.shape
        return SceneMetadata(
            rows,
            cols,
            bands - len(spec.config.bad_bands),
            dict(sorted(public.counts.items())),
            spec.config.wavelengths is not None,
            dict(sorted(public.train_counts.items())) if public.train_counts else None,
        )
    header = load_scene_header(spec)
    rows, cols, bands = header.shape
    has_wavelengths = header.wavelengths is not None
    return SceneMetadata(
        rows, cols, bands, header.class_counts, has_wavelengths, header.train_counts
    )


def create_scene(spec: SceneSpec, prepared: PreparedScene) -> Scene:
    """Combine `prepared` with the names, colors and display bands in `spec`."""
    header, colors = prepared.header, spec.config.colors
    class_ids, file_ids = tuple(header.class_counts), header.file_class_ids
    names = dict(zip(file_ids, spec.resolve_class_names(file_ids, header.class_names), strict=True))
    if not isinstance(colors, dict):
        if len(colors) != len(file_ids):
            raise UserError(
                f"{spec.path}: colors: {len(colors)} colours for {len(file_ids)} classes. List one "
                "for each, or give them by id."
            )
        colors = dict(zip(file_ids, colors, strict=True))
    # A file's color table is often a placeholder: gray levels, repeats, or the background's black.
    file_colors = set(header.class_colors.values()) - {"#000000"}
    has_palette = len(file_colors) == len(class_ids) and any(c[1:5] != c[3:] for c in file_colors)
    return Scene(
        name=spec.name,
        title=spec.title,
        cube=prepared.cube,
        labels=prepared.labels,
        class_ids=class_ids,
        class_names=tuple(names[key] for key in class_ids),
        usable_bands=prepared.usable_bands,
        wavelengths=header.wavelengths,
        display_bands=_select_display_bands(spec, prepared.usable_bands, header.wavelengths),
        fixed_split=prepared.fixed_split,
        class_colors=(header.class_colors if has_palette else {}) | colors,
        georeference=header.georeference,
        value_scale=header.value_scale,
        excluded_counts=header.excluded_counts,
    )


@cache
def _hash_readers() -> str:
    return hash_source_files(READER_SOURCE)


def _read_sources(spec: SceneSpec) -> PreparedScene:
    # Imported here, so that a job that loads a prepared scene does not import the readers.
    from hsibench.data.reader import read_scene

    prepared = read_scene(spec)
    _header_cache[get_prepared_path(spec).name] = prepared.header
    return prepared


def _write_prepared_file(path: Path, prepared: PreparedScene) -> None:
    arrays: dict[str, Any] = {k: v for k, v in vars(prepared).items() if v is not None}
    arrays["header"] = np.frombuffer(prepared.header.model_dump_json().encode(), np.uint8)
    with write_atomically(path) as partial_path:
        np.savez(partial_path, **arrays)


def _read_header(path: Path) -> SceneHeader | None:
    try:
        with path.open("rb") as file, np.load(file) as members:
            return _parse_header(members["header"])
    except ARCHIVE_ERRORS:
        return None


def _parse_header(member: NDArray[np.uint8]) -> SceneHeader:
    return SceneHeader.model_validate_json(member.tobytes())


def _select_display_bands(
    spec: SceneSpec, usable_bands: NDArray[np.bool_], wavelengths: Collection[float] | None
) -> tuple[int, int, int]:
    """The usable bands nearest to the YAML's, else to true color, else three spread evenly."""
    band_numbers = np.flatnonzero(usable_bands) + 1
    if requested := spec.config.display_bands:
        if max(requested) > len(usable_bands):
            raise UserError(
                f"{spec.path}: display_bands: there is no band {max(requested)}. "
                f"Use numbers from 1 to {len(usable_bands)}."
            )
        indices = _find_nearest(band_numbers, requested)
    else:
        indices = _find_nearest(np.array(wavelengths), RED_GREEN_BLUE_NM) if wavelengths else []
        if len(set(indices)) < 3:
            indices = [len(band_numbers) * quarter // 4 for quarter in (3, 2, 1)]
    red, green, blue = indices
    return red, green, blue


def _find_nearest(values: NDArray[np.number], targets: Collection[float]) -> list[int]:
    return [int(np.abs(values - target).argmin()) for target in targets]
