"""Tables as LaTeX floats for a two-column journal, and the PDF. They need booktabs and graphicx."""

import math
import re
import shutil
import subprocess
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pylatexenc import latexencode

from hsibench.report.figures.canvas import RenderedFigure
from hsibench.report.table import Table, TableCell
from hsibench.report.text import TEMPLATES

# In points, for IEEEtran's footnote size. These estimates only select a layout: LaTeX measures
# the table itself, and scales it down if it does not fit.
COLUMN_WIDTH, PAGE_WIDTH = 252, 516
CHARACTER_WIDTH, SD_CHARACTER_WIDTH, PADDING = 4.0, 3.0, 5.0
MIN_SCALE = 0.66

# pylatexenc's commands for other characters need packages, so those characters stay as they are.
PACKAGE_FREE_CHARACTERS = re.compile(
    r"[ -\u0148\u014a-\u017f\u01ea\u01eb\u0391-\u03a9\u03b1-\u03c9\u02db"
    r"\u2012-\u2026\u2039\u203a\u20ac\u2122\u2190-\u2194\u2212\u221e\u2248\u2260\u2264\u2265]"
)
T1_CHARACTERS = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų\u01ea\u01eb\u02db\u201a\u201e\u2039\u203a"
BUILT_IN_COMMANDS = {**latexencode.get_builtin_uni2latex_dict(), 0x1EA: r"\k{O}", 0x1EB: r"\k{o}"}
COMMANDS = {
    code: rf"{{\fontencoding{{T1}}\selectfont{command}}}" if chr(code) in T1_CHARACTERS else command
    for code, command in BUILT_IN_COMMANDS.items()
    if PACKAGE_FREE_CHARACTERS.match(chr(code))
} | {
    # After the end of a row, these would be read as its options.
    **{ord(character): f"{{{character}}}" for character in "[]*"},
    ord("|"): r"\textbar",
    ord("`"): r"\textasciigrave",
    ord('"'): r"\UseTextSymbol{T1}{\textquotedbl}",
    ord("†"): r"\textsuperscript{\dag}",
    ord("‡"): r"\textsuperscript{\ddag}",
    ord("§"): r"\textsuperscript{\S}",
    ord("\N{EN DASH}"): "--",
}
ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, COMMANDS)],
    unknown_char_policy="keep",
    unknown_char_warning=False,
)


