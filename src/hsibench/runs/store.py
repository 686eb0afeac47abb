"""Finding the stored records, profiles and analyses of planned runs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hsibench.config.method import MethodSpec
from hsibench.config.run import RunConfig
from hsibench.config.workspace import PUBLISHED
from hsibench.data.spec import SceneSpec
from hsibench.data.store import has_other_data
from hsibench.errors import UserError, suggest_choices
from hsibench.hashing import hash_values
from hsibench.runs.identity import get_analysis_filename
from hsibench.runs.integrity import read_analysis, read_pixels
from hsibench.runs.plan import OutputPlan, RunGroup
from hsibench.runs.records import (
    Analysis,
    BaseRecord,
    PixelMaps,
    ProfileRecord,
    RunRecord,
    read_record,
)
from hsibench.runs.run import PIXELS, PROFILE_NAME, RECORD, Run

# The name that the workflow gives to a run's directory.
RUN_DIRECTORY_NAME = re.compile(r"s(?P<seed>\d+)-(?P<id>[0-9a-f]{12})")
FINAL_FIT_MARK = re.compile(rb'"split":\s*\{\s*"kind":\s*"all"')  # such a record has no scores
DEVICE_TYPES = ("cuda", "cpu")


@dataclass(frozen=True)
class StoredRun:
    """A finished run.

    Attributes:
        record: The content of its run.json.
        directory: The directory that holds it.
        source: `directory`, relative to the store's root.
    """

    record: RunRecord
    directory: Path
    source: str

    @property
    def has_pixels(self) -> bool:
        return (self.directory / PIXELS).is_file()

    def read_pixels(self) -> PixelMaps:
        return read_pixels(self.directory, self.record)

    def find_analysis_path(self) -> Path | None:
        """Return the analysis by the current code, or else one by an earlier version."""
        earlier = sorted(self.directory.glob("analysis-*.npz"))
        return next(
            filter(Path.is_file, [self.directory / get_analysis_filename(), *earlier]), None
        )

    def read_analysis(self) -> Analysis | None:
        return read_analysis(path, self.record) if (path := self.find_analysis_path()) else None


@dataclass(frozen=True)
class StoredProfile:
    """A finished profile. `source` is its path, relative to the store's root."""

    record: ProfileRecord
    source: str


@dataclass(frozen=True, eq=False)
class RunSeries:
    """What is stored of a `RunGroup`. All of its runs have one version of the code and the data.

    Attributes:
        group: The planned runs.
        candidates: For each grid point of the group, its finished runs by seed.
        runs: By ascending seed, the selected run of each seed whose whole grid is finished.
        profiles: For each grid point, its profile; empty unless the output shows costs.
        is_current: False if other code, or other files of the scene, made a run or a profile.
    """

    group: RunGroup
    candidates: tuple[dict[int, StoredRun], ...]
    runs: tuple[StoredRun, ...]
    profiles: tuple[StoredProfile | None, ...]
    is_current: bool

    @property
    def method(self) -> MethodSpec:
        return self.group.method

    @property
    def scene(self) -> SceneSpec:
        return self.group.scene

    @property
    def variant(self) -> str:
        return self.group.variant

    @property
    def spec(self) -> RunConfig:
        """The planned settings. Those in `group.search` are the first grid point's."""
        return self.group.runs[0].spec

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.runs]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(run.source for run in self.runs)

    @property
    def is_control(self) -> bool:
        return self.spec.input == "control"

    @property
    def reduced_epochs(self) -> int | None:
        """The epochs of the stored runs, if they are fewer than planned."""
        if self.group.search or not self.runs or self.records[0].spec.epochs == self.spec.epochs:
            return None
        return self.records[0].spec.epochs

    def get_grid_index(self, run: StoredRun) -> int:
        """Return the index of the grid point that `run` belongs to."""
        seed = run.record.spec.seed
        return [point[seed].source for point in self.candidates].index(run.source)

    def pair_by_seed(self, other: RunSeries) -> list[tuple[StoredRun, StoredRun]]:
        """Return this series' run and that of `other`, for each seed that both have."""
        other_runs = {run.record.spec.seed: run for run in other.runs}
        seeded = ((run, run.record.spec.seed) for run in self.runs)
        return [(run, other_runs[seed]) for run, seed in seeded if seed in other_runs]


