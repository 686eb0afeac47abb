"""From a plan and a directory of records to every table, figure and document."""

import json
import logging
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hsibench.report import latex, text
from hsibench.report.captions import describe_marks
from hsibench.report.context import OutputContext, deduplicate, format_count
from hsibench.report.directory import (
    CAPTIONS,
    LATEX_LOG,
    METRICS,
    MISSING_JOBS,
    PAGE,
    PDF,
    check_report_directory,
    list_output_files,
    write_report_directory,
)
from hsibench.report.figures.canvas import render_figure
from hsibench.report.missing import find_missing_jobs
from hsibench.report.table import Table
from hsibench.report.tables.accuracy import build_overview_table
from hsibench.report.tables.cells import LOCATION
from hsibench.runs.plan import SuitePlan
from hsibench.runs.store import RunStore, hash_settings

TERMINAL_NOTE = (
    "Accuracy in %. Loc.: OA from location alone. Ovl.: % of test patches that overlap training."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """What a command prints once the files are written.

    Attributes:
        main_table: Plain text for the terminal; empty if the suite has no table.
        missing: The number of planned runs without a usable record.
        pdf: None without pdflatex and IEEEtran, or if LaTeX failed, which is logged as a warning.
    """

    main_table: str
    missing: int
    pdf: Path | None


def build_report(plan: SuitePlan, store: RunStore, directory: Path) -> Report:
    """Write the tables, figures, page, PDF and metrics of `plan` from `store` to `directory`."""
    check_report_directory(plan, directory)
    methods = deduplicate(group.method.name for group in plan.groups)
    contexts = {output.name: OutputContext.load(output, store, methods) for output in plan.outputs}
    files: dict[str, str | bytes] = {}
    tables, latex_tables, figures = {}, [], {}
    for name, context in contexts.items():
        contents: Sequence[str | bytes]
        if context.plan.kind.is_table:
            table = tables[name] = get_builder(context)(context)
            latex_tables.append(latex.render_table(table, name))
            renderers = text.render_markdown, text.render_csv, text.render_sources_csv
            contents = [latex_tables[-1], *(render(table) for render in renderers)]
        else:
            figure = figures[name] = render_figure(get_builder(context), context)
            contents = [figure.pdf, figure.png]
        files |= zip(list_output_files(context.plan), contents, strict=True)

    # By settings, not by id: a run on a custom scene has none while the scene's files are absent.
    run_count = len({hash_settings(run.spec) for group in plan.groups for run in group.runs})
    missing_jobs = list(find_missing_jobs(list(contexts.values()), plan.selection))
    missing_count = sum(jobs.run_count for jobs in missing_jobs)
    summary = (
        f"Suite {plan.name}: {run_count - missing_count:,} of {format_count(run_count, 'run')}."
    )

    main_names = [name for name in tables if contexts[name].config.kind == "per_class"]
    main_names = main_names or list(tables)[:1]
    files[METRICS] = _format_metrics({name: tables[name] for name in main_names})
    captions = {name: asdict(one.caption) for name, one in (*tables.items(), *figures.items())}
    files[CAPTIONS] = json.dumps(captions, indent=1, ensure_ascii=False) + "\n"
    files[PAGE] = text.render_html(
        title=plan.title,
        summary=summary,
        contexts=contexts,
        tables=tables,
        figures=figures,
        missing_jobs=missing_jobs,
    )
    if missing_jobs:
        files[MISSING_JOBS] = text.render_missing_jobs(missing_jobs)
    if latex.has_latex():
        try:
            files[PDF] = latex.compile_pdf(plan.title, summary, latex_tables, [*figures.values()])
        except latex.LatexError as error:
            files[LATEX_LOG] = str(error)
            log_path = directory / LATEX_LOG
            logger.warning("No %s: LaTeX failed (%s). See %s.", PDF, error.cause, log_path)
    write_report_directory(directory, files)
    main_table = _format_main_table([contexts[name] for name in main_names], tables)
    return Report(main_table, missing_count, directory / PDF if PDF in files else None)


def get_builder(context: OutputContext) -> Callable[[OutputContext], Any]:
    """Return the function that `OUTPUT_KINDS` names for the output of `context`."""
    return pkgutil.resolve_name(f"{__package__}.{context.plan.kind.builder}")


def _format_main_table(contexts: Sequence[OutputContext], tables: Mapping[str, Table]) -> str:
    """Return the first of `contexts`, with all of its scenes, as text for the terminal."""
    if not contexts:
        return ""
    context = contexts[0]
    table = tables[context.plan.name]
    if context.config.kind == "per_class":
        scenes = (one for one in contexts if one.config is context.config)
        context = context.with_series(series for one in scenes for series in one.series)
        table = build_overview_table(context)
    notes = [
        TERMINAL_NOTE if any(column.title == LOCATION for column in table.columns) else "",
        *(
            describe_marks(context)
            if context.plan.kind.shows_methods and context.config.notes
            else ()
        ),
        context.plan.note,
    ]
    return text.render_terminal(table, notes)


def _format_metrics(tables: Mapping[str, Table]) -> str:
    """Return the mean scores by table, scene, method and variant, for `dvc metrics`."""
    metrics: dict[str, Any] = {}
    for name, table in tables.items():
        for cell in (cell for _, row in table.rows for cell in row if cell.metric_path):
            *keys, metric = name, *cell.metric_path
            node = metrics
            for key in keys:
                node = node.setdefault(key, {})
            node[metric] = cell.rounded_value
    return json.dumps(metrics, indent=1) + "\n"
