"""The jobs that a report lacks, and the workflow's commands that would run them."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hsibench.config.suite import SuiteFilter
from hsibench.report.context import (
    OutputContext,
    deduplicate,
    format_count,
    join_names,
    join_titles,
)
from hsibench.runs.store import RunSeries, hash_settings

WORKFLOW_COMMAND = ("snakemake", "--cores", "4", "--resources", "gpu=1", "--config")


@dataclass(frozen=True)
class MissingJobs:
    """The missing jobs of one output on one scene.

    Attributes:
        run_count: How many of them are training runs.
        text: A sentence that lists them.
        command: The shell command that runs them.
    """

    run_count: int
    text: str
    command: str


def find_missing_jobs(
    contexts: Sequence[OutputContext], selection: SuiteFilter
) -> Iterator[MissingJobs]:
    """Yield what `contexts` lack. A job that several outputs need counts for the first."""
    seen: set[tuple[str, str]] = set()
    for context in contexts:
        for scene in context.series_by_scene:
            jobs_by_series = {series: _list_missing_jobs(series) - seen for series in scene}
            jobs = set().union(*jobs_by_series.values())
            if not jobs:
                continue
            seen |= jobs
            incomplete = [series for series in scene if jobs_by_series[series]]
            counts = {noun: sum(kind == noun for kind, _ in jobs) for noun in ("run", "profile")}
            yield MissingJobs(
                counts["run"],
                f"{context.plan.selector} on {scene[0].scene.title}: "
                f"{join_names(format_count(n, noun) for noun, n in counts.items() if n)} of "
                f"{join_titles(incomplete)}.",
                _format_command(context, selection, incomplete),
            )


def _list_missing_jobs(series: RunSeries) -> set[tuple[str, str]]:
    """Return the kind of each job, and the hash of its settings."""
    jobs = {
        ("run", hash_settings(run.spec))
        for point, finished in zip(series.group.grid, series.candidates, strict=True)
        for run in point
        if run.spec.seed not in finished or series.reduced_epochs
    }
    profiles = zip(series.group.profiled_runs, series.profiles, strict=False)  # empty if unused
    return jobs | {("profile", hash_settings(run.spec)) for run, found in profiles if not found}


def _format_command(
    context: OutputContext, selection: SuiteFilter, incomplete: Sequence[RunSeries]
) -> str:
    against = context.config.against
    methods = deduplicate(filter(None, [*(series.method.name for series in incomplete), against]))
    if against and len(methods) == 1:  # a comparison takes two
        methods = deduplicate(series.method.name for series in context.series)
    options = {
        "suite": selection.suite,
        "outputs": context.plan.selector,
        "scenes": incomplete[0].scene.name,
        "methods": ",".join(methods),
        "seeds": selection.seeds,
        "set": selection.set and json.dumps(selection.set),
    }
    assignments = (f"{key}={value}" for key, value in options.items() if value)
    return shlex.join([*WORKFLOW_COMMAND, *assignments])
