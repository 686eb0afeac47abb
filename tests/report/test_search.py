import re
from pathlib import Path

import numpy as np
import pytest

from hsibench.config.method import load_method
from hsibench.config.suite import SuiteFilter
from hsibench.data.spec import load_scene_spec
from hsibench.errors import UserError
from hsibench.runs.plan import plan_suite
from hsibench.runs.run import plan_run
from hsibench.runs.train import train_run

SEARCH = {"lr": [0.01, 0.001]}


def list_values(workspace, method, key):
    return [getattr(run.spec, key) for run in workspace.list_runs(method) if not run.spec.seed]


def plan_search(workspace, *outputs):
    """Seed 0 is best at lr 0.001 and seed 1 at 0.01, and each tests better at the other."""
    workspace.plan_suite(*outputs, methods=["a", "control"], seeds=2, search=SEARCH)
    workspace.set_validation_oa("a", [60, 90, 70, 80])
    return workspace


def test_search_suite_level_gives_networks_one_grid_of_ordinary_runs(workspace):
    workspace.plan_suite("per_class", search=SEARCH, protocol={"lr": 0.5}, write_records=False)
    assert (
        list_values(workspace, "a", "lr") == list_values(workspace, "whole", "lr") == SEARCH["lr"]
    )
    assert len(workspace.list_runs("control")) == 3
    ordinary = plan_run(load_method("a"), load_scene_spec("toy"), {"lr": 0.01}, seed=2)
    assert ordinary.id in {run.id for run in workspace.plan.runs}


def test_search_lr_factor_multiplies_each_methods_own_learning_rate(workspace):
    workspace.add_method("a", lr=0.003)
    workspace.plan_suite(
        "per_class",
        methods={"a": {}, "b": {"lr": 0.02}},
        protocol={"lr": 0.5},
        search={"lr_factor": [0.1, 1]},
    ).build_report()
    assert list_values(workspace, "a", "lr") == [0.0003, 0.003]
    assert list_values(workspace, "b", "lr") == [0.002, 0.02]
    expected = "learning rate selected from 0.1 and 1 times the method's own"
    assert expected in workspace.read_text("per_class_toy.md")


def test_search_method_and_output_levels_merge_by_key(workspace):
    methods = {"a": {"search": {"batch": [8, 16]}}, "b": {"search": {}}, "c": {}}
    outputs = "per_class", {"kind": "cost", "search": {"lr_factor": [1, 2, 3]}}
    workspace.plan_suite(*outputs, methods=methods, search=SEARCH, write_records=False)
    sizes = [[len(group.grid) for group in output.groups] for output in workspace.plan.outputs]
    assert sizes == [[4, 1, 2], [6, 3, 3]]


def test_search_key_set_by_variant_or_command_line_is_not_searched(workspace):
    output = {"kind": "sensitivity", "grid": {"lr": [0.1, 0.2]}}
    workspace.plan_suite(output, "per_class", search={"lr_factor": [1, 2]}, write_records=False)
    assert {len(group.grid) for group in workspace.plan.outputs[0].groups} == {1}
    groups = plan_suite(SuiteFilter(suite="mine", outputs="per_class", set={"lr": 0.3})).groups
    assert {run.spec.lr for run in groups[0].runs} == {0.3}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"search": {"lrr": [1, 2]}}, "Did you mean 'lr'"),
        ({"search": {"lr": []}}, "search.lr: list should have at least 1"),
        ({"search": {"lr": 0.1}}, "search.lr: input should be a valid list"),
        ({"search": {"split": {"fraction": [0.1, 0.2]}}}, "split.fraction cannot be searched"),
        ({"search": SEARCH | {"lr_factor": [1]}}, "both set the learning rate"),
        ({"search": {"lr_factor": ["x2"]}}, "give positive numbers"),
        ({"search": {"batch": [*range(1, 99)], "epochs": [*range(1, 99)]}}, "9,604 grid points"),
        ({"search": SEARCH, "settings": {"split.validation": 0}}, "the split has none"),
        ({"methods": {"a": {"search": [1]}}}, "a: search: input should be a valid dict"),
    ],
)
def test_search_invalid_is_refused_when_planned(workspace, keys, message):
    with pytest.raises(UserError, match=re.escape(message)):
        workspace.plan_suite("per_class", **keys)


