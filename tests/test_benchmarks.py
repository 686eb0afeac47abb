"""The benchmark programs at tiny sizes. Nothing here depends on a speed."""

import json
import os
from argparse import Namespace

import pytest
import torch
from torch.testing import assert_close
from toy import write_toy

from benchmarks import floor, gpu, methods, peer_scan
from benchmarks.sides import Task
from hsibench import selective_scan
from hsibench.scan.check import make_random_operands

BASELINE = """
from torch import nn

def baseline(spec, x, classes, scan):
    if spec.method == "sstn":
        raise ValueError("no such model")
    return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), classes))
"""


@pytest.fixture(autouse=True)
def restore_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", os.environ["OMP_NUM_THREADS"])


@pytest.fixture
def toy(tmp_path):
    return str(write_toy(tmp_path))


def make_result(name, family, baseline, auto, fp32):
    times = {"baseline": baseline, "auto": auto, "fp32": fp32}
    sides = {
        side: {"train_ms": ms, "predict_ms": ms} if ms else {"failure": "out of memory"}
        for side, ms in times.items()
    }
    task = {"method": name, "scene": "toy", "settings": {}, "crop": None, "device": "cpu"}
    spec = {"batch": 4, "patch": 5, "input": "patch"}
    return task | {"family": family, "spec": spec, "sides": sides}


def get_cells(text, label):
    row = next(line for line in text.splitlines() if line.startswith(f"| {label}"))
    return [cell.strip() for cell in row.split("|")[2:-1]]


@pytest.mark.parametrize("zoh", [False, True])
@pytest.mark.parametrize("peer", ["loop", "hoisted loop", "mambapy"])
def test_peer_scan_matches_reference(monkeypatch, peer, zoh):
    monkeypatch.setattr(peer_scan, "rank_peers", lambda *_: [peer])
    (*inputs, D, z, bias), _ = make_random_operands(2, 9, 6, 3, 2)
    options = {"zoh": zoh, "D": D, "z": z, "delta_bias": bias, "delta_softplus": True}
    expected = selective_scan(*inputs, **options, backend="reference")
    assert_close(peer_scan.run_peer_scan(*inputs, **options), expected)


def test_report_means_are_geometric_and_by_group():
    results = [make_result("a", "CNN", 8, 4, 8), make_result("b", "CNN", 8, 1, 2)]
    text = methods.format_report([*results, make_result("c", "Mamba", 10, 2, 5)])
    assert get_cells(text, "training, without a scan") == ["2", "4.00", "2.00"]
    assert get_cells(text, "training, Mamba") == ["1", "5.00", "2.00"]


def test_report_failed_side_is_named_and_leaves_no_mean():
    results = [make_result("a", "CNN", 8, 4, 8), make_result("b", "CNN", None, 1, 2)]
    text = methods.format_report(results)
    assert get_cells(text, "training, without a scan") == ["2", "", ""]
    assert "- b: baseline failed: out of memory." in text


def test_methods_baseline_file_supplies_models_and_may_fail(toy, tmp_path, capsys):
    (path := tmp_path / "other.py").write_text(BASELINE)
    json_path = tmp_path / "times.json"
    args = ["--methods", "sstn", "cnn2d", "--scene", toy, "--set", "patch=8", "--seconds", "0"]
    methods.main([*args, "--precisions", "fp32", f"--baseline={path}", f"--json={json_path}"])
    sides = json.loads(json_path.read_text())["results"][1]["sides"]
    assert sides["baseline"]["params"] == (12 * 8 * 8 + 1) * 3
    assert sides["fp32"]["precision"] == "fp32"
    text = capsys.readouterr().out
    assert get_cells(text, "cnn2d")[:2] == ["100 of 8 x 8", "other.py"]
    assert "- sstn: baseline failed: ValueError: no such model." in text


def test_floor_counts_samples_of_all_epochs(toy):
    settings = {"patch": 5, "epochs": 2, "model.widths": [4], "split.per_class": 3}
    run = floor.time_run(Task("lmamba", toy, settings, "cpu", 0))
    text = floor.format_report(run, side=8, seconds=0)
    assert "MACs x 18 samples" in text
    assert len(get_cells(text, "fp32")) == 4


@pytest.mark.slow
def test_gpu_rehearsal_prints_each_goal(toy, capsys):
    gpu.main(["--device", "cpu", "--scene", toy, "--seconds", "0"])
    text = capsys.readouterr().out
    assert get_cells(text, "numba")[-2:] == ["True", "True"]
    assert "Goal for the second: 10 s" in text
    assert "Over 1 of 1 methods" in text
    assert "lmamba: the baseline's scan is" in text
    assert "Goal: 2x, not measured" in text


@pytest.mark.parametrize(
    ("baseline_times", "verdict"),
    [((2, 9), "met"), ((2, 7), "missed"), ((0.9, 90), "missed"), ((None, 9), "missed")],
)
def test_step_goal_needs_mean_minimum_and_every_method(monkeypatch, baseline_times, verdict):
    results = [make_result("a", "CNN", time, 1, 1) for time in baseline_times]
    monkeypatch.setattr(methods, "create_tasks", lambda *_: [])
    monkeypatch.setattr(methods, "compare_methods", lambda *_: results)
    options = Namespace(methods=["a"], device="cuda", baseline=None, group_size=1)
    assert gpu.time_steps(options).endswith(f", {verdict}.")


def test_gpu_wrong_kernel_fails_its_section_but_not_the_next(monkeypatch, capsys):
    monkeypatch.setattr(gpu.check, "measure_errors", lambda *_: {"y": 0, "dx": torch.nan})
    monkeypatch.setitem(gpu.SECTIONS, "kernels", gpu.check_kernels)
    with pytest.raises(SystemExit, match=r"Failed sections: kernels\."):
        gpu.main(["--device", "cpu", "--sections", "kernels", "suite"])
    text = capsys.readouterr().out
    assert "Failed: A kernel is wrong" in text
    assert "it needs --old-checkout" in text


def test_gpu_without_device_suggests_rehearsal(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"sees no GPU here.*--device cpu"):
        gpu.main([])
