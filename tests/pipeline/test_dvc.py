"""DVC's commands, on the real tool."""

import json
import re
import shutil

import pytest
from workspaces import SNAKEMAKE, Workspace, list_records, read_shell_blocks

REPRO = ("dvc", "repro")
SVM = [("svm", 0), ("svm", 1)]


def read_json(workspace, *arguments):
    output = workspace.run("dvc", *arguments, "--json").stdout
    assert "failed" not in output
    return json.loads(output)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_repro_after_snakemake_trains_nothing_and_connects_the_graph(workspace):
    assert workspace.list_trained(*REPRO) == []
    assert read_json(workspace, "status") == {}
    edges = re.findall(r'"?([^"\s]+)"? -> "?(\w+)', workspace.run("dvc", "dag", "--dot").stdout)
    scene_pointer = workspace.find("data/scenes/*.dvc").relative_to(workspace.directory)
    sources = {str(scene_pointer), "results/runs.dvc", "train"}
    assert set(edges) == {(source, "report") for source in sources}
    assert "Nothing to be done" in workspace.run(*SNAKEMAKE).stdout


def test_repro_new_workspace_uses_default_options_or_the_users(tmp_path):
    workspace = Workspace.create(tmp_path, seeds=1, methods="location")
    assert workspace.list_trained(*REPRO) == [("location", 0)]
    assert "Provided cores: 4" in workspace.output and '("gpu", 1)' in workspace.output
    assert read_json(workspace, "status") == {}
    workspace.edit("params/config.yaml", "seeds: null", "seeds: 2")
    trained = workspace.list_trained(*REPRO, SNAKEMAKE_ARGS="--cores 3 --resources gpu=2")
    assert trained == [("location", 1)]
    assert "Provided cores: 3" in workspace.output and '("gpu", 2)' in workspace.output
    assert read_json(workspace, "status") == {}


def test_repro_change_outside_params_is_not_skipped(workspace):
    workspace.run("mv", "params/scenes/toy_cube.npy", "cube.npy")
    workspace.edit("params/scenes/toy.yaml", "toy_cube.npy", "../../cube.npy")
    assert workspace.list_trained(*REPRO) == []

    cube = workspace.directory / "cube.npy"
    content = cube.read_bytes()
    cube.write_bytes(content[:-4] + bytes(4))
    assert "train" in read_json(workspace, "status")
    cube.write_bytes(content)
    assert read_json(workspace, "status") == {}

    workspace.edit_package("models/svm.py", 'gamma="scale"', 'gamma="auto"')
    assert workspace.list_trained(*REPRO) == SVM
    shutil.rmtree(workspace.find("results/runs/location/toy/s1-*"))
    assert workspace.list_trained(*REPRO) == [("location", 1)]
    assert "Restored" not in workspace.output
    assert read_json(workspace, "status") == {}


def test_clone_shows_metrics_before_pulling_and_then_trains_nothing(workspace, tmp_path):
    workspace.run(*SNAKEMAKE, "--config", "set={split.fraction: 0.02}")
    workspace.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    workspace.run("dvc", "push")
    workspace.commit()
    workspace.run("git", "clone", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    (changes,) = read_json(clone, "metrics", "diff", "HEAD~1").values()
    assert any(key.endswith(".oa") and change["diff"] for key, change in changes.items())
    clone.run("dvc", "pull")
    assert clone.find("data/scenes/toy-*.npz")
    assert clone.list_trained(*REPRO) == []
    assert "SVM" in clone.read_table()


def test_checkout_of_an_older_pointer_loses_no_run(workspace):
    more_seeds = (*SNAKEMAKE, "--config", "seeds=3")
    workspace.run(*more_seeds)
    records = list_records(workspace.directory)
    workspace.run("sh", "-c", "git checkout . && dvc checkout")
    assert len(list_records(workspace.directory)) == 4
    assert workspace.list_trained() == []  # which writes the pointer again
    output = workspace.run(*more_seeds).stdout
    assert "Restored 2 finished results" in output and "all 6 runs are done" in output
    assert list_records(workspace.directory) == records


def test_forced_checkout_loses_no_run_that_was_never_versioned(workspace):
    workspace.run(*SNAKEMAKE, "--no-hooks", "--config", "seeds=3")  # as after kill -9
    records = list_records(workspace.directory)
    workspace.run("dvc", "checkout", "--force")
    assert len(list_records(workspace.directory)) == 4
    workspace.run(*SNAKEMAKE, "--config", "seeds=3")
    assert list_records(workspace.directory) == records


@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_experiment_in_a_copy_reuses_runs_and_arrives_on_apply(workspace, mode):
    workspace.run(*SNAKEMAKE, "--config", "seeds=3")
    records = list_records(workspace.directory)
    workspace.run("git", "checkout", ".")  # the experiment's pointer lacks seed 2
    workspace.run("dvc", "exp", "run", mode, "--name", "four", "-S", "params/config.yaml:seeds=4")
    if mode == "--queue":
        workspace.run("dvc", "exp", "run", "--run-all")
    assert list_records(workspace.directory) == records
    workspace.run("dvc", "exp", "apply", "four")
    applied = list_records(workspace.directory)
    assert len(applied) == 8 and records.items() <= applied.items()
    assert "s3-" in workspace.read_table("main_toy.runs.csv")
    report = read_files(workspace.directory / "results/toy")
    assert workspace.list_trained() == []
    assert read_files(workspace.directory / "results/toy") == report


def test_apply_narrower_experiment_leaves_no_file_that_blocks_the_report(workspace):
    run = ("dvc", "exp", "run", "--temp", "--name", "narrow")
    workspace.run(*run, "-S", "params/config.yaml:outputs=[main]")
    workspace.run("dvc", "exp", "apply", "narrow")
    workspace.run("git", "checkout", "params")
    assert workspace.list_trained() == []


def test_worked_example_runs_as_written(tmp_path):
    workspace = Workspace.create(tmp_path, seeds=1)
    setup, *steps = read_shell_blocks("dvc.md")[:4]
    (tmp_path / "example").mkdir()
    workspace.directory = tmp_path / "example"
    workspace.run(
        "bash", "-e", "-c", setup.replace("hsibench init study && cd study", "hsibench init .")
    )
    outputs = [workspace.run("bash", "-e", "-c", step).stdout for step in steps]
    assert not re.findall(".*(?:failed to load|WARNING).*", "".join(outputs))

    header, *rows = workspace.run("dvc", "exp", "show", "--csv", "-n", "2").stdout.splitlines()
    column = next(i for i, name in enumerate(header.split(",")) if name.endswith("tiny_net.oa"))
    scores = {row.split(",")[0]: float(row.split(",")[column]) for row in rows if row}
    assert scores["wide"] != scores["longer"]
    changes = read_json(workspace, "params", "diff", "longer", "wide")
    assert changes["params/methods/tiny_net.yaml"]["model.width"]["new"] == 64
    plots = read_json(workspace, "plots", "diff", "wide", "longer")
    assert not plots.get("errors")
    for name in ("ratio_curve", "training_loss", "confusion_matrix"):
        points = plots["data"][name][0]["content"]["data"]["values"]
        assert {(p["rev"], p["method"]) for p in points} >= {
            ("wide", "TinyNet"),
            ("longer", "TinyNet"),
        }
