"""HTML, Markdown, CSV and terminal text. Each renderer escapes the text that users wrote."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from tabulate import tabulate

from hsibench.report.missing import MissingJobs
from hsibench.report.table import DASH, Table, TableCell

TERMINAL_WIDTH = 100
MAX_LABEL_LENGTH = 28
ESSENTIAL_COLUMNS = {"Classes", "Runs", "Holm", "Verdict", "Mean rank"}

TEMPLATES = Environment(
    loader=PackageLoader("hsibench.report"),
    undefined=StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_html(**values: object) -> str:
    """Return templates/report.html, filled with `values`."""
    return TEMPLATES.get_template("report.html").render(values)


def render_markdown(table: Table) -> str:
    """Return the caption of `table`, a pipe table and the notes."""
    rows = []
    for section in table.sections:
        if section.title:
            rows.append([f"*{_escape_markdown(section.title)}*", *[""] * (len(table.columns) - 1)])
        rows += [[_format_markdown_cell(cell) for cell in row] for row in section.rows]
    headers = [_escape_markdown(column.name) for column in table.columns]
    blocks = [
        f"Table: {_escape_markdown(table.caption.text)}",
        _tabulate(table, rows, headers, "pipe"),
        _escape_markdown(" ".join(table.caption.notes)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_missing_jobs(missing_jobs: Iterable[MissingJobs]) -> str:
    """Return `missing_jobs` as Markdown, each command in a code block."""
    blocks = (
        f"{_escape_markdown(jobs.text)}\n\n{textwrap.indent(jobs.command, '    ')}\n"
        for jobs in missing_jobs
    )
    return "\n".join(["# Not run\n", *blocks])


def render_csv(table: Table) -> str:
    """Return the numbers of `table` as printed, with a column for each sd and no dashes."""
    has_scenes = any(section.title for section in table.sections)
    has_sd = [bool(text) for text in table.longest_sd_texts]
    header = ["Scene"] if has_scenes else []
    for column, with_sd in zip(table.columns, has_sd, strict=True):
        header += [column.name, f"{column.name} sd"] if with_sd else [column.name]
    lines = [[_escape_formula(name) for name in header]]
    for section, row in table.rows:
        line = [_escape_formula(section.title)] if has_scenes else []
        for cell, with_sd in zip(row, has_sd, strict=True):
            line += [_format_csv_cell(cell), cell.sd_text] if with_sd else [_format_csv_cell(cell)]
        lines.append(line)
    return _format_csv(lines)


def render_sources_csv(table: Table) -> str:
    """Return a CSV line for each run behind each cell of `table`."""
    lines = [["row", "column", "run"]]
    for section, row in table.rows:
        headers = (cell.text for cell in row[: table.header_column_count])
        row_name = ": ".join(filter(None, [section.title, *headers]))
        lines += [
            [_escape_formula(text) for text in (row_name, column.name, source)]
            for column, cell in zip(table.columns, row, strict=True)
            for source in cell.sources
        ]
    return _format_csv(lines)


def render_terminal(table: Table, notes: Iterable[str]) -> str:
    """Return `table` and `notes` within `TERMINAL_WIDTH`.

    To fit, it drops the sds, then kappa, AA, and the last columns not in `ESSENTIAL_COLUMNS`.
    """
    grid = _tabulate_plain(table, with_sd=True)
    names = [{column.title, column.group} for column in table.columns]
    indices = sorted(
        range(len(names)),
        key=lambda i: ("Kappa" in names[i], "AA" in names[i], not ESSENTIAL_COLUMNS & names[i]),
    )
    header_indices = range(table.header_column_count)
    indices = [index for index in indices if index not in header_indices]
    while indices and max(map(len, grid.splitlines())) > TERMINAL_WIDTH:
        grid = _tabulate_plain(table.select_columns([*header_indices, *sorted(indices)]), False)
        indices.pop()
    lines = (line for note in notes for line in textwrap.wrap(_normalize(note), TERMINAL_WIDTH))
    return "\n".join([grid, *lines])


def _tabulate_plain(table: Table, with_sd: bool) -> str:
    def format_cell(cell: TableCell) -> str:
        sd = f" ± {cell.sd_text}" if with_sd and cell.sd_text else ""
        return _truncate(cell.plain_text) + sd

    rows = []
    for section in table.sections:
        if section.title:
            rows.append([f"[{_truncate(section.title)}]", *[""] * (len(table.columns) - 1)])
        rows += [[format_cell(cell) for cell in row] for row in section.rows]
    headers = [column.title for column in table.columns]
    if table.column_groups:  # the first word of a group's name stands above each of its columns
        headers = [f"{_truncate(c.group).partition(' ')[0]}\n{c.title}" for c in table.columns]
    return _tabulate(table, rows, headers, "simple")


def _tabulate(table: Table, rows: list[list[str]], headers: Sequence[str], style: str) -> str:
    alignment = ["left" if column.is_text else "right" for column in table.columns]
    return tabulate(rows, headers, style, disable_numparse=True, colalign=alignment)


def _normalize(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _truncate(text: str) -> str:
    text = _normalize(text)
    # The end is kept, since a method's marks are there.
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 6]}…{text[-5:]}"


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is no markup.
    markup = r"[\\`*\[\]|$~^]|(?<![^\W_])_|_(?![^\W_])"
    return html.escape(re.sub(markup, r"\\\g<0>", _normalize(text)), quote=False)


def _format_markdown_cell(cell: TableCell) -> str:
    text = _escape_markdown(cell.plain_text)
    if cell.mark:
        text = f"**{text}**" if cell.mark == "best" else f"<ins>{text}</ins>"
    return f"{text} ± {cell.sd_text}" if cell.sd_text else text


def _format_csv_cell(cell: TableCell) -> str:
    if cell.rounded_value is None:
        return "" if cell.text == DASH else _escape_formula(cell.text)
    return f"{cell.rounded_value:.{cell.digits}f}"


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to `text` that a spreadsheet would evaluate."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _format_csv(lines: Iterable[Sequence[str]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(lines)
    return buffer.getvalue()
