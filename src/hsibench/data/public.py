"""Public scenes: finding their arrays by content, in files of any name and format."""

import hashlib
import importlib.util
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hsibench.config.scene import PublicSceneConfig, Role, Source
from hsibench.data.io.arrays import open_arrays
from hsibench.data.io.cubes import CubeReader, list_band_axes
from hsibench.data.io.lazy import LazyArray, format_shape
from hsibench.data.io.paths import (
    CONTAINER_SUFFIXES,
    IMAGE_DRIVERS,
    hash_file,
    list_primary_files,
)
from hsibench.data.labels import count_ids, read_label_map
from hsibench.data.spec import SceneSpec
from hsibench.errors import UserError

if TYPE_CHECKING:
    from hsibench.data.io.download import Downloader

DATA_SUFFIXES = (*CONTAINER_SUFFIXES, *IMAGE_DRIVERS, ".hdr", ".txt")
DOWNLOAD_DIRECTORY = "downloaded"
ROLE_NOUNS = {"cube": "cube", "labels": "label map", "train": "training map", "test": "test map"}
MAX_LISTED_FAILURES = 12

logger = logging.getLogger(__name__)


def fetch_public_arrays(spec: SceneSpec) -> dict[Role, LazyArray]:
    """The verified arrays of `spec`, in memory: from the user's files, else from its sources."""
    search = _ArraySearch(spec)
    search.search_files(_list_user_files(spec))
    for use_network in (False, True):
        for source in search.sort_sources():
            if set(source.gives) & set(search.missing_roles):
                search.search_source(source, use_network)
    if search.missing_roles:
        raise UserError(search.format_error())
    return search.arrays


def hash_unverified_files(spec: SceneSpec) -> list[str]:
    """The hashes that identify the scene `spec` if the user's files for it cannot be verified.

    That is so if a file matches no published checksum, and could supply an array whose hash is
    unknown. Otherwise the list is empty.
    """
    public = _get_public_config(spec)

    def has_unhashed_shape(array: LazyArray) -> bool:
        is_map = array.squeezed_shape == public.shape[:2]
        if "cube" in public.unhashed_roles and _list_matching_axes(array, public):
            return True
        return is_map and bool(public.unhashed_roles - {"cube"})

    hashes, is_verified = [], True
    for path in _list_user_files(spec):
        with suppress(UserError), open_arrays(path) as arrays:
            if any(map(has_unhashed_shape, arrays)):
                hashes += (file_hashes := [hash_file(file) for file in list_primary_files(path)])
                is_verified &= file_hashes[0] in public.published_sha256
    return [] if is_verified else hashes


def hash_array(values: NDArray[np.generic]) -> str:
    """The SHA-256 of `values` as little-endian float32 in C order, from any file format."""
    return hashlib.sha256(np.ascontiguousarray(values, "<f4").data).hexdigest()


def _get_public_config(spec: SceneSpec) -> PublicSceneConfig:
    assert spec.config.public
    return spec.config.public


def _filter_data_files(paths: Iterable[Path], public: PublicSceneConfig) -> list[Path]:
    """In search order: a file with a source's name comes before any other."""
    names = {file.name for source in public.sources for file in source.files}
    files = (p for p in paths if p.suffix.lower() in DATA_SUFFIXES and not p.name.startswith("."))
    return sorted(files, key=lambda path: (path.name not in names, path))


def _list_user_files(spec: SceneSpec) -> list[Path]:
    """The data files in the raw directory that are not downloads or their members."""
    public, directory = _get_public_config(spec), spec.raw_directory
    names = [file.name for source in public.sources for file in source.files]
    downloads = {(DOWNLOAD_DIRECTORY, name.removesuffix(".zip")) for name in names}
    paths = [
        path
        for path in directory.rglob("*")
        if (parts := path.relative_to(directory).parts)[:2] not in downloads
        and not any(part.startswith(".") for part in parts)
    ]
    return _filter_data_files(paths, public)


def _list_matching_axes(array: LazyArray, public: PublicSceneConfig) -> list[int]:
    """The band axes with which `array` has the cube's shape."""
    axes = reversed(list_band_axes(array, None))
    return [axis for axis in axes if CubeReader(array, axis).shape == public.shape]


