import shlex

import pytest
from report.fake_records import create_labels

from hsibench.config.suite import SuiteFilter
from hsibench.runs.plan import plan_suite


def read_commands(workspace):
    lines = (workspace.out / "not-run.md").read_text("utf-8").splitlines()
    return [shlex.split(line) for line in lines if line.startswith("    ")]


def run_command(workspace, args):
    choices = dict(word.split("=", 1) for word in args[args.index("--config") + 1 :])
    workspace.writer.write_plan(plan_suite(SuiteFilter(**choices)))


def test_missing_jobs_commands_run_complete_the_report(workspace):
    workspace.add_scene("other", create_labels(), title="Other")
    ablation = {"kind": "ablation", "methods": ["a"], "variants": {"small": {"patch": 5}}}
    workspace.plan_suite("per_class", "cost", ablation, scenes=["toy", "other"], methods=["a", "b"])
    missing = [r for r in workspace.plan.runs if r.spec.scene == "other" and r.spec.seed]
    workspace.remove_runs(
        *(run for run in missing if run.spec.method == "b" or run.spec.patch == 5)
    )
    (workspace.writer.root / workspace.plan.profiled_runs[0].get_profile_path("cpu")).unlink()
    workspace.build_report()
    lines = (workspace.out / "not-run.md").read_text("utf-8").splitlines()
    assert [line for line in lines if line.endswith(".")] == [
        "per_class on Other: 2 runs of B.",
        "cost on Toy: 1 profile of A.",
        "ablation on Other: 2 runs of A.",
    ]
    for args in read_commands(workspace):
        assert shlex.join(args) in (workspace.out / "report.html").read_text("utf-8")
        run_command(workspace, args)
    assert workspace.build_report().missing == 0
    assert not (workspace.out / "not-run.md").exists()


@pytest.mark.parametrize("missing", ["a", "b"])
def test_missing_jobs_significance_command_keeps_both_methods(workspace, missing):
    workspace.plan_suite({"kind": "significance", "against": "a"}, methods=["a", "b"])
    workspace.remove_runs(*workspace.list_runs(missing))
    workspace.build_report()
    run_command(workspace, *read_commands(workspace))
    assert workspace.build_report().missing == 0
