"""Use of the installed package, outside any checkout."""

import os
import shutil
import sys

import pytest
from toy import ROOT, run_command
from workspaces import SNAKEMAKE, add_toy_suite, list_records


def test_init_existing_file_is_kept(tmp_path):
    (tmp_path / "params").mkdir()
    (tmp_path / "params" / "config.yaml").write_text("suite: mine\n")
    output = run_command("hsibench", "init", tmp_path).stdout
    assert (tmp_path / "params" / "config.yaml").read_text() == "suite: mine\n"
    assert output.count("Kept your own") == 1
    assert "analytics = false" in (tmp_path / ".dvc" / "config").read_text()


def test_init_copies_no_rule_and_only_the_requested_yaml(tmp_path):
    run_command("hsibench", "init", tmp_path, "--copy", "suites/lmamba")
    copied = [path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("params/**/*.yaml")]
    assert sorted(copied) == ["params/config.yaml", "params/suites/lmamba.yaml"]
    assert not list(tmp_path.rglob("*.smk"))
    output = run_command("hsibench", "init", tmp_path, "--copy", "lmamba", check=False).stdout
    assert "Did you mean 'suites/lmamba'?" in output


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_both_workflow_commands(source, tmp_path):
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    run_command(sys.executable, "-m", "venv", tmp_path / "env")
    programs, workspace = tmp_path / "env" / "bin", tmp_path / "my study"
    run_command(programs / "pip", "install", "--constraint", ROOT / "constraints.txt", requirement)

    def run(*arguments):
        return run_command(
            *arguments, cwd=workspace, PATH=f"{programs}{os.pathsep}{os.environ['PATH']}"
        )

    run_command(programs / "hsibench", "init", workspace, cwd=tmp_path)
    add_toy_suite(workspace, 1, "lmamba, location", "  - {name: maps, kind: maps}\n")
    first, second = (SNAKEMAKE, ("dvc", "repro"))[:: 1 if source == "wheel" else -1]
    run(*first)
    records = list_records(workspace)
    run(*second)
    assert len(records) == 2
    assert list_records(workspace) == records
    assert "LMamba" in (workspace / "results" / "toy" / "tables" / "main_toy.tex").read_text()
    shutil.rmtree(tmp_path / "env")
