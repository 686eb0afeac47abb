import json
import re
import statistics
from dataclasses import replace

import numpy as np
import pytest
from report.fake_records import ENVIRONMENT, create_labels
from sklearn import metrics as sklearn_metrics

from hsibench.report.table import TableCell, mark_best
from hsibench.runs.identity import get_analysis_filename
from hsibench.runs.records import Analysis, PixelMaps, Seconds

PER_CLASS = "per_class_toy"
BUFFERED = {"split.kind": "buffered"}


def read_oa_line(workspace, suffix):
    lines = workspace.read_text(f"{PER_CLASS}.{suffix}").splitlines()
    return next(line for line in lines if line.lstrip("| ").startswith("OA "))


def test_per_class_several_runs_shows_mean_and_sample_sd(workspace):
    workspace.plan_suite("per_class").set_oa("a", [90, 92, 97])
    workspace.build_report()
    table = workspace.read_table(PER_CLASS)
    assert (table["OA"]["CNN: A"], table["OA"]["CNN: A sd"]) == ("93.00", "3.61")
    corn = statistics.mean(
        workspace.read_record(run)["metrics"]["per_class"][1] for run in workspace.list_runs("b")
    )
    assert table["5. Corn"]["Mamba: B"] == f"{corn:.2f}"


def test_per_class_default_order_groups_families_with_controls_last(workspace):
    workspace.plan_suite("per_class", methods=["control", "a", "b", "c"], seeds=1).build_report()
    assert list(workspace.read_rows(PER_CLASS)[0])[3:] == [
        "CNN: A",
        "CNN: C",
        "Mamba: B",
        "Controls: Control",
    ]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [({2: "Rye"}, ["2. Rye", "5. Recorded 5"]), (list("wxyz"), ["2. w", "5. x"])],
)
def test_per_class_renamed_classes_uses_yaml_names(workspace, classes, expected):
    workspace.add_scene("toy", create_labels(), classes=classes)
    workspace.plan_suite("per_class", methods=["a"], seeds=1).build_report()
    assert list(workspace.read_table(PER_CLASS))[:2] == expected


def test_per_class_one_run_shows_no_sd(workspace):
    workspace.plan_suite("per_class", seeds=1).build_report()
    assert "±" not in workspace.read_text(f"{PER_CLASS}.md")
    assert r"\pm" not in workspace.read_text(f"{PER_CLASS}.tex")
    assert "One run each." in workspace.read_text(f"{PER_CLASS}.md")


def test_per_class_complete_counts_runs(workspace):
    assert workspace.plan_suite("per_class").build_report().missing == 0
    assert workspace.read_table(PER_CLASS)["Runs"]["CNN: A"] == "3"
    corn = workspace.read_table(PER_CLASS)["5. Corn"]
    assert (corn["Pixels: Train"], corn["Pixels: Test"]) == ("94", "837")
    assert "Mean ± sd of 3 runs.\n" in workspace.read_text(f"{PER_CLASS}.md")


def test_per_class_missing_runs_shows_them(workspace):
    workspace.plan_suite("per_class").remove_runs(
        workspace.list_runs("a")[1], *workspace.list_runs("b")
    )
    assert workspace.build_report().missing == 4
    table = workspace.read_table(PER_CLASS)
    assert (table["Runs"]["CNN: A"], table["Runs"]["Mamba: B"]) == ("2/3", "0/3")
    assert table["OA"]["Mamba: B"] == "not run"
    assert "Incomplete: 4 of 15 runs missing." in workspace.read_text(f"{PER_CLASS}.tex")


@pytest.mark.parametrize(
    ("settings", "overlap"), [({}, "100.0"), (BUFFERED | {"split.gap": 11}, "0.0")]
)
def test_per_class_overlap_follows_split(workspace, settings, overlap):
    workspace.plan_suite(
        "per_class", methods=["a", "whole"], settings=settings | {"patch": 11}
    ).build_report()
    row = workspace.read_table(PER_CLASS)["Overlap"]
    assert (row["CNN: A"], row["Mamba: Whole†"]) == (overlap, "")


