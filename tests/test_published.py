"""The published records, the report built from them, and the script that adds them."""

import json
import re
import shutil
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from toy import ROOT

from hsibench.config.suite import SuiteFilter
from hsibench.config.workspace import PUBLISHED
from hsibench.data.scene import TEST
from hsibench.errors import UserError
from hsibench.pipeline.jobs import load_pipeline
from hsibench.report import build, latex
from hsibench.runs.plan import plan_suite
from hsibench.runs.records import PixelMaps, RunRecord, read_record
from hsibench.runs.store import RunStore

PUBLISHED_ROOT = ROOT / PUBLISHED
CONTROL = {
    "suite": "lmamba",
    "scenes": "indian_pines",
    "methods": "location",
    "outputs": "reported",
}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return import_module("publish")


def read_texts(directory):
    paths = [*directory.glob("tables/*"), *directory.glob("not-run.md"), directory / "metrics.json"]
    return {path.name: path.read_text("utf-8") for path in paths}


def test_published_tables_rebuilt_from_records_are_equal(publish, tmp_path, monkeypatch):
    monkeypatch.setattr(latex, "has_latex", lambda: False)
    store = RunStore(PUBLISHED_ROOT / "runs")
    build.build_report(publish.plan_published_report(store), store, tmp_path)
    built, published = read_texts(tmp_path), read_texts(PUBLISHED_ROOT)
    stale = sorted(name for name in built | published if built.get(name) != published.get(name))
    assert not stale, "run: python scripts/publish.py"
    built_figures, published_figures = (
        {p.name for p in directory.glob("figures/*")} for directory in (tmp_path, PUBLISHED_ROOT)
    )
    assert built_figures == published_figures


def test_published_records_name_commit_and_agree_with_pixels():
    directories = list(PUBLISHED_ROOT.glob("runs/*/*/s*"))
    assert directories and not list(PUBLISHED_ROOT.rglob("*.safetensors"))
    for directory in directories:
        record, pixels = (
            read_record(RunRecord, directory / "run.json"),
            PixelMaps.read(directory / "pixels.npz"),
        )
        is_correct = (pixels.prediction == pixels.labels)[pixels.split == TEST]
        assert record.metrics.oa == pytest.approx(100 * np.mean(is_correct))
        assert re.fullmatch("[0-9a-f]{12}", record.environment.commit)


def test_store_outside_published_directory_ignores_published_records(publish):
    shutil.copytree(PUBLISHED_ROOT / "runs" / "location", PUBLISHED / "runs" / "location")
    pipeline = load_pipeline(CONTROL)
    runs = pipeline.plan.runs
    assert not any(job.output.exists() for job in pipeline.train_jobs)
    for root, is_found in ((".", False), ("results", False), (PUBLISHED, True)):
        assert {RunStore(Path(root)).find_run(run) is not None for run in runs} == {is_found}


@pytest.fixture
def control_plan(publish):
    """The published runs of one control, as if they were new."""
    shutil.copytree(PUBLISHED_ROOT / "runs" / "location", Path("mine/location"))
    return plan_suite(SuiteFilter(**CONTROL, seeds=2))


def edit_first_record(plan, **changes):
    path = RunStore(Path("mine")).find_run(plan.runs[0]).directory / "run.json"
    record = json.loads(path.read_text())
    record["environment"] |= changes.pop("environment", {})
    record |= changes
    path.write_text(json.dumps(record))
    return path.parent.rename(path.parent.with_name(f"s0-{record['id']}"))


def test_add_records_newer_run_replaces_earlier_without_weights(publish, control_plan):
    root = PUBLISHED / "runs"
    publish.add_records(control_plan, Path("mine"), root)
    (edit_first_record(control_plan, id="0" * 12) / "weights.safetensors").touch()
    publish.add_records(control_plan, Path("mine"), root)
    first, _ = sorted(root.glob("*/*/*"))
    assert first.name == "s0-000000000000"
    assert {path.name for path in first.iterdir()} == {"run.json", "pixels.npz"}


@pytest.mark.parametrize("commit", [None, "0123456789ab-dirty"])
def test_add_records_uncommitted_code_is_refused(publish, control_plan, commit):
    edit_first_record(control_plan, environment={"commit": commit})
    with pytest.raises(UserError, match="no commit holds the code"):
        publish.add_records(control_plan, Path("mine"), PUBLISHED / "runs")
    assert not list(PUBLISHED.rglob("*.*"))


