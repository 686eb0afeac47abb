"""Run tasks on torch's own OpenMP threads.

Those threads spin for milliseconds after each torch operator. A second pool would have to share
the cores with them, and a scan is over in about that time.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# What a compiler emits for `#pragma omp parallel`. Torch's builds for Windows lack it.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def run_tasks(task: Callable[[int], None], task_count: int) -> None:
    """Call task(0) to task(task_count - 1) in parallel. `task` must release the GIL."""
    if task_count == 1:
        task(0)
    elif _parallel is None:
        with ThreadPoolExecutor(task_count) as pool:
            list(pool.map(task, range(task_count)))
    else:
        pending_indices = iter(range(task_count))
        errors: list[BaseException] = []

        def run_pending_tasks(_: int) -> None:
            try:
                for index in pending_indices:
                    task(index)
            except BaseException as error:  # ctypes would drop it, Ctrl-C included
                errors.append(error)

        # The whole team, as torch does: OpenMP ends the threads that a smaller one leaves out.
        _parallel(_Body(run_pending_tasks), None, torch.get_num_threads(), 0)
        if errors:
            raise errors[0]