class LatexError(Exception):
    """pdflatex failed. The message is its log."""

    @property
    def cause(self) -> str:
        errors = (line for line in str(self).splitlines() if line.startswith("!"))
        return next(errors, "no error named").strip("! .")


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text`. A character without a command, such as 玉, is kept."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    unligated = re.split(r"(?<=-)(?=-)|(?<=')(?=')", unicodedata.normalize("NFC", text))
    return "{}".join(map(ENCODER.unicode_to_latex, unligated))


# Braces belong to LaTeX, so its templates write <% block %> and << value >>.
LATEX_TEMPLATES = TEMPLATES.overlay(
    block_start_string="<%",
    block_end_string="%>",
    variable_start_string="<<",
    variable_end_string=">>",
    comment_start_string="<#",
    comment_end_string="#>",
    autoescape=False,
    finalize=lambda value: value if hasattr(value, "__html__") else escape_latex(str(value)),
)


def render_table(table: Table, name: str) -> str:
    """Return `table` as a float labelled after `name`: `table*` if one column is too narrow."""
    widths = _estimate_column_widths(table)
    is_narrow = sum(widths) <= 1.05 * COLUMN_WIDTH
    spare_width = (COLUMN_WIDTH if is_narrow else PAGE_WIDTH) - sum(widths)
    values = {
        "environment": "table" if is_narrow else "table*",
        "separation": round(PADDING / 2 + min(max(spare_width / len(widths) / 2.5, 0), 5), 1),
        "label": re.sub(r"[^A-Za-z0-9_-]", lambda match: f":{ord(match[0]):04x}", name),
        "caption": table.caption,
        "tabulars": ["\n".join(_format_tabular(part)) for part in _split_columns(table, widths)],
    }
    template = LATEX_TEMPLATES.get_template("table.tex")
    source = template.render(values, has_unicode=False)
    return source if source.isascii() else template.render(values, has_unicode=True)


def has_latex() -> bool:
    """Return whether pdflatex and the IEEEtran class are installed."""
    if not (shutil.which("pdflatex") and shutil.which("kpsewhich")):
        return False
    return subprocess.run(["kpsewhich", "IEEEtran.cls"], capture_output=True).returncode == 0


def compile_pdf(
    title: str, summary: str, tables: Sequence[str], figures: Sequence[RenderedFigure]
) -> bytes:
    """Return the document with `title`, the `summary` line, the LaTeX `tables` and `figures`."""
    # Fixed names in a temporary directory: no user's path reaches TeX.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for index, figure in enumerate(figures):
            (directory / f"figure{index}.pdf").write_bytes(figure.pdf)
        source = LATEX_TEMPLATES.get_template("report.tex").render(
            title=title, summary=summary, tables=tables, figures=figures
        )
        (directory / "report.tex").write_text(source, encoding="utf-8")
        options = ["-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error"]
        process = subprocess.run(
            ["pdflatex", *options, "report.tex"],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if process.returncode:
            raise LatexError(process.stdout.decode(errors="replace"))
        return (directory / "report.pdf").read_bytes()


def _estimate_column_widths(table: Table) -> list[float]:
    widths = [CHARACTER_WIDTH * 1.15 * len(column.title) for column in table.columns]
    for _, row in table.rows:
        for index, cell in enumerate(row):
            sd_width = SD_CHARACTER_WIDTH * (len(cell.sd_text) + 1) if cell.sd_text else 0
            widths[index] = max(widths[index], CHARACTER_WIDTH * len(cell.plain_text) + sd_width)
    return [width + PADDING for width in widths]


def _split_columns(table: Table, widths: list[float]) -> list[Table]:
    """Split a `table` that would scale below `MIN_SCALE` into parts of similar width."""
    first = table.header_column_count
    total_width = sum(widths[first:])
    available_width = max(PAGE_WIDTH / MIN_SCALE - sum(widths[:first]), COLUMN_WIDTH)
    part_width = total_width / math.ceil(total_width / available_width)
    parts: dict[int, list[int]] = {}
    start = 0
    for _, span in table.column_groups or [("", len(widths))]:
        group = list(range(max(start, first), start + span))
        start += span
        is_kept_together = 0 < sum(widths[index] for index in group) <= part_width / 3
        for indices in [group] if is_kept_together else [[index] for index in group]:
            center = sum(widths[first : indices[0]]) + sum(widths[i] for i in indices) / 2
            parts.setdefault(int(center / part_width), []).extend(indices)
    return [table.select_columns([*range(first), *indices]) for indices in parts.values()]


def _format_tabular(table: Table) -> Iterator[str]:
    alignment = "".join("l" if column.is_text else "r" for column in table.columns)
    yield rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}"
    yield r"\toprule"
    if groups := table.column_groups:
        yield _format_row(rf"\multicolumn{{{n}}}{{c}}{{{escape_latex(g)}}}" for g, n in groups)
        yield " ".join(_format_group_rules(table))
    sd_texts = table.longest_sd_texts
    titles = (escape_latex(column.title) for column in table.columns)
    yield _format_row(
        rf"\multicolumn{{1}}{{c}}{{{title}}}" if sd_text else title
        for title, sd_text in zip(titles, sd_texts, strict=True)
    )
    for section in table.sections:
        yield r"\midrule"
        if section.title:
            title = rf"\textit{{{escape_latex(section.title)}}}"
            yield rf"\multicolumn{{{len(table.columns)}}}{{@{{}}l}}{{{title}}} \\"
        yield from (
            _format_row(map(_format_cell, row, sd_texts, strict=True)) for row in section.rows
        )
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _format_group_rules(table: Table) -> Iterator[str]:
    last = 0
    for name, span in table.column_groups:
        last += span
        if name:
            trim = "l" if last == len(table.columns) else "lr"
            yield rf"\cmidrule({trim}){{{last - span + 1}-{last}}}"


def _format_row(cells: Iterable[str]) -> str:
    return rf"{' & '.join(cells)} \\"


def _format_cell(cell: TableCell, longest_sd_text: str) -> str:
    """Pad `cell` to the `longest_sd_text` of its column, so that the means line up."""
    text = escape_latex(cell.typeset_text)
    if cell.is_signed:
        text = text.replace("+", "$+$")  # as wide as the minus sign
    if cell.mark:
        text = rf"\textbf{{{text}}}" if cell.mark == "best" else rf"\underline{{{text}}}"
    if not longest_sd_text or not text or (cell.value is None and len(cell.text) > 5):
        return text
    sd = rf"$\pm${cell.sd_text}" if cell.sd_text else ""
    padding = "0" * (len(longest_sd_text) - len(cell.sd_text)) if sd else rf"$\pm${longest_sd_text}"
    return rf"{text}{{\tiny{sd}\hphantom{{{padding}}}}}".replace(r"\hphantom{}", "")
