"""The directory that a report is written to, which may hold a user's files too."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from hsibench.errors import UserError
from hsibench.files import write_atomically, write_text
from hsibench.runs.plan import OutputPlan, SuitePlan

# Lists the files of the last build in the format of sha256sum. Format 1 has no hashes.
MANIFEST = ".hsibench-report"
MANIFEST_LINE = re.compile(
    r"(?:(?P<hash>[0-9a-f]{64})  )?(?P<name>(?:(?:tables|figures)/)?[^/\\]+)"
)
# The manifest is written last, but a checkout or a copy dates it slightly before other files.
CLOCK_TOLERANCE_SECONDS = 60

PAGE, PDF, METRICS = "report.html", "report.pdf", "metrics.json"
CAPTIONS, LATEX_LOG, MISSING_JOBS = "captions.json", "report-latex.log", "not-run.md"


def list_output_files(output: OutputPlan) -> list[str]:
    """Return the files of `output`, relative to the report's directory."""
    if output.kind.is_table:
        return [f"tables/{output.name}.{suffix}" for suffix in ("tex", "md", "csv", "runs.csv")]
    return [f"figures/{output.name}.{suffix}" for suffix in ("pdf", "png")]


def check_report_directory(plan: SuitePlan, directory: Path) -> None:
    """Raise `UserError` if the report of `plan` could replace a user's file in `directory`."""
    names = [name for output in plan.outputs for name in list_output_files(output)]
    names = [PAGE, PDF, METRICS, CAPTIONS, LATEX_LOG, MISSING_JOBS, *names]
    _refuse_foreign_files(directory, names, _find_own_files(directory))


def write_report_directory(directory: Path, files: Mapping[str, str | bytes]) -> None:
    """Write `files` by relative path, and delete the rest of the last build in `directory`.

    Only a file that still has the content that a build gave it is replaced or deleted.
    """
    contents = {name: c.encode() if isinstance(c, str) else c for name, c in files.items()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    try:
        own_hashes = _find_own_files(directory)
        _refuse_foreign_files(directory, files, own_hashes)
        # Both versions are listed until all files are written, in case of an interruption.
        _write_manifest(directory, {*own_hashes.items(), *hashes.items()})
        for name in own_hashes.keys() - files.keys():
            (directory / name).unlink()
        for name, content in contents.items():
            with write_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(content)
        _write_manifest(directory, hashes.items())
    except OSError as error:
        raise UserError(
            f"{error.filename or directory}: cannot be written ({error.strerror}). "
            "Give a writable directory with free space."
        ) from None


def _find_own_files(directory: Path) -> dict[str, str]:
    """Return the hash of each file that the manifest lists and that is unchanged."""
    manifest = directory / MANIFEST
    if not manifest.is_file():
        return {}
    listed_hashes = defaultdict(set)
    for line in manifest.read_text("utf-8", "replace").splitlines():
        if (match := MANIFEST_LINE.fullmatch(line)) and (directory / match["name"]).is_file():
            listed_hashes[match["name"]].add(match["hash"])
    latest_time = manifest.stat().st_mtime + CLOCK_TOLERANCE_SECONDS
    own_hashes = {}
    for name, expected in listed_hashes.items():
        path = directory / name
        actual = hashlib.sha256(path.read_bytes()).hexdigest()
        if actual in expected or (None in expected and path.stat().st_mtime <= latest_time):
            own_hashes[name] = actual
    return own_hashes


def _refuse_foreign_files(
    directory: Path, names: Iterable[str], own_hashes: Mapping[str, str]
) -> None:
    paths = [directory / name for name in names if name not in own_hashes]
    if foreign := [str(path) for path in paths if path.exists(follow_symlinks=False)]:
        more = f" and {len(foreign) - 10} more" if len(foreign) > 10 else ""
        raise UserError(
            f"{', '.join(foreign[:10])}{more}: not written by hsibench, or edited since, and the "
            "report would replace it. Move it away, or write the report to another directory."
        )


def _write_manifest(directory: Path, hashes: Iterable[tuple[str, str]]) -> None:
    write_text(
        directory / MANIFEST, "".join(f"{hash_}  {name}\n" for name, hash_ in sorted(hashes))
    )