class _ArraySearch:
    """The arrays found so far, and why other files and URLs were rejected."""

    def __init__(self, spec: SceneSpec) -> None:
        self._spec, self._public = spec, _get_public_config(spec)
        self._failures: list[str] = []
        self._download_directory = spec.raw_directory / DOWNLOAD_DIRECTORY
        self.arrays: dict[Role, LazyArray] = {}

    @property
    def missing_roles(self) -> list[Role]:
        return [role for role in self._public.roles if role not in self.arrays]

    @cached_property
    def _downloader(self) -> Downloader:
        from hsibench.data.io.download import Downloader  # imports requests and pooch

        return Downloader(self._download_directory, self._failures)

    def sort_sources(self) -> list[Source]:
        """In the YAML's order, except that downloads of arrays already found come last."""
        missing = set(self.missing_roles)
        return sorted(
            self._public.sources, key=lambda s: not (s.package or missing >= set(s.gives))
        )

    def search_source(self, source: Source, use_network: bool) -> None:
        if source.package:
            module = importlib.util.find_spec(source.package)  # importing it would take seconds
            if module is None or module.origin is None:
                self._failures.append(f"The package {source.package} is not installed.")
                return
            directory = Path(module.origin).parent / source.folder
            self.search_files(directory / file.name for file in source.files)
            return
        self.search_files(self._downloader.fetch_files(source.files, use_network))
        if use_network and set(source.gives) & set(self.missing_roles):
            self._downloader.discard_unverified(source.files)

    def search_files(self, paths: Iterable[Path]) -> None:
        for path in _filter_data_files(paths, self._public):
            if not self.missing_roles:
                return
            try:
                with open_arrays(path) as arrays:
                    self._failures += filter(None, map(self._try_array, arrays))
            except UserError as error:
                self._failures.append(str(error))

    def format_error(self) -> str:
        """Which files to put where, where to get them, and what was tried."""
        *others, last = (ROLE_NOUNS[role] for role in self.missing_roles)
        nouns = f"{', '.join(others)} and {last}" if others else last
        lines = [
            f"{self._spec.name}: cannot get the {nouns}. "
            f"Put these files in {self._spec.raw_directory.absolute()} and run the command again:"
        ]
        sources = [source for source in self.sort_sources() if not source.package]
        firsts = (next((s for s in sources if r in s.gives), None) for r in self.missing_roles)
        for source in dict.fromkeys(filter(None, firsts)):
            lines += [
                f"  {file.name}, from {file.urls[0] if file.urls else self._public.page}"
                for file in source.files
            ]
        lines.append(f"The provider's page is {self._public.page}")
        failures = list(dict.fromkeys(self._failures))
        if (excess_count := len(failures) - MAX_LISTED_FAILURES) > 0:
            failures[:excess_count] = [f"({excess_count} earlier attempts are not shown.)"]
        if failures:
            lines += ["What was tried:", *(f"  {failure}" for failure in failures)]
        return "\n".join(lines)

    def _try_array(self, array: LazyArray) -> str | None:
        """Keep `array` if it is one of the scene's. Otherwise return why it is not."""
        try:
            if array.squeezed_shape == self._public.shape[:2]:
                mismatch = self._try_label_map(array)
            elif axes := _list_matching_axes(array, self._public):
                mismatch = None if "cube" in self.arrays else self._try_cube(array, axes[0])
            else:
                shapes = map(format_shape, (array.shape, self._public.shape))
                mismatch = "is {}, and this scene is {}".format(*shapes)
        except UserError as error:  # one unreadable array must not hide the others in its file
            return str(error)
        return mismatch and f"{array}: {mismatch}."

    def _try_cube(self, array: LazyArray, band_axis: int) -> str | None:
        # Without what a header declares, so that every copy of the scene gives the same arrays.
        bare_array = replace(array, nodata=(), bad_bands=())
        cube = CubeReader(bare_array, band_axis, detect_fill_values=False).read_all()
        if expected := self._public.array_sha256.get("cube"):
            if hash_array(cube) != expected:
                return "has the cube's shape but other values"
        elif not (
            array.path.is_relative_to(self._download_directory)
            or hash_file(array.path) in self._public.published_sha256
        ):
            logger.warning(
                "%s: matches no published checksum of %s, so its content enters the run ids.",
                *(array, self._spec.title),
            )
        verified = LazyArray.from_values(array.path, array.variable, cube)
        self.arrays["cube"] = replace(verified, band_axis=2, georeference=array.georeference)
        return None

    def _try_label_map(self, array: LazyArray) -> str | None:
        ids = read_label_map(array, self._spec).ids
        counts, labels = count_ids(ids), ids.clip(0)
        for role, expected_counts in self._public.label_counts.items():
            if counts == expected_counts:
                if self._public.array_sha256.get(role) not in (None, hash_array(labels)):
                    return f"has the class counts of the {ROLE_NOUNS[role]}, but at other pixels"
                self.arrays.setdefault(role, LazyArray.from_values(array.path, None, labels))
                return None
        if counts == self._public.counts:
            return "is the merged label map, and the official training and test maps are needed"
        return (
            f"its class counts ({sum(counts.values()):,} pixels in {len(counts)} classes) "
            "are not this scene's"
        )
