"""What the workflow does and prints before it starts, when it succeeds, and when it fails."""

import atexit
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hsibench.config.workspace import RUNS
from hsibench.environment import count_usable_cores
from hsibench.errors import ERROR, UserError
from hsibench.pipeline import estimate, exports, versioning
from hsibench.pipeline.gpus import may_have_gpu
from hsibench.pipeline.jobs import Job, Pipeline
from hsibench.pipeline.limits import ResourceLimits, uses_scan
from hsibench.pipeline.worker import start_server
from hsibench.report.directory import check_report_directory, write_report_directory

MAX_LISTED_JOBS = 10
CLUSTER_MULTIPROCESSORS = 108  # an A100's; the login node cannot see the cluster's GPUs
# What the fork server imports for the jobs of each rule.
RULE_MODULES = {
    "train": ["hsibench.runs.train"],
    "analyse": ["hsibench.runs.analyze", "hsibench.runs.analysis", "sklearn.manifold"],
    "profile": ["hsibench.runs.profile"],
}


def check_results(pipeline: Pipeline) -> dict[Job, str]:
    """Restore what DVC removed, refuse to overwrite a user's file, and return the damaged jobs."""
    if versioning.uses_dvc():
        jobs = [*pipeline.train_jobs, *pipeline.profile_jobs]
        if count := versioning.restore_results(job.result_path for job in jobs):
            _print(f"Restored {count} finished results that DVC had removed from {RUNS}.")
        versioning.remove_broken_links()
        exports.adopt_experiment_files(pipeline)
    check_report_directory(pipeline.plan, pipeline.report_directory)
    exports.write_captions(pipeline)
    return pipeline.find_damaged_jobs()


def prepare_dvc(pipeline: Pipeline, pending: Sequence[Job]) -> None:
    """Give DVC what it needs even if no job is `pending`, when Snakemake calls no other hook."""
    if not versioning.uses_dvc():
        return
    if not pending and not versioning.is_versioned():
        _version_results()
    if versioning.get_stage() == "train":
        versioning.link_inputs(pipeline.list_input_files())
    if versioning.get_stage() == "report" and versioning.is_experiment():
        atexit.register(lambda: versioning.add_to_experiment(exports.list_report_files(pipeline)))


def start_fork_server(pending: Sequence[Job]) -> None:
    """Import once what the `pending` jobs would each import."""
    names = ["hsibench.cli", "hsibench.report.build"]
    names += [name for job in pending for name in RULE_MODULES[job.rule]]
    for method in dict.fromkeys(job.run.method for job in pending if job.run):
        names += [] if method.config.input == "control" else ["hsibench.training.estimator"]
        names += [] if method.is_custom else [method.module]
        if uses_scan(method):
            names += ["hsibench.scan.check", "triton" if may_have_gpu() else "numba"]
    if pending:
        start_server(list(dict.fromkeys(names)))


def print_status(
    pipeline: Pipeline,
    pending: Sequence[Job],
    damaged: Mapping[Job, str],
    limits: ResourceLimits,
    is_report_current: bool,
) -> None:
    """Print what is `damaged`, and the time and disk of the `pending` jobs within `limits`.

    If nothing is pending and `is_report_current`, print the main table instead.
    """
    for cause in dict.fromkeys(damaged.values()):
        _print(f"Damaged, and to be made again: {cause}")
    name = pipeline.plan.name
    if not pending:
        _print(f"Suite {name}: all {len(pipeline.train_jobs)} runs are done.")
        if is_report_current:
            _print_results(pipeline)
        return
    runs = [job.run for job in pending if job.run and job.rule == "train"]
    megabytes = sum(estimate.estimate_disk_mb(run, pipeline.keeps_weights(run)) for run in runs)
    megabytes += sum(map(estimate.get_cube_mb, {run.scene.name: run for run in runs}.values()))
    megabytes *= 2 if versioning.uses_dvc() else 1  # DVC's cache holds a copy
    _print(
        f"Suite {name}: {len(pending)} of {len(pipeline.result_jobs)} jobs remain, {len(runs)} of "
        f"them training runs.\nRoughly {describe_duration(pending, limits)}, and "
        f"{_format_size(megabytes)} of disk."
    )


