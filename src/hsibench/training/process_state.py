"""The process-wide state that a run sets: random generators, threads and backend flags."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

from hsibench.environment import count_usable_cores

CUBLAS_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"
# (object, attribute, the value for a GPU run). TF32 is off, so that fp32 means fp32.
CUDA_FLAGS: tuple[tuple[object, str, bool], ...] = (
    (torch.backends.cudnn, "benchmark", False),
    (torch.backends.cudnn, "allow_tf32", False),
    (torch.backends.cuda.matmul, "allow_tf32", False),
    (torch.utils.deterministic, "fill_uninitialized_memory", False),
)


def configure_process(device: torch.device) -> None:
    """Set the thread count and the flags that make results on `device` repeatable."""
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))
    if device.type == "cuda":
        os.environ.setdefault(CUBLAS_VARIABLE, ":4096:8")  # cuBLAS's deterministic mode
        _set_deterministic_algorithms(True, warn_only=True)
        for owner, name, value in CUDA_FLAGS:
            setattr(owner, name, value)
        torch.cuda.set_device(device)


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """On exit, restore all process-wide state that building, training or applying a method sets.

    That is the thread count, the determinism and TF32 flags, the current GPU, the global random
    generators of Python, NumPy and PyTorch, and `sys.path`. The block runs with gradients, in
    float32 and without autocast, whatever the caller has set.
    """
    with ExitStack() as stack:
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(
            _set_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        if CUBLAS_VARIABLE not in os.environ:
            stack.callback(os.environ.pop, CUBLAS_VARIABLE, None)
        # Setting `allow_tf32` overwrites these, so they are restored after it.
        backends: Any = torch.backends
        for operator in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
        for owner, name, _ in CUDA_FLAGS:
            with suppress(RuntimeError):  # `allow_tf32` is unreadable once `fp32_precision` is set
                stack.callback(setattr, owner, name, getattr(owner, name))
        if torch.cuda.is_available():
            stack.enter_context(torch.cuda.device(torch.cuda.current_device()))
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            stack.enter_context(torch.autocast("cuda", enabled=False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(fork_random_state(torch.device("cpu")))
        yield


def seed_generators(seed: int) -> None:
    """Set the global generators of Python, NumPy and PyTorch to `seed`. A model may use any."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


def get_random_state(device: torch.device) -> dict[str, Any]:
    """The states of the global generators and of `device`, under their keys in a checkpoint."""
    algorithm, words, *rest = np.random.get_state()  # noqa: NPY002
    return {
        "rng": torch.get_rng_state(),
        "gpu_rng": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "python_rng": random.getstate(),
        "numpy_rng": (algorithm, np.asarray(words).tolist(), *rest),
    }


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    """Restore `state`, a result of `get_random_state`, to the global generators and `device`."""
    torch.set_rng_state(state["rng"])
    if state["gpu_rng"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["gpu_rng"], device)
    if "python_rng" in state:  # a format-1 checkpoint may lack these two
        random.setstate(state["python_rng"])
        np.random.set_state(state["numpy_rng"])  # noqa: NPY002


@contextmanager
def fork_random_state(device: torch.device) -> Iterator[None]:
    """On exit, restore the global generators and that of `device`."""
    state = get_random_state(device)
    try:
        yield
    finally:
        set_random_state(state, device)


def _set_deterministic_algorithms(enabled: bool, warn_only: bool) -> None:
    # `torch.use_deterministic_algorithms` also imports the compiler, which takes over a second.
    torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)
