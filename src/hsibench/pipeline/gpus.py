"""Detecting the GPUs, and assigning one to each job: Snakemake only counts them.

Each GPU has a number of slots, which are lock files. A job holds as many as its memory needs, and
the operating system releases them however the job ends.
"""

import json
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hsibench.errors import ERROR, UserError, exit_on_user_error

NVIDIA_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg")  # the second is that of WSL
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Gpu:
    """A GPU on which PyTorch has run a kernel. `free_mb` is what other programs leave."""

    name: str
    free_mb: int
    multiprocessor_count: int


def detect_gpus(limit: int | None, needs_scan: bool) -> list[Gpu]:
    """Return the first `limit` GPUs, or raise UserError if one of them cannot run the jobs.

    PyTorch is asked in a subprocess, and only on a machine that may have a GPU.

    Args:
        limit: The most GPUs to use; None for all.
        needs_scan: Whether a planned method uses the selective scan.
    """
    if limit == 0 or not may_have_gpu():
        return []
    command = [sys.executable, "-m", __name__, json.dumps([limit, needs_scan])]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        cause = f"\n{process.stderr}".rpartition(f"\n{ERROR}")[2].strip()
        raise UserError(f"{cause} To train on the CPU, set device: cpu in params/config.yaml.")
    return [Gpu(**fields) for fields in json.loads(process.stdout.splitlines()[-1])]


@contextmanager
def acquire_gpu(directory: Path, gpu_count: int, slots_per_gpu: int, slots: int) -> Iterator[int]:
    """Wait for `slots` free slots on one GPU, hold them, and yield the GPU's index.

    Args:
        directory: Holds the lock files.
        gpu_count: The job gets whichever of these has the most free slots.
        slots_per_gpu: With `slots` equal to this, the job has the GPU to itself.
        slots: The number that the job needs.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as acquired_locks:
        # One job waits at a time, so that small jobs cannot starve one that needs a whole GPU.
        with FileLock(directory / "queue.lock"):
            while True:
                free = [
                    list(_lock_free_slots(directory, index, slots_per_gpu))
                    for index in range(gpu_count)
                ]
                index = max(range(gpu_count), key=lambda index: len(free[index]))
                if len(free[index]) >= slots:
                    for lock in free[index][:slots]:
                        # Re-entrant, so it outlasts the release below.
                        acquired_locks.enter_context(lock)
                for lock in (lock for locks in free for lock in locks):
                    lock.release()
                if len(free[index]) >= slots:
                    break
                time.sleep(POLL_SECONDS)
        yield index


def _lock_free_slots(directory: Path, index: int, slots_per_gpu: int) -> Iterator[FileLock]:
    for slot in range(slots_per_gpu):
        lock = FileLock(directory / f"{index}-{slot}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            yield lock


def may_have_gpu() -> bool:
    """Return whether an NVIDIA driver, or a build of PyTorch for AMD's, is installed."""
    from importlib.metadata import version

    has_driver = any(Path(name).exists() for name in NVIDIA_DEVICE_FILES)
    return has_driver or bool(shutil.which("nvidia-smi")) or "rocm" in version("torch")


def _probe_gpus(limit: int | None, needs_scan: bool) -> Iterator[Gpu]:
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # PyTorch only warns of a driver that is too old for it, and then reports no GPU.
    if not count and (causes := [w.message for w in caught if "driver" in str(w.message)]):
        raise UserError(f"PyTorch {torch.__version__} cannot use the GPU. {causes[0]}.")
    for index in range(count)[:limit]:
        properties = torch.cuda.get_device_properties(index)
        try:
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
        except RuntimeError as error:
            raise UserError(
                f"PyTorch {torch.__version__} cannot use GPU {index}, {properties.name} (compute "
                f"capability {properties.major}.{properties.minor}): {str(error).splitlines()[0]}. "
                f"It was built for {', '.join(torch.cuda.get_arch_list())}. Install a build for "
                "this GPU from pytorch.org, or select other GPUs with CUDA_VISIBLE_DEVICES."
            ) from None
        if needs_scan:
            _check_scan(index)
        free_mb = torch.cuda.mem_get_info(index)[0] // 2**20
        yield Gpu(properties.name, free_mb, properties.multi_processor_count)


def _check_scan(index: int) -> None:
    """Refuse a missing compiler now. The jobs compare the kernel with its reference."""
    import torch

    from hsibench.scan.backends import get_unsupported_reason
    from hsibench.scan.check import verify_backend

    if get_unsupported_reason("triton", torch.device("cuda", index), zoh=False):
        verify_backend(torch.device("cuda", index))


if __name__ == "__main__":
    with exit_on_user_error():
        print(json.dumps([asdict(gpu) for gpu in _probe_gpus(*json.loads(sys.argv[1]))]))
