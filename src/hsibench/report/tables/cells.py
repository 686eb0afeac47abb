"""The cells, columns and notes that several kinds of table share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from hsibench.data.scene import TEST
from hsibench.report.context import (
    METRIC_TITLES,
    NOT_RUN,
    OutputContext,
    deduplicate,
    get_class_names,
    group_by,
    is_location,
)
from hsibench.report.table import DASH, Column, Row, Section, TableCell, mark_best
from hsibench.runs.store import RunSeries

METHOD_COLUMN = Column("Method", is_text=True)
VARIANT_COLUMN = Column("Variant", is_text=True)
CLASS_COLUMN = Column("Class", is_text=True)

LOCATION, OVERLAP, CLASSES, RUNS = "Loc.", "Ovl.", "Classes", "Runs"
ROW_TITLES = {LOCATION: "Location only", OVERLAP: "Overlap", CLASSES: "Classes tested", RUNS: RUNS}
WINDOW_VOTE_NOTE = (
    "OA after each window's logits are added to every pixel that it covers, on the runs whose "
    "weights were kept"
)


def summarize_metric(series: RunSeries, metric: str) -> TableCell:
    """Return the mean and sd of `metric` over the runs of `series`."""
    if not series.runs:
        return TableCell(NOT_RUN)
    scores = (getattr(record.metrics, metric) for record in series.records)
    path = (series.scene.name, series.method.name, series.variant, metric)
    cell = TableCell.from_samples(scores, series.sources)
    return replace(cell, metric_path=tuple(filter(None, path)))


def summarize_class(series: RunSeries, index: int) -> TableCell:
    """Return the accuracy of the class at `index`, over the runs of `series` that test it."""
    scores = (record.metrics.per_class[index] for record in series.records)
    return TableCell.from_samples(scores, series.sources)


def summarize_window_vote(series: RunSeries) -> Row:
    """Return the OA of the window vote, and the number of runs of `series` that have one."""
    if series.spec.input != "patch":
        return [TableCell(), TableCell()]
    scores = {}
    for run in series.runs:
        if run.has_pixels and (analysis := run.read_analysis()):
            pixels = run.read_pixels()
            is_correct = (analysis.vote == pixels.labels)[pixels.split == TEST]
            scores[run.source] = 100 * float(np.mean(is_correct))
    if not scores:
        return [TableCell(NOT_RUN), TableCell()]
    oa = TableCell.from_samples(scores.values(), tuple(scores))
    return [oa, TableCell(str(len(scores)), sources=oa.sources)]


def summarize_count(series: RunSeries, counts: Iterable[int]) -> TableCell:
    """Return the mean of `counts`, rounded to an integer unless that would show none."""
    cell = TableCell.from_samples(counts, series.sources)
    return replace(cell, sd=None, digits=1 if 0 < (cell.value or 0) < 1 else 0)


def count_runs(sources: Sequence[str], planned_count: int) -> TableCell:
    """Return the number of `sources`, over `planned_count` if some are missing."""
    text = (
        str(planned_count) if len(sources) == planned_count else f"{len(sources)}/{planned_count}"
    )
    return TableCell(text, sources=tuple(sources))


def subtract_cells(minuend: TableCell, subtrahend: TableCell) -> TableCell:
    """Return `minuend` less `subtrahend` as printed, so that a reader's subtraction agrees."""
    if minuend.rounded_value is None or subtrahend.rounded_value is None:
        return TableCell()
    value = minuend.rounded_value - subtrahend.rounded_value
    return TableCell(value=value, is_signed=True, sources=minuend.sources + subtrahend.sources)


def list_qualifiers(context: OutputContext) -> list[str]:
    """Return the titles of the figures that stand beside every score in `context`."""
    return [
        *([LOCATION, OVERLAP] if context.config.leakage else []),
        *([CLASSES] if context.has_untested_classes else []),
        RUNS,
    ]


def list_qualifier_columns(context: OutputContext, group: str = "") -> list[Column]:
    """Return the columns of `list_qualifiers`, under the heading `group`."""
    return [Column(title, group) for title in list_qualifiers(context)]


