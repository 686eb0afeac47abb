"""Measured scores beside those that a paper reports. reported.csv holds the papers' figures."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hsibench.report.captions import build_caption
from hsibench.report.context import (
    METRIC_TITLES,
    OutputContext,
    deduplicate,
    format_percent,
    get_class_names,
    join_names,
)
from hsibench.report.settings import get_setting_name
from hsibench.report.table import Caption, Column, Row, Section, Table, TableCell
from hsibench.report.tables import cells
from hsibench.runs.store import RunSeries


@dataclass(frozen=True)
class Paper:
    """A source of reported scores.

    Attributes:
        fractions: The training ratio of the random split of each of its scenes.
        protocol: The settings that it states for its patch methods.
        caveats: By scene and method, what to know before comparing with its figures.
    """

    title: str
    credit: str
    fractions: Mapping[str, float]
    protocol: Mapping[str, object]
    caveats: Mapping[tuple[str, str], str]


_REPEATED_AA = "On Indian Pines, the paper's kappa of Deep-ViT and HiT repeats their AA."
_NOT_THE_MEAN = (
    "On Indian Pines, the paper's AA of MambaHSI, 3DSS-Mamba and LMamba is not the mean of its "
    "class rows."
)
PAPERS = {
    "lmamba": Paper(
        title="LMamba",
        credit="Tables 1 to 3 of “LMamba: Local-Guided Mamba with Multi-Scale Filtering for "
        "Hyperspectral Image Classification”",
        fractions={"indian_pines": 0.1, "houston2013": 0.05, "longkou": 0.005},
        protocol={
            "patch": 15,
            "epochs": 100,
            "optimizer": "adam",
            "lr": 0.001,
            "batch": 100,
            "augment": "dihedral",
        },
        caveats={
            **{("indian_pines", name): _REPEATED_AA for name in ("deepvit", "hit")},
            **{("indian_pines", m): _NOT_THE_MEAN for m in ("mambahsi", "3dss_mamba", "lmamba")},
        },
    ),
    "mhc_hsi": Paper(
        title="mHC-HSI",
        credit="Table I of Y. Zhu et al., “mHC-HSI: Clustering-Guided Hyper-Connection Mamba for "
        "Hyperspectral Image Classification”, arXiv:2603.03418",
        fractions={"indian_pines": 0.1},
        protocol={},
        caveats={
            ("indian_pines", "mhc_hsi"): "To judge by its authors' code, the paper's row for "
            "mHC-HSI is one run, and its kappa a validation score."
        },
    ),
}
COLUMN_TITLES = ("Ours", "Reported", "Diff.")
WINDOW_VOTE_NOTE = (
    f"Window vote: our {cells.WINDOW_VOTE_NOTE}, and its difference from the reported OA. Related "
    "code scores this way; that the paper did is an inference. Ours scores each pixel by its own "
    "patch."
)


def build_reported_table(context: OutputContext) -> Table:
    """Return a row for each method of `context`."""
    config, qualifiers = context.config, cells.list_qualifiers(context)

    def build_row(series: RunSeries) -> Row:
        reported = _get_reported_scores(context, series)
        row = [TableCell(context.get_label(series))]
        for metric in config.metrics:
            row += _compare_cells(cells.summarize_metric(series, metric), reported.get(metric))
        if config.window_vote:
            oa, run_count = cells.summarize_window_vote(series)
            row += [oa, cells.subtract_cells(oa, reported.get("oa", TableCell())), run_count]
        return [*row, *cells.summarize_qualifiers(series, qualifiers)]

    vote_titles = ("OA", "Diff.", "Runs") if config.window_vote else ()
    return Table(
        [
            cells.METHOD_COLUMN,
            *(Column(title, METRIC_TITLES[m]) for m in config.metrics for title in COLUMN_TITLES),
            *(Column(title, "Window vote") for title in vote_titles),
            *map(Column, qualifiers),
        ],
        cells.build_scene_sections(context, lambda scene: list(map(build_row, scene))),
        _build_caption(
            context,
            "Measured and reported accuracy (%)",
            WINDOW_VOTE_NOTE if config.window_vote else "",
            cells.describe_columns(context),
        ),
    )


def build_reported_classes_table(context: OutputContext) -> Table:
    """Return a row for each class of `context`, and a column group for each method."""
    metrics, qualifiers = context.config.metrics, cells.list_qualifiers(context)
    class_rows = [[label] for label in cells.list_class_cells(context)]
    metric_rows = [[TableCell(METRIC_TITLES[metric])] for metric in metrics]
    qualifier_rows = [[TableCell(cells.ROW_TITLES[title])] for title in qualifiers]
    for series in context.series:
        reported = _get_reported_scores(context, series)
        for index, class_id in enumerate(get_class_names(context.series)):
            measured = cells.summarize_class(series, index)
            class_rows[index] += _compare_cells(measured, reported.get(str(class_id)))
        for row, metric in zip(metric_rows, metrics, strict=True):
            row.extend(_compare_cells(cells.summarize_metric(series, metric), reported.get(metric)))
        for row, cell in zip(
            qualifier_rows, cells.summarize_qualifiers(series, qualifiers), strict=True
        ):
            row.extend([cell, TableCell(""), TableCell("")])
    return Table(
        [
            cells.CLASS_COLUMN,
            *(Column(t, context.get_label(one)) for one in context.series for t in COLUMN_TITLES),
        ],
        [Section(rows) for rows in (class_rows, metric_rows, qualifier_rows) if rows],
        _build_caption(
            context,
            "Measured and reported accuracy (%) of each class",
            cells.describe_columns(context, is_abbreviated=False),
        ),
    )


def _get_reported_scores(context: OutputContext, series: RunSeries) -> dict[str, TableCell]:
    """Return the paper's scores by metric and by class id; empty if it has none."""
    key = (str(context.config.paper), series.scene.name, series.method.name)
    scores = {name: text.partition("±") for name, text in _read_rows().get(key, {}).items() if text}
    return {
        name: TableCell(value=float(mean), sd=float(sd) if sd else None)
        for name, (mean, _, sd) in scores.items()
    }


