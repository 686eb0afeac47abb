"""What a change, damage or --forcerun makes again, and what it leaves alone."""

import json
import os
import shutil

import pytest
from workspaces import SNAKEMAKE

from hsibench.pipeline import jobs
from hsibench.pipeline.init import init_workspace

SVM = [("svm", 0), ("svm", 1)]


def test_workflow_changed_setting_reruns_its_method_and_reverting_reruns_nothing(workspace):
    before = workspace.read_table()
    init_workspace(workspace.directory, ["methods/svm"])
    workspace.edit("params/methods/svm.yaml", "c: 100.0", "c: 0.001")
    assert workspace.list_trained() == SVM
    assert workspace.read_table() != before
    (workspace.directory / "params/methods/svm.yaml").unlink()
    assert workspace.list_trained() == []
    assert workspace.read_table() == before


def test_workflow_changed_model_code_reruns_its_method(workspace):
    workspace.edit_package("models/svm.py", 'gamma="scale"', 'gamma="auto"')
    assert workspace.list_trained() == SVM


def test_workflow_new_seed_and_missing_scene_trains_only_that_seed(workspace):
    workspace.find("data/scenes/*.npz").unlink()
    trained = workspace.list_trained(*SNAKEMAKE, "--config", "seeds=3")
    assert trained == [("location", 2), ("svm", 2)]


def test_workflow_upgraded_titles_rules_and_style_apply_without_training(workspace):
    workspace.edit_package("models/svm.py", "\nclass ", "\n# A comment.\nclass ")
    workspace.edit_package(
        "_pipeline/params/methods/svm.yaml", "title: SVM", "title: Kernel machine"
    )
    workspace.edit_package(
        "_pipeline/workflow/main.smk", "onsuccess:", "onsuccess:\n    print('v2')"
    )
    workspace.edit_package("report/latex.py", "toprule", "toprule[1pt]")
    os.utime(workspace.find("data/scenes/*.npz"))
    assert workspace.list_trained("snakemake", "--cores", "1") == []
    assert "v2" in workspace.output.splitlines()
    assert "Kernel machine" in workspace.read_table()
    assert "toprule[1pt]" in workspace.read_table()


def test_workflow_misspelt_key_stops_before_any_job(workspace):
    workspace.edit("params/config.yaml", "keep_weights:", "keep_weight:")
    process = workspace.run(*SNAKEMAKE, check=False)
    assert process.returncode != 0
    assert "config.yaml: unknown key 'keep_weight'. Did you mean 'keep_weights'?" in process.stdout
    assert "Traceback" not in process.stdout and "Job stats" not in process.stdout


def test_incomplete_report_command_makes_the_missing_run(workspace):
    report = ("hsibench", "report", "results/runs", "--suite", "toy", "--out", "partial")
    report += ("--set", "split.fraction=0.25", "--seeds", "1", "--method", "svm")
    assert "partial/not-run.md" in workspace.run(*report).stdout
    command = (workspace.directory / "partial" / "not-run.md").read_text().splitlines()[-1]
    assert workspace.list_trained("sh", "-c", command) == [("svm", 0)]
    assert "INCOMPLETE" not in workspace.run(*report).stdout


def test_forcerun_record_trains_and_analyzes_it_again(workspace):
    record = workspace.find("results/runs/location/toy/s0-*/run.json")
    target = record.relative_to(workspace.directory)
    assert workspace.list_trained(*SNAKEMAKE, "--forcerun", target) == [("location", 0)]
    assert len(list(record.parent.glob("analysis-*.npz"))) == 1
    assert "Nothing to be done" in workspace.run(*SNAKEMAKE).stdout
    assert "Location" in workspace.run(*SNAKEMAKE).stdout  # the main table is still printed


def test_forcerun_that_fails_keeps_the_finished_run(workspace):
    record = workspace.find("results/runs/svm/toy/s0-*/run.json")
    files = {path: path.read_bytes() for path in record.parent.glob("[!.]*")}
    table, fault = workspace.read_table(), workspace.directory / "../site/sitecustomize.py"
    fault.write_text("import sys\nsys.modules['sklearn.svm'] = None\n")
    target = record.relative_to(workspace.directory)
    process = workspace.run(*SNAKEMAKE, "--forcerun", target, check=False)
    assert process.returncode != 0 and "Not finished: svm on toy, seed 0" in process.stdout
    assert {path: path.read_bytes() for path in files} == files
    assert workspace.list_trained() == []
    assert workspace.read_table() == table


def test_workflow_damaged_files_are_named_and_made_again(workspace):
    def find(pattern):
        return workspace.find(f"results/runs/{pattern}")

    table = workspace.read_table()
    workspace.run(*SNAKEMAKE, "--dry-run")  # records every file as intact
    shutil.copy(find("svm/toy/s1-*/run.json"), misplaced := find("svm/toy/s0-*/run.json"))
    os.truncate(truncated := find("svm/toy/s1-*/run.json"), 100)
    (pixels := find("location/toy/s1-*/pixels.npz")).unlink()
    os.truncate(analysis := find("location/toy/s0-*/analysis-*.npz"), 100)
    (profile := find("location/toy/profile-*.json")).write_text("{}")
    assert workspace.list_trained() == [("location", 1), *SVM]
    for path in (misplaced, truncated, pixels, analysis, profile):
        assert f"to be made again: {path.relative_to(workspace.directory)}" in workspace.output
    assert workspace.read_table() == table
    assert "Nothing to be done" in workspace.run(*SNAKEMAKE).stdout


@pytest.mark.parametrize("damage", ["score", "foreign weights", "flipped bit"])
def test_find_damaged_jobs_subtle_damage_is_found(workspace, monkeypatch, damage):
    monkeypatch.chdir(workspace.directory)
    assert not jobs.load_pipeline({}).find_damaged_jobs()
    path = workspace.find("results/runs/svm/toy/s0-*/weights.safetensors")
    if damage == "score":
        record = json.loads((path := path.with_name("run.json")).read_text())
        path.write_text(json.dumps(record | {"metrics": record["metrics"] | {"oa": 199}}))
    elif damage == "foreign weights":
        shutil.copy(workspace.find("results/runs/location/toy/s0-*/weights.safetensors"), path)
    else:
        path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))
    ((job, cause),) = jobs.load_pipeline({}).find_damaged_jobs().items()
    assert job.title == "svm on toy, seed 0"
    assert cause.startswith(str(path.relative_to(workspace.directory)))


def test_find_damaged_jobs_unchanged_files_are_not_read_again(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    jobs.load_pipeline({}).find_damaged_jobs()
    checked = []
    monkeypatch.setattr(jobs, "_find_damage", lambda job: checked.append(job.title))
    os.utime(workspace.find("results/runs/svm/toy/s1-*/pixels.npz"))
    jobs.load_pipeline({}).find_damaged_jobs()
    assert checked == ["svm on toy, seed 1"]


def test_workflow_users_file_in_report_directory_is_refused_or_left_alone(workspace):
    tables = workspace.directory / "results/toy/tables"
    for name in ("notes.tex", "main_toy.tex"):
        (tables / name).write_text("mine")
    process = workspace.run(*SNAKEMAKE, "--config", "seeds=3", check=False)
    assert process.returncode != 0
    assert "results/toy/tables/main_toy.tex" in process.stdout and "Job stats" not in process.stdout
    assert workspace.read_table() == "mine"
    (tables / "main_toy.tex").unlink()
    assert workspace.list_trained() == []
    assert "SVM" in workspace.read_table() and workspace.read_table("notes.tex") == "mine"
