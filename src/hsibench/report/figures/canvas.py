"""What all figures share: style, fonts, layout and rendering. Lengths are in inches."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from hsibench.data.fonts import find_system_fonts, get_glyphs
from hsibench.report.context import NOT_RUN, OutputContext, get_class_names
from hsibench.report.table import Caption

COLUMN_WIDTH, PAGE_WIDTH = 3.5, 7.16
MAX_HEIGHT = 7.6  # leaves room for the caption on a page
MIN_FONT_SIZE = 5.5
# Both come with Matplotlib, so a figure is the same on every machine. The first matches Times.
FONT_FAMILIES = ("STIXGeneral", "DejaVu Sans")
STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "axes.linewidth": 0.5,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "grid.linewidth": 0.4,
    "grid.color": "0.9",
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "figure.constrained_layout.wspace": 0,
    "figure.constrained_layout.hspace": 0,
    "text.parse_math": False,
    "savefig.dpi": 300,
}

Plot = tuple[Figure, Caption]


@dataclass(frozen=True)
class RenderedFigure:
    """A finished figure."""

    pdf: bytes
    png: bytes
    width: float
    caption: Caption

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def render_figure(plot: Callable[[OutputContext], Plot], context: OutputContext) -> RenderedFigure:
    """Call `plot` with `context` in our style, and save the figure as PDF and PNG."""
    pdf, png = io.BytesIO(), io.BytesIO()
    with use_style(context):
        figure, caption = plot(context)
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # both files get the same layout, computed once
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(pdf.getvalue(), png.getvalue(), figure.get_figwidth(), caption)


@contextmanager
def use_style(context: OutputContext) -> Iterator[None]:
    """Replace the user's matplotlibrc with `STYLE`, and add fonts for the names in `context`."""
    names = [
        name for series in context.series for name in (series.method.title, series.scene.title)
    ]
    names += [name for scene in context.series_by_scene for name in get_class_names(scene).values()]
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(STYLE)
        missing = {ord(c) for c in "".join(names) if c.isprintable()} - get_glyphs(FONT_FAMILIES)
        system_fonts = find_system_fonts(frozenset(missing))
        mpl.rcParams["font.family"] = [*FONT_FAMILIES, *system_fonts]
        # Publishers prefer Type 42, but Matplotlib writes an invalid PDF for CFF outlines there.
        mpl.rcParams["pdf.fonttype"] = 42 if all(system_fonts.values()) else 3
        yield


def make_drawable(text: str) -> str:
    """Return `text` on one line, with a code point for each character that no font has."""
    glyphs = get_glyphs(tuple(mpl.rcParams["font.family"]))
    return "".join(c if ord(c) in glyphs else f"[U+{ord(c):04X}]" for c in " ".join(text.split()))


def create_figure(
    panel_count: int,
    column_count: int,
    width: float,
    row_height: float,
    legend: Sequence[tuple[str, Artist]] = (),
    **legend_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of axes above a legend; without panels, it says "not run".

    Args:
        panel_count: The number of axes.
        column_count: The number of axes in a row.
        width: The figure's.
        row_height: That of a row with its labels. Rows shrink to keep within `MAX_HEIGHT`.
        legend: Each label with its handle.
        legend_options: For `Figure.legend`.
    """
    if not panel_count:
        figure = Figure(figsize=(COLUMN_WIDTH, 0.5))
        figure.text(0.5, 0.5, NOT_RUN, ha="center", va="center", color="0.35", style="italic")
        return figure, []
    figure = Figure(figsize=(width, MAX_HEIGHT), layout="constrained")
    legend_height = _add_legend(figure, legend, legend_options) if legend else 0
    row_count = math.ceil(panel_count / column_count)
    # With very many panels or labels, the figure outgrows a page and LaTeX scales it down.
    grid_height = min(row_count * row_height, max(MAX_HEIGHT - legend_height, 0.7 * row_count))
    figure.set_figheight(grid_height + legend_height)
    grid = figure.add_gridspec(row_count, column_count)
    return figure, [figure.add_subplot(grid[index]) for index in range(panel_count)]


def set_title(axes: Axes, lines: Sequence[str], max_width: float) -> None:
    """Title `axes` with `lines`, reducing the font and then truncating to fit `max_width`."""
    title = axes.set_title("", y=1, linespacing=1.05)
    fitted_lines, size = [], float(title.get_fontsize())
    for line in map(make_drawable, filter(None, lines)):
        title.set(text=line, fontsize=size)
        while size > MIN_FONT_SIZE and _measure_width(title) > max_width:
            title.set_fontsize(size := size - 0.5)
        _truncate(title, max_width)
        fitted_lines.append(title.get_text())
    title.set_text("\n".join(fitted_lines))


def _add_legend(
    figure: Figure, entries: Sequence[tuple[str, Artist]], options: Mapping[str, Any]
) -> float:
    """Add a legend of `entries` in as few rows as fit, and return its height."""
    labels, handles = [make_drawable(label) for label, _ in entries], [h for _, h in entries]
    width = figure.get_figwidth() - 0.1
    column_count = min(len(entries), int(width / 0.4))
    while True:
        column_count = math.ceil(len(entries) / math.ceil(len(entries) / column_count))
        legend = figure.legend(
            handles, labels, loc="outside lower center", ncols=column_count, **options
        )
        for text in legend.texts:
            _truncate(text, width - 0.4)
        if column_count == 1 or _measure_width(legend) <= width:
            return legend.get_window_extent().height / figure.dpi + 0.1
        legend.remove()
        column_count -= 1


def _truncate(text: Text, max_width: float) -> None:
    """Shorten `text` to `max_width`. Its end is kept, since a method's marks are there."""
    content = text.get_text()
    length = len(content) - 3
    while (width := _measure_width(text)) > max_width and length > 1:
        length = max(min(int(length * max_width / width), length - 1), 1)
        text.set_text(f"{content[:length]}…{content[-3:]}")


def _measure_width(artist: Artist) -> float:
    figure = artist.get_figure(root=True)
    assert figure is not None
    return artist.get_window_extent().width / figure.dpi
