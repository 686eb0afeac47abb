"""Damaged, misplaced and foreign files in a run's directory."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from toy import ROOT, TINY_NET, write_toy

from hsibench.config.method import load_method
from hsibench.data.spec import load_scene_spec
from hsibench.errors import UserError
from hsibench.runs import train as train_module
from hsibench.runs.analyze import analyze_run
from hsibench.runs.integrity import find_analysis_damage, find_damage, read_run_record
from hsibench.runs.load import load_run
from hsibench.runs.records import Analysis, PixelMaps
from hsibench.runs.run import PIXELS, RECORD, WEIGHTS, plan_run
from hsibench.runs.train import train_run


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path)


def train(method="svm", seed=0, directory=None, **options):
    settings = {"epochs": 10, "patch": 5}
    run = plan_run(load_method(method), load_scene_spec("toy.yaml"), settings, seed=seed)
    directory = Path(directory or run.directory)
    train_run(run, directory, checkpoint_seconds=60, device="cpu", **options)
    return directory, run.id


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*") if path.is_file()}


def edit_metrics(directory, section="metrics", **metrics):
    record = json.loads((directory / RECORD).read_text())
    record[section] |= metrics
    (directory / RECORD).write_text(json.dumps(record))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def copy_from_other_seed(path):
    shutil.copy(train(seed=1)[0] / path.name, path)


DAMAGES = {
    "impossible_score": (RECORD, lambda path: edit_metrics(path.parent, oa=199)),
    "edited_score": (RECORD, lambda path: edit_metrics(path.parent, kappa=50)),
    "shortened_per_class": (RECORD, lambda path: edit_metrics(path.parent, per_class=[100])),
    "impossible_leakage": (RECORD, lambda path: edit_metrics(path.parent, "leakage", overlap=199)),
    "shortened_bands": (RECORD, lambda path: edit_metrics(path.parent, "scene", usable_bands=[1])),
    "missing_pixels": (PIXELS, Path.unlink),
    **{f"truncated_{name}": (name, truncate) for name in (RECORD, PIXELS, WEIGHTS)},
    **{f"misplaced_{name}": (name, copy_from_other_seed) for name in (RECORD, PIXELS, WEIGHTS)},
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_is_named_kept_and_made_again(damage):
    directory, run_id = train()
    expected, (name, apply_damage) = read_run_record(directory), DAMAGES[damage]
    assert find_damage(directory, run_id) is None
    apply_damage(directory / name)
    damaged_content = read_files(directory).get(name)
    assert find_damage(directory, run_id).startswith(f"{directory / name}: ")
    train()
    assert find_damage(directory, run_id) is None
    assert read_run_record(directory).metrics == expected.metrics
    assert read_files(directory).get(f"{name}.damaged") == damaged_content


def test_weights_of_another_run_or_with_flipped_bit_are_refused():
    directory, _ = train()
    content = bytearray((directory / WEIGHTS).read_bytes())
    content[-100] ^= 1
    (directory / WEIGHTS).write_bytes(content)
    with pytest.raises(UserError, match=r"weights\.safetensors: its checksum"):
        load_run(directory)
    copy_from_other_seed(directory / WEIGHTS)
    with pytest.raises(UserError, match=r"weights\.safetensors: these are not the weights"):
        load_run(directory)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (WEIGHTS, safetensors.numpy.save({"w": np.ones(3)})),
        (WEIGHTS, b"mine"),
        (PIXELS, b"mine"),
        (RECORD, b'{"notes": "mine"}'),
    ],
    ids=["safetensors", "bytes", "pixels", "record"],
)
def test_foreign_file_is_refused_and_unchanged(name, content):
    Path("out").mkdir()
    Path("out", name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: is not a file of this run"):
        train(directory="out")
    assert read_files(Path("out")) == {name: content}


def test_unrelated_files_survive_training():
    Path("out").mkdir()
    paths = [Path("out", name) for name in (".lock", ".partial-notes", "analysis-mine.npz")]
    for path in paths:
        path.write_text("mine")
    train(directory="out")
    assert [path.read_text() for path in paths] == ["mine"] * 3


def test_job_killed_before_its_record_continues(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(train_module.RunRecord, "write", lambda *_: 1 / 0)
        train(directory="out", keep_weights=False)
    assert find_damage(*train(directory="out", keep_weights=False)) is None


def test_force_keeps_finished_run_until_new_one_is_ready(monkeypatch):
    directory, _ = train()
    before = read_files(directory)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(train_module, "run_experiment", lambda *_: 1 / 0)
        train(force=True)
    assert read_files(directory) == before
    train(force=True)
    assert read_files(directory)[RECORD] != before[RECORD]  # it holds the measured seconds


def test_analysis_matches_its_run_and_no_other():
    (directory, _), (other, _) = (train(TINY_NET, seed) for seed in (0, 1))
    path = analyze_run(directory, load_scene_spec("toy.yaml"), TINY_NET, "cpu")
    analysis, pixels = Analysis.read(path), PixelMaps.read(directory / PIXELS)
    is_labeled = pixels.labels > 0
    assert (analysis.prediction == pixels.prediction)[pixels.split == 3].all()
    assert (analysis.vote == pixels.labels)[is_labeled].mean() > 0.9
    centers = [analysis.embedding[analysis.embedded_labels == i].mean(0) for i in (2, 5, 9)]
    nearest = np.linalg.norm(analysis.embedding[:, None] - centers, axis=2).argmin(1)
    assert (np.array([2, 5, 9])[nearest] == analysis.embedded_labels).mean() > 0.9
    assert find_analysis_damage(path) is None
    assert "not an analysis of the run" in find_analysis_damage(Path(shutil.copy(path, other)))


def test_edited_model_is_refused_but_its_copy_in_the_run_loads():
    shutil.copytree(ROOT / "examples", "params/methods", ignore=shutil.ignore_patterns("*.ipynb"))
    directory, _ = train("tiny_net")
    model = Path("params/methods/tiny_net.py")
    model.write_text(model.read_text().replace("nn.ReLU()", "nn.Tanh()"))
    with pytest.raises(UserError, match="trained by other code"):
        analyze_run(directory, load_scene_spec("toy.yaml"))
    assert not list(directory.glob("analysis-*"))

    shutil.rmtree("params")
    with pytest.raises(UserError, match="If you trust") as caught:
        load_run(directory)
    copy = str(caught.value).rpartition("--method ")[2]
    assert find_analysis_damage(analyze_run(directory, load_scene_spec("toy.yaml"), copy)) is None


def test_load_run_format_1_model_that_imports_internals_needs_its_yaml():
    Path("params/methods").mkdir(parents=True)
    shutil.copy(TINY_NET, "params/methods")
    source = Path(TINY_NET).with_suffix(".py").read_text() + "import hsibench.models.cnn2d\n"
    Path("params/methods/tiny_net.py").write_text(source)
    directory, _ = train("tiny_net")
    record = json.loads((directory / RECORD).read_text())
    (directory / RECORD).write_text(json.dumps(record | {"format": 1, "model_id": None}))
    with pytest.raises(UserError, match="add: --method params"):
        load_run(directory)
    assert load_run(directory, "params/methods/tiny_net.yaml").record.id == record["id"]
