"""Keeping DVC's view of the workspace up to date, and finished runs safe from `dvc checkout`.

`dvc checkout` and `dvc exp run` remove from results/runs whatever results/runs.dvc does not list.
Each finished file therefore has a second hard link under .dvc/tmp, which takes no space.
"""

import filecmp
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from hsibench.config.workspace import PACKAGE, PARAMS, PREPARED, RUNS
from hsibench.files import write_text

RECORD = "run.json"  # as in runs/run.py, which is too slow for the launcher to import
TRANSIENT_FILE = re.compile(r"^\.|^checkpoint-|\.damaged")
RUNS_POINTER = RUNS.with_suffix(".dvc")
BACKUP = Path(".dvc/tmp/hsibench/runs")
# The pointer that the workflow last wrote here, and the files that it lists.
LAST_VERSION = Path(".dvc/tmp/hsibench/last-version.json")
# dvc.yaml lists the links in this directory, since it cannot name their targets.
LINKS = Path(".snakemake/dvc")


def uses_dvc() -> bool:
    """Return whether the workspace is a repository of both DVC and Git."""
    return Path(".dvc").is_dir() and Path(".git").exists()


def is_experiment() -> bool:
    """Return whether `dvc exp run` started this process."""
    return "DVC_EXP_NAME" in os.environ


def get_stage() -> str | None:
    """Return the stage of dvc.yaml that started this process, if one did."""
    return os.environ.get("DVC_STAGE")


def get_shared_root() -> Path:
    """Return the user's workspace, of which `dvc exp run --temp` runs a temporary copy."""
    return Path(os.environ.get("DVC_ROOT", "") if is_experiment() else "")


def back_up(path: Path) -> None:
    """Link the finished file `path`, or the files in that directory, into the backup."""
    backup = get_shared_root() / BACKUP
    targets = {file: backup / file.relative_to(RUNS) for file in _list_files(path)}
    for file, target in targets.items():
        if file.name == RECORD and _differ(file, target):  # the run was trained again
            shutil.rmtree(target.parent, ignore_errors=True)
    for file, target in targets.items():
        _link(file, target)


def restore_results(paths: Iterable[Path]) -> int:
    """Restore those of `paths`, run directories and profiles, that DVC removed; count them.

    What the user deleted is dropped from the backup instead, and so is computed again.
    """
    backup = get_shared_root() / BACKUP
    if LAST_VERSION.exists():
        pointer, names = json.loads(LAST_VERSION.read_bytes())
        # DVC removes a listed file only under another pointer.
        if _read_pointer() in (pointer, None):
            for name in (name for name in names if not (RUNS / name).exists()):
                (backup / name).unlink(missing_ok=True)
    count = 0
    for path in paths:
        source = backup / path.relative_to(RUNS)
        targets = {file: RUNS / file.relative_to(backup) for file in _list_files(source)}
        missing = [file for file, target in targets.items() if not target.exists()]
        if missing and not _differ(source / RECORD, path / RECORD):
            count += 1
            for file in missing:
                _link(file, targets[file])
    return count


def is_versioned() -> bool:
    """Return whether the workflow wrote the pointer, for the files that results/runs now holds."""
    version = [_read_pointer(), _list_result_names()]
    return LAST_VERSION.exists() and json.loads(LAST_VERSION.read_bytes()) == version


def version_results() -> bool:
    """Add results/runs to DVC, and return whether that succeeded."""
    names = _list_result_names()
    if not names:
        return True
    back_up(RUNS)
    command = ["dvc", "--wait-for-lock", "add", "--quiet", "--no-relink", str(RUNS)]
    if subprocess.run([sys.executable, "-m", *command]).returncode:
        return False
    write_text(LAST_VERSION, json.dumps([_read_pointer(), names]))
    return True


def add_to_experiment(paths: Iterable[Path]) -> None:
    """Put the pointers and `paths` in the experiment's commit, so `dvc exp apply` brings them."""
    existing = filter(Path.exists, [RUNS_POINTER, *PREPARED.glob("*.dvc"), *paths])
    command = ["git", "--literal-pathspecs", "add", "--force", "--", *map(str, existing)]
    subprocess.run(command, check=True)


def link_inputs(input_files: Iterable[Path]) -> None:
    """Link what decides the jobs into LINKS, so that `dvc status` and `dvc repro` see it change.

    Args:
        input_files: The files of scenes and custom models, and the YAML files, that were planned.
    """
    shutil.rmtree(LINKS, ignore_errors=True)
    for directory in (LINKS / "files", PREPARED, RUNS):
        directory.mkdir(parents=True, exist_ok=True)
    for name, directory in {"package": PACKAGE, "runs": RUNS}.items():
        (LINKS / name).symlink_to(os.path.relpath(directory.resolve(), LINKS.resolve()))
    covered = {PARAMS.resolve(), PACKAGE}
    # With the Snakefile, the directory is never empty, of which DVC would warn.
    targets = sorted({path.resolve() for path in (*input_files, Path("Snakefile"))})
    for index, target in enumerate(t for t in targets if covered.isdisjoint(t.parents)):
        link = LINKS / "files" / f"{index}-{target.name}"
        link.symlink_to(os.path.relpath(target, link.parent.resolve()))


def remove_broken_links() -> None:
    """Remove the links to deleted files, on which DVC fails."""
    for link in LINKS.glob("files/*"):
        if not link.exists():
            link.unlink()


def _list_result_names() -> list[str]:
    return sorted(file.relative_to(RUNS).as_posix() for file in _list_files(RUNS))


def _read_pointer() -> str | None:
    return RUNS_POINTER.read_text() if RUNS_POINTER.exists() else None


def _list_files(path: Path) -> Iterator[Path]:
    """Yield `path` or the files under it, but not those that .dvcignore lists."""
    if path.is_file():
        yield path
    for directory, _, names in path.walk(follow_symlinks=True):
        yield from (directory / name for name in names if not TRANSIENT_FILE.search(name))


def _differ(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and not filecmp.cmp(first, second)


def _link(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # results/ may be on another file system
        shutil.copy2(source, target)
