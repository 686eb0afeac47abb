"""Accuracy by class, by variant and by grid point."""

from collections.abc import Iterator

from hsibench.config.resolve import flatten_settings
from hsibench.config.suite import LR_FACTOR
from hsibench.report.captions import build_caption
from hsibench.report.context import METRIC_TITLES, OutputContext, group_by, group_by_method
from hsibench.report.settings import format_value
from hsibench.report.table import DASH, Caption, Column, Row, Section, Table, TableCell
from hsibench.report.tables import cells
from hsibench.runs.store import RunSeries


def build_per_class_table(context: OutputContext) -> Table:
    """Return a row for each class of `context`, and a column for each method."""
    methods = context.series
    fullest = max(methods, key=lambda series: len(series.runs))
    counts = [record.counts for record in fullest.records]

    def count_pixels(classes: slice) -> Row:
        return [
            cells.summarize_count(fullest, (sum(one.train[classes]) for one in counts)),
            cells.summarize_count(fullest, (sum(one.test[classes]) for one in counts)),
        ]

    def build_footer(title: str, row: Row) -> Row:
        return [TableCell(title), TableCell(""), TableCell(""), *row]

    class_rows = [
        [
            label,
            *count_pixels(slice(index, index + 1)),
            *cells.rank_cells(methods, (cells.summarize_class(one, index) for one in methods)),
        ]
        for index, label in enumerate(cells.list_class_cells(context))
    ]
    metric_rows = [
        build_footer(METRIC_TITLES[metric], row)
        for metric, *row in zip(
            context.config.metrics, *cells.rank_metrics(context, methods), strict=True
        )
    ]
    metric_rows[0][1:3] = count_pixels(slice(None))
    qualifier_rows = [
        build_footer(
            cells.ROW_TITLES[title], [cells.summarize_qualifiers(s, [title])[0] for s in methods]
        )
        for title in cells.list_qualifiers(context)
    ]
    has_one_split = len({series.spec.split for series in methods}) == 1
    return Table(
        [
            cells.CLASS_COLUMN,
            Column("Train", "Pixels"),
            Column("Test", "Pixels"),
            *(Column(context.get_label(one), one.method.config.family) for one in methods),
        ],
        [Section(rows) for rows in (class_rows, metric_rows, qualifier_rows) if rows],
        build_caption(
            context,
            "Accuracy (%) of each class",
            cells.describe_ranking(context),
            cells.describe_columns(context, is_abbreviated=False),
            "" if has_one_split else f"Pixel counts are those of {fullest.method.title}.",
            "Pixel counts are means over the runs." if any(c != counts[0] for c in counts) else "",
            "A class's accuracy is the mean over the runs that test it; a dash means none does."
            if context.has_untested_classes
            else "",
        ),
    )


def build_overview_table(context: OutputContext) -> Table:
    """Return the scores of the per-class tables of `context`, with a row for each method."""
    qualifiers = cells.list_qualifiers(context)

    def build_rows(scene: list[RunSeries]) -> list[Row]:
        return [
            [TableCell(context.get_label(one)), *row, *cells.summarize_qualifiers(one, qualifiers)]
            for one, row in zip(scene, cells.rank_metrics(context, scene), strict=True)
        ]

    return Table(
        [cells.METHOD_COLUMN, *cells.list_metric_columns(context), *map(Column, qualifiers)],
        [Section(build_rows(scene), scene[0].scene.title) for scene in context.series_by_scene],
        Caption(""),
    )


def build_ablation_table(context: OutputContext) -> Table:
    """Return a row for each variant and method of `context`, and a column group for each scene."""
    first_scene, with_vote = context.series_by_scene[0], context.config.window_vote
    method_title = first_scene[0].method.title
    has_several_methods = len(group_by_method(first_scene)) > 1
    # A single method needs no column, unless its title carries a mark.
    shows_method = any(context.get_label(series) != method_title for series in first_scene)
    shows_method |= has_several_methods
    columns = [*([cells.METHOD_COLUMN] if shows_method else []), cells.VARIANT_COLUMN]
    header_column_count = len(columns)
    rows = [
        [TableCell(context.get_label(series)), TableCell(series.variant)][-header_column_count:]
        for series in first_scene
    ]
    qualifiers = cells.list_qualifiers(context)
    for scene in context.series_by_scene:
        title = scene[0].scene.title
        columns += cells.list_metric_columns(context, title)
        columns += [Column("Vote", title), Column("Vote runs", title)] if with_vote else []
        columns += cells.list_qualifier_columns(context, title)
        for row, series, scores in zip(
            rows, scene, cells.rank_metrics(context, scene), strict=True
        ):
            vote = cells.summarize_window_vote(series) if with_vote else []
            row.extend([*scores, *vote, *cells.summarize_qualifiers(series, qualifiers)])
    # A section holds the rows that are ranked together.
    sections = group_by(rows, lambda row: row[1].text if has_several_methods else None).values()
    is_method_named = shows_method or method_title in (context.config.title or "")
    return Table(
        columns,
        list(map(Section, sections)),
        build_caption(
            context,
            "Accuracy (%)" if is_method_named else f"Accuracy (%) of {method_title}",
            cells.describe_ranking(context),
            f"Vote: the {cells.WINDOW_VOTE_NOTE}." if with_vote else "",
            cells.describe_columns(context),
        ),
        header_column_count,
    )


def build_tuning_table(context: OutputContext) -> Table:
    """Return a row for each grid point of `context`. It shows no score of any test pixel."""
    has_variants = any(series.variant for series in context.series)

    def build_rows(series: RunSeries) -> Iterator[Row]:
        keys = ["lr" if key == LR_FACTOR else key for key in series.group.search]
        for index, finished in enumerate(series.candidates):
            settings = flatten_settings(series.group.grid[index][0].spec.model_dump())
            point = ", ".join(f"{key} {format_value(settings[key])}" for key in keys)
            sources = tuple(run.source for run in finished.values())
            scores = (run.record.fit.validation_oa for run in finished.values())
            selected = [run for run in series.runs if run.source in sources] if keys else []
            seeds = ", ".join(str(run.record.spec.seed) for run in selected)
            yield [
                TableCell(context.get_label(series)),
                *([TableCell(series.variant)] if has_variants else []),
                TableCell(point or "not tuned"),
                cells.count_runs(sources, series.group.seed_count),
                TableCell.from_samples(scores, sources),
                TableCell(seeds or DASH, sources=tuple(run.source for run in selected)),
            ]

    header_columns = [
        cells.METHOD_COLUMN,
        *([cells.VARIANT_COLUMN] if has_variants else []),
        Column("Grid point", is_text=True),
    ]
    return Table(
        [
            *header_columns,
            Column(cells.RUNS),
            Column("Validation OA"),
            Column("Selected for seeds", is_text=True),
        ],
        cells.build_scene_sections(
            context, lambda scene: [row for series in scene for row in build_rows(series)]
        ),
        build_caption(
            context,
            "Validation OA (%) of each grid point",
            "A seed counts once its whole grid is finished. Of equal scores, the first is "
            "selected. Selection is not pooled over seeds, since one seed's validation pixels are "
            "another's test pixels.",
        ),
        len(header_columns),
    )