def summarize_qualifiers(series: RunSeries, titles: Iterable[str]) -> Row:
    """Return the cell of `series` for each of `titles`, which come from `list_qualifiers`."""
    records, sources = series.records, series.sources
    location = TableCell.from_samples((r.leakage.location_oa for r in records), sources)
    overlap = TableCell.from_samples((r.leakage.overlap for r in records), sources)
    cells = {
        LOCATION: replace(location, sd=None),
        OVERLAP: replace(overlap, sd=None, digits=1),
        CLASSES: _count_tested_classes(series),
        RUNS: count_runs(sources, series.group.seed_count),
    }
    return [cells[title] for title in titles]


def _count_tested_classes(series: RunSeries) -> TableCell:
    scores = [record.metrics.per_class for record in series.records]
    if not scores:
        return TableCell()
    counts = [len(per_class) - per_class.count(None) for per_class in scores]
    extent = DASH.join(map(str, deduplicate([min(counts), max(counts)])))
    return TableCell(f"{extent} of {len(scores[0])}", sources=series.sources)


def list_metric_columns(context: OutputContext, group: str = "") -> list[Column]:
    """Return a column for each metric of `context`, under the heading `group`."""
    return [Column(METRIC_TITLES[metric], group) for metric in context.config.metrics]


def rank_cells(
    series: Sequence[RunSeries], cells: Iterable[TableCell], lowest_first: bool = False
) -> Row:
    """Mark the best of `cells`, one for each of `series`, among those under equal conditions.

    Those are the series with one split and, where several methods compete, one variant.
    """
    row = list(cells)
    pairs = [(one, cell) for one, cell in zip(series, row, strict=True) if not is_location(one)]
    compares_methods = len({one.method.name for one, _ in pairs}) > 1

    def get_conditions(pair: tuple[RunSeries, TableCell]) -> Hashable:
        return pair[0].spec.split, pair[0].variant if compares_methods else None

    for group in group_by(pairs, get_conditions).values():
        mark_best((cell for _, cell in group), lowest_first)
    return row


def rank_metrics(context: OutputContext, series: Sequence[RunSeries]) -> list[Row]:
    """Return a row of scores for each of `series`, with each metric ranked down its column."""
    columns = [
        rank_cells(series, (summarize_metric(one, metric) for one in series))
        for metric in context.config.metrics
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def build_scene_sections(
    context: OutputContext, build_rows: Callable[[list[RunSeries]], list[Row]]
) -> list[Section]:
    """Return a section of `build_rows` for each scene, titled if `context` has several."""
    scenes = context.series_by_scene
    return [Section(build_rows(s), s[0].scene.title if len(scenes) > 1 else "") for s in scenes]


def list_class_cells(context: OutputContext) -> list[TableCell]:
    """Return the id and name of each class of the one scene of `context`."""
    return [TableCell(f"{id_}. {name}") for id_, name in get_class_names(context.series).items()]


def describe_ranking(context: OutputContext) -> str:
    """Return the note that explains `rank_cells` for `context`."""
    text = "Best in bold, second underlined"
    method_count = len({one.method.name for one in context.series if not is_location(one)})
    if method_count > 1 and context.config.variants:
        text += ", among the methods of one variant and split"
    elif any(len({one.spec.split for one in scene}) > 1 for scene in context.series_by_scene):
        text += ", among results with the same split"
    unranked = next(filter(is_location, context.series), None)
    return f"{text}; {unranked.method.title} is not ranked." if unranked else f"{text}."


def describe_columns(context: OutputContext, is_abbreviated: bool = True) -> str:
    """Return the note on the metrics and leakage figures of `context`."""
    sentences = []
    if macro := [METRIC_TITLES[m] for m in ("f1", "miou") if m in context.config.metrics]:
        sentences.append(f"{' and '.join(macro)}: macro average over the classes.")
    if context.config.leakage:
        location, overlap = (
            f"{title} ({ROW_TITLES[title].lower()})" if is_abbreviated else ROW_TITLES[title]
            for title in (LOCATION, OVERLAP)
        )
        sentences += [
            f"{location}: OA of copying the nearest training pixel's label, with no spectrum.",
            f"{overlap}: % of test patches that share a pixel with a training patch.",
        ]
    return " ".join(sentences)
