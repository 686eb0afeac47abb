import dataclasses

import numpy as np
import pytest
from report.fake_records import create_labels
from scipy import stats

from hsibench.report.tables.significance import ALPHA, adjust_p_values_holm, compare_over_seeds
from hsibench.runs.records import PixelMaps

OUTPUT = {"kind": "significance", "against": "a"}
BASELINE = np.array([80.0, 85, 82, 88, 84, 81, 83])
NOISE = np.array([0.3, -0.4, 0.01, 0.15, -0.25, 0.2, -0.1])


def build_table(workspace, shifts, seeds=7, **keys):
    workspace.plan_suite(OUTPUT | keys, methods=["a", *shifts], seeds=seeds)
    for method, shift in {"a": 0, **shifts}.items():
        workspace.set_oa(method, (BASELINE + shift)[:seeds].tolist())
    workspace.build_report()
    return workspace.read_table("significance")


@pytest.mark.parametrize(("test", "seed_count"), [("t", 5), ("wilcoxon", 12)])
def test_compare_over_seeds_true_null_is_rejected_5_percent_of_the_time(test, seed_count):
    """Both methods' scores share each seed's split effect, and have equal means."""
    rng, trial_count = np.random.default_rng(0), 2000
    split_effects = rng.normal(70, 4, (trial_count, seed_count))
    first, second = (split_effects + rng.normal(0, sd, split_effects.shape) for sd in (1, 3))
    p_values = [compare_over_seeds(row, test).outcomes[None][1] for row in first - second]
    # Three standard errors of 2,000 trials.
    assert np.mean(np.less(p_values, ALPHA)) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("differences", [[1.0], [0.3, 0.1 + 0.2, 0.3]])
def test_compare_over_seeds_no_variation_gives_no_test(differences):
    assert compare_over_seeds(differences, "t") is None


def test_adjust_p_values_holm_steps_down_and_keeps_order():
    adjusted = adjust_p_values_holm([0.04, 0.01, 0.03, 0.9, 0.6])
    assert adjusted == pytest.approx([0.12, 0.05, 0.12, 1, 1])


def test_significance_default_is_scipys_paired_t_test(workspace):
    table = build_table(workspace, {"b": 5 + NOISE, "c": 0.1 + NOISE, "whole": NOISE - 5})
    verdicts = {name: row["Verdict"] for name, row in table.items()}
    assert verdicts == {"A": "reference", "B": "better", "C": "not significant", "Whole†": "worse"}
    expected = stats.ttest_rel(BASELINE + 0.1 + NOISE, BASELINE)
    assert table["C"]["p: Raw"] == f"{expected.pvalue:.3f}"
    assert table["C"]["95% interval: To"] == f"{expected.confidence_interval().high:.2f}"


def test_significance_wilcoxon_matches_scipy(workspace):
    table = build_table(workspace, {"b": NOISE - 5, "c": NOISE}, test="wilcoxon")
    assert table["C"]["p: Raw"] == f"{stats.wilcoxon(NOISE).pvalue:.3f}"
    assert [table["B"][key] for key in ("p: Raw", "p: Holm", "Verdict")] == [
        "0.016",
        "0.031",
        "worse",
    ]


@pytest.mark.parametrize(("test", "seeds"), [("t", 4), ("wilcoxon", 6)])
def test_significance_few_seeds_gives_no_verdict(workspace, test, seeds):
    table = build_table(workspace, {"b": 5 + NOISE, "c": NOISE}, seeds, test=test)
    assert table["B"]["Verdict"] == "too few seeds"
    assert f"at least {seeds + 1} paired seeds" in workspace.read_text("significance.md")


def test_significance_mcnemar_counts_discordant_pixels(workspace):
    workspace.plan_suite(OUTPUT | {"test": "mcnemar"}, methods=["a", "b"], seeds=1)
    is_correct = []
    for run, error_rate in zip(workspace.plan.runs, (0.2, 0.19), strict=True):
        pixels = workspace.writer.write_run(run, error_rate)
        is_correct.append((pixels.prediction == pixels.labels)[pixels.split == 3])
    workspace.build_report()
    wins, losses = np.sum(is_correct[1] > is_correct[0]), np.sum(is_correct[1] < is_correct[0])
    row = workspace.read_table("significance")["B"]
    assert (row["Pixels: Wins"], row["Pixels: Losses"]) == (str(wins), str(losses))
    assert row["z"] == f"{(wins - losses) / np.sqrt(wins + losses):.2f}"
    assert row["p: Raw"] == f"{2 * stats.binom.cdf(min(wins, losses), wins + losses, 0.5):.3f}"


def test_significance_mcnemar_seeds_disagree_counts_each_verdict(workspace):
    workspace.plan_suite(OUTPUT | {"test": "mcnemar"}, methods=["a", "b"])
    for run, error_rate in zip(workspace.plan.runs, (0.2, 0.2, 0.2, 0, 0, 0.6), strict=True):
        workspace.writer.write_run(run, error_rate)
    workspace.build_report()
    assert (
        workspace.read_table("significance")["B"]["Verdict"] == "better in 2 of 3, worse in 1 of 3"
    )


def test_significance_other_split_is_not_paired(workspace):
    workspace.plan_suite(OUTPUT, methods={"a": {}, "b": {"split.fraction": 0.2}}, seeds=1)
    workspace.build_report()
    assert workspace.read_table("significance")["B"]["Verdict"] == "no shared split"
    assert "B: training on a random 20% of each class" in workspace.read_text("significance.md")


def test_significance_split_drawn_differently_by_earlier_code_is_not_paired(workspace):
    runs = workspace.plan_suite(OUTPUT, methods=["a", "b"]).list_runs("b")
    path, *_ = (workspace.outdate(run) / "pixels.npz" for run in runs)
    pixels = PixelMaps.read(path)
    flipped = {name: array[::-1] for name, array in vars(pixels).items()}
    dataclasses.replace(pixels, **flipped).write(path)
    workspace.build_report()
    assert workspace.read_table("significance")["B"]["Pairs"] == "2"


def test_significance_missing_reference_is_named(workspace):
    workspace.plan_suite(OUTPUT, methods=["a", "b"]).remove_runs(*workspace.list_runs("a"))
    workspace.build_report()
    assert workspace.read_table("significance")["B"]["Verdict"] == "reference not run"


def test_ranks_three_scenes_gives_mean_ranks_and_friedmans_test(workspace):
    for name in ("second", "third"):
        workspace.add_scene(name, create_labels())
    scores = {"a": [90, 80, 70], "b": [85, 80, 60], "control": [50, 60, 65]}
    methods, scenes = [*scores, "c", "location"], ["toy", "second", "third"]
    workspace.plan_suite("ranks", methods=methods, scenes=scenes, seeds=1)
    workspace.remove_runs(workspace.list_runs("c")[0])
    for method, values in scores.items():
        workspace.set_oa(method, values)
    workspace.build_report()
    expected = stats.friedmanchisquare(*scores.values())
    assert {name: row["Mean rank"] for name, row in workspace.read_table("ranks").items()} == {
        **{"A": "1.17", "B": "2.17", "Control": "2.67", "C": "", "Location": ""},
        **{"Friedman χ²": f"{expected.statistic:.2f}", "Friedman p": f"{expected.pvalue:.3f}"},
    }