def test_ablation_one_method_ranks_variants_on_each_scene(workspace):
    workspace.add_scene("other", create_labels(), title="Other")
    variants = {"narrow": {"model.width": 2, "patch": 3}, "wide": {"model.width": 32}}
    output = {"kind": "ablation", "variants": variants, "metrics": ["oa"]}
    workspace.plan_suite(output, scenes=["toy", "other"], methods=["a"], seeds=1)
    workspace.set_oa("a", [70, 80, 60, 50])
    workspace.build_report()
    narrow, wide = (
        line for line in workspace.read_text("ablation.tex").splitlines() if ".00}" in line
    )
    assert r"\underline{70.00}" in narrow and r"\textbf{60.00}" in narrow
    assert r"\textbf{80.00}" in wide and r"\underline{50.00}" in wide
    caption = workspace.read_text("ablation.md")
    assert "of A on Toy and Other" in caption
    assert "‡" not in caption and "Patch" not in caption


def test_ablation_window_vote_covers_analyzed_runs(workspace):
    variants = {"small": {"patch": 3}, "large": {"patch": 5}}
    workspace.plan_suite(
        {"kind": "ablation", "variants": variants, "window_vote": True}, methods=["a"]
    )
    runs = workspace.list_runs("a")
    workspace.get_path(runs[3], get_analysis_filename()).unlink()
    path = workspace.get_path(runs[0], get_analysis_filename())
    analysis, pixels = (
        Analysis.read(path),
        PixelMaps.read(workspace.get_path(runs[0], "pixels.npz")),
    )
    replace(analysis, vote=np.full_like(analysis.vote, 5)).write(path)
    workspace.build_report()
    small, large = workspace.read_rows("ablation")
    fraction = np.mean(pixels.labels[pixels.split == 3] == 5)
    assert [small[f"Toy: {key}"] for key in ("Vote", "Vote runs", "Runs")] == [
        f"{100 * fraction:.2f}", "1", "3",
    ]  # fmt: skip
    assert large["Toy: Vote"] == "not run"
    assert "Vote: the OA after" in workspace.read_text("ablation.md")


def test_cost_notes_name_units_machine_and_omissions(workspace):
    workspace.plan_suite("cost", methods=["a", "b", "control"], seeds=1)
    workspace.writer.write_profile(
        workspace.list_runs("a")[0], params=12_340, macs=560_000, uncounted=["fft"]
    )
    (workspace.writer.root / workspace.list_runs("b")[0].get_profile_path("cpu")).unlink()
    workspace.build_report()
    table, text = workspace.read_table("cost"), workspace.read_text("cost.md")
    assert (table["A"]["Params (k)"], table["A"]["MACs (M)"]) == ("12.3", "0.56")
    assert (table["B"]["MACs (M)"], table["Control"]["MACs (M)"]) == ("not run", "")
    for words in ("Test CPU, 2 threads, fp32", "9·B·L·D·N", "A leave out fft", "1 profile missing"):
        assert words in text


def plan_paper_suite(workspace, *outputs, **keys):
    workspace.add_method("lmamba", title="LMamba")
    return workspace.plan_suite(*outputs, scenes=["indian_pines"], methods=["lmamba", "a"], **keys)


def test_reported_known_method_shows_paper_score_and_difference(workspace):
    plan_paper_suite(
        workspace, {"kind": "reported", "paper": "lmamba", "window_vote": True}, seeds=2
    )
    run = workspace.list_runs("lmamba")[0]
    workspace.set_oa("lmamba", [90, 91])
    workspace.writer.write_run(run, error_rate=0)  # the vote reads this run's pixels
    workspace.build_report()
    measured, other = workspace.read_rows("reported")
    assert [measured[f"OA: {side}"] for side in ("Ours", "Reported", "Reported sd", "Diff.")] == [
        "95.50", "95.18", "0.39", "0.32",
    ]  # fmt: skip
    assert [measured[f"Window vote: {key}"] for key in ("OA", "Diff.", "Runs")] == [
        "100.00",
        "4.82",
        "1",
    ]
    assert (other["OA: Reported"], other["OA: Diff."]) == ("", "")