def copy_with_epochs(directory, epochs):
    """A copy of a published run of SSTN, as if it had been cut to these epochs."""
    (source,) = PUBLISHED_ROOT.glob("runs/sstn/*/s0-*")
    path = Path(shutil.copytree(source, directory / f"s0-{epochs}")) / "run.json"
    record = json.loads(path.read_text())
    record["spec"]["epochs"], record["id"] = epochs, f"{epochs:012}"
    path.write_text(json.dumps(record))


def plan_sstn(**settings):
    outputs = "per_class,reported"
    return plan_suite(
        SuiteFilter(suite="mhc_hsi", outputs=outputs, methods="sstn", seeds=1, set=settings)
    )


def build_sstn_report(records, monkeypatch):
    monkeypatch.setattr(latex, "has_latex", lambda: False)
    report = build.build_report(plan_sstn(), RunStore(records), Path("out"))
    tables = [path.read_text("utf-8") for path in Path("out/tables").glob("*.md")]
    assert len(tables) == 2
    return report, tables


def test_published_run_fewer_epochs_is_marked_until_full_run_exists(publish, monkeypatch):
    root = PUBLISHED / "runs"
    for epochs in (3, 7, 500):
        copy_with_epochs(Path("mine"), epochs)
        publish.add_records(plan_sstn(epochs=epochs), Path("mine"), root)
    report, tables = build_sstn_report(root, monkeypatch)
    for text in (report.main_table, *tables):
        assert "SSTN§" in text and "SSTN ran 7 of its 200 epochs" in text
    assert all("7 epochs" in text and text.count("200 epochs") == 1 for text in tables)
    assert "SSTN\\textsuperscript{\\S}" in Path("out/tables/reported.tex").read_text()
    assert report.missing == 1 and "methods=sstn" in Path("out/not-run.md").read_text()

    publish.add_records(
        plan_sstn(), shutil.copytree(PUBLISHED_ROOT / "runs" / "sstn", Path("full")), root
    )
    report, tables = build_sstn_report(root, monkeypatch)
    assert report.missing == 0 and "§" not in "".join(tables)


def test_unpublished_run_fewer_epochs_is_no_substitute(publish, monkeypatch):
    copy_with_epochs(Path("mine"), 7)
    _, tables = build_sstn_report(Path("mine"), monkeypatch)
    assert all("not run" in text and "§" not in text for text in tables)


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_manual_scores_equal_published_scores(page):
    published = defaultdict(set)
    for path in PUBLISHED_ROOT.glob("tables/*.md"):
        for method, scores in read_scores_by_row(path):
            published[method] |= scores
    rows = list(read_scores_by_row(ROOT / page))
    assert len(rows) > 5
    assert [(method, scores) for method, scores in rows if scores - published[method]] == []


def read_scores_by_row(path):
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("|") and (scores := set(re.findall(r"\d+\.\d\d", line))):
            yield line.split()[1].strip(",†‡"), scores


def test_published_report_leakage_results_are_shown_with_their_procedure(publish):
    store = RunStore(PUBLISHED_ROOT / "runs")
    outputs = {output.name: output for output in publish.plan_published_report(store).outputs}
    leakage = [one for one in store.collect_series(outputs["leakage_leakage"]) if one.runs]
    assert {(one.method.name, one.variant) for one in leakage} >= {
        (method, split) for method in ("cnn2d", "lmamba", "svm") for split in ("random", "buffered")
    }
    for series in (one for one in leakage if not one.is_control and one.variant == "random"):
        for key in ("precise_batch_norm", "scaling_pixels"):
            assert getattr(series.records[0].spec, key) == getattr(series.spec, key)


def test_published_records_of_paper_suites_have_current_ids():
    """A changed setting, scene fingerprint or code id would lower these counts."""
    published_ids = {path.name.partition("-")[2] for path in (ROOT / PUBLISHED).glob("runs/*/*/s*")}
    plans = {name: plan_suite(SuiteFilter(suite=name)) for name in ("lmamba", "mhc_hsi")}
    counts = {name: sum(run.id in published_ids for run in plans[name].runs) for name in plans}
    assert counts["lmamba"] >= 140 and counts["mhc_hsi"] >= 38
