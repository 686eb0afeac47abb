"""Time each method's training step and whole-scene prediction beside a baseline.

    python -m benchmarks.methods [--methods NAME...] [--set KEY=VALUE]... [--json FILE]

Both sides get the same threads, batches and optimizer settings, each in its own process, and their
steps are timed in alternation. hsibench's side is what a run executes. Its step includes gathering
the batch, and its prediction includes reading and scaling the scene; a slow one is projected from
a part of the pixels. The baseline is an eager fp32 loop on prebuilt contiguous batches, with
PyTorch's defaults and `cudnn.benchmark`. Its model is our reference implementation, on the fastest
peer of benchmarks/scan.py for each shape.

`--baseline FILE.py` supplies other models. The file defines one function:

    baseline(spec, x, classes, scan) -> torch.nn.Module | None

`spec` holds the run's settings and `spec.method` its name, `x` is a batch, and `scan` is that
fastest peer, called like `hsibench.selective_scan`. The module maps `x` to logits, and may define
`objectives` like any method. None keeps the reference implementation.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from typing import Any

from benchmarks import sides
from benchmarks.sides import BaselineSide, MeasuredSide, Result, Task
from benchmarks.timing import (
    AVX2_ENVIRONMENT,
    configure_benchmark,
    create_parser,
    create_worker,
    format_table,
)
from hsibench.config.method import load_method
from hsibench.config.resolve import parse_assignments
from hsibench.config.workspace import list_configs
from hsibench.errors import UserError, exit_on_user_error

PRECISIONS = ("auto", "fp32")
# On a PyTorch scan the whole of mHC-HSI needs tens of GB, so on a CPU it gets one block and a crop.
CPU_SETTINGS = {"mhc_hsi": {"model.depth": 1}}
CPU_CROPS = {"mhc_hsi": 100}


def list_networks() -> list[str]:
    """Return the names of all methods but the controls."""
    return [name for name in list_configs("method") if load_method(name).config.input != "control"]


def create_tasks(
    names: Sequence[str], settings: dict[str, Any], options: argparse.Namespace
) -> list[Task]:
    """Return a validated task for each of `names`, with `settings` and the shared `options`."""
    reductions, crops = (CPU_SETTINGS, CPU_CROPS) if options.device == "cpu" else ({}, {})
    shared = options.device, options.seconds
    tasks = [
        Task(name, options.scene, reductions.get(name, {}) | settings, *shared, crops.get(name))
        for name in names
    ]
    for task in tasks:
        if task.plan_run().spec.input == "control":
            raise UserError(f"{task.method} is a control and has no training step. Leave it out.")
    return tasks


class SideProcess:
    """A worker that prepares one side in the background. After a failure it does nothing."""

    def __init__(self, stack: ExitStack, *arguments: Any) -> None:
        self.worker = stack.enter_context(create_worker())
        self.preparation = self.worker.submit(sides.prepare_side, *arguments)
        self.result: Result = {}

    def wait_for(self, future: Future[Any]) -> Any:
        if error := future.exception():
            self.result["failure"] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            return None
        return future.result()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if "failure" in self.result:
            return None
        return self.wait_for(self.worker.submit(function, *arguments))


def compare_methods(
    tasks: Sequence[Task],
    baseline: Path | None,
    precisions: Sequence[str],
    with_prediction: bool = True,
    group_size: int = 1,
) -> Iterator[Result]:
    """Yield each method's timings on each side.

    Args:
        tasks: One for each method.
        baseline: The file that supplies the baselines' models.
        precisions: Each is a side of hsibench.
        with_prediction: Whether prediction is timed after the training step.
        group_size: How many methods start and warm up at once. Only one side runs while timed.
    """
    definitions = {"baseline": (BaselineSide, baseline)}
    definitions |= {precision: (MeasuredSide, precision) for precision in precisions}
    for group in batched(tasks, group_size):  # noqa: B911
        print(f"Timing {', '.join(task.method for task in group)}", file=sys.stderr)
        with ExitStack() as stack:
            processes = [
                {
                    name: SideProcess(stack, cls, task, arg)
                    for name, (cls, arg) in definitions.items()
                }
                for task in group
            ]
            for process in (process for by_name in processes for process in by_name.values()):
                process.wait_for(process.preparation)
            for task, by_name in zip(group, processes, strict=True):
                _time_steps(list(by_name.values()), task.seconds)
                for process in by_name.values():
                    process.result |= process.call(sides.finish_side, with_prediction) or {}
                run = task.plan_run()
                yield asdict(task) | {
                    "family": run.method.config.family,
                    "spec": run.spec.model_dump(),
                    "sides": {name: process.result for name, process in by_name.items()},
                }


def _time_steps(processes: Sequence[SideProcess], seconds: float) -> None:
    """Alternate between the sides, so that a change in the machine's speed affects them alike."""
    times: dict[SideProcess, list[float]] = {process: [] for process in processes}
    elapsed = 0.0
    while elapsed <= seconds * len(processes) and any("failure" not in p.result for p in processes):
        for process in processes:
            if timing := process.call(sides.time_round):
                elapsed += timing[0]
                times[process].append(1e3 * timing[1])
                process.result["train_ms"] = statistics.median(times[process])


