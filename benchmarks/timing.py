"""What the benchmarks share: their options, worker processes, timers and tables."""

import argparse
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
from tabulate import tabulate

from hsibench import environment
from hsibench.errors import UserError
from hsibench.training.device import synchronize_device
from hsibench.training.timing import measure_median_time

TIMEOUT_FACTOR = 5
# Each library reads its variable when it loads, so they act on worker processes only.
AVX2_ENVIRONMENT = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


def create_parser(description: str | None, device: str) -> argparse.ArgumentParser:
    """Return a parser of the shared options, with `description` as help and `device` as default."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default=device, choices=("cpu", "cuda"))
    cores = range(1, environment.count_usable_cores() + 1)
    parser.add_argument("--threads", type=int, default=1, choices=cores, metavar="N")
    parser.add_argument("--scene", default="indian_pines")
    parser.add_argument("--seconds", type=float, default=1.0, help="least time spent on each cell")
    return parser


def configure_benchmark(options: argparse.Namespace) -> str:
    """Check `options.device`, apply `options.threads` here and in workers, and describe both."""
    if options.device == "cuda" and not torch.cuda.is_available():
        raise UserError(
            f"PyTorch {torch.__version__} sees no GPU here. Install a CUDA build of PyTorch on a "
            "machine that has one, or pass --device cpu."
        )
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    versions = environment.get_versions() | {"commit": environment.get_commit()}
    names = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    return f"{describe_hardware(torch.device(options.device))}; threads: {options.threads}; {names}"


def create_worker() -> ProcessPoolExecutor:
    """Return one new process, since allocator and cuDNN settings and CUDA errors last for one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "benchmarks.sides"])
    return ProcessPoolExecutor(1, context)


def describe_hardware(device: torch.device) -> str:
    """Return the name of `device`."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{environment.get_processor_name()} ({torch.backends.cpu.get_cpu_capability()})"


def measure_seconds(function: Callable[[], object], device: torch.device, seconds: float) -> float:
    """Return the median time until `device` has finished `function`, over `seconds` of calls."""

    def call_and_wait() -> None:
        function()
        synchronize_device(device)

    return measure_median_time(call_and_wait, seconds, TIMEOUT_FACTOR * seconds)


def format_table(rows: Sequence[Mapping[str, object]], float_format: str = ".2f") -> str:
    """Return `rows` as a Markdown table whose columns are their keys, using `float_format`."""
    return tabulate(rows, headers="keys", tablefmt="github", floatfmt=float_format)