def test_reported_classes_known_method_shows_difference(workspace):
    plan_paper_suite(
        workspace, {"kind": "reported_classes", "paper": "lmamba"}, seeds=1
    ).build_report()
    row = workspace.read_rows("reported_classes_indian_pines")[0]
    assert (row["Class"], row["LMamba: Reported"]) == ("1. Alfalfa", "88.54")
    assert float(row["LMamba: Diff."]) == pytest.approx(float(row["LMamba: Ours"]) - 88.54)


@pytest.mark.parametrize(("patch", "differs"), [(15, False), (9, True)])
def test_reported_other_protocol_names_setting(workspace, patch, differs):
    protocol = {"patch": patch, "batch": 100, "augment": "dihedral"}
    plan_paper_suite(
        workspace, {"kind": "reported", "paper": "lmamba"}, protocol=protocol, seeds=1
    ).build_report()
    text = workspace.read_text("reported.md")
    assert ("differs" in text) == differs
    assert ("differs from the paper's in patch size (there 15)." in text) == differs


def test_leakage_both_splits_scored_on_common_test_pixels(workspace):
    workspace.plan_suite("leakage", methods=["a"], seeds=1).build_report()
    random, buffered = (
        np.load(workspace.get_path(run, "pixels.npz")) for run in workspace.list_runs("a")
    )
    scored = (random["split"] == 3) & (buffered["split"] == 3)
    assert 0 < scored.sum() < (buffered["split"] == 3).sum()
    row = workspace.read_table("leakage")["A"]
    for group, maps in (("Random", random), ("Buffered", buffered)):
        right = maps["prediction"][scored] == maps["labels"][scored]
        assert row[f"{group} split: OA"] == f"{100 * right.mean():.2f}"
    assert (row["Random split: Ovl."], row["Buffered split: Ovl."]) == ("100.0", "0.0")
    assert row["Pixels"] == str(scored.sum())
    assert "cover less of each class's variability" in workspace.read_text("leakage.md")


def test_leakage_unpaired_seed_is_dropped(workspace):
    workspace.plan_suite("leakage", methods=["a"]).remove_runs(workspace.list_runs("a")[0])
    workspace.build_report()
    assert workspace.read_table("leakage")["A"]["Runs"] == "2/3"
    assert "/s0-" not in workspace.read_text("leakage.runs.csv")


def test_split_counts_buffered_shows_excluded_pixels_and_classes(workspace):
    settings = {"split.fraction": 0.3, "split.gap": 3}
    workspace.plan_suite(
        "split_counts", methods=["control"], settings=settings, seeds=1
    ).build_report()
    table = workspace.read_table("split_counts_toy")
    corn = [int(table["5. Corn"][f"Buffered split: {k}"]) for k in ("Train", "Val.", "Test", "Gap")]
    assert corn[0] == 282 and corn[3] > 0 and sum(corn) == 940
    assert table["11. Recorded 11"]["Buffered split: Lost"] == "1/1"
    assert "Classes lost in some run: Recorded 11." in workspace.read_text("split_counts_toy.md")


def test_sources_csv_each_cell_lists_its_runs(workspace):
    workspace.plan_suite("per_class").build_report()
    trace = workspace.read_rows(f"{PER_CLASS}.runs")
    actual = [line["run"] for line in trace if (line["row"], line["column"]) == ("OA", "Mamba: B")]
    assert actual == [run.directory.as_posix() for run in workspace.list_runs("b")]
    assert f'title="{chr(10).join(actual)}"' in (workspace.out / "report.html").read_text("utf-8")


def test_metrics_json_per_class_table_holds_its_means(workspace):
    workspace.plan_suite("cost", "per_class").set_oa("a", [90, 92, 97])
    workspace.build_report()
    metrics = json.loads((workspace.out / "metrics.json").read_text())
    assert list(metrics) == [PER_CLASS]
    assert metrics[PER_CLASS]["toy"]["a"]["oa"] == 93
    assert list(metrics[PER_CLASS]["toy"]["a"]) == ["oa", "aa", "kappa"]


def test_terminal_table_two_scenes_shows_both(workspace):
    workspace.add_scene("other", create_labels(), title="Other")
    workspace.plan_suite("per_class", scenes=["toy", "other"], methods=["a"], seeds=2)
    workspace.set_oa("a", [70, 80, 60, 50])
    text = workspace.build_report().main_table
    assert (
        text.index("Toy") < text.index("75.00 ± 7.07") < text.index("Other") < text.index("55.00")
    )


