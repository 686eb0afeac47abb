"""The prefix of each job's command: `python -m hsibench.pipeline.launcher [options] hsibench ...`.

It waits for a share of a GPU, runs the command, and repeats it with the whole GPU if it ran out of
memory beside other jobs. It starts for every job, so it imports little.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hsibench.pipeline.versioning import back_up, get_shared_root
from hsibench.pipeline.worker import OUT_OF_MEMORY_STATUS, run_command

SLOT_DIRECTORY = Path(".snakemake/gpu-slots")


def run_on_gpu(arguments: Sequence[str], gpu_count: int, slots_per_gpu: int, slots: int) -> int:
    """Run `hsibench` with `arguments` on `slots` of one GPU's, and return its exit status."""
    from hsibench.pipeline.gpus import acquire_gpu

    shares_gpu = slots < slots_per_gpu
    with acquire_gpu(get_shared_root() / SLOT_DIRECTORY, gpu_count, slots_per_gpu, slots) as index:
        print(f"GPU {index}, {slots} of its {slots_per_gpu} slots.", flush=True)
        status = run_command([*arguments, "--device", f"cuda:{index}"], shares_gpu)
    if shares_gpu and status == OUT_OF_MEMORY_STATUS:
        print("Out of GPU memory beside other jobs. Retrying alone.", flush=True)
        return run_on_gpu(arguments, gpu_count, slots_per_gpu, slots_per_gpu)
    return status


def main() -> int:
    """Run the command on the command line, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=0, help="the number of GPUs to choose from")
    parser.add_argument("--slots-per-gpu", type=int, default=1)
    parser.add_argument("--slots", type=int, default=1, help="the slots that this job needs")
    parser.add_argument("--back-up", type=Path, help="a result to keep safe from `dvc checkout`")
    parser.add_argument("program", choices=["hsibench"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.gpus:
        status = run_on_gpu(options.arguments, options.gpus, options.slots_per_gpu, options.slots)
    else:
        status = run_command(options.arguments)
    if options.back_up and not status:
        back_up(options.back_up)
    return status


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(128 + 2)
