"""Random against buffered splits: what each scores, and what each costs in pixels."""

import hashlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hsibench.data.scene import TEST
from hsibench.metrics import Leakage, compute_confusion_matrix, compute_metrics, measure_leakage
from hsibench.report.captions import build_caption
from hsibench.report.context import (
    METRIC_TITLES,
    SPLIT_TITLES,
    OutputContext,
    get_class_names,
    group_by_method,
    join_names,
)
from hsibench.report.table import Column, Row, Section, Table, TableCell
from hsibench.report.tables import cells
from hsibench.runs.plan import BUFFERED
from hsibench.runs.records import PixelMaps
from hsibench.runs.store import RunSeries, StoredRun

# A column's title, and its field of a record's `counts`.
COUNT_FIELDS = {"Train": "train", "Val.": "validation", "Test": "test", "Gap": "unused"}


def build_leakage_table(context: OutputContext) -> Table:
    """Return a row for each method of `context`, with both splits scored on the same pixels."""
    has_pixels = all(run.has_pixels for series in context.series for run in series.runs)
    scorer = _PairScorer(has_pixels)
    context = context.with_series(
        series
        for scene in context.series_by_scene
        for random, buffered in group_by_method(scene)
        for series in scorer.rescore(random, buffered)
    )
    qualifiers = cells.list_qualifiers(context)[:-1]  # both splits share the count of runs

    def build_rows(scene: list[RunSeries]) -> list[Row]:
        sides = scene[::2], scene[1::2]
        scores = (cells.rank_metrics(context, side) for side in sides)
        return [
            [
                TableCell(context.get_label(random)),
                *random_scores,
                *cells.summarize_qualifiers(random, qualifiers),
                *buffered_scores,
                *cells.summarize_qualifiers(buffered, qualifiers),
                cells.subtract_cells(buffered_scores[0], random_scores[0]),
                cells.summarize_count(
                    buffered, (int(np.sum(r.confusion)) for r in buffered.records)
                ),
                replace(
                    cells.count_runs(random.sources, random.group.seed_count),
                    sources=random.sources + buffered.sources,
                ),
            ]
            for random, buffered, random_scores, buffered_scores in zip(
                *sides, *scores, strict=True
            )
        ]

    columns = [cells.METHOD_COLUMN]
    for group in SPLIT_TITLES.values():
        columns += cells.list_metric_columns(context, group)
        columns += [Column(title, group) for title in qualifiers]
    scored_pixels = (
        "Both splits are scored on the same pixels: the buffered test pixels that are also test "
        "pixels of the random run."
        if has_pixels
        else "Each split is scored on its own test pixels, since some runs have no pixels.npz."
    )
    return Table(
        [*columns, Column("Change"), Column("Pixels"), Column(cells.RUNS)],
        cells.build_scene_sections(context, build_rows),
        build_caption(
            context,
            "Accuracy (%) under random and buffered splits",
            f"Change: buffered minus random {METRIC_TITLES[context.config.metrics[0]]}. Pixels: "
            "the mean number scored under the buffered split. A seed counts only if both of its "
            "runs are finished, and test at least two classes in common.",
            cells.describe_ranking(context),
            cells.describe_columns(context),
            remark=f"{scored_pixels} Clustered training pixels also cover less of each class's "
            "variability, so not all of the change is spatial leakage.",
        ),
    )


class _PairScorer:
    """Scores pairs of runs on their common test pixels, or on their own without `has_pixels`."""

    def __init__(self, has_pixels: bool) -> None:
        self._has_pixels = has_pixels
        # Methods share splits, so each split's leakage is measured once.
        self._leakage_cache: dict[tuple[bytes, int | None], Leakage] = {}

    def rescore(self, random: RunSeries, buffered: RunSeries) -> list[RunSeries]:
        pairs = list(filter(None, map(self._rescore_pair, random.pair_by_seed(buffered))))
        return [
            replace(series, runs=tuple(pair[index] for pair in pairs))
            for index, series in enumerate((random, buffered))
        ]

    def _rescore_pair(self, pair: tuple[StoredRun, StoredRun]) -> list[StoredRun]:
        if not self._has_pixels:
            return list(pair)
        maps = [run.read_pixels() for run in pair]
        mask = (maps[0].split == TEST) & (maps[1].split == TEST)
        if len(np.unique(maps[0].labels[mask])) < 2:
            return []
        return [
            self._rescore_run(run, pixels, mask) for run, pixels in zip(pair, maps, strict=True)
        ]

    def _rescore_run(self, run: StoredRun, pixels: PixelMaps, mask: NDArray[np.bool_]) -> StoredRun:
        record = run.record
        patch = record.spec.patch if record.spec.input == "patch" else None
        content = (record.scene.digest.encode(), pixels.split.tobytes(), mask.tobytes())
        key = hashlib.sha256(b"".join(content)).digest(), patch
        if key not in self._leakage_cache:
            self._leakage_cache[key] = measure_leakage(pixels.labels, pixels.split, patch, mask)
        confusion = compute_confusion_matrix(
            pixels.labels[mask], pixels.prediction[mask], record.scene.class_ids
        )
        update = {
            "confusion": confusion.tolist(),
            "metrics": compute_metrics(confusion),
            "leakage": self._leakage_cache[key],
        }
        return replace(run, record=record.model_copy(update=update))


def build_split_counts_table(context: OutputContext) -> Table:
    """Return a row for each class of `context`, with its pixels under each split."""
    context = context.keep_one_series_per_split()
    random, buffered = context.series
    count_columns = [(random, title) for title in COUNT_FIELDS if title != "Gap"]
    count_columns += [(buffered, title) for title in COUNT_FIELDS]

    def count_pixels(classes: slice) -> Row:
        return [
            cells.summarize_count(
                series,
                (sum(getattr(r.counts, COUNT_FIELDS[title])[classes]) for r in series.records),
            )
            for series, title in count_columns
        ]

    class_rows, lost_names = [], []
    names = get_class_names(context.series).values()
    for index, (name, label) in enumerate(zip(names, cells.list_class_cells(context), strict=True)):
        lost_count = sum(not record.counts.test[index] for record in buffered.records)
        text = f"{lost_count}/{len(buffered.runs)}" if lost_count else "0"
        lost = TableCell(text, sources=buffered.sources) if buffered.runs else TableCell()
        class_rows.append([label, *count_pixels(slice(index, index + 1)), lost])
        lost_names += [name] if lost_count else []
    mean_lost = cells.summarize_count(buffered, (r.counts.test.count(0) for r in buffered.records))
    run_counts = (cells.count_runs(s.sources, s.group.seed_count) for s, _ in count_columns)
    footer_rows = [
        [TableCell("Total"), *count_pixels(slice(None)), replace(mean_lost, digits=1)],
        [TableCell(cells.RUNS), *run_counts, TableCell("")],
    ]
    return Table(
        [
            cells.CLASS_COLUMN,
            *(Column(title, SPLIT_TITLES[series.variant]) for series, title in count_columns),
            Column("Lost", SPLIT_TITLES[BUFFERED]),
        ],
        [Section(rows) for rows in (class_rows, footer_rows) if rows],
        build_caption(
            context,
            "Pixels of each class under random and buffered splits",
            "Gap: labelled pixels too near a training pixel to be used. Lost: the runs in which a "
            "class has no test pixel; in the total, the mean number of such classes.",
            f"Classes lost in some run: {join_names(lost_names)}." if lost_names else "",
            aggregation="Mean",
        ),
    )
