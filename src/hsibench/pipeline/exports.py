"""A finished report in the forms that DVC and `snakemake --report` read.

results/SUITE/dvc/ holds the metrics and the plots' data. It is small and belongs in Git, where
`dvc metrics` and `dvc plots` find it for every commit without a remote.
"""

import html
import json
import shutil
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from hsibench.config.workspace import PIPELINE, RUNS
from hsibench.files import write_text
from hsibench.hashing import hash_values
from hsibench.pipeline.jobs import Pipeline
from hsibench.pipeline.versioning import get_shared_root, uses_dvc
from hsibench.report.directory import CAPTIONS, MANIFEST, METRICS
from hsibench.runs.plan import OutputPlan
from hsibench.runs.store import RunSeries, RunStore

KEY_FILE = ".report-key"
CAPTION_DIRECTORY = Path(".snakemake/captions")
MANIFEST_HISTORY = Path(".dvc/tmp/hsibench/manifests")
PLOT_TEMPLATES = PIPELINE / "workflow" / "plots"

Row = dict[str, Any]


def write_exports(pipeline: Pipeline) -> None:
    """Write DVC's metrics and plots for the finished report of `pipeline`, and mark it current."""
    directory = pipeline.report_directory
    store = RunStore(RUNS, exact=True, device_type=pipeline.device_type)

    def collect(*kinds: str) -> list[RunSeries]:
        """Return the series of the first of `kinds` in the suite, or else of its first output."""
        outputs = pipeline.plan.outputs
        by_kind = ([o for o in outputs if o.config.kind == kind] for kind in kinds)
        selected = next(filter(None, by_kind), outputs[:1])
        series = (one for output in selected for one in store.collect_series(output) if one.runs)
        return list({one.sources: one for one in series}.values())

    if uses_dvc():
        main_series = collect("per_class")
        has_curve = any(output.config.kind == "ratio_curve" for output in pipeline.plan.outputs)
        plots = {
            "ratio_curve": _list_ratio_points(collect("ratio_curve", "per_class"), has_curve),
            "training_loss": _list_losses(main_series),
            "confusion_matrix": _list_confusions(main_series),
        }
        for name, rows in plots.items():
            lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
            write_text(directory / "dvc" / f"{name}.json", f"[\n{lines}\n]\n")
        for path in (directory / METRICS, *PLOT_TEMPLATES.glob("*.json")):
            shutil.copyfile(path, directory / "dvc" / path.name)
        history = get_shared_root() / MANIFEST_HISTORY / directory.name
        write_text(
            history, "".join(sorted(_read_lines(history) | _read_lines(directory / MANIFEST)))
        )
    write_text(directory / KEY_FILE, _compute_key(pipeline))


def remove_exports(pipeline: Pipeline) -> None:
    """Remove the scores that DVC would otherwise show for a suite that is incomplete."""
    for name in (KEY_FILE, f"dvc/{METRICS}"):
        (pipeline.report_directory / name).unlink(missing_ok=True)


def is_report_current(pipeline: Pipeline) -> bool:
    """Return whether the report and its exports were made from the plan of `pipeline`."""
    key_file, expected = pipeline.report_directory / KEY_FILE, _compute_key(pipeline)
    return key_file.exists() and key_file.read_text() == expected


def list_report_files(pipeline: Pipeline) -> list[Path]:
    """Return the files that the workflow wrote to the report's directory."""
    directory = pipeline.report_directory
    names = {_get_listed_name(line) for line in _read_lines(directory / MANIFEST)}
    return [directory / name for name in sorted({*names, MANIFEST, KEY_FILE})]


