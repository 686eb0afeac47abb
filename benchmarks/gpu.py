"""Check hsibench's kernels on a GPU, and measure its four speed goals.

    python -m benchmarks.gpu [--baseline FILE.py] [--old-checkout DIRECTORY] [--sections NAME...]
    python -m benchmarks.gpu --device cpu    # a rehearsal at tiny sizes, whose times mean nothing

Sections, each printed as soon as it is measured:

    kernels  each scan backend against float64
    job      LMamba's whole `hsibench train`, start-up included
    steps    each method's training step against a baseline, as in benchmarks.methods
    scan     the scan against mamba-ssm's kernel, as in benchmarks.scan
    suite    a suite through Snakemake against --old-checkout, as in benchmarks.suite

A section that fails does not stop the others, and makes the exit status 1. A missed goal does not.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks import methods, scan, suite
from benchmarks.timing import configure_benchmark, create_parser, create_worker, format_table
from hsibench.environment import count_usable_cores
from hsibench.errors import exit_on_user_error
from hsibench.scan import check
from hsibench.scan.backends import BACKEND_MODULES, get_unsupported_reason
from hsibench.scan.operands import Operands, Options

STEP_GOAL_RATIO = 4
JOB_GOAL_SECONDS = 10
# (batch, length, channels, state, groups)
CHECK_SHAPES = (check.SHAPE, (2000, 5, 128, 16, 1), (1, 5000, 64, 16, 1), (100, 225, 16, 16, 1))
REHEARSAL_SETTINGS = {"patch": 5, "batch": 16, "epochs": 1, "model.widths": [16, 8]}


def check_kernel(backend: str, shape: Sequence[int], zoh: bool, device: str) -> dict[str, Any]:
    """Return the largest error of `backend` at `shape`, and whether its gradients repeat."""
    (operands, dy), options = check.make_random_operands(*shape), Options(zoh, softplus=True)
    errors = check.measure_errors(backend, operands, options, dy, torch.device(device))
    moved = Operands._make(None if t is None else t.to(device) for t in operands)
    call = partial(check.call_backend, backend)
    first, second = (check.differentiate_scan(call, moved, options, dy.to(device))[1] for _ in "12")
    error = float(torch.tensor(list(errors.values())).max())  # unlike Python's, it keeps a NaN
    is_repeatable = all(torch.equal(a, b) for a, b in zip(first, second, strict=True))
    # mamba-ssm sums its gradients in no fixed order.
    passed = error <= check.TOLERANCE and (is_repeatable or backend == "mamba_ssm")
    case = {"backend": backend, "shape": str(shape), "zoh": zoh}
    return case | {"error": error, "repeatable": is_repeatable, "passed": passed}


def check_kernels(options: argparse.Namespace) -> str:
    """Return the checks of each kernel that runs on `options.device`; raise if one fails."""
    shapes = CHECK_SHAPES if options.device == "cuda" else CHECK_SHAPES[:1]
    rows = [
        check_kernel(name, shape, zoh, options.device)
        for name, shape, zoh in product(BACKEND_MODULES, shapes, (False, True))
        if name != "reference"
        and not get_unsupported_reason(name, torch.device(options.device), zoh)
    ]
    text = f"The tolerance against float64 is {check.TOLERANCE:.0e}.\n\n{format_table(rows, '.1e')}"
    if not all(row["passed"] for row in rows):
        raise ArithmeticError(f"A kernel is wrong, so its timings are void. {text}")
    return text


def time_job(options: argparse.Namespace) -> str:
    """Return the wall time of two LMamba jobs on `options.scene`; the first fills the caches."""
    command = [sys.executable, "-m", "hsibench", "train", "lmamba", "--scene", options.scene]
    command += [f"--device={options.device}"]
    command += [f"--set={key}={value}" for key, value in _get_settings(options).items()]
    rows = []
    for label in ("first", "second"):
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            subprocess.run([*command, "--out", directory], check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - start
            record = json.loads(Path(directory, "run.json").read_bytes())
        parts = {f"{name}, s": record["seconds"][name] for name in ("train", "test")}
        rows.append({"job": label, "wall time, s": seconds, **parts, "OA": record["metrics"]["oa"]})
    verdict = "met" if seconds <= JOB_GOAL_SECONDS else "missed"
    return (
        f"{format_table(rows)}\n\nThe first job compiles the kernels that are not cached. "
        f"Goal for the second: {JOB_GOAL_SECONDS} s, {verdict}."
    )


def time_steps(options: argparse.Namespace) -> str:
    """Return the training steps of `options.methods` against `options.baseline`, and the goal."""
    names = options.methods or (methods.list_networks() if options.device == "cuda" else ["lmamba"])
    tasks = methods.create_tasks(names, _get_settings(options), options)
    group_size = options.group_size or max(1, count_usable_cores() // 2)
    results = list(methods.compare_methods(tasks, options.baseline, ["auto"], False, group_size))
    ratios = [ratio for r in results if (ratio := methods.compute_ratio(r, "train_ms", "auto"))]
    if not ratios:
        raise RuntimeError(f"No method ran on both sides.\n\n{methods.format_report(results)}")
    mean = statistics.geometric_mean(ratios)
    is_met = len(ratios) == len(results) and mean >= STEP_GOAL_RATIO and min(ratios) >= 1
    return (
        f"{methods.format_report(results)}\n\nOver {len(ratios)} of {len(results)} methods: "
        f"geometric mean {mean:.2f}x, minimum {min(ratios):.2f}x. "
        f"Goal: {STEP_GOAL_RATIO}x and none slower, {'met' if is_met else 'missed'}."
    )


def time_scan(options: argparse.Namespace) -> str:
    """Return the scan on `options.device` against mamba-ssm's kernel."""
    return scan.run_gpu_section(torch.device(options.device), options.seconds)