@cache
def _read_rows() -> dict[tuple[str, str, str], dict[str, str]]:
    lines = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {(row.pop("paper"), row.pop("scene"), row.pop("method")): row for row in rows}


def _compare_cells(measured: TableCell, reported: TableCell | None) -> Row:
    reported = reported or TableCell()
    return [measured, reported, cells.subtract_cells(measured, reported)]


def _build_caption(context: OutputContext, subject: str, *notes: str) -> Caption:
    paper = PAPERS[str(context.config.paper)]
    compared = [series for series in context.series if _get_reported_scores(context, series)]
    differences = deduplicate(
        name for series in compared for name in _list_protocol_differences(context, series, paper)
    )
    remark = f"Reported figures are the {paper.title} paper's, not measured here."
    if differences:
        remark += f" Our protocol differs from the paper's in {join_names(differences)}."
    caveats = deduplicate(paper.caveats.get((s.scene.name, s.method.name), "") for s in compared)
    return build_caption(
        context,
        subject,
        f"Reported: {paper.credit}; a dash where it has no figure. Diff.: ours minus reported.",
        *caveats,
        *notes,
        remark=remark,
    )


def _list_protocol_differences(
    context: OutputContext, series: RunSeries, paper: Paper
) -> Iterator[str]:
    fraction, split = paper.fractions[series.scene.name], series.spec.split
    if (split.kind, split.fraction) != ("random", fraction):
        yield f"split (there a random {format_percent(fraction)})"
    for key, value in paper.protocol.items() if series.spec.input == "patch" else ():
        if any(getattr(run.spec, key) != value for run in series.group.runs):
            yield get_setting_name(key) + ("" if isinstance(value, str) else f" (there {value})")
    changed_keys = [*context.find_departures(series), *series.group.search]
    if any(key.startswith("model.") for key in changed_keys):
        yield f"the model of {series.method.title}"
