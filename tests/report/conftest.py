import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from report.fake_records import RecordWriter, create_labels

from hsibench.config.suite import SuiteFilter
from hsibench.metrics import compute_metrics
from hsibench.report import latex
from hsibench.report.build import build_report
from hsibench.report.context import OutputContext, deduplicate
from hsibench.report.latex import has_latex
from hsibench.runs.plan import plan_suite
from hsibench.runs.store import RunStore

METHODS = {
    "a": {"title": "A", "family": "CNN", "model": {"width": 8}},
    "b": {"title": "B", "family": "Mamba"},
    "c": {"title": "C", "family": "CNN"},
    "whole": {"title": "Whole", "family": "Mamba", "input": "scene"},
    "control": {"title": "Control", "family": "Controls", "input": "control"},
}


class Workspace:
    """The current directory, with a test's own methods, scenes, suite and fake records."""

    def __init__(self):
        # Public scenes are planned without their files, so their labels can be fake too.
        labels = np.arange(1, 17, dtype=np.int16).repeat(100).reshape(40, 40)
        self.writer = RecordWriter(Path("runs"), {"indian_pines": labels})
        self.out = Path("out")
        for name, keys in METHODS.items():
            self.add_method(name, **keys)
        classes = {2: "Wheat", 5: "Corn", 9: "Soil"}
        self.add_scene("toy", create_labels(), title="Toy", classes=classes)

    def add_method(self, name, **keys):
        self._write_yaml("methods", name, {"source": "hsibench.models.svm:Svm", **keys})

    def add_scene(self, name, labels, **keys):
        self._write_yaml("scenes", name, {"cube": f"{name}.npy", "labels": f"{name}.npy", **keys})
        np.save(f"params/scenes/{name}.npy", labels)
        self.writer.label_maps[name] = labels

    def plan_suite(self, *outputs, write_records=True, **keys):
        """An output is its kind, or its keys; it is named after its kind."""
        outputs = [{"kind": one} if isinstance(one, str) else one for one in outputs]
        named = [{"name": one["kind"], **one} for one in outputs]
        defaults = {"seeds": 3, "scenes": ["toy"], "methods": list(METHODS)}
        self._write_yaml("suites", "mine", defaults | keys | {"outputs": named})
        self.plan = plan_suite(SuiteFilter(suite="mine"))
        if write_records:
            self.writer.write_plan(self.plan)
        return self

    def list_runs(self, method):
        return [run for run in self.plan.runs if run.method.name == method]

    def get_path(self, run, name="run.json"):
        return self.writer.root / run.directory / name

    def read_record(self, run):
        return json.loads(self.get_path(run).read_text())

    def edit_record(self, run, **changes):
        self.get_path(run).write_text(json.dumps(self.read_record(run) | changes))

    def outdate(self, run, code="earlier"):
        """Turn the record into one of other `code`, and return its new directory."""
        self.edit_record(run, code=code, id=f"{code}-{run.id}")
        return self.get_path(run).parent.rename(self.writer.root / f"{code}-{run.id}")

    def set_oa(self, method, values):
        """Give each run a confusion matrix with that OA. Its pixels.npz no longer agrees."""
        for run, value in zip(self.list_runs(method), values, strict=True):
            counts = self.read_record(run)["counts"]
            identity, correct = np.eye(len(counts["test"]), dtype=int), round(1000 * value)
            confusion = correct * identity + (100_000 - correct) * np.roll(identity, 1, axis=1)
            self.edit_record(
                run,
                confusion=confusion.tolist(),
                metrics=compute_metrics(confusion).model_dump(),
                counts=counts | {"test": confusion.sum(axis=1).tolist()},
            )

    def set_validation_oa(self, method, values):
        for run, value in zip(self.list_runs(method), values, strict=True):
            self.edit_record(run, fit=self.read_record(run)["fit"] | {"validation_oa": value})

    def remove_runs(self, *runs):
        for run in runs:
            shutil.rmtree(self.get_path(run).parent)

    def load_context(self, index=0):
        methods = deduplicate(group.method.name for group in self.plan.groups)
        return OutputContext.load(self.plan.outputs[index], RunStore(self.writer.root), methods)

    def build_report(self, exact=False):
        return build_report(self.plan, RunStore(self.writer.root, exact), self.out)

    def read_text(self, name):
        return (self.out / "tables" / name).read_text(encoding="utf-8")

    def read_rows(self, name):
        return list(csv.DictReader(self.read_text(f"{name}.csv").splitlines()))

    def read_table(self, name):
        """Return {first cell: {column: cell}}."""
        return {next(iter(row.values())): row for row in self.read_rows(name)}

    def _write_yaml(self, directory, name, keys):
        path = Path("params", directory, f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(keys, ensure_ascii=False), encoding="utf-8")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(latex, "has_latex", lambda: False)
    return Workspace()


@pytest.fixture
def with_latex(workspace, monkeypatch):
    if not has_latex():
        pytest.skip("needs pdflatex and IEEEtran")
    monkeypatch.setattr(latex, "has_latex", has_latex)


@pytest.fixture
def accuracy_tables():
    return [
        "per_class",
        {"kind": "ablation", "variants": {"small": {"patch": 5}, "large": {"patch": 9}}},
        "cost",
        {"kind": "reported", "paper": "lmamba", "window_vote": True},
        {"kind": "reported_classes", "paper": "lmamba"},
        {"kind": "significance", "against": "a"},
        "ranks",
        "leakage",
    ]


@pytest.fixture
def all_outputs(accuracy_tables):
    return [
        *accuracy_tables,
        *("tuning", "split_counts", "maps", "tsne", "residual_maps", "splits", "distance"),
        *("confusion_matrix", "training_curves", "accuracy_cost"),
        {"kind": "ratio_curve", "fractions": [0.05, 0.1]},
        {"kind": "sensitivity", "grid": {"patch": [5, 9]}},
    ]
