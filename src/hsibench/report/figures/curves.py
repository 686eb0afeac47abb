"""Figures with a curve or a point for each method."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import color_sequences, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hsibench.config.resolve import UNUSED_SETTINGS
from hsibench.data.scene import TEST, TRAIN
from hsibench.data.splits import compute_chebyshev_distance
from hsibench.report.captions import build_caption
from hsibench.report.context import (
    METRIC_TITLES,
    SPLIT_TITLES,
    OutputContext,
    group_by,
    group_by_method,
    join_names,
    join_titles,
)
from hsibench.report.figures.canvas import (
    COLUMN_WIDTH,
    PAGE_WIDTH,
    Plot,
    create_figure,
    make_drawable,
    set_title,
)
from hsibench.report.figures.maps import describe_missing_pixels
from hsibench.report.settings import format_value, get_setting_name
from hsibench.report.tables.cost import COSTS, describe_macs, describe_profiles, summarize_cost
from hsibench.runs.store import RunSeries

COLORS = [
    *color_sequences["tab10"],
    *(color for shade in range(4) for color in color_sequences["tab20b"][shade::4]),
]
MARKERS = list(itertools.product(("full", "none", "left", "top"), "os^Dv<>PXh*p"))
CHART_HEIGHT = 2.3

# The lower bound of each bin of distances.
DISTANCE_BINS = np.array([1, 2, 3, 4, 5, 7, 9, 12, 16, 24, 32, 64, 128])
MIN_BIN_PIXELS = 20


class Point(NamedTuple):
    """One run's value. Points of a method at one `x` are drawn as their mean and sd."""

    method: str
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    """One panel. `ticks` labels positions on the x axis, and `is_log` makes it logarithmic."""

    title: str
    x_label: str
    y_label: str
    points: Sequence[Point]
    ticks: dict[float, str] | None = None
    is_log: bool = False


def plot_ratio_curve(context: OutputContext) -> Plot:
    """Plot accuracy against the training ratio or count, a panel for each scene of `context`."""
    config, metric = context.config, context.config.metrics[0]
    name = "training pixels per class" if config.counts else "training ratio"

    def get_x(series: RunSeries) -> float:
        split = series.spec.split
        return split.per_class or 100 * (split.fraction or 0)

    ticks = {x: f"{x:g}" for x in sorted(map(get_x, context.series))}
    charts = [
        Chart(
            scene[0].scene.title,
            name.capitalize() + ("" if config.counts else " (%)"),
            f"{METRIC_TITLES[metric]} (%)",
            [point for series in scene for point in _list_scores(series, get_x(series), metric)],
            ticks,
            is_log=max(ticks) >= 10 * min(ticks),
        )
        for scene in context.series_by_scene
    ]
    figure, _ = _plot_charts(context, charts)
    return figure, build_caption(context, f"{METRIC_TITLES[metric]} against the {name}")


def plot_sensitivity(context: OutputContext) -> Plot:
    """Plot accuracy against the `grid` of `context`: curves for one setting, heatmaps for two."""
    grid, metric = context.config.grid, context.config.metrics[0]
    if len(grid) == 2:
        figure = _plot_heatmaps(context)
    else:
        ((key, values),) = grid.items()
        charts = [
            Chart(
                scene[0].scene.title,
                _get_axis_label(key),
                f"{METRIC_TITLES[metric]} (%)",
                [
                    point
                    for one in scene
                    for point in _list_scores(one, values.index(one.group.overrides[key]), metric)
                ],
                {values.index(value): make_drawable(format_value(value)) for value in values},
            )
            for scene in context.series_by_scene
        ]
        figure, _ = _plot_charts(context, charts)
    unaffected = [
        s for s in context.series if s.runs and UNUSED_SETTINGS[s.spec.input] >= set(grid)
    ]
    return figure, build_caption(
        context,
        f"{METRIC_TITLES[metric]} (%) against {join_names(map(get_setting_name, grid))}",
        "These are scores of test pixels, and select no setting.",
        f"Not affected: {join_titles(unaffected)}." if unaffected else "",
    )


def plot_training_curves(context: OutputContext) -> Plot:
    """Plot the training loss and the validation OA by epoch, for each scene of `context`."""
    charts = [
        Chart(
            scene[0].scene.title,
            "Epoch",
            label,
            [point for series in scene for point in _list_history(series, field)],
        )
        for scene in context.series_by_scene
        for field, label in (("losses", "Training loss"), ("validation_oas", "Validation OA (%)"))
    ]
    figure, all_axes = _plot_charts(context, charts, 2, err_style="band", markevery=0.12)
    for axes in all_axes:
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
    networks = [series for series in context.series if series.runs and not series.is_control]
    unvalidated = [series for series in networks if not _list_history(series, "validation_oas")]
    stopped = [s for s in networks if len({len(record.fit.losses) for record in s.records}) > 1]
    return figure, build_caption(
        context,
        "Training curves",
        "Each loss is that of the method's own objective.",
        f"No validation curve: {join_titles(unvalidated)}; validation_curve: true records one."
        if unvalidated
        else "",
        f"The curves of {join_titles(stopped)} end with the shortest run." if stopped else "",
    )


