"""Selection of the code that runs a scan.

A backend is a module with the functions of `Backend`.
"""

import os
import warnings
from functools import cache
from importlib import import_module
from typing import Protocol, cast

import torch
from torch import Tensor

from hsibench.errors import UserError, suggest_choices
from hsibench.scan.operands import Operands, Options

BACKEND_VARIABLE = "HSIBENCH_SCAN"
# In the order of preference. Triton's interpreter is for tests, so Numba comes first.
BACKEND_MODULES = {
    "numba": "hsibench.scan.cpu.launch",
    "triton": "hsibench.scan.gpu.launch",
    "mamba_ssm": "hsibench.scan.mamba_ssm",
    "reference": "hsibench.scan.reference",
}


class Backend(Protocol):
    """The passes of a scan over `operands` that are valid and not empty."""

    def allocate_checkpoints(self, operands: Operands) -> Tensor:
        """Return the tensor in which `forward` saves what `backward` needs. It may be fake."""

    def forward(self, operands: Operands, options: Options, checkpoints: Tensor | None) -> Tensor:
        """Return y, contiguous and in any float dtype, and fill `checkpoints` if given."""

    def backward(
        self, operands: Operands, options: Options, checkpoints: Tensor, dy: Tensor
    ) -> Operands:
        """Return the gradients for `dy`, contiguous and in any float dtypes."""


@cache
def load_backend(name: str) -> Backend:
    """Import the backend called `name`."""
    return cast("Backend", import_module(BACKEND_MODULES[name]))


def select_backend(name: str, device: torch.device, zoh: bool) -> str:
    """Return the backend that `name`, which may be "auto", means on `device` with `zoh`.

    Raises:
        UserError: If `name` is unknown, or names a backend that cannot run there.
    """
    source = "selective_scan: backend"
    if name == "auto":
        name, source = os.environ.get(BACKEND_VARIABLE) or "auto", BACKEND_VARIABLE
    if name == "auto":
        name = next(
            each for each in BACKEND_MODULES if not get_unsupported_reason(each, device, zoh)
        )
        if name == "reference" and device.type == "cuda":
            message = f"The scan uses its slow reference on {device}: the triton backend"
            warnings.warn(f"{message} {_get_triton_error()}.", stacklevel=1)
        return name
    if name not in BACKEND_MODULES:
        hint = suggest_choices(name, ["auto", *BACKEND_MODULES])
        raise UserError(f"{source}={name!r} is not a backend. {hint}")
    if reason := get_unsupported_reason(name, device, zoh):
        raise UserError(f"{source}={name!r} {reason}. Use 'auto', which selects one that can run.")
    return name


def get_unsupported_reason(name: str, device: torch.device, zoh: bool) -> str | None:
    """Return why the backend `name` cannot run a scan on `device` with `zoh`, or None if it can."""
    if name == "numba" and device.type != "cpu":
        return f"runs on the CPU, and the tensors are on {device}"
    if name == "triton":
        if device.type == "cuda":
            return _get_triton_error()
        if os.environ.get("TRITON_INTERPRET") != "1":
            return f"runs on CUDA devices, and the tensors are on {device}"
    if name == "mamba_ssm":
        if zoh:
            return "cannot compute the exact zero-order hold (zoh=True)"
        if not _has_mamba_kernel():
            return "needs mamba-ssm's CUDA kernel, selective_scan_cuda, which does not import"
        if device.type != "cuda":
            return f"runs on CUDA devices, and the tensors are on {device}"
    return None


@cache
def _get_triton_error() -> str | None:
    try:
        driver = import_module("triton.runtime").driver
    except ImportError:
        return "needs the triton package (triton-windows on Windows), which does not import"
    try:
        driver.active.get_current_target()  # builds Triton's C module, unless that is cached
    except Exception as error:  # from the compiler, the linker or the loader
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        return (
            "needs a C compiler and Python.h (on Debian, gcc and python3-dev), and Triton could "
            f"not build its driver module ({type(error).__name__}: {cause})"
        )
    return None


@cache
def _has_mamba_kernel() -> bool:
    # The package installs without its kernel, and a kernel built for another torch fails to load.
    try:
        import_module("selective_scan_cuda")
    except ImportError:
        return False
    return True