class RunStore:
    """A directory of records. Iterating over it yields each stored run once.

    Args:
        root: The directory, which is searched recursively. The project's published records count
            only if `root` lies among them. There alone, runs of fewer epochs substitute for a
            group that has no others: elsewhere they would be a user's trials.
        exact: Look for a planned run at the workflow's path only. Otherwise a record with the same
            settings anywhere under `root` substitutes for it: one made by `hsibench train`, or by
            an earlier version of the code.
        device_type: `cpu` or `cuda`: the networks' profiles of the other type are ignored. By
            default it is the type that has profiles of more settings, and of equals `cuda`.
    """

    def __init__(self, root: Path, exact: bool = False, device_type: str | None = None) -> None:
        if device_type not in (None, *DEVICE_TYPES):
            raise UserError(f"device '{device_type}': {suggest_choices(device_type, DEVICE_TYPES)}")
        if not root.is_dir():
            raise UserError(f"{root}: no such directory. Give the one that holds the run records.")
        self.root, self.exact, self._given_device_type = root, exact, device_type
        self._is_published = _is_published(root)
        self._runs_by_path: dict[Path, StoredRun] = {}

    def __iter__(self) -> Iterator[StoredRun]:
        runs = [self._read_run(path) for path in self._list_records(RECORD)]
        return iter({run.record.id: run for run in runs}.values())

    def collect_series(self, output: OutputPlan) -> list[RunSeries]:
        """Return a series for each group of `output`, and refuse two versions of a scene."""
        series = [self._collect(group, output.kind.reads_profiles) for group in output.groups]
        first_by_scene: dict[str, StoredRun] = {}
        for run in (run for one in series for point in one.candidates for run in point.values()):
            first = first_by_scene.setdefault(run.record.spec.scene, run)
            if first.record.scene.digest != run.record.scene.digest:
                raise UserError(
                    f"{output.name}: {first.directory} and {run.directory} read different data "
                    f"under the name {first.record.spec.scene}. Delete the outdated run."
                )
        return series

    def find_run(self, run: Run) -> StoredRun | None:
        """Return the record of `run`, or the newest substitute, or None."""
        return self._find_one_version([run])[0]

    def find_profile(self, run: Run) -> StoredProfile | None:
        """Return the profile of `run`, or the newest substitute, or None."""
        device_type = "cpu" if run.spec.input == "control" else self._device_type
        if _get_run_id(run) and (path := self.root / run.get_profile_path(device_type)).is_file():
            profile = self._read_profile(path)
            _check_identity(profile.record, run, path)
            return profile
        return max(
            []
            if self.exact
            else self._profiles_by_key.get((hash_settings(run.spec), device_type), []),
            key=lambda profile: (
                _is_current(profile.record, run),
                (self.root / profile.source).stat().st_mtime,
            ),
            default=None,
        )

    def _collect(self, group: RunGroup, with_profiles: bool) -> RunSeries:
        stored = self._find_one_version(group.runs)
        planned = group.runs
        if self._is_published and not group.search and not any(stored):
            planned, stored = self._find_reduced_epochs(group.runs)
        by_run = dict(zip(group.runs, stored, strict=True))
        candidates = tuple(
            {run.spec.seed: match for run in point if (match := by_run[run])}
            for point in group.grid
        )
        profiled = group.profiled_runs if with_profiles else ()
        profiles = tuple(map(self.find_profile, profiled))
        is_current = all(
            _is_current(record_file.record, run)
            for run, record_file in zip((*planned, *profiled), (*stored, *profiles), strict=True)
            if record_file
        )
        return RunSeries(group, candidates, _select_runs(candidates), profiles, is_current)

    def _find_one_version(self, runs: Sequence[Run]) -> list[StoredRun | None]:
        """Return a record or None for each of `runs`, all from one version of code and data.

        That is the current version if it made any of them, or else the one that made the most.
        """
        versions: dict[Hashable, dict[Run, StoredRun]] = defaultdict(dict)
        for run in runs:
            for stored in self._list_matches(run):
                has_planned_id = stored.record.id == _get_run_id(run)
                versions[None if has_planned_id else _get_version(stored)][run] = stored
        selected = max(
            versions.values(),
            key=lambda version: (
                any(_is_current(stored.record, run) for run, stored in version.items()),
                len(version),
                max(map(_get_modification_time, version.values())),
            ),
            default={},
        )
        return [selected.get(run) for run in runs]

    def _list_matches(self, run: Run) -> list[StoredRun]:
        """Return the records with the settings of `run`, the newest last."""
        if _get_run_id(run) and (path := self.root / run.directory / RECORD).is_file():
            stored = self._read_run(path)
            _check_identity(stored.record, run, path)
            if has_other_data(run.scene, stored.record.scene.digest):
                raise UserError(
                    f"{stored.directory}: was trained on another cube than the verified one of "
                    f"{run.scene.name}. Run the workflow again, or delete this directory."
                )
            return [stored]
        paths = [] if self.exact else self._paths_by_settings[hash_settings(run.spec)]
        matches = sorted(map(self._read_run, paths), key=_get_modification_time)
        return [one for one in matches if not has_other_data(run.scene, one.record.scene.digest)]

    def _find_reduced_epochs(
        self, runs: tuple[Run, ...]
    ) -> tuple[tuple[Run, ...], list[StoredRun | None]]:
        """Return the longest runs that differ from `runs` only in having fewer epochs."""
        for epochs in self._stored_epochs:
            if epochs < runs[0].spec.epochs:
                reduced = tuple(run.replace_settings(epochs=epochs) for run in runs)
                if any(stored := self._find_one_version(reduced)):
                    return reduced, stored
        return runs, [None] * len(runs)

    def _read_run(self, path: Path) -> StoredRun:
        if path not in self._runs_by_path:
            record = read_record(RunRecord, path)
            name = RUN_DIRECTORY_NAME.fullmatch(path.parent.name)
            if name and (int(name["seed"]), name["id"]) != (record.spec.seed, record.id):
                raise _create_misplaced_error(record, path)
            source = path.parent.relative_to(self.root).as_posix()
            self._runs_by_path[path] = StoredRun(record, path.parent, source)
        return self._runs_by_path[path]

    def _read_profile(self, path: Path) -> StoredProfile:
        source = path.relative_to(self.root).as_posix()
        return StoredProfile(read_record(ProfileRecord, path), source)

    def _list_records(self, pattern: str) -> list[Path]:
        return [
            path
            for path in sorted(self.root.rglob(pattern))
            if (self._is_published or not _is_published(path))
            and _is_record(path)
            and not FINAL_FIT_MARK.search(path.read_bytes())
        ]

    @cached_property
    def _paths_by_settings(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in self._list_records(RECORD):
            index[hash_settings(self._read_run(path).record.spec)].append(path)
        return index

    @cached_property
    def _profiles_by_key(self) -> dict[tuple[str, str], list[StoredProfile]]:
        index = defaultdict(list)
        for profile in map(self._read_profile, self._list_records("profile*.json")):
            device_type = profile.record.environment.device.partition(":")[0]
            index[hash_settings(profile.record.spec), device_type].append(profile)
        return index

    @cached_property
    def _device_type(self) -> str:
        if self._given_device_type:
            return self._given_device_type
        profiles = self._profiles_by_key.items()
        types = [key[1] for key, (first, *_) in profiles if first.record.spec.input != "control"]
        return max(DEVICE_TYPES, key=types.count)

    @cached_property
    def _stored_epochs(self) -> list[int]:
        return sorted({run.record.spec.epochs for run in self}, reverse=True)


def _select_runs(candidates: Sequence[dict[int, StoredRun]]) -> tuple[StoredRun, ...]:
    """Return each complete seed's run with the highest validation OA; of equals, the first."""
    if len(candidates) == 1:
        return tuple(candidates[0].values())
    seeds = [seed for seed in candidates[0] if all(seed in point for point in candidates)]
    return tuple(
        max((point[seed] for point in candidates), key=_get_validation_oa) for seed in seeds
    )


def _get_validation_oa(run: StoredRun) -> float:
    if run.record.fit.validation_oa is not None:
        return run.record.fit.validation_oa
    hint = (
        "An earlier version stored none; delete this directory and run again."
        if any(run.record.counts.validation)
        else "Its split has no validation pixels; lower the training ratio, or remove `search`."
    )
    raise UserError(f"{run.directory}: `search` needs this run's validation OA. {hint}")


def _get_version(run: StoredRun) -> Hashable:
    """Return what a record holds of its code and data. `digest` omits a fixed split's maps."""
    record = run.record
    test_counts = record.counts.test if record.spec.split.kind == "fixed" else None
    return hash_values(record.code, record.scene.digest, record.scene.wavelengths, test_counts)


def _get_modification_time(run: StoredRun) -> float:
    return (run.directory / RECORD).stat().st_mtime


def _is_record(path: Path) -> bool:
    """Tell a record, even a damaged one, from another program's file of the same name."""
    if not path.is_file():
        return False
    if path.name == RECORD:
        if RUN_DIRECTORY_NAME.fullmatch(path.parent.name) or path.with_name(PIXELS).is_file():
            return True
    elif PROFILE_NAME.fullmatch(path.name):
        return True
    content = path.read_bytes()
    return all(key in content for key in (b'"format"', b'"code"', b'"spec"'))


def _is_published(path: Path) -> bool:
    return f"/{PUBLISHED.as_posix()}/" in f"{path.resolve().as_posix()}/"


def _get_run_id(run: Run) -> str | None:
    """Return None for a run on a custom scene whose files are absent."""
    try:
        return run.id
    except UserError:
        return None


def _is_current(record: BaseRecord, run: Run) -> bool:
    return record.code == run.code and _get_run_id(run) in (None, record.id)


def _check_identity(record: BaseRecord, run: Run, path: Path) -> None:
    if not _is_current(record, run) or hash_settings(record.spec) != hash_settings(run.spec):
        raise _create_misplaced_error(record, path)


def _create_misplaced_error(record: BaseRecord, path: Path) -> UserError:
    spec = record.spec
    return UserError(
        f"{path}: holds {spec.method} on {spec.scene}, seed {spec.seed}, id {record.id}, which is "
        "not the run that this path names. Delete the file and run again."
    )


def hash_settings(spec: RunConfig) -> str:
    """Return a hash of what `spec` contributes to a run's id."""
    return hash_values(spec.get_identity_values())