def compute_ratio(result: Result, measure: str, precision: str) -> float | None:
    """Return the baseline's `measure` in `result` over hsibench's in `precision`, or None."""
    baseline, measured = (result["sides"][side].get(measure) for side in ("baseline", precision))
    return baseline / measured if baseline and measured else None


def format_report(results: Sequence[Result]) -> str:
    """Return the tables of training and prediction in `results`, their means, and notes."""
    precisions = [name for name in PRECISIONS if name in results[0]["sides"]]
    resolved = {result["sides"].get("auto", {}).get("precision") for result in results} - {None}
    paragraphs = [
        f"Milliseconds a sample on {results[0]['scene']}: a patch, or a pixel of a whole-scene "
        "method. A ratio is the baseline's time divided by hsibench's."
        + (f" Here auto is {', '.join(resolved)}." if resolved else "")
    ]
    groups = {
        "training, all": ("train_ms", results),
        "training, without a scan": ("train_ms", [r for r in results if r["family"] != "Mamba"]),
        "training, Mamba": ("train_ms", [r for r in results if r["family"] == "Mamba"]),
        "prediction, patch": ("predict_ms", [r for r in results if r["spec"]["input"] == "patch"]),
    }
    for title, measure in (("Training step", "train_ms"), ("Whole-scene prediction", "predict_ms")):
        if any(measure in side for result in results for side in result["sides"].values()):
            rows = [_build_row(result, measure, precisions) for result in results]
            paragraphs += [title, format_table(rows, ".3g")]
        else:
            groups = {label: group for label, group in groups.items() if group[0] != measure}
    means = []
    for label, (measure, members) in groups.items():
        row: dict[str, object] = {"geometric mean": label, "methods": len(members)}
        for precision in precisions:
            ratios = [compute_ratio(result, measure, precision) or 0 for result in members]
            is_complete = members and all(ratios)
            row[f"ratio, {precision}"] = statistics.geometric_mean(ratios) if is_complete else None
        means += [row] if members else []
    notes = "\n".join(note for result in results for note in _list_notes(result))
    return "\n\n".join([*paragraphs, format_table(means), notes]).rstrip()


def _build_row(result: Result, measure: str, precisions: Sequence[str]) -> dict[str, object]:
    spec, by_name = result["spec"], result["sides"]
    size = f"{spec['batch']} of {spec['patch']} x {spec['patch']}"
    return {
        "method": result["method"],
        "batch": size if spec["input"] == "patch" else "crop" if result["crop"] else "scene",
        "baseline": by_name["baseline"].get("source"),
        **{f"{name}, ms": side.get(measure) for name, side in by_name.items()},
        **{f"ratio, {name}": compute_ratio(result, measure, name) for name in precisions},
    }


def _list_notes(result: Result) -> list[str]:
    changes = [f"{key}={value}" for key, value in result["settings"].items()]
    if crop := result["crop"]:
        changes.append(f"the scene cropped to at most {crop} x {crop}")
    notes = [f"both sides have {', '.join(changes)}"] if changes else []
    if scans := result["sides"]["baseline"].get("scans"):
        notes.append(f"the baseline's scan is {' or '.join(scans)}")
    for name, side in result["sides"].items():
        if "failure" in side:
            notes.append(f"{name} failed: {side['failure']}")
        elif result["device"] == "cuda" and side.get("cuda_graph") is False:
            notes.append(f"{name} ran without a CUDA graph")
    return [f"- {result['method']}: {note}." for note in notes]


def add_method_options(parser: argparse.ArgumentParser) -> None:
    """Add `--methods` and `--baseline` to `parser`."""

    def parse_file(text: str) -> Path:
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text}: no such file. Correct the path.")
        return Path(text).resolve()

    parser.add_argument("--methods", nargs="+", metavar="NAME", help="default: all networks")
    parser.add_argument("--baseline", type=parse_file, metavar="FILE.py")


def main(args: Sequence[str] | None = None) -> None:
    """Print the report for the command line `args`."""
    parser = create_parser(__doc__, "cpu")
    add_method_options(parser)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--no-prediction", action="store_true", help="time only training steps")
    parser.add_argument(
        "--avx2", action="store_true", help="limit oneDNN, MKL, ATen and Numba to AVX2, in fp32"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="rewritten after each method")
    options = parser.parse_args(args)
    with exit_on_user_error():
        settings = parse_assignments(options.set)
        if "precision" in settings:
            raise UserError("--set precision: each precision is a column. Use --precisions.")
        heading, results = configure_benchmark(options), []
        if options.avx2:
            os.environ.update(AVX2_ENVIRONMENT)
            heading, options.precisions = f"{heading}; limited to AVX2", ["fp32"]
        tasks = create_tasks(options.methods or list_networks(), settings, options)
        for result in compare_methods(
            tasks, options.baseline, options.precisions, not options.no_prediction
        ):
            results.append(result)
            if options.json:
                content = {"where": heading, "results": results}
                options.json.write_text(json.dumps(content, indent=1))
    print(f"{heading}\n\n{format_report(results)}")


if __name__ == "__main__":
    main()