@pytest.mark.parametrize("kind", ["per_class", "leakage"])
def test_terminal_table_long_title_fits_100_columns(workspace, kind):
    workspace.add_method("a", title="Long " * 30)
    text = (
        workspace.plan_suite(kind, methods=["a", "whole"], note="word " * 50, seeds=2)
        .build_report()
        .main_table
    )
    assert "Whole†" in text and "Runs" in text and max(map(len, text.splitlines())) <= 100


def list_bold(workspace, name):
    return re.findall(r"\*\*([\d.]+)\*\*", workspace.read_text(f"{name}.md"))


def test_ranking_ties_fraction_mark_and_only_location_is_unranked(workspace):
    scores = {"a": 95.001, "c": 94.998, "b": 80, "control": 90, "location": 99}
    workspace.plan_suite("per_class", seeds=1, methods=list(scores))
    for method, oa in scores.items():
        workspace.set_oa(method, [oa])
    workspace.build_report()
    expected = r"\textbf{95.00} & \textbf{95.00} & 80.00 & \underline{90.00} & 99.00"
    assert expected in read_oa_line(workspace, "tex")
    assert "Location is not ranked" in workspace.read_text(f"{PER_CLASS}.md")


def test_mark_best_single_value_marks_nothing():
    cells = [TableCell(value=1), TableCell("not run")]
    mark_best(cells)
    assert [cell.mark for cell in cells] == [None, None]


@pytest.mark.parametrize("key", ["split.per_class", "epochs"])
def test_ablation_several_methods_ranks_within_each_variant(workspace, key):
    variants = {f"n{count}": {key: count} for count in (5, 10, 15)}
    output = {"kind": "ablation", "variants": variants, "metrics": ["oa"]}
    workspace.plan_suite(output, methods=["a", "b", "svm"], seeds=1)
    for method, scores in {"a": [52.05, 60, 72], "b": [40, 65, 71], "svm": [54.78, 58, 61]}.items():
        workspace.set_oa(method, scores[: len(workspace.list_runs(method))])
    workspace.build_report()
    assert list_bold(workspace, "ablation") == ["54.78", "65.00", "72.00"]


def test_ablation_one_method_different_splits_ranks_nothing(workspace):
    variants = {f"n{count}": {"split.per_class": count} for count in (5, 10)}
    workspace.plan_suite({"kind": "ablation", "variants": variants}, methods=["a"]).build_report()
    assert list_bold(workspace, "ablation") == []


def test_ranking_method_with_larger_training_set_is_not_ranked_with_others(workspace):
    methods = {"a": {}, "b": {}, "c": {"split.fraction": 0.5}}
    workspace.plan_suite({"kind": "ranks"}, "per_class", methods=methods, seeds=1)
    for method, oa in {"a": 70, "b": 80, "c": 99}.items():
        workspace.set_oa(method, [oa])
    workspace.build_report()
    assert set(list_bold(workspace, PER_CLASS)) >= {"80.00"}
    assert "99.00" not in list_bold(workspace, PER_CLASS)
    assert workspace.read_table("ranks")["C"]["Mean rank"] == ""


def test_accuracy_tables_untested_class_state_classes_beside_score(workspace, accuracy_tables):
    outputs = [{"kind": one} if isinstance(one, str) else one for one in accuracy_tables]
    outputs = [one | {"leakage": False, "notes": False} for one in outputs]
    workspace.plan_suite(*outputs, methods=["a", "b"], settings=BUFFERED, seeds=1)
    assert "3 of 4" in workspace.build_report().main_table
    for output in workspace.plan.outputs:
        assert "3 of 4" in workspace.read_text(f"{output.name}.csv"), output.name
    assert workspace.read_table(PER_CLASS)["11. Recorded 11"]["CNN: A"] == ""


def test_accuracy_tables_by_default_show_leakage_and_marks(workspace, accuracy_tables):
    workspace.plan_suite(*accuracy_tables, methods=["a", "whole"], seeds=1).build_report()
    location = f"{workspace.read_record(workspace.list_runs('a')[0])['leakage']['location_oa']:.2f}"
    for output in workspace.plan.outputs:
        text = workspace.read_text(f"{output.name}.md")
        assert "Whole†" in text and "† Transductive" in text, output.name
        assert "100.0 " in text and (location in text or output.name == "leakage"), output.name


