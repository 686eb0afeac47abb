"""Size, arithmetic and time beside accuracy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hsibench.report.captions import build_caption
from hsibench.report.context import (
    NOT_RUN,
    OutputContext,
    deduplicate,
    format_count,
    group_by,
    join_names,
    join_titles,
)
from hsibench.report.table import Column, Row, Table, TableCell
from hsibench.report.tables import cells
from hsibench.runs.records import ProfileRecord
from hsibench.runs.store import RunSeries, StoredProfile


@dataclass(frozen=True)
class CostMeasure:
    """A cost's `column` in tables, its `axis_label` in figures, and its value in a profile."""

    column: Column
    axis_label: str
    get_value: Callable[[ProfileRecord], float | None]


COSTS = {
    "params": CostMeasure(
        Column("Params (k)"), "Parameters (k)", lambda p: p.params and p.params / 1e3
    ),
    "macs": CostMeasure(
        Column("MACs (M)"), "MACs per pixel (M)", lambda p: p.macs and p.macs / 1e6
    ),
    "train_time": CostMeasure(
        Column("Train", "Time (s)"), "Training time (s)", lambda p: p.seconds.train
    ),
    "test_time": CostMeasure(Column("Test", "Time (s)"), "Test time (s)", lambda p: p.seconds.test),
}
MACS_NOTE = (
    "MACs: multiply-adds for one classified pixel, which is one patch, or a whole-scene pass "
    "divided by its pixels; FLOPs are twice that. A selective scan counts 9·B·L·D·N (batch, "
    "length, channels, state)."
)


def build_cost_table(context: OutputContext) -> Table:
    """Return a row for each method of `context`."""
    qualifiers = cells.list_qualifiers(context)

    def build_rows(scene: list[RunSeries]) -> list[Row]:
        columns = [_build_column(scene, cost) for cost in COSTS]
        return [
            [
                TableCell(context.get_label(series)),
                *costs,
                *scores,
                *cells.summarize_qualifiers(series, qualifiers),
            ]
            for series, scores, *costs in zip(
                scene, cells.rank_metrics(context, scene), *columns, strict=True
            )
        ]

    return Table(
        [
            cells.METHOD_COLUMN,
            *(cost.column for cost in COSTS.values()),
            *cells.list_metric_columns(context, "Accuracy (%)"),
            *map(Column, qualifiers),
        ],
        cells.build_scene_sections(context, build_rows),
        build_caption(
            context,
            "Cost and accuracy",
            *describe_macs(context),
            cells.describe_ranking(context),
            "Times are ranked on the machine of most methods only.",
            cells.describe_columns(context),
            remark=" ".join(describe_profiles(context)),
        ),
    )


def list_profiles(series: RunSeries) -> list[StoredProfile]:
    """Return the profile of each selected run of `series`; none if one is missing."""
    if len({profile and profile.source for profile in series.profiles}) == 1:
        profiles = [series.profiles[0]]
    else:
        profiles = [series.profiles[series.get_grid_index(run)] for run in series.runs]
    return list(filter(None, profiles)) if all(profiles) else []


def summarize_cost(series: RunSeries, cost: str) -> TableCell:
    """Return the mean `cost`, a key of `COSTS`, of the selected runs of `series`."""
    if not (profiles := list_profiles(series)):
        return TableCell(NOT_RUN)
    values = (COSTS[cost].get_value(profile.record) for profile in profiles)
    sources = tuple(deduplicate(profile.source for profile in profiles))
    return replace(TableCell.from_samples(values, sources), sd=None)


def describe_profiles(context: OutputContext) -> Iterator[str]:
    """Yield sentences on where the profiles of `context` were measured, and which are missing."""
    profiles = [(series, p.record) for series in context.series for p in list_profiles(series)]
    by_machine = group_by(
        profiles,
        lambda pair: f"{_describe_machine(pair[1])}, {pair[1].environment.precision}",
    )
    if by_machine:
        parts = [
            f"{name} ({join_titles(s for s, _ in group)})" for name, group in by_machine.items()
        ]
        machines = "; ".join(parts if len(parts) > 1 else by_machine)
        yield f"Times are projected from timed batches on {machines}."
    if any(len({p and p.source for p in series.profiles}) > 1 for series in context.series):
        yield "Costs are means over the selected grid points."
    if missing_count := sum(not all(series.profiles) for series in context.series):
        yield f"Incomplete: {format_count(missing_count, 'profile')} missing."


def describe_macs(context: OutputContext) -> list[str]:
    """Return the notes on what the MACs of `context` count."""
    omissions = deduplicate(
        f"The MACs of {series.method.title} leave out {join_names(profile.record.uncounted)}."
        for series in context.series
        for profile in list_profiles(series)
        if profile.record.uncounted
    )
    return [MACS_NOTE, *omissions]


def _build_column(scene: Sequence[RunSeries], cost: str) -> Row:
    column = [summarize_cost(series, cost) for series in scene]
    # Enough decimals for two significant digits of the cheapest network.
    values = [
        c.value for one, c in zip(scene, column, strict=True) if c.value and not one.is_control
    ]
    digits = min(max(1 - math.floor(math.log10(min(values, default=1))), 1), 4)
    for cell in column:
        cell.digits = digits
        if cell.value and not cell.rounded_value:
            cell.digits = min(-math.floor(math.log10(cell.value)), 6)
    pairs = list(zip(scene, column, strict=True))
    if cost.endswith("_time"):  # only times from one machine, that of most methods, are ranked
        by_machine = group_by(
            (pair for pair in pairs if list_profiles(pair[0])),
            lambda pair: frozenset(_describe_machine(p.record) for p in list_profiles(pair[0])),
        )
        pairs = max(by_machine.values(), key=len, default=[])
    cells.rank_cells(
        [series for series, _ in pairs], (cell for _, cell in pairs), lowest_first=True
    )
    return column


def _describe_machine(profile: ProfileRecord) -> str:
    return f"{profile.environment.hardware}, {format_count(profile.environment.threads, 'thread')}"
