"""Statistical tests: paired comparisons with one method, and ranks across scenes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from hsibench.data.scene import TEST
from hsibench.report.captions import build_caption
from hsibench.report.context import (
    METRIC_TITLES,
    NOT_RUN,
    OutputContext,
    format_percent,
    group_by_method,
    is_location,
)
from hsibench.report.table import Column, Row, Section, Table, TableCell, mark_best
from hsibench.report.tables import cells
from hsibench.runs.store import RunSeries, StoredRun

ALPHA = 0.05
MIN_T_TEST_PAIRS = 5  # with fewer, a verdict rests on the assumption of normality alone

INTERVAL = f"{format_percent(1 - ALPHA)} interval"
STATISTIC_COLUMNS = {
    "t": [Column("From", INTERVAL), Column("To", INTERVAL)],
    "wilcoxon": [Column("W")],
    "mcnemar": [
        Column("Wins", "Pixels"),
        Column("Losses", "Pixels"),
        Column("z"),
    ],
}
TEST_NAMES = {
    "t": "the paired t-test over seeds",
    "wilcoxon": "Wilcoxon's signed-rank test over seeds",
    "mcnemar": "McNemar's exact test on each seed's test pixels",
}
TEST_NOTES = {
    "t": "The intervals are not adjusted.",
    "wilcoxon": "W: the smaller sum of signed ranks.",
    "mcnemar": "Wins: pixels that only the method classifies correctly. Losses: only the "
    "reference. These and z are means over the seeds, and p is the largest. The test "
    "compares two trained models, and treats neighbouring pixels as independent, which overstates "
    "significance.",
}

Pairs = list[tuple[StoredRun, StoredRun]]


@dataclass(frozen=True)
class Comparison:
    """A test of one method against the reference.

    Attributes:
        statistics: A cell for each of the test's `STATISTIC_COLUMNS`.
        outcomes: (difference, two-sided p-value) of each hypothesis. McNemar's test has one for
            each seed, and the others have one under the key None.
    """

    statistics: Row
    outcomes: Mapping[int | None, tuple[float, float]]


def compare_over_seeds(differences: Sequence[float], test: str) -> Comparison | None:
    """Test whether paired `differences` center on 0; return None if they do not vary enough.

    Given the scene, seeds are independent draws of the split and the initialization.

    Args:
        differences: One for each seed.
        test: "t" or "wilcoxon".
    """
    rounded = np.round(differences, 9)  # so that equal differences tie
    if test == "t":
        if not np.ptp(rounded):
            return None
        result = stats.ttest_1samp(differences, 0)
        interval = result.confidence_interval(1 - ALPHA)
        statistics = [TableCell(value=float(end), is_signed=True) for end in interval]
        return Comparison(statistics, {None: (float(rounded.mean()), float(result.pvalue))})
    if not (nonzero := rounded[rounded != 0]).size:
        return None
    result = stats.wilcoxon(nonzero)
    direction = float(np.sign(nonzero) @ stats.rankdata(np.abs(nonzero)))
    statistic = TableCell(value=float(result.statistic), digits=1)
    return Comparison([statistic], {None: (direction, float(result.pvalue))})


def adjust_p_values_holm(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` after Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[order.argsort()].tolist()


def build_significance_table(context: OutputContext) -> Table:
    """Return a row for each method of `context`, with its difference from `against`."""
    config, qualifiers = context.config, cells.list_qualifiers(context)
    metric, test = config.metrics[0], config.test
    test_columns = [
        Column("Pairs"),
        Column("Diff."),
        *STATISTIC_COLUMNS[test],
        Column("Raw", "p"),
        Column("Holm", "p"),
    ]
    pair_counts: list[int] = []
    min_pairs = _get_min_pairs(test, len(context.series_by_scene[0]) - 1)

    def build_rows(scene: list[RunSeries]) -> list[Row]:
        reference = next(series for series in scene if series.method.name == config.against)
        pairs = {one: _pair_runs(one, reference) for one in scene if one is not reference}
        pair_counts.extend(map(len, pairs.values()))
        comparisons = {
            series: comparison
            for series in pairs
            if pairs[series] and (comparison := _compare(pairs[series], metric, test))
        }
        adjusted = _adjust_comparisons(comparisons)
        rows = []
        for series in (reference, *pairs):
            results = [TableCell() for _ in test_columns]
            if series is reference:
                verdict = "reference"
            else:
                results[0] = TableCell(str(len(pairs[series])))
                verdict = _explain_untested(series, reference, pairs[series], test, min_pairs)
            if series_pairs := pairs.get(series):
                difference = float(np.mean(_subtract_scores(series_pairs, metric)))
                results[1] = TableCell(value=difference, is_signed=True)
            if series in comparisons:
                raw, holm = comparisons[series].outcomes.values(), adjusted[series]
                p_cells = [_format_p(max(p for _, p in outcomes)) for outcomes in (raw, holm)]
                results[2:] = [*comparisons[series].statistics, *p_cells]
                if len(pairs[series]) >= min_pairs:
                    verdict = _get_verdict(holm)
            sources = tuple(run.source for pair in series_pairs or () for run in pair)
            rows.append(
                [
                    TableCell(context.get_label(series)),
                    cells.summarize_metric(series, metric),
                    *cells.summarize_qualifiers(series, qualifiers),
                    *(replace(cell, sources=sources) for cell in [*results, TableCell(verdict)]),
                ]
            )
        return rows

    sections = cells.build_scene_sections(context, build_rows)
    reference_title = next(
        s.method.title for s in context.series if s.method.name == config.against
    )
    remark = f"Tested by {TEST_NAMES[test]}."
    if min(pair_counts) < min_pairs and min_pairs > 1:
        remark += f" A verdict takes at least {min_pairs} paired seeds."
    has_fixed_split = any(series.spec.split.kind == "fixed" for series in context.series)
    return Table(
        [
            cells.METHOD_COLUMN,
            Column(METRIC_TITLES[metric]),
            *map(Column, qualifiers),
            *test_columns,
            Column("Verdict", is_text=True),
        ],
        sections,
        build_caption(
            context,
            f"{METRIC_TITLES[metric]} (%) difference from {reference_title}",
            "Runs are paired by seed, where their splits are identical. Holm: p adjusted over a "
            f"scene's comparisons, and judged at {ALPHA}. {TEST_NOTES[test]}",
            "Under a fixed split, verdicts hold for that split alone." if has_fixed_split else "",
            cells.describe_columns(context),
            remark=remark,
        ),
    )


def build_ranks_table(context: OutputContext) -> Table:
    """Return each method's rank on each scene of `context`, their means, and Friedman's test."""
    metric, scenes = context.config.metrics[0], context.series_by_scene
    methods, qualifiers = group_by_method(context.series), cells.list_qualifiers(context)
    splits = [Counter(one.spec.split for one in scene).most_common(1)[0][0] for scene in scenes]
    scores = [[cells.summarize_metric(series, metric) for series in method] for method in methods]
    ranked_indices = [
        index
        for index, method in enumerate(methods)
        if not is_location(method[0])
        and all(one.runs and one.spec.split == s for one, s in zip(method, splits, strict=True))
    ]
    means = np.array([[cell.rounded_value for cell in scores[i]] for i in ranked_indices], float)
    ranks = stats.rankdata(-means.reshape(-1, len(scenes)), axis=0)
    ranks_by_index = dict(zip(ranked_indices, ranks, strict=True))

    rows = []
    for index, method in enumerate(methods):
        label = max(map(context.get_label, method), key=len)
        method_ranks = ranks_by_index.get(index)
        row = [TableCell(label)]
        for scene_index, series in enumerate(method):
            rank = None if method_ranks is None else float(method_ranks[scene_index])
            row += [scores[index][scene_index], TableCell(value=rank, digits=1)]
            row += cells.summarize_qualifiers(series, qualifiers)
        mean_rank = None if method_ranks is None else float(method_ranks.mean())
        sources = tuple(source for series in method for source in series.sources)
        rows.append([*row, TableCell(value=mean_rank, sources=sources)])
    mark_best((row[-1] for row in rows), lowest_first=True)

    columns = [cells.METHOD_COLUMN]
    for scene in scenes:
        title = scene[0].scene.title
        columns += [Column(METRIC_TITLES[metric], title), Column("Rank", title)]
        columns += cells.list_qualifier_columns(context, title)
    sections = [Section(rows)]
    if len(ranks) < 3 or len(scenes) < 2 or not np.ptp(ranks):
        remark = "Friedman's test needs three methods that are not all tied, and two scenes."
    else:
        result = stats.friedmanchisquare(*ranks)
        footer = {
            "Friedman χ²": TableCell(value=float(result.statistic)),
            "Friedman p": _format_p(float(result.pvalue)),
        }
        padding = [TableCell("")] * (len(columns) - 1)
        sections.append(Section([[TableCell(t), *padding, cell] for t, cell in footer.items()]))
        remark = (
            f"Friedman's test covers {len(ranks)} methods and {len(scenes)} scenes, "
            "by the χ² approximation."
        )
    return Table(
        [*columns, Column("Mean rank")],
        sections,
        build_caption(
            context,
            f"Ranks by mean {METRIC_TITLES[metric]} (%)",
            "Rank 1 is the best, and equal printed values share the mean of their ranks. A method "
            "is ranked if it has runs on every scene, under the split of most methods; the "
            "location-only control is not. Best mean rank in bold, second underlined.",
            cells.describe_columns(context),
            remark=remark,
        ),
    )


def _get_min_pairs(test: str, comparison_count: int) -> int:
    if test == "wilcoxon":  # over n pairs, its smallest p is 2 / 2^n before Holm's adjustment
        return math.floor(math.log2(2 * comparison_count / ALPHA)) + 1
    return MIN_T_TEST_PAIRS if test == "t" else 1


def _pair_runs(series: RunSeries, reference: RunSeries) -> Pairs:
    if series.spec.split != reference.spec.split:
        return []
    pairs = series.pair_by_seed(reference)
    # The current code draws one split for a protocol and a seed; earlier code may have another.
    is_current = series.is_current and reference.is_current
    return [pair for pair in pairs if is_current or _have_equal_splits(*pair)]


def _have_equal_splits(first: StoredRun, second: StoredRun) -> bool:
    if first.has_pixels and second.has_pixels:
        return np.array_equal(first.read_pixels().split, second.read_pixels().split)
    # The location-only OA depends on which pixels train, and on nothing else of a run.
    first_values, second_values = (
        (run.record.counts, run.record.leakage.location_oa) for run in (first, second)
    )
    return first_values == second_values


def _subtract_scores(pairs: Pairs, metric: str) -> list[float]:
    return [
        getattr(run.record.metrics, metric) - getattr(reference.record.metrics, metric)
        for run, reference in pairs
    ]


def _compare(pairs: Pairs, metric: str, test: str) -> Comparison | None:
    if test == "mcnemar":
        has_pixels = all(run.has_pixels for pair in pairs for run in pair)
        return _compare_over_pixels(pairs) if has_pixels else None
    return compare_over_seeds(_subtract_scores(pairs, metric), test)


def _compare_over_pixels(pairs: Pairs) -> Comparison:
    """Run McNemar's test for each seed. Seeds share test pixels, so their counts are not pooled."""
    outcomes: dict[int | None, tuple[float, float]] = {}
    statistics = []
    for pair in pairs:
        is_correct, is_reference_correct = (
            (pixels.prediction == pixels.labels)[pixels.split == TEST]
            for pixels in (run.read_pixels() for run in pair)
        )
        wins = int(np.sum(is_correct & ~is_reference_correct))
        losses = int(np.sum(~is_correct & is_reference_correct))
        p_value = float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
        outcomes[pair[0].record.spec.seed] = (wins - losses, p_value)
        statistics.append((wins, losses, (wins - losses) / max(wins + losses, 1) ** 0.5))
    *counts, z = np.mean(statistics, axis=0).tolist()
    row = [
        *(TableCell(value=count, digits=0) for count in counts),
        TableCell(value=z, is_signed=True),
    ]
    return Comparison(row, outcomes)