def plot_accuracy_cost(context: OutputContext) -> Plot:
    """Plot accuracy against each of the `costs` of `context`, a row of panels for each scene."""
    costs, metric = context.config.costs, context.config.metrics[0]
    charts = [
        Chart(
            scene[0].scene.title,
            COSTS[cost].axis_label,
            f"{METRIC_TITLES[metric]} (%)",
            [
                point
                for series in scene
                if (value := summarize_cost(series, cost).value)
                for point in _list_scores(series, value, metric)
            ],
            is_log=True,
        )
        for scene in context.series_by_scene
        for cost in costs
    ]
    column_count = 2 if len(costs) == 4 else len(costs) if len(costs) > 1 else 3
    figure, _ = _plot_charts(context, charts, column_count, linestyle="", markersize=5)
    has_controls = any(series.is_control for series in context.series)
    return figure, build_caption(
        context,
        f"{METRIC_TITLES[metric]} against cost",
        *(describe_macs(context) if "macs" in costs else ()),
        "Controls have no count of parameters or MACs." if has_controls else "",
        remark=" ".join(describe_profiles(context)),
    )


def plot_distance(context: OutputContext) -> Plot:
    """Plot accuracy against the distance from training pixels, by scene and split of `context`."""
    charts = []
    for group in group_by(context.series, lambda one: (one.scene.name, one.variant)).values():
        counts = {series: _count_by_distance(series) for series in group}
        fullest = max(counts.values(), key=len)
        mean_totals = np.mean([totals for _, totals in fullest] or [np.zeros(1)], axis=0)
        points = [
            Point(series.method.name, index, 100 * correct[index] / totals[index])
            for series in group
            for correct, totals in counts[series]
            for index in np.flatnonzero(np.minimum(totals, mean_totals) >= MIN_BIN_PIXELS).tolist()
        ]
        ticks = {
            x: f"{_format_bin(int(x))}\n{mean_totals[int(x)]:,.0f}"
            for x in sorted({point.x for point in points})
        }
        title = f"{group[0].scene.title}, {SPLIT_TITLES[group[0].variant].lower()}"
        x_label = "Distance to the nearest training pixel (below: test pixels per run)"
        charts.append(Chart(title, x_label, "Accuracy (%)", points, ticks))
    figure, all_axes = _plot_charts(context, charts, len(SPLIT_TITLES))
    lowest = min((axes.get_ylim()[0] for axes in all_axes), default=0)
    for axes in all_axes:
        axes.set_ylim(max(lowest, -2), 102)
    return figure, build_caption(
        context,
        "Accuracy against the Chebyshev distance from the nearest training pixel",
        "Each split's own test pixels. Below each bin is its mean pixel count per run. A bin, "
        f"or a run in it, with fewer than {MIN_BIN_PIXELS} is left out. The mix of classes changes "
        "with the distance too.",
        remark=describe_missing_pixels(context),
    )


def get_method_style(context: OutputContext, series: RunSeries) -> dict[str, Any]:
    """Return the line style of the method of `series`, the same throughout the suite."""
    count, index = len(context.suite_methods), context.suite_methods.index(series.method.name)
    color = (COLORS if count <= len(COLORS) else sns.color_palette("husl", count))[index]
    fill_style, marker = MARKERS[index % len(MARKERS)]
    return {
        "color": color,
        "linestyle": ":" if series.is_control else "-",
        "linewidth": 0.9,
        "marker": marker,
        "fillstyle": fill_style,
        "markersize": 3.6,
        "markeredgecolor": color,
        "markeredgewidth": 0.6,
    }


