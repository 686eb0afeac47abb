"""Add finished runs of the `paper` suite to results/published, and rebuild its report.

A run replaces the published one with the same settings. Weights are not copied.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from hsibench.config.method import load_method
from hsibench.config.run import FORMAT_1_VALUES
from hsibench.config.suite import SuiteFilter
from hsibench.config.workspace import PUBLISHED, RUNS, list_configs
from hsibench.errors import UserError, exit_on_user_error
from hsibench.report.build import build_report
from hsibench.runs.plan import SuitePlan, plan_suite
from hsibench.runs.records import Analysis, BaseRecord
from hsibench.runs.run import PIXELS, RECORD, Run
from hsibench.runs.store import RunStore, StoredRun

# A record holds the scene's label map, so a scene's terms must allow redistribution.
SCENES = {"indian_pines"}


def plan_paper(**settings: Any) -> SuitePlan:
    """Plan the `paper` suite with `settings`, without any custom model."""
    methods = [name for name in list_configs("method") if not load_method(name).is_custom]
    return plan_suite(SuiteFilter(suite="paper", methods=methods, set=settings))


def plan_published_report(store: RunStore) -> SuitePlan:
    """Plan the `paper` suite so that it shows the results in `store`.

    An included suite keeps format 1's procedure, which its captions then state, until `store` has
    as many of its runs under the present defaults.
    """
    plans = plan_paper(), plan_paper(**FORMAT_1_VALUES)

    def count_runs(plan: SuitePlan, suite_title: str) -> int:
        outputs = (output for output in plan.outputs if output.suite_title == suite_title)
        return sum(len(one.runs) for output in outputs for one in store.collect_series(output))

    plan_by_suite = {
        title: max(plans, key=lambda plan: count_runs(plan, title))
        for title in {output.suite_title for output in plans[0].outputs}
    }
    outputs = (plan_by_suite[o.suite_title].outputs[i] for i, o in enumerate(plans[0].outputs))
    return replace(plans[0], outputs=tuple(outputs))


def add_records(plan: SuitePlan, source: Path, destination: Path) -> None:
    """Copy what the report of `plan` reads from the directory `source` to `destination`."""
    if source.resolve().is_relative_to(destination.parent.resolve()):
        raise UserError(f"{source}: these are the published records. Give a directory of new ones.")
    destination.mkdir(parents=True, exist_ok=True)
    new, old = RunStore(source), RunStore(destination)
    runs = {r: found for r in plan.runs if r.scene.name in SCENES and (found := new.find_run(r))}
    profiles = {
        run: found_profile
        for run in plan.profiled_runs
        if run.scene.name in SCENES and (found_profile := new.find_profile(run))
    }
    for stored_run in runs.values():
        _require_commit(stored_run.record, stored_run.directory)
    for profile in profiles.values():
        _require_commit(profile.record, source / profile.source)

    # Looked up before any is replaced: a store lists its directory once.
    old_runs = {run: old.find_run(run) for run in runs}
    old_profiles = {run: old.find_profile(run) for run in profiles}
    for run, profile in profiles.items():
        if old_profile := old_profiles[run]:
            (destination / old_profile.source).unlink()
        profile.record.write(destination / run.directory.with_name(Path(profile.source).name))
    plotted_ids = {run.id for run in plan.plotted_runs}
    voted_ids = {run.id for run in plan.analyzed_runs if run.spec.input == "patch"}
    for run, stored_run in runs.items():
        directory = _copy_run(run, stored_run, destination)
        if run.id in plotted_ids | voted_ids and (path := stored_run.find_analysis_path()):
            _copy_analysis(path, directory, is_plotted=run.id in plotted_ids)
        if (old_run := old_runs[run]) and old_run.directory != directory:
            shutil.rmtree(old_run.directory)


def _require_commit(record: BaseRecord, path: Path) -> None:
    commit = record.environment.commit
    if commit is None or commit.endswith("-dirty"):
        raise UserError(
            f"{path}: no commit holds the code that made this. Delete it, commit, and run again."
        )


def _copy_run(run: Run, stored_run: StoredRun, destination: Path) -> Path:
    directory = destination / run.directory.with_name(f"s{run.spec.seed}-{stored_run.record.id}")
    directory.mkdir(parents=True, exist_ok=True)
    for name in (PIXELS, RECORD):
        shutil.copyfile(stored_run.directory / name, directory / name)
    return directory


def _copy_analysis(path: Path, directory: Path, is_plotted: bool) -> None:
    """Keep only the two class maps of a run that no figure shows."""
    analysis = Analysis.read(path)
    unused = set() if is_plotted else vars(analysis).keys() - {"prediction", "vote", "run_id"}
    emptied = {name: getattr(analysis, name)[:0] for name in unused}
    replace(analysis, **emptied).write(directory / path.name)


def main() -> None:
    """Publish, and print the main table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="?", type=Path, help="without it, only rebuild")
    parser.add_argument("--epochs", type=int, help="add the runs that were cut to this many epochs")
    options, root = parser.parse_args(), PUBLISHED / RUNS.name
    with exit_on_user_error():
        if options.records:
            settings = {"epochs": options.epochs} if options.epochs else {}
            add_records(plan_paper(**settings), options.records, root)
        store = RunStore(root)
        report = build_report(plan_published_report(store), store, PUBLISHED)
    print(f"{report.main_table}\n\nRuns still missing: {report.missing:,}")


if __name__ == "__main__":
    main()
