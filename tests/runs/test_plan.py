import re
import shutil
from pathlib import Path

import pytest
from toy import ROOT, write_toy

from hsibench.config.resolve import parse_assignments
from hsibench.config.suite import OUTPUT_KINDS, SuiteFilter
from hsibench.errors import UserError
from hsibench.pipeline.jobs import load_pipeline
from hsibench.runs.plan import plan_suite
from hsibench.runs.run import plan_run


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("methods", "suites"):
        Path("params", kind).mkdir(parents=True)


def plan(**selection):
    return plan_suite(SuiteFilter(**selection))


def test_plan_suite_paper_is_union_of_three_suites():
    ids = {
        name: {run.id for run in plan(suite=name).runs} for name in ("lmamba", "mhc_hsi", "leakage")
    }
    assert {run.id for run in plan(suite="paper").runs} == set.union(*ids.values())
    assert ids["lmamba"] & ids["mhc_hsi"]


def test_plan_suite_quick_has_every_kind():
    kinds = set(OUTPUT_KINDS)
    assert {output.config.kind for output in plan(suite="quick").outputs} == kinds


def test_plan_suite_protocol_applies_to_patch_methods_only():
    specs = {
        group.method.name: group.runs[0].spec for group in plan(suite="lmamba").outputs[1].groups
    }
    assert {(s.patch, s.epochs, s.lr) for s in specs.values() if s.input == "patch"} == {
        (15, 100, 1e-3)
    }
    assert (specs["mambahsi"].epochs, specs["mambahsi"].lr) == (200, 3e-4)
    assert {spec.split.fraction for spec in specs.values()} == {0.05}


def test_plan_suite_filter_keeps_selected_scenes_methods_and_seeds():
    narrowed = plan(suite="paper", scenes=["longkou"], methods=["lmamba", "svm"], seeds=2)
    assert {(run.spec.scene, run.spec.seed) for run in narrowed.runs} == {
        ("longkou", 0),
        ("longkou", 1),
    }
    assert {run.spec.method for run in narrowed.runs} == {"lmamba", "svm"}


def test_plan_suite_selected_outputs_keeps_their_runs_only():
    narrowed = plan(suite="paper", outputs="lmamba_branches,mhc_hsi_maps", seeds=1)
    assert [output.name for output in narrowed.outputs] == [
        "lmamba_branches",
        "mhc_hsi_maps_indian_pines",
    ]
    assert len(narrowed.runs) == 8 + 11


def test_load_pipeline_suite_named_published_is_refused():
    Path("params/suites/published.yaml").write_text("include: [quick]")
    with pytest.raises(UserError, match="would go to results/published"):
        load_pipeline({"suite": "published"})


def test_plan_suite_custom_model_joins_comparisons_and_changes_no_other_run():
    before = plan(suite="paper")
    for path in ROOT.glob("examples/tiny_net.*"):
        shutil.copy(path, "params/methods")
    after = plan(suite="paper")
    assert {r.id for r in after.runs if r.spec.method != "tiny_net"} == {r.id for r in before.runs}
    for output in after.outputs:
        joined = any(group.method.name == "tiny_net" for group in output.groups)
        assert joined == (output.config.methods is None), output.name


def test_run_arguments_select_same_run():
    for run in plan(suite="paper", seeds=1).runs:
        overrides = parse_assignments(run.format_arguments()[4::2])
        assert plan_run(run.method, run.scene, overrides).id == run.id


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"suite": "quik"}, "unknown suite 'quik'. Did you mean 'quick'?"),
        ({"seeds": 10**9}, "seeds: input should be less than or equal to 1000"),
        ({"seed": 3}, "--config: unknown key 'seed'. Did you mean 'seeds'?"),
        ({"methods": ["lmamba", "sftt"]}, "Did you mean 'ssftt'?"),
        ({"suite": "paper", "outputs": ["cost"]}, "Did you mean 'lmamba_cost'?"),
        ({"scenes": ["indian_pine"]}, "Did you mean 'indian_pines'?"),
        ({"set": {"epoch": "2"}}, "Did you mean 'epochs'?"),
        ({"suite": "lmamba", "set": {"patch": "7"}}, "cnn2d cannot take patch = 7"),
        ({"suite": "mhc_hsi", "scenes": ["ksc"]}, "or set model.band_centres=even"),
    ],
)
def test_load_pipeline_invalid_config_is_refused(config, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_pipeline(config)


@pytest.mark.parametrize("classes", ["[{}, b, c]", "{{2: {}, 5: b, 9: c}}"])
def test_load_pipeline_renamed_class_outdates_report_only(classes):
    path = write_toy(Path("params/scenes"))
    files, pipelines = path.read_text(), []
    for name in ("old", "new"):
        path.write_text(f"{files}classes: {classes.format(name)}\n")
        pipelines.append(load_pipeline({"scenes": ["toy"], "methods": ["svm"]}))
    before, after = pipelines
    assert before.report_key != after.report_key
    assert before.jobs_by_output.keys() == after.jobs_by_output.keys()


def test_load_pipeline_too_few_bands_is_refused():
    write_toy(Path("params/scenes"))
    with pytest.raises(UserError, match="dctn on toy: the scene gives 12 bands"):
        load_pipeline({"suite": "lmamba", "scenes": ["toy"]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[svm]", "[smv]"), "mine.yaml: methods: unknown method 'smv'. Did you mean 'svm'?"),
        (("per_class}", "per_clas}"), "Did you mean 'per_class'?"),
        (("per_class}", "ratio_curve}"), "needs 'fractions'"),
        (("per_class}", "cost, methods: [lmamba]}"), "'lmamba' is not in the suite's list"),
        (("per_class}", "per_class, against: svm}"), "kind per_class takes no 'against'"),
        (("per_class}", "ratio_curve, counts: [5], fractions: [0.1]}"), "not both"),
        (("per_class}", "sensitivity, grid: {lr: [1], batch: [1], patch: [1]}}"), "at most 2"),
        (("per_class}", "maps}, {name: A_indian_pines, kind: cost}"), "would both write"),
        (("seeds: 2", "include: [mine]"), "includes itself"),
    ],
)
def test_plan_suite_invalid_suite_is_named(change, message):
    text = "seeds: 2\nscenes: [indian_pines]\nmethods: [svm]\noutputs: [{name: a, kind: per_class}]"
    Path("params/suites/mine.yaml").write_text(text.replace(*change))
    with pytest.raises(UserError, match=re.escape(message)):
        plan(suite="mine")


def test_load_pipeline_inset_outside_scene_is_refused():
    Path("params/suites/mine.yaml").write_text(
        "{scenes: [indian_pines], methods: [svm], "
        "outputs: [{name: a, kind: maps, inset: [140, 0, 10, 10]}]}"
    )
    with pytest.raises(UserError, match="extends beyond the 145 x 145 pixels"):
        load_pipeline({"suite": "mine"})


def test_plan_suite_leakage_with_count_per_class_keeps_count_in_both_splits():
    Path("params/suites/mine.yaml").write_text(
        "{scenes: {indian_pines: {split.per_class: 5}}, methods: [svm], "
        "outputs: [{name: a, kind: leakage}]}"
    )
    splits = {(run.spec.split.kind, run.spec.split.per_class) for run in plan(suite="mine").runs}
    assert splits == {("count", 5), ("buffered", 5)}
