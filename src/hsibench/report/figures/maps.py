"""Figures with a grid of images: classification maps, splits, features and confusion matrices."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from scipy import ndimage

from hsibench.data.colors import resolve_class_colors
from hsibench.data.scene import TEST, TRAIN, UNUSED, VALIDATION
from hsibench.report.captions import build_caption
from hsibench.report.context import (
    SPLIT_TITLES,
    OutputContext,
    get_class_names,
    group_by_method,
    join_titles,
)
from hsibench.report.figures.canvas import (
    COLUMN_WIDTH,
    MAX_HEIGHT,
    PAGE_WIDTH,
    Plot,
    create_figure,
    set_title,
)
from hsibench.runs.plan import check_inset
from hsibench.runs.records import Analysis, PixelMaps
from hsibench.runs.store import RunSeries

BLACK, WHITE, OUTLINE_COLOR = (0, 0, 0), (255, 255, 255), (0.9, 0.3, 0.0)
SPLIT_ROLES = {
    TRAIN: ("Training", (213, 62, 0)),
    VALIDATION: ("Validation", BLACK),
    TEST: ("Test", (110, 175, 225)),
    UNUSED: ("Excluded by the gap", (205, 205, 205)),
}
# The edge keeps pale colors visible on white.
POINT_STYLE: dict[str, Any] = {
    "markersize": 2.2,
    "markeredgewidth": 0.12,
    "markeredgecolor": "0.25",
}

# In inches.
PANEL_AREA, MIN_PANEL_WIDTH, MAX_PANEL_HEIGHT = 1.6, 0.75, 3.0
PANEL_MARGIN, TITLE_LINE_HEIGHT, COLOR_BAR_WIDTH = 0.09, 0.125, 0.3
INSET_SIZE = 0.45  # of the map's shorter side

LegendEntries = list[tuple[str, Artist]]


@dataclass(frozen=True)
class Panel:
    """A `title` and a `subtitle` above what `draw` puts on the axes."""

    title: str
    subtitle: str
    draw: Callable[[Axes], object]


class ClassPalette:
    """The colors of the classes of one scene, the same in every figure."""

    def __init__(self, scene_series: Sequence[RunSeries]) -> None:
        self.names = get_class_names(scene_series)
        records = (record for series in scene_series for record in series.records)
        stored_colors = next((record.scene.class_colors for record in records), {})
        # Recoloring a class retrains nothing, so the YAML's colors are newer than a record's.
        colors = scene_series[0].scene.config.colors or {}
        by_id = colors if isinstance(colors, dict) else dict(zip(self.names, colors, strict=False))
        self.colors = resolve_class_colors(list(self.names), stored_colors | by_id)

    def colorize(
        self, class_ids: NDArray[np.integer], mask: NDArray[np.bool_] | bool = True
    ) -> NDArray[np.uint8]:
        """Return RGB for `class_ids`, with black for other ids and outside `mask`."""
        ids = np.array(list(self.names))
        indices = np.searchsorted(ids, class_ids).clip(max=len(ids) - 1)
        return self.colors[indices] * ((ids[indices] == class_ids) & mask)[..., None]

    def list_legend_entries(self) -> LegendEntries:
        labels = (f"{class_id}. {name}" for class_id, name in self.names.items())
        return list(map(_create_swatch, labels, self.colors, strict=True))


def plot_maps(context: OutputContext) -> Plot:
    """Plot the scene of `context`, its labels and its split, then each method's prediction."""
    config, palette = context.config, ClassPalette(context.series)
    shown = [series for series in context.series if series.runs and series.runs[0].has_pixels]
    analyses = {series: series.runs[0].read_analysis() for series in shown}
    draw = partial(_draw_image, inset=config.inset)
    panels, dot_size = [], 1
    if analysis := next(filter(None, analyses.values()), None):
        panels.append(Panel("False colour", "", partial(draw, analysis.false_colour)))
    if shown:
        pixels = shown[0].runs[0].read_pixels()
        check_inset(context.plan, *pixels.labels.shape)
        ground_truth = palette.colorize(pixels.labels)
        panels.append(Panel("Ground truth", "", partial(draw, ground_truth)))
        # A single pixel of a large scene would be too small to see.
        dot_size = 2 * int(math.sqrt(pixels.labels.size) / 350) + 1
        for title, role, size in (("Training", TRAIN, dot_size), ("Test", TEST, 1)):
            distances, nearest = ndimage.distance_transform_cdt(
                pixels.split != role, return_indices=True
            )
            image = palette.colorize(pixels.labels[tuple(nearest)], distances <= size // 2)
            count = np.sum(pixels.split == role)
            panels.append(Panel(title, f"{count:,} pixels", partial(draw, image)))
    for series in shown:
        pixels = series.runs[0].read_pixels()
        mask = np.isin(pixels.labels, list(palette.names)) if config.mask_background else True
        analysis = analyses[series]
        image = (
            palette.colorize(analysis.prediction, mask)
            if analysis
            else palette.colorize(pixels.prediction, pixels.split == TEST)
        )
        score = f"OA {series.records[0].metrics.oa:.2f}"
        panels.append(Panel(context.get_label(series), score, partial(draw, image)))
    test_only = [series for series in shown if not analyses[series]]
    legend = [*palette.list_legend_entries(), _create_swatch("Unlabelled", BLACK)]
    return _plot_panels(panels, _get_aspect_ratio(context), legend), build_caption(
        context,
        "Classification maps",
        "OA (%) is that of the test pixels.",
        "Unlabelled pixels are masked." if config.mask_background else "",
        "Each inset enlarges the outlined region." if config.inset else "",
        f"Training pixels are drawn {dot_size} pixels wide." if dot_size > 1 else "",
        f"The maps of {join_titles(test_only)} hold the test pixels only." if test_only else "",
        remark=describe_missing_pixels(context),
    )


def plot_splits(context: OutputContext) -> Plot:
    """Plot the role of each labelled pixel under each split of `context`."""
    context = context.keep_one_series_per_split()
    colors = np.array([SPLIT_ROLES[role][1] for role in sorted(SPLIT_ROLES)], dtype=np.uint8)
    panels = []
    for series in context.series:
        if series.runs and series.runs[0].has_pixels:
            pixels = series.runs[0].read_pixels()
            image = colors[pixels.split]
            image[~np.isin(pixels.labels, series.records[0].scene.class_ids)] = WHITE
            train_count, test_count = (np.sum(pixels.split == role) for role in (TRAIN, TEST))
            subtitle = f"{train_count:,} training, {test_count:,} test"
            panels.append(
                Panel(SPLIT_TITLES[series.variant], subtitle, partial(_draw_image, image))
            )
    legend = [_create_swatch(*role) for role in SPLIT_ROLES.values()]
    return _plot_panels(panels, _get_aspect_ratio(context), legend), build_caption(
        context,
        "A random and a buffered split",
        "Unlabelled pixels are white.",
        remark=describe_missing_pixels(context),
    )


def plot_tsne(context: OutputContext) -> Plot:
    """Plot the embedded test pixels of each method of `context` that has features."""
    palette, analyses = ClassPalette(context.series), _read_analyses(context)
    panels = [
        Panel(
            context.get_label(series),
            f"OA {series.records[0].metrics.oa:.2f}",
            partial(_draw_points, analysis.embedding, palette.colorize(analysis.embedded_labels)),
        )
        for series, analysis in analyses.items()
        if len(analysis.embedding)
    ]
    featureless = [series for series, analysis in analyses.items() if not len(analysis.embedding)]
    column_count = min(len(panels), 4 if len(panels) <= 16 else 5)
    return _plot_panels(panels, 1.0, palette.list_legend_entries(), column_count), build_caption(
        context,
        "t-SNE of the features of test pixels, coloured by true class,",
        f"No features to show: {join_titles(featureless)}." if featureless else "",
        remark=_describe_missing_analyses(context, analyses),
    )


def plot_residual_maps(context: OutputContext) -> Plot:
    """Plot each inspection map of `context`, with the class where its mean is highest."""
    names, analyses = get_class_names(context.series), _read_analyses(context)
    shown = [one for one in analyses if len(analyses[one].maps) and one.runs[0].has_pixels]
    panels: list[Panel] = []
    for series in shown:
        prefix = f"{context.get_label(series)} " if len(group_by_method(shown)) > 1 else ""
        panels += _list_map_panels(analyses[series], series.runs[0].read_pixels(), names, prefix)
    side, aspect_ratio = math.isqrt(len(panels)), _get_aspect_ratio(context)
    # The maps of a matrix keep its rows, unless the scene is too wide for that to be legible.
    column_count = side if side**2 == len(panels) and aspect_ratio > 0.5 else None
    legend: LegendEntries = [("Class outline", Line2D([], [], color=OUTLINE_COLOR, linewidth=0.8))]
    figure = _plot_panels(panels, aspect_ratio, legend, column_count, COLOR_BAR_WIDTH)
    without_maps = [series for series, analysis in analyses.items() if not len(analysis.maps)]
    remarks = [
        "Each map names its pair of streams, and outlines the class where its mean is highest.",
        _describe_missing_analyses(context, analyses),
        describe_missing_pixels(context),
    ]
    labels = ", ".join(map(context.get_label, shown or context.series))
    return figure, build_caption(
        context,
        f"Maps of the residual matrix of {labels}",
        "Each colour bar spans the range of its own map.",
        f"No maps to show: {join_titles(without_maps)}." if without_maps else "",
        remark=" ".join(filter(None, remarks)),
    )


def plot_confusion_matrices(context: OutputContext) -> Plot:
    """Plot the row-normalized confusion matrix of each method of `context`."""
    import seaborn as sns  # takes a second to import, which the other images do without

    shown = [series for series in context.series if series.runs]
    names = get_class_names(context.series)
    column_count = min(len(shown), 2 if len(shown) <= 4 else 3 if len(shown) <= 9 else 4) or 1
    width = COLUMN_WIDTH if column_count == 1 else PAGE_WIDTH
    panel_width = (width - 0.5) / column_count
    legend = [(f"{class_id}. {name}", Line2D([], [], ls="")) for class_id, name in names.items()]
    figure, all_axes = create_figure(
        len(shown), column_count, width, panel_width + 0.15, legend, handlelength=0, handletextpad=0
    )
    figure.set_layout_engine("compressed")  # keeps the color bar as tall as the square panels
    cell_size = 72 * (panel_width - 0.4) / max(len(names), 1)  # in points
    for index, (axes, series) in enumerate(zip(all_axes, shown, strict=True)):
        counts = np.sum([record.confusion for record in series.records], axis=0)
        totals = counts.sum(axis=1, keepdims=True)
        percentages = 100 * counts / np.where(totals, totals, np.nan)
        annotations = np.where(percentages >= 0.5, np.char.mod("%.0f", percentages), "")
        sns.heatmap(
            percentages,
            vmin=0,
            vmax=100,
            cmap="Blues",
            annot=annotations if cell_size >= 7 else False,
            fmt="",
            annot_kws={"size": min(0.56 * cell_size, 7), "in_layout": False},
            cbar=False,
            square=True,
            xticklabels=False,
            yticklabels=False,
            ax=axes,
        )
        step = math.ceil(6 / cell_size)
        positions, labels = np.arange(len(names))[::step] + 0.5, list(map(str, names))[::step]
        axes.set_xticks(positions, labels)
        axes.set_yticks(positions, labels)
        axes.tick_params(length=0, pad=1.5, labelsize=min(0.75 * cell_size * step, 7))
        axes.spines[:].set_visible(True)
        axes.set_facecolor("0.85")
        axes.set_ylabel("" if index % column_count else "True class")
        axes.set_xlabel("Predicted class" if index >= len(shown) - column_count else "")
        oa = np.mean([record.metrics.oa for record in series.records])
        title = f"{_format_panel_letter(index, len(shown))}{context.get_label(series)}, OA {oa:.2f}"
        set_title(axes, [title], panel_width - 0.3)
    if all_axes:
        label = "Test pixels of the true class (%)"
        figure.colorbar(all_axes[0].collections[0], ax=all_axes, label=label, aspect=40, pad=0.02)
    return figure, build_caption(
        context,
        "Confusion matrices",
        "Each row is normalised by its class's test pixels; values below 0.5% have no number.",
        "A grey row is a class without test pixels." if context.has_untested_classes else "",
        aggregation="Sums over the test pixels",
    )


def describe_missing_pixels(context: OutputContext) -> str:
    """Return a sentence on the finished runs of `context` that have no pixels.npz."""
    incomplete = [one for one in context.series if not all(run.has_pixels for run in one.runs)]
    return (
        f"Incomplete: runs of {join_titles(incomplete)} have no pixels.npz." if incomplete else ""
    )


def _plot_panels(
    panels: Sequence[Panel],
    aspect_ratio: float,
    legend: LegendEntries,
    column_count: int | None = None,
    color_bar_width: float = 0,
) -> Figure:
    """Plot lettered `panels`, each with a height of `aspect_ratio` times its width."""
    width = COLUMN_WIDTH if len(panels) <= 2 and aspect_ratio > 0.5 else PAGE_WIDTH
    line_count = 1 if aspect_ratio < 0.5 else 2

    def get_row_height(column_count: int) -> float:
        image_height = (width / column_count - PANEL_MARGIN - color_bar_width) * aspect_ratio
        return min(image_height, MAX_PANEL_HEIGHT) + line_count * TITLE_LINE_HEIGHT + PANEL_MARGIN

    if not column_count:
        count = max(len(panels), 1)
        max_columns = min(count, int(width / (MIN_PANEL_WIDTH + color_bar_width)))
        column_count = min(max(round(width / math.sqrt(PANEL_AREA / aspect_ratio)), 1), max_columns)
        while (
            column_count < max_columns
            and math.ceil(count / column_count) * get_row_height(column_count) > MAX_HEIGHT
        ):
            column_count += 1
        column_count = math.ceil(count / math.ceil(count / column_count))  # evens out the rows
    figure, all_axes = create_figure(
        len(panels), column_count, width, get_row_height(column_count), legend, handlelength=1
    )
    for index, (axes, panel) in enumerate(zip(all_axes, panels, strict=True)):
        panel.draw(axes)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(color="0.4", linewidth=0.4)
        lines = [f"{_format_panel_letter(index, len(panels))}{panel.title}", panel.subtitle]
        lines = [", ".join(filter(None, lines))] if line_count == 1 else lines
        set_title(axes, lines, width / column_count - PANEL_MARGIN - color_bar_width)
    # Constrained layout can clip the titles of axes with a fixed aspect ratio, so that is set last.
    if all_axes:
        ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine("none")
    for axes in all_axes:
        axes.set_box_aspect(aspect_ratio)
    return figure


def _format_panel_letter(index: int, panel_count: int) -> str:
    repeats, position = divmod(index, len(ascii_lowercase))
    return f"({ascii_lowercase[position] * (repeats + 1)}) " if panel_count > 1 else ""


def _create_swatch(label: str, color: Any) -> tuple[str, Artist]:
    return label, Patch(facecolor=np.divide(color, 255), edgecolor="0.3", linewidth=0.3)


def _get_aspect_ratio(context: OutputContext) -> float:
    scenes = (record.scene for series in context.series for record in series.records)
    return next((scene.rows / scene.cols for scene in scenes), 1.0)


def _read_analyses(context: OutputContext) -> dict[RunSeries, Analysis]:
    finished = (series for series in context.series if series.runs)
    return {series: found for series in finished if (found := series.runs[0].read_analysis())}


def _describe_missing_analyses(context: OutputContext, analyses: dict[RunSeries, Analysis]) -> str:
    missing = [series for series in context.series if series.runs and series not in analyses]
    return (
        f"Incomplete: the weights of {join_titles(missing)} were not analysed." if missing else ""
    )


def _draw_image(
    image: NDArray[np.uint8], axes: Axes, inset: tuple[int, int, int, int] | None = None
) -> None:
    axes.imshow(image, interpolation="none", aspect="auto")
    if not inset:
        return
    (rows, columns), (top, left, height, width) = image.shape[:2], inset
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, fill=False, ec="w", lw=0.7))
    # The inset takes the corner that is farthest from the region.
    side = (
        INSET_SIZE
        * min(rows, columns)
        * (1.6 if max(rows, columns) > 2 * min(rows, columns) else 1)
    )
    scale = side / max(height, width)
    x_size, y_size = width * scale / columns, height * scale / rows
    x = 0 if left + width / 2 > columns / 2 else 1 - x_size
    y = 1 - y_size if top + height / 2 > rows / 2 else 0
    inset_axes = axes.inset_axes((x, y, x_size, y_size), xticks=[], yticks=[])
    region = image[top : top + height, left : left + width]
    inset_axes.imshow(region, interpolation="none", aspect="auto")
    inset_axes.spines[:].set(color="white", linewidth=0.9)


