"""Taking ownership of a run's directory without destroying a file that is already in it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from hsibench.errors import UserError
from hsibench.files import PARTIAL_FILES, write_text
from hsibench.runs.integrity import (
    check_run_directory,
    read_weights,
    read_weights_metadata,
)
from hsibench.runs.records import (
    DamagedFileError,
    FitRecord,
    PixelMaps,
    ProfileRecord,
    read_fit_record,
    read_record,
)
from hsibench.runs.run import PIXELS, PROFILE_NAME, RECORD, WEIGHTS

LOCK = ".hsibench-lock"
# Holds the id of a run whose files are being written, and so tells them from a user's.
UNFINISHED = ".hsibench-unfinished"


@contextmanager
def claim_directory(run_directory: Path, run_id: str) -> Iterator[FitRecord | None]:
    """Lock `run_directory` for the run `run_id`, and yield its record if it is finished and intact.

    A damaged file of that run is renamed to NAME.damaged. Any other file under one of a run's
    names is refused.
    """
    run_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(run_directory / LOCK):
        _refuse_foreign_files(run_directory, run_id)
        for path in run_directory.glob(PARTIAL_FILES):
            path.unlink()
        yield _read_intact_record(run_directory, run_id)


@contextmanager
def mark_unfinished(run_directory: Path, run_id: str) -> Iterator[None]:
    """While the block writes the files of the run `run_id`, mark `run_directory` as that run's."""
    write_text(run_directory / UNFINISHED, run_id)
    yield
    (run_directory / UNFINISHED).unlink()


def check_profile_path(path: Path) -> None:
    """Refuse to write a profile to `path` if that would replace anything but a profile."""
    if path.exists() and not PROFILE_NAME.fullmatch(path.name):
        try:
            read_record(ProfileRecord, path)
        except DamagedFileError:
            raise UserError(
                f"{path}: exists, and is not a profile. Choose another --out."
            ) from None


def _refuse_foreign_files(run_directory: Path, run_id: str) -> None:
    record, weights, marker = None, run_directory / WEIGHTS, run_directory / UNFINISHED
    owner_ids = {run_directory.name.rpartition("-")[2]}
    if marker.is_file():
        owner_ids.add(marker.read_text())
    with suppress(DamagedFileError):
        record = read_fit_record(run_directory / RECORD)
    weights_id: str | None = ""
    with suppress(DamagedFileError, FileNotFoundError):
        weights_id = read_weights_metadata(weights).get("id")
    owner_ids.add(record.id if record else weights_id or "")

    if record and run_id not in owner_ids:
        spec = record.spec
        raise UserError(
            f"{run_directory} holds another run ({spec.method} on {spec.scene}, seed {spec.seed}, "
            "with other settings, data or code). Choose another --out, or delete that directory."
        )
    foreign_paths = [weights] if weights_id is None else []
    if run_id not in owner_ids:
        foreign_paths += filter(Path.exists, (run_directory / n for n in (RECORD, PIXELS, WEIGHTS)))
    if foreign_paths:
        raise UserError(
            f"{foreign_paths[0]}: is not a file of this run, which would replace it. Choose "
            "another --out, or move that file."
        )


def _read_intact_record(run_directory: Path, run_id: str) -> FitRecord | None:
    record, weights, errors = None, run_directory / WEIGHTS, {}
    try:
        if (run_directory / RECORD).exists():
            record = check_run_directory(run_directory, run_id)
        elif (run_directory / PIXELS).exists():
            PixelMaps.read(run_directory / PIXELS)
    except DamagedFileError as error:
        errors[error.path] = error
    try:
        if weights.exists():
            read_weights(weights, run_id)
    except DamagedFileError as error:
        errors[error.path] = error
    if not errors:
        return record

    write_text(run_directory / UNFINISHED, run_id)
    for path, damage in errors.items():
        logging.getLogger("hsibench").warning("%s: %s. Training again.", path, damage.cause)
    # Without its record the run counts as unfinished, even if this job fails.
    for path in filter(Path.exists, dict.fromkeys([*errors, run_directory / RECORD])):
        names = (f"{path.name}.damaged{index or ''}" for index in count())
        path.rename(next(p for p in map(path.with_name, names) if not p.exists()))
    return None