def test_accuracy_tables_leakage_false_drop_its_columns_and_notes(workspace, accuracy_tables):
    outputs = [{"kind": one} if isinstance(one, str) else one for one in accuracy_tables]
    workspace.plan_suite(
        *(one | {"leakage": False} for one in outputs), methods=["a", "b"], seeds=1
    )
    texts = [workspace.build_report().main_table]
    texts += [workspace.read_text(f"{output.name}.tex") for output in workspace.plan.outputs]
    assert not re.search(r"Loc\.|Location only|Ovl|Overlap", "".join(texts))
    assert all("Validation: 1" in text for text in texts[1:])


def test_table_notes_false_ends_with_its_rows(workspace):
    workspace.plan_suite({"kind": "per_class", "notes": False}, seeds=1).build_report()
    assert workspace.read_text(f"{PER_CLASS}.md").endswith(" |\n")
    assert not re.search("parbox|dag", workspace.read_text(f"{PER_CLASS}.tex"))


def test_per_class_output_lists_methods_keeps_their_order(workspace):
    output = {"kind": "per_class", "methods": ["control", "c", "b", "a"]}
    workspace.plan_suite(output, seeds=1).build_report()
    titles = [name.partition(": ")[2] for name in workspace.read_rows(PER_CLASS)[0]]
    assert titles[3:] == ["Control", "C", "B", "A"]


def test_per_class_format_1_record_gives_f1_and_miou(workspace):
    workspace.plan_suite({"kind": "per_class", "metrics": ["f1", "miou"]}, methods=["a"], seeds=1)
    (run,) = workspace.list_runs("a")
    stored = workspace.read_record(run)["metrics"]
    workspace.edit_record(run, format=1, metrics={key: stored[key] for key in list(stored)[:4]})
    workspace.build_report()
    pixels = np.load(workspace.get_path(run, "pixels.npz"))
    pair = [pixels[name][pixels["split"] == 3] for name in ("labels", "prediction")]
    table = workspace.read_table(PER_CLASS)
    assert table["F1"]["CNN: A"] == f"{100 * sklearn_metrics.f1_score(*pair, average='macro'):.2f}"
    assert (
        table["mIoU"]["CNN: A"]
        == f"{100 * sklearn_metrics.jaccard_score(*pair, average='macro'):.2f}"
    )


def test_leakage_without_pixel_maps_uses_recorded_scores_and_says_so(workspace):
    random, _ = workspace.plan_suite("leakage", methods=["a"], seeds=1).list_runs("a")
    workspace.get_path(random, "pixels.npz").unlink()
    workspace.build_report()
    expected = f"{workspace.read_record(random)['metrics']['oa']:.2f}"
    assert workspace.read_table("leakage")["A"]["Random split: OA"] == expected
    assert "scored on its own test pixels" in workspace.read_text("leakage.md")


def test_cost_control_on_another_machine_ranks_the_networks_times(workspace):
    workspace.plan_suite("cost", methods=["a", "b", "control"], seeds=1)
    gpu = ENVIRONMENT.model_copy(update={"hardware": "Test GPU"})
    for run, time, environment in zip(
        workspace.plan.runs, (7, 8, 1), (gpu, gpu, ENVIRONMENT), strict=True
    ):
        seconds = Seconds(train=time, test=time)
        workspace.writer.write_profile(run, seconds=seconds, environment=environment)
    workspace.build_report()
    assert list_bold(workspace, "cost").count("7.0") == 2
    assert "Test GPU, 2 threads, fp32 (A and B); Test CPU" in workspace.read_text("cost.md")


@pytest.mark.parametrize(("count", "is_capped"), [(2, False), (20, True)])
def test_caption_class_smaller_than_count_says_so(workspace, count, is_capped):
    workspace.plan_suite("per_class", methods=["a"], seeds=1, settings={"split.per_class": count})
    workspace.build_report()
    assert ("gives fewer" in workspace.read_text(f"{PER_CLASS}.md")) == is_capped