def _plot_charts(
    context: OutputContext,
    charts: Sequence[Chart],
    max_columns: int = 3,
    err_style: str = "bars",
    **line_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Plot those `charts` that have points, above a legend of the methods that appear."""
    charts = [chart for chart in charts if chart.points]
    plotted_names = {point.method for chart in charts for point in chart.points}
    methods = [m for m in group_by_method(context.series) if m[0].method.name in plotted_names]
    styles = {m[0].method.name: get_method_style(context, m[0]) | line_options for m in methods}
    legend = [
        (max(map(context.get_label, method), key=len), Line2D([], [], **style))
        for method, style in zip(methods, styles.values(), strict=True)
    ]
    column_count = min(len(charts), max_columns) or 1
    width = COLUMN_WIDTH if column_count == 1 else PAGE_WIDTH
    figure, all_axes = create_figure(
        len(charts), column_count, width, CHART_HEIGHT, legend, handlelength=2.4
    )
    error_options = {"elinewidth": 0.5} if err_style == "bars" else {"alpha": 0.15, "linewidth": 0}
    for axes, chart in zip(all_axes, charts, strict=True):
        for method, points in group_by(chart.points, lambda point: point.method).items():
            frame = pd.DataFrame(points)
            sns.lineplot(
                frame,
                x="x",
                y="y",
                errorbar="sd" if frame["x"].duplicated().any() else None,
                err_style=err_style,
                err_kws=error_options,
                ax=axes,
                **styles[method],
            )
        set_title(axes, [chart.title], width / column_count - 0.5)
        axes.set(xlabel=make_drawable(chart.x_label), ylabel=chart.y_label)
        if chart.is_log:
            _use_log_scale(axes, [*(chart.ticks or ()), *(point.x for point in chart.points)])
        if chart.ticks:
            axes.set_xticks(list(chart.ticks), list(chart.ticks.values()))
        axes.minorticks_off()
        axes.grid(True)
        sns.despine(ax=axes)
    return figure, all_axes


def _use_log_scale(axes: Axes, values: Sequence[float]) -> None:
    margin = max(max(values) / min(values), 10) ** 0.07
    axes.set(xscale="log", xlim=(min(values) / margin, max(values) * margin))
    is_wide = max(values) > 200 * min(values)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))


def _plot_heatmaps(context: OutputContext) -> Figure:
    """Plot a heatmap over the two settings for each scene and method that either one affects."""
    (row_key, row_values), (column_key, column_values) = context.config.grid.items()
    metric = context.config.metrics[0]
    panels = [
        method
        for scene in context.series_by_scene
        for method in group_by_method(scene)
        if any(series.runs for series in method)
        and not UNUSED_SETTINGS[method[0].spec.input] >= {row_key, column_key}
    ]
    column_count = min(len(panels), 2 if len(panels) == 4 or len(column_values) > 5 else 3) or 1
    width = COLUMN_WIDTH if column_count == 1 else PAGE_WIDTH
    height = min(0.8 + 0.35 * len(row_values), CHART_HEIGHT)
    figure, all_axes = create_figure(len(panels), column_count, width, height)
    for axes, method in zip(all_axes, panels, strict=True):
        means = np.full((len(row_values), len(column_values)), np.nan)
        annotations = np.full(means.shape, "", dtype=object)
        for series in method:
            if scores := [getattr(record.metrics, metric) for record in series.records]:
                point = series.group.overrides
                index = row_values.index(point[row_key]), column_values.index(point[column_key])
                means[index] = np.mean(scores)
                sd = f"\n±{np.std(scores, ddof=1):.2f}" if len(scores) > 1 else ""
                annotations[index] = f"{means[index]:.2f}{sd}"
        sns.heatmap(
            means,
            cmap="Blues",
            annot=annotations,
            fmt="",
            annot_kws={"size": 6.5},
            cbar=False,
            xticklabels=[make_drawable(format_value(value)) for value in column_values],
            yticklabels=[make_drawable(format_value(value)) for value in row_values],
            ax=axes,
        )
        axes.set(xlabel=_get_axis_label(column_key), ylabel=_get_axis_label(row_key))
        axes.tick_params(length=0, labelrotation=0)
        axes.set_facecolor("0.85")  # shows where a grid point has no run
        title = f"{context.get_label(method[0])}, {method[0].scene.title}"
        set_title(axes, [title], width / column_count - 0.5)
    return figure


def _get_axis_label(key: str) -> str:
    name = get_setting_name(key).removeprefix("model.")
    return name[0].upper() + name[1:]


def _list_scores(series: RunSeries, x: float, metric: str) -> list[Point]:
    return [Point(series.method.name, x, getattr(r.metrics, metric)) for r in series.records]


def _list_history(series: RunSeries, field: str) -> list[Point]:
    """Return the values of `fit.<field>` at the epochs where every run of `series` has one."""
    histories = (getattr(record.fit, field) for record in series.records)
    points = [
        Point(series.method.name, epoch, value)
        for epoch, values in enumerate(zip(*histories, strict=False), start=1)
        if None not in values
        for value in values
    ]
    is_final_score_only = field == "validation_oas" and len({point.x for point in points}) == 1
    return [] if is_final_score_only else points


def _count_by_distance(series: RunSeries) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the correct and the total test pixels in each bin, for each run of `series`."""
    counts = []
    for pixels in (run.read_pixels() for run in series.runs if run.has_pixels):
        is_test = pixels.split == TEST
        distances = compute_chebyshev_distance(pixels.split == TRAIN)[is_test]
        bins = np.digitize(distances, DISTANCE_BINS) - 1
        is_correct = (pixels.prediction == pixels.labels)[is_test]
        totals = np.bincount(bins, minlength=len(DISTANCE_BINS))
        counts.append((np.bincount(bins, is_correct, len(DISTANCE_BINS)), totals))
    return counts


def _format_bin(index: int) -> str:
    first, *later = DISTANCE_BINS[index:]
    if not later:
        return f"{first}+"
    return str(first) if later[0] == first + 1 else f"{first}\N{EN DASH}{later[0] - 1}"