def time_suite(options: argparse.Namespace) -> str:
    """Return the time of a suite here and in `options.old_checkout`."""
    if options.old_checkout is None:
        return "Not measured: it needs --old-checkout."
    epochs = _get_settings(options).get("epochs")
    return suite.compare_checkouts(options.old_checkout, options.device, epochs)


def run_in_worker(section: Callable[[argparse.Namespace], str], options: argparse.Namespace) -> str:
    """Return `section(options)` from a new process, whose GPU memory and errors end with it."""
    with create_worker() as worker:
        return worker.submit(section, options).result()


def _get_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {} if options.device == "cuda" else REHEARSAL_SETTINGS


SECTIONS: dict[str, Callable[[argparse.Namespace], str]] = {
    "kernels": partial(run_in_worker, check_kernels),
    "job": time_job,
    "steps": time_steps,
    "scan": partial(run_in_worker, time_scan),
    "suite": time_suite,
}


def main(args: Sequence[str] | None = None) -> None:
    """Print each section that the command line `args` selects."""
    parser = create_parser(__doc__, "cuda")
    methods.add_method_options(parser)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--old-checkout", type=Path, metavar="DIRECTORY")
    parser.add_argument(
        "--group-size", type=int, metavar="N", help="methods in GPU memory at once (cores / 2)"
    )
    parser.set_defaults(seconds=0.2)
    options, failed_sections = parser.parse_args(args), []
    with exit_on_user_error():
        print(configure_benchmark(options), flush=True)
    if options.device == "cpu":
        print("A rehearsal on the CPU at tiny sizes: its times and verdicts mean nothing.")
    for name in options.sections:
        start = time.perf_counter()
        try:
            text = SECTIONS[name](options)
        except Exception as error:
            traceback.print_exc()
            text = f"Failed: {error}"
            failed_sections.append(name)
        print(f"\n## {name} ({time.perf_counter() - start:.0f} s)\n\n{text}", flush=True)
    if failed_sections:
        raise SystemExit(f"Failed sections: {', '.join(failed_sections)}.")


if __name__ == "__main__":
    main()