def adopt_experiment_files(pipeline: Pipeline) -> None:
    """List in the manifest the tables and figures that an earlier `dvc exp apply` left behind.

    The next one replaces the manifest, and they would then count as the user's own files.
    """
    directory = pipeline.report_directory
    lines = _read_lines(directory / MANIFEST)
    listed_names = set(map(_get_listed_name, lines))
    leftovers = {
        line
        for line in _read_lines(get_shared_root() / MANIFEST_HISTORY / directory.name)
        if (name := _get_listed_name(line)) not in listed_names and (directory / name).exists()
    }
    if leftovers:
        write_text(directory / MANIFEST, "".join(sorted(lines | leftovers)))


def get_caption_path(output: OutputPlan) -> str:
    """Return the file that holds the caption of `output` for `snakemake --report`."""
    return str((CAPTION_DIRECTORY / f"{output.name}.rst").absolute())


def write_captions(pipeline: Pipeline) -> None:
    """Write the captions of the last report of `pipeline` as reStructuredText."""
    path = pipeline.report_directory / CAPTIONS
    captions = json.loads(path.read_bytes()) if path.exists() else {}
    for output in filter(lambda output: output.name in captions, pipeline.plan.outputs):
        caption = captions[output.name]
        paragraphs = (
            html.escape(" ".join(p.split())) for p in (caption["text"], *caption["notes"])
        )
        # Snakemake renders a caption as a Jinja template first.
        markup = "".join(f"<p>{text}</p>" for text in paragraphs).replace("{", "&#123;")
        CAPTION_DIRECTORY.mkdir(parents=True, exist_ok=True)
        Path(get_caption_path(output)).write_text(f".. raw:: html\n\n   {markup}\n", "utf-8")


def _compute_key(pipeline: Pipeline) -> str:
    """Hash the exports too, since `git checkout` changes them and not the tables."""
    directory = pipeline.report_directory
    paths = [directory / MANIFEST, *sorted(directory.glob("dvc/*.json"))]
    contents = [path.read_text("utf-8", "replace") for path in paths if path.exists()]
    return hash_values(pipeline.report_key, uses_dvc(), contents)


def _read_lines(path: Path) -> set[str]:
    return set(path.read_text("utf-8").splitlines(keepends=True)) if path.exists() else set()


def _get_listed_name(manifest_line: str) -> str:
    return manifest_line.rstrip("\n").split("  ", maxsplit=1)[-1]


def _describe_series(series: RunSeries, with_variant: bool = True) -> Row:
    variant = series.variant if with_variant else ""
    return {"scene": series.scene.title, "method": f"{series.method.title} {variant}".strip()}


def _list_ratio_points(series_list: Sequence[RunSeries], is_curve: bool) -> Iterator[Row]:
    """Yield a point for each series. With `is_curve`, a method's variants form one line."""
    for series in series_list:
        counts = series.records[0].counts
        labeled_count = sum(counts.train + counts.validation + counts.test + counts.unused)
        yield _describe_series(series, with_variant=not is_curve) | {
            "training_ratio": round(100 * sum(counts.train) / labeled_count, 2),
            "oa": round(fmean(record.metrics.oa for record in series.records), 2),
        }


def _list_losses(series_list: Sequence[RunSeries]) -> Iterator[Row]:
    """Yield each epoch's mean over the seeds that reached it."""
    for series in series_list:
        by_epoch = zip_longest(*(record.fit.losses for record in series.records))
        for epoch, losses in enumerate(by_epoch, start=1):
            loss = fmean(value for value in losses if value is not None)
            yield _describe_series(series) | {"epoch": epoch, "loss": float(f"{loss:.4g}")}


def _list_confusions(series_list: Sequence[RunSeries]) -> Iterator[Row]:
    """Yield the diagonal and the non-zero cells, over all seeds, in percent of the true class."""
    for series in series_list:
        counts = np.sum([record.confusion for record in series.records], axis=0)
        class_ids = series.records[0].scene.class_ids
        for row, column in np.argwhere(counts + np.diag(counts.sum(axis=1))):
            yield _describe_series(series) | {
                "actual": class_ids[row],
                "predicted": class_ids[column],
                "percent": round(float(100 * counts[row, column] / counts[row].sum()), 2),
            }
