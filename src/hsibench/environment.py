"""Facts about this machine and installation. Imports no torch."""

import atexit
import gc
import os
import platform
import shutil
import subprocess
from pathlib import Path

from hsibench.config.workspace import PIPELINE


def prepare_interpreter() -> None:
    """Tune a process that runs one command, before it imports PyTorch."""
    # Importing torch makes a million objects. Collecting them as they come slows a short job.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # else the interpreter spends most of a second on them as it exits
    # Huge pages for large tensors, where Linux offers them. PyTorch reads this once, early.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def count_usable_cores() -> int:
    """The cores that this process may run on."""
    return os.process_cpu_count() or 1


def get_processor_name() -> str:
    """The CPU's model name."""
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def get_versions() -> dict[str, str]:
    """Of Python and the packages that compute."""
    from importlib.metadata import version

    packages = ("hsibench", "torch", "numpy", "scipy", "numba", "scikit-learn")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def get_commit() -> str | None:
    """The checkout's commit, with `-dirty` if the package's code differs from it."""
    if not ((PIPELINE / ".git").exists() and shutil.which("git")):
        return None

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=PIPELINE, capture_output=True, text=True).stdout.strip()

    head = run_git("rev-parse", "--short=12", "--verify", "--quiet", "HEAD")
    return head + ("-dirty" if run_git("status", "--porcelain", "src") else "") if head else None