def describe_duration(jobs: Sequence[Job], limits: ResourceLimits) -> str:
    """Return the time that `jobs` take, with the hardware in `limits` that it is for."""
    sizes = (gpu.multiprocessor_count for gpu in limits.gpus)
    multiprocessor_count = min(sizes, default=CLUSTER_MULTIPROCESSORS)
    core_seconds = gpu_seconds = 0.0
    for job in jobs:
        assert job.run is not None
        core_seconds += estimate.START_SECONDS
        if limits.uses_gpu(job):
            gpu_seconds += estimate.estimate_gpu_seconds(
                job.run, job.rule == "train", multiprocessor_count
            )
        else:
            core_seconds += estimate.estimate_core_seconds(job.run, job.rule == "train")
    if limits.cores is None:
        hardware = "GPUs like the A100" if gpu_seconds else "CPU cores"
        return f"{_format_duration(core_seconds + gpu_seconds)} of job time on {hardware}"
    cores = min(limits.cores, count_usable_cores())
    seconds = core_seconds / cores + gpu_seconds / (min(len(limits.gpus), cores) or 1)
    gpus = Counter(gpu.name for gpu in limits.gpus)
    hardware = "".join(f"{count} x {name} and " for name, count in gpus.items())
    return f"{_format_duration(seconds)} on {hardware}{cores} CPU core{'s' * (cores > 1)}"


def finish(pipeline: Pipeline, finished: Sequence[Job]) -> None:
    """Version the records and, if the report is among the `finished` jobs, export and print it."""
    if any(job.run for job in finished):
        _version_results()
    if pipeline.report_job in finished:
        exports.write_exports(pipeline)
        _print_results(pipeline)


def explain_failure(pipeline: Pipeline, failed: Sequence[Job], remaining: Sequence[Job]) -> None:
    """Keep what finished, mark the tables as incomplete, and name each `failed` job.

    Args:
        pipeline: The jobs of the suite.
        failed: The jobs that failed or were interrupted.
        remaining: Those, and the jobs that did not start.
    """
    if any(job.run for job in remaining):
        # Else the tables of an earlier, narrower invocation would pass for this one's.
        _build_incomplete_report(pipeline)
    _version_results()

    lines = [f"\nSuite {pipeline.plan.name} is incomplete: {len(remaining)} jobs are left."]
    for job in failed[:MAX_LISTED_JOBS]:
        lines += [f"\nNot finished: {job.title}", f"  {_read_cause(job)}", f"  Log: {job.log}"]
    if unlisted := Counter(job.log.parent for job in failed[MAX_LISTED_JOBS:]):
        lines += ["", *(f"{count} more: see {directory}/" for directory, count in unlisted.items())]
    lines.append("\nFinished runs are kept, and the others resume from their checkpoints.")
    command = shlex.join([_get_program_name(), *sys.argv[1:]])
    lines.append(f"To continue: {'the same dvc command' if versioning.get_stage() else command}")
    _print("\n".join(lines))


def _build_incomplete_report(pipeline: Pipeline) -> None:
    RUNS.mkdir(parents=True, exist_ok=True)
    arguments = map(str, pipeline.report_job.get_arguments())
    process = subprocess.run([sys.executable, "-m", "hsibench", *arguments], capture_output=True)
    with suppress(UserError, OSError):  # on a full disk
        exports.remove_exports(pipeline)
        if process.returncode:
            write_report_directory(pipeline.report_directory, {})


def _read_cause(job: Job) -> str:
    if not job.log.exists():
        return "It did not start."
    log = job.log.read_text(errors="replace").strip()
    _, separator, message = f"\n{log}".rpartition(f"\n{ERROR}")
    if separator:
        return message.replace("\n", "\n  ")
    if "Traceback" in log:
        return log.splitlines()[-1]
    return (
        "It was killed. If you did not stop it, memory or disk ran out: free some, or lower "
        "--cores, or its batch or tile."
    )


def _version_results() -> None:
    # DVC's report stage depends on results/runs, and so holds its lock.
    is_locked = versioning.get_stage() == "report"
    if versioning.uses_dvc() and not is_locked and not versioning.version_results():
        _print(f"The records are safe, but DVC could not version them. Try: dvc add {RUNS}")


def _print_results(pipeline: Pipeline) -> None:
    if (log := pipeline.report_job.log).exists():
        _print(f"\n{log.read_text(encoding='utf-8').strip()}")
    else:
        _print(f"Tables and figures: {pipeline.report_directory}/")
    if pipeline.plan.name == "quick":
        _print(
            "\nFor the papers' full protocols (add -n to see their size first):\n"
            f"  {_get_program_name()} --cores 4 --resources gpu=1 --config suite=lmamba\n"
            "`hsibench list` names the other suites."
        )


def _get_program_name() -> str:
    """Return Snakemake as the user can type it; `make run` activates no environment."""
    return "snakemake" if shutil.which("snakemake") else sys.argv[0]


def _format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _format_size(megabytes: float) -> str:
    return f"{megabytes / 1024:.1f} GB" if megabytes >= 1000 else f"{max(megabytes, 1):.0f} MB"


def _print(text: str) -> None:
    print(text, file=sys.stderr, flush=True)  # stdout is for Snakemake's --dag and --summary
