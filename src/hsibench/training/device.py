"""Choosing the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hsibench.config.run import RunConfig
from hsibench.errors import UserError
from hsibench.training.process_state import configure_process


def prepare_device(name: str) -> torch.device:
    """The device that `name` selects, with the process configured for repeatable results on it.

    `name` is `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    device = _select_device(name)
    configure_process(device)
    return device


def _select_device(name: str) -> torch.device:
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    if name not in ("auto", "cuda", *(f"cuda:{index}" for index in range(count))) or not count:
        raise UserError(
            f"device '{name}': PyTorch {torch.__version__} sees {count} GPUs here. Choose auto, "
            "cpu or one of those GPUs, or install a CUDA build of PyTorch."
        )
    return torch.device("cuda", int(name.partition(":")[2] or 0))


def uses_bf16(precision: str, device: torch.device) -> bool:
    """Whether `precision` means bf16 on `device`. `auto` does only where it is not emulated."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def synchronize_device(device: torch.device) -> None:
    """Wait until `device` has finished its queued work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def wrap_oom_errors(spec: RunConfig) -> Iterator[None]:
    """Turn running out of memory into a message that says which setting of `spec` to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        on_cpu = not isinstance(error, torch.OutOfMemoryError)
        if spec.input == "scene":
            hint = f"tile (now {spec.tile})"
        else:
            hint = f"batch (now {spec.batch}) or patch (now {spec.patch})"
        if on_cpu:  # the workflow has already retried a GPU job alone
            hint += ", or run fewer jobs at once (--cores)"
        raise UserError(
            f"{spec.method} on {spec.scene}: out of {'' if on_cpu else 'GPU '}memory. Lower {hint}."
        ) from None


def is_out_of_memory(error: Exception) -> bool:
    """Whether `error` reports a failed allocation, on the host or on a GPU."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(
        error
    )