def _draw_points(points: NDArray[np.float32], colors: NDArray[np.uint8], axes: Axes) -> None:
    # One call for each color: a PDF then stores the marker once, not once for each point.
    palette, color_indices, counts = np.unique(
        colors, axis=0, return_inverse=True, return_counts=True
    )
    for index in np.argsort(-counts, kind="stable"):  # small classes on top
        x, y = points[color_indices.ravel() == index].T
        axes.plot(x, y, "o", markerfacecolor=palette[index] / 255, **POINT_STYLE)


def _list_map_panels(
    analysis: Analysis, pixels: PixelMaps, class_names: dict[int, str], prefix: str
) -> Iterator[Panel]:
    masks = {id_: mask for id_ in class_names if (mask := pixels.labels == id_).any()}
    for name, values in zip(analysis.map_names, analysis.maps, strict=True):
        top_id = list(masks)[np.argmax([values[mask].mean() for mask in masks.values()])]
        draw = partial(_draw_outlined_map, values, masks[top_id])
        yield Panel(f"{prefix}{name}", class_names[top_id], draw)


def _draw_outlined_map(values: NDArray[np.number], mask: NDArray[np.bool_], axes: Axes) -> None:
    rows, columns = mask.shape
    image = axes.imshow(values, cmap="Blues", interpolation="none", aspect="auto")
    # The padding closes the outline of a field at the scene's edge.
    grid: Sequence[Any] = np.arange(-1, columns + 1), np.arange(-1, rows + 1), np.pad(mask, 1)
    axes.contour(*grid, levels=[0.5], colors=[OUTLINE_COLOR], linewidths=0.6)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    digits = min(max(1 - math.floor(math.log10(high - low or 1)), 0), 6)
    color_bar = axes.figure.colorbar(
        image, axes.inset_axes((1.03, 0.04, 0.05, 0.92)), ticks=[low, high], format=f"%.{digits}f"
    )
    color_bar.ax.tick_params(labelsize=5.5, length=1.5, pad=1)
