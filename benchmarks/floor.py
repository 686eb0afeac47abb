"""Time LMamba's whole run beside its lower bound: 6 x MACs x samples, at this device's best rate.

    python -m benchmarks.floor [--set KEY=VALUE]...

The 6 is two operations for each multiply-add, once forward and twice backward. The rate is that
of a square matrix product, by the faster of a linear layer and a channels-last 1 x 1 convolution.
The run's time covers splitting, scaling, training and testing, but not starting Python.
"""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.sides import Result, Task
from benchmarks.timing import configure_benchmark, create_parser, format_table, measure_seconds
from hsibench.config.resolve import parse_assignments
from hsibench.data.store import load_scene
from hsibench.errors import exit_on_user_error
from hsibench.runs.experiment import run_experiment
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.device import uses_bf16
from hsibench.training.loaders import compute_batch_sizes
from hsibench.training.macs import count_macs
from hsibench.training.malloc import enable_malloc_tuning

MATRIX_SIDES = {"cpu": 2048, "cuda": 8192}
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def time_run(task: Task) -> Result:
    """Return the seconds, the accuracy and the work of a whole run of `task`."""
    run = task.plan_run()
    config, scene = run.spec, load_scene(run.scene)
    start = time.perf_counter()
    result = run_experiment(run.method, config, scene, Checkpoint(), task.device)
    seconds = time.perf_counter() - start
    setup, estimator = result.setup, result.setup.estimator
    x = torch.zeros(1, setup.image.scaler.bands, config.patch, config.patch, device=task.device)
    train_count = int(np.count_nonzero(setup.data.train_labels))
    return {
        "device": task.device,
        "precision": "bf16" if estimator.runtime.bf16 else "fp32",
        "seconds": seconds,
        "train_seconds": result.seconds.train,
        "oa": result.metrics.oa,
        "macs": count_macs(estimator.module, x).total,
        "samples": config.epochs * sum(compute_batch_sizes(train_count, config)),
    }


def measure_flops(
    side: int, precision: str, device: torch.device, seconds: float
) -> dict[str, float]:
    """Return the FLOP/s of a `side`³ product in `precision` on `device`, computed in two ways."""
    x, weight = torch.randn(2, side, side, device=device, dtype=DTYPES[precision])
    image = x.view(1, side, 1, side).movedim(-1, 1)
    products = {
        "linear": partial(F.linear, x, weight),
        "1 x 1 convolution": partial(F.conv2d, image, weight[..., None, None]),
    }
    return {
        name: 2 * side**3 / measure_seconds(product, device, seconds)
        for name, product in products.items()
    }


def format_report(run: Result, side: int, seconds: float) -> str:
    """Return `run` beside its bound in each native precision, from a product of size `side`."""
    device, operations, rows = torch.device(run["device"]), 6 * run["macs"] * run["samples"], []
    for precision in DTYPES if uses_bf16("auto", device) else ["fp32"]:
        rates = measure_flops(side, precision, device, seconds)
        bound = operations / max(rates.values())
        rows.append(
            {"precision": precision}
            | {f"{name}, GFLOP/s": rate / 1e9 for name, rate in rates.items()}
            | {"bound, s": bound, "run / bound": run["seconds"] / bound}
        )
    return (
        f"LMamba's whole run in {run['precision']}: {run['seconds']:.1f} s, of which "
        f"{run['train_seconds']:.1f} s train; OA {run['oa']:.2f}.\n"
        f"Its lower bound is 6 x {run['macs']:,} MACs x {run['samples']:,} samples, at the faster "
        f"rate of a {side} x {side} x {side} product.\n\n{format_table(rows)}"
    )


def main(args: Sequence[str] | None = None) -> None:
    """Print the report for the command line `args`."""
    parser = create_parser(__doc__, "cpu")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args(args)
    enable_malloc_tuning()
    with exit_on_user_error():
        heading, settings = configure_benchmark(options), parse_assignments(options.set)
        run = time_run(Task("lmamba", options.scene, settings, options.device, options.seconds))
    print(f"{heading}\n\n{format_report(run, MATRIX_SIDES[options.device], options.seconds)}")


if __name__ == "__main__":
    main()