def _adjust_comparisons(
    comparisons: Mapping[RunSeries, Comparison],
) -> dict[RunSeries, list[tuple[float, float]]]:
    """Return each comparison's outcomes, with each p-value adjusted over the methods."""
    adjusted: dict[RunSeries, list[tuple[float, float]]] = {series: [] for series in comparisons}
    for key in {key for comparison in comparisons.values() for key in comparison.outcomes}:
        outcomes = {s: one.outcomes[key] for s, one in comparisons.items() if key in one.outcomes}
        p_values = adjust_p_values_holm([p_value for _, p_value in outcomes.values()])
        for (series, (difference, _)), p_value in zip(outcomes.items(), p_values, strict=True):
            adjusted[series].append((difference, p_value))
    return adjusted


def _explain_untested(
    series: RunSeries, reference: RunSeries, pairs: Pairs, test: str, min_pairs: int
) -> str:
    """Return the verdict of a comparison that has no usable p-value."""
    if not series.runs:
        return NOT_RUN
    if not reference.runs:
        return f"reference {NOT_RUN}"
    if not pairs:
        return "no shared split"
    if len(pairs) < min_pairs:
        return "too few seeds"
    return "no pixels.npz" if test == "mcnemar" else "no variation"


def _get_verdict(outcomes: Sequence[tuple[float, float]]) -> str:
    counts = Counter(
        "better" if difference > 0 else "worse" for difference, p in outcomes if p < ALPHA
    )
    parts = (
        verdict if count == len(outcomes) else f"{verdict} in {count} of {len(outcomes)}"
        for verdict, count in sorted(counts.items())
    )
    return ", ".join(parts) or "not significant"


def _format_p(p_value: float) -> TableCell:
    return TableCell(value=p_value, digits=3) if p_value >= 0.001 else TableCell("<0.001")