def test_search_every_table_uses_each_seeds_best_validation_run(workspace):
    outputs = "per_class", "cost", "ranks", {"kind": "significance", "against": "control"}
    plan_search(workspace, *outputs).set_oa("a", [99, 50, 40, 98])
    workspace.build_report()
    for output in workspace.plan.outputs:
        assert "45.00,7.07" in workspace.read_text(f"{output.name}.csv"), output.name
        assert "best on its validation pixels" in workspace.read_text(f"{output.name}.md")


def test_search_figure_of_one_seed_uses_its_selected_run(workspace):
    plan_search(workspace, "per_class", "maps")
    (selected,) = workspace.load_context(1).series[0].runs
    assert selected.record.spec.lr == 0.001 and selected.read_analysis()


def test_tuning_table_shows_validation_scores_and_selection_only(workspace):
    plan_search(workspace, "tuning").build_report()
    before = workspace.read_text("tuning.md")
    rows = [list(row.values()) for row in workspace.read_rows("tuning")]
    assert rows[:2] == [
        ["A", "lr 0.01", "2", "75.00", "21.21", "1"],
        ["A", "lr 0.001", "2", "75.00", "7.07", "0"],
    ]
    workspace.set_oa("a", [1, 2, 3, 4])
    workspace.build_report()
    assert workspace.read_text("tuning.md") == before


def test_search_equal_validation_scores_selects_first_grid_point(workspace):
    plan_search(workspace, "per_class").set_validation_oa("a", [80] * 4)
    assert [record.spec.lr for record in workspace.load_context().series[0].records] == [0.01] * 2


def test_search_incomplete_grid_leaves_out_that_seed(workspace):
    plan_search(workspace, "per_class").remove_runs(workspace.list_runs("a")[0])
    assert workspace.build_report().missing == 1
    assert workspace.read_table("per_class_toy")["Runs"]["CNN: A"] == "1/2"


def test_search_record_without_validation_score_is_named(workspace):
    plan_search(workspace, "per_class").set_validation_oa("a", [None, 1, 2, 3])
    with pytest.raises(UserError, match=r"s0-\w+: `search` needs this run's validation OA"):
        workspace.build_report()


def test_search_cost_is_profiled_once_per_model_and_averaged_over_selection(workspace):
    search = {"model.width": [4, 8]} | SEARCH
    workspace.plan_suite("cost", methods=["a"], seeds=3, search=search)
    narrow, wide = workspace.plan.profiled_runs
    workspace.writer.write_profile(narrow, params=10_000)
    workspace.writer.write_profile(wide, params=40_000)
    workspace.set_validation_oa("a", [0, 0, 0, 9, 9, 0, 0, 0, 0, 0, 0, 9])
    workspace.build_report()
    assert workspace.read_table("cost")["A"]["Params (k)"] == "20.0"


def test_search_changed_test_labels_change_no_selection(workspace):
    """Trains a network and the SVM, under a fixed split whose test map is then permuted."""
    rng = np.random.default_rng(0)
    labels = np.repeat([1, 2, 3], 8)[:, None].repeat(16, axis=1)
    cube = rng.normal(size=(4, 12))[labels] + rng.normal(size=(*labels.shape, 12))
    is_train = np.arange(16) < 8
    np.save("params/scenes/cube.npy", cube)
    np.save("params/scenes/train.npy", labels * is_train)
    Path("params/scenes/fixed.yaml").write_text(
        "{cube: cube.npy, train: train.npy, test: test.npy}"
    )
    selections, test_scores = [], []
    for test_labels in (labels, labels % 3 + 1):
        np.save("params/scenes/test.npy", test_labels * ~is_train)
        workspace.plan_suite(
            "tuning",
            scenes=["fixed"],
            seeds=2,
            methods={"cnn3d": {}, "svm": {"search": {"model.c": [0.001, 10]}}},
            settings={"split.validation": 0.3, "epochs": 4, "patch": 3, "batch": 16},
            search={"lr": [1e-7, 0.01]},
            write_records=False,
        )
        for run in workspace.plan.runs:
            directory = workspace.get_path(run).parent
            train_run(run, directory, checkpoint_seconds=600, keep_weights=False, device="cpu")
        workspace.build_report(exact=True)
        series = workspace.load_context().series
        selections.append(workspace.read_text("tuning.csv"))
        test_scores.append([record.metrics.oa for one in series for record in one.records])
        assert [record.spec.lr for record in series[0].records] == [0.01] * 2
    assert selections[0] == selections[1]
    # Selecting on the permuted test labels would prefer the untrained network of lr 1e-7.
    assert min(test_scores[0]) > 50 and max(test_scores[1]) < 100 / 3
