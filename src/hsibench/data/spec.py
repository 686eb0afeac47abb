"""A scene before it is read: its names, its files, and its part of a run's identity."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from platformdirs import user_cache_path

from hsibench.config.loading import read_yaml, validate_config
from hsibench.config.scene import FileRef, SceneConfig
from hsibench.config.workspace import PACKAGE, PARAMS, RAW, find_config_path, resolve_user_path
from hsibench.data.io.paths import (
    VECTOR_SUFFIXES,
    hash_file,
    hash_named_file,
    list_primary_files,
    list_secondary_files,
)
from hsibench.errors import UserError

# Hashing a larger file takes long enough for its header to be checked first.
LARGE_FILE_BYTES = 2**30
# A class in some label maps, and a fill value in others.
AMBIGUOUS_IDS = (255, 9999, 32767, 65535, 2**31 - 1)
NO_CLASS_NAME = re.compile(
    r"(un(labell?ed|classified|defined|known)|background|no.?data|none)(?![a-z])|$", re.I
)


@dataclass(frozen=True)
class SceneSpec:
    """A scene as the YAML at `path` describes it. Only the hashes open any other file."""

    path: Path
    config: SceneConfig

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def title(self) -> str:
        return self.config.title or self.name

    @property
    def is_public(self) -> bool:
        return self.config.public is not None

    @property
    def has_fixed_split(self) -> bool:
        public = self.config.public
        return bool(public.train_counts if public else self.config.train)

    @property
    def class_names(self) -> dict[int, str]:
        """The names that the YAML gives by id. A list needs the ids: see `resolve_class_names`."""
        return dict(self.config.classes) if isinstance(self.config.classes, dict) else {}

    @property
    def has_class_zero(self) -> bool:
        """Whether the YAML makes the label 0 a class."""
        return not NO_CLASS_NAME.match(self.class_names.get(0, ""))

    @property
    def raw_directory(self) -> Path:
        """Holds a public scene's files: in the workspace if there is one, else in the cache."""
        is_workspace = RAW.is_dir() or Path("Snakefile").is_file() or (PARAMS / "scenes").is_dir()
        return (RAW if is_workspace else user_cache_path(PACKAGE.name) / RAW) / self.name

    def resolve_class_names(
        self, class_ids: Sequence[int], default_names: Mapping[int, str] | None = None
    ) -> tuple[str, ...]:
        """A name for each of the ascending `class_ids`: the YAML's, else from `default_names`."""
        names = self.config.classes
        if isinstance(names, dict) or not names:
            by_id = {**(default_names or {}), **self.class_names}
            return tuple(by_id.get(key, f"Class {key}") for key in class_ids)
        if len(names) == len(class_ids):
            return names
        if len(names) == max(class_ids) and not NO_CLASS_NAME.match(names[0]):
            return tuple(names[key - 1] for key in class_ids)
        raise UserError(
            f"{self.path}: classes: {len(names)} names for the {len(class_ids)} classes "
            f"{', '.join(map(str, class_ids))}. List one name for each, or name them by id, "
            f"as in 'classes: {{{class_ids[0]}: Water}}'. A name for 0 makes it a class."
        )

    def find_file(self, reference: FileRef) -> Path:
        """The path of a file that the YAML names in `reference`."""
        path = resolve_user_path(self.path, reference.path)
        if not path.is_file():
            raise UserError(
                f"{self.path}: there is no file {path}. Write paths relative to the YAML's "
                "directory."
            )
        return path

    def list_files(self) -> list[Path]:
        """The YAML and every existing file that it names or uses, sidecar and raw files too."""
        paths = [self.path]
        for reference in self._references.values():
            with suppress(UserError):
                paths.append(path := self.find_file(reference))
                paths += [*list_primary_files(path), *list_secondary_files(path)]
        if self.is_public:
            paths += filter(Path.is_file, self.raw_directory.rglob("*"))
        return list(dict.fromkeys(paths))

    @cached_property
    def fingerprint(self) -> str:
        """The scene's part of a run's id.

        It is a hash of the files and keys. A scene that the readers of record format 1 read
        differently, or could not read, adds a hash of its content, which outdates its stored runs.
        """
        identity = self._source_identity
        if self.is_public:
            return _hash_json(identity)
        from hsibench.data.store import load_scene_header

        try:
            revision = load_scene_header(self).revision
        except UserError:  # the command that needs the arrays reports it
            revision = "unreadable"
        return _hash_json(identity | ({"revision": revision} if revision else {}))

    @cached_property
    def source_hash(self) -> str:
        """A hash of every file and key from which the readers derive the scene's arrays."""
        paths = [self.find_file(reference) for reference in self._references.values()]
        # Regions and features are matched to `classes` by name.
        has_named_regions = any(path.suffix.lower() in (".txt", *VECTOR_SUFFIXES) for path in paths)
        return _hash_json(
            [
                self._source_identity,
                [hash_file(file) for path in paths for file in list_secondary_files(path)],
                [reference.attribute for reference in self._references.values()],
                [self.has_class_zero, self.config.detects_fill_values],
                [key in self.class_names for key in (0, *AMBIGUOUS_IDS)],
                self.config.classes if has_named_regions else None,
            ]
        )

    @property
    def file_hashes(self) -> tuple[str, ...]:
        """`hash_named_file` of each file that the YAML names, by which an output guard knows it."""
        return tuple(hash_named_file(*item) for item in self._primary_sha256.items())

    @property
    def _references(self) -> dict[str, FileRef]:
        references: dict[str, FileRef] = dict(self.config.files.items())
        if isinstance(self.config.wavelengths, FileRef):
            references["wavelengths"] = self.config.wavelengths
        return references

    @cached_property
    def _source_identity(self) -> dict[str, object]:
        """Stored run ids depend on this exact structure."""
        hashed_keys = {"unlabelled", "nodata", "bad_bands", "band_axis", "wavelengths"}
        identity = {"reader": 1, **self.config.model_dump(include=hashed_keys)}
        if public := self.config.public:
            identity |= public.model_dump(include={"shape", "counts", "train_counts"})
            array_hashes = public.array_sha256.items()
            identity["array_sha256"] = {
                k: v for k, v in array_hashes if k not in public.late_hashes
            }
            if public.unhashed_roles and self.raw_directory.is_dir():
                from hsibench.data.public import hash_unverified_files

                identity |= {"unverified": h} if (h := hash_unverified_files(self)) else {}
        for key, reference in self._references.items():
            files = list_primary_files(self.find_file(reference))
            identity[key] = [reference.variable, [self._primary_sha256[file] for file in files]]
        return identity

    @cached_property
    def _primary_sha256(self) -> dict[Path, str]:
        paths = dict.fromkeys(map(self.find_file, self._references.values()))
        files = [file for path in paths for file in list_primary_files(path)]
        for path in paths:
            _check_size_limit(path)
        return {file: hash_file(file) for file in files}


def load_scene_spec(name_or_path: str) -> SceneSpec:
    """Read the YAML that `name_or_path` stands for."""
    path = find_config_path("scene", name_or_path)
    return SceneSpec(path, validate_config(SceneConfig, read_yaml(path), path))


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _check_size_limit(path: Path) -> None:
    is_large = list_primary_files(path)[0].stat().st_size > LARGE_FILE_BYTES
    if is_large and path.suffix.lower() not in VECTOR_SUFFIXES:
        from hsibench.data.io.arrays import open_arrays

        with open_arrays(path):
            pass
