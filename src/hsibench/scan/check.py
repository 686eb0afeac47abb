"""Comparison of a backend with the reference, on the device that is about to train."""

import hashlib
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

from hsibench.environment import get_processor_name
from hsibench.errors import UserError
from hsibench.scan.backends import BACKEND_VARIABLE, get_unsupported_reason, select_backend
from hsibench.scan.function import selective_scan
from hsibench.scan.operands import Operands, Options
from hsibench.scan.reference import compute_scan

TOLERANCE = 1e-4
# Batch, length, channels, state, groups: several chunks, segments and tiles, the last ones partial.
SHAPE = (2, 75, 80, 16, 2)
COMPILERS = {"numba": ("numba", "llvmlite"), "triton": ("triton",)}


def verify_backend(device: torch.device) -> str:
    """Return the backend that "auto" means on `device`, once it has matched the reference.

    A match is recorded in the user's cache directory, and holds until the kind of device, the
    scan's source or a library's version changes.

    Raises:
        UserError: If the backend fails or disagrees with the reference; or if `device` is a GPU on
            which Triton cannot run, and HSIBENCH_SCAN names no other backend.
    """
    is_automatic = os.environ.get(BACKEND_VARIABLE, "") in ("", "auto")
    needs_triton = is_automatic and device.type == "cuda"
    if needs_triton and (reason := get_unsupported_reason("triton", device, zoh=False)):
        raise UserError(
            f"Mamba methods cannot run on {device}: the scan's triton backend {reason}. "
            f"Install what is missing, or set {BACKEND_VARIABLE}=mamba_ssm (not for LMamba) "
            f"or {BACKEND_VARIABLE}=reference, which is slow."
        )
    name = select_backend("auto", device, zoh=False)
    marker_path = _get_marker_path(name, device) if name in COMPILERS else None
    if marker_path and os.path.exists(marker_path):  # noqa: PTH110 (never raises)
        return name
    _check_case(name, device, torch.float32, zoh=False)
    if name != "mamba_ssm":
        # Triton compiles each dtype apart. LMamba's job then reuses the kernels of this case.
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        _check_case(name, device, torch.bfloat16 if has_bf16 else torch.float32, zoh=True)
    if marker_path:
        with suppress(OSError):  # without a writable cache, every process checks
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()
    return name


def _check_case(backend: str, device: torch.device, dtype: torch.dtype, zoh: bool) -> None:
    """Raise `UserError` unless `backend` matches the reference on sequences of `dtype`."""
    operands, dy = make_random_operands(*SHAPE)
    operands = Operands._make(t if t is None or t.ndim < 3 else t.to(dtype) for t in operands)
    hint = (
        f"Reinstall {backend} to match torch {torch.__version__}, or set "
        f"{BACKEND_VARIABLE}=reference, which is slow."
    )
    try:
        errors = measure_errors(backend, operands, Options(zoh, True), dy.to(dtype), device)
    except torch.OutOfMemoryError, MemoryError, OSError:
        raise  # the callers report these
    except Exception as error:  # from a compiler or the driver
        cause = f"{type(error).__name__}: {str(error).strip().rpartition('\n')[2][:200]}"
        message = f"The scan's {backend} backend failed on {device} ({cause}). {hint}"
        raise UserError(message) from error
    for (name, error_size), tensor in zip(errors.items(), (operands.x, *operands), strict=True):
        assert tensor is not None
        limit = max(TOLERANCE, torch.finfo(tensor.dtype).eps)
        if not error_size <= limit:  # NaN fails too
            raise UserError(
                f"The scan's {backend} backend disagrees with its reference on {device}: {name} "
                f"has a relative error of {error_size:.1e} with zoh={zoh}, and the limit is "
                f"{limit:.0e}. {hint}"
            )


def _get_marker_path(backend: str, device: torch.device) -> Path:
    is_gpu = device.type == "cuda"
    key = [
        torch.cuda.get_device_name(device) if is_gpu else get_processor_name(),
        torch.backends.cpu.get_cpu_capability(),
        [import_module(name).__version__ for name in ("torch", *COMPILERS[backend])],
        [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))],
    ]
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("hsibench") / "verified-scans" / f"{backend}-{digest}"


def measure_errors(
    backend: str, operands: Operands, options: Options, dy: Tensor, device: torch.device
) -> dict[str, float]:
    """Return the errors of y and each gradient from `backend` on `device`, by name.

    Each is the largest absolute error, divided by the largest magnitude of the expected tensor.
    """
    moved = Operands._make(None if t is None else t.to(device) for t in operands)
    y, gradients = differentiate_scan(partial(call_backend, backend), moved, options, dy.to(device))
    # On the CPU, which has float64 and does not share the device's defects.
    exact = Operands._make(None if t is None else t.cpu().double() for t in operands)
    exact_y, exact_gradients = differentiate_scan(compute_scan, exact, options, dy.cpu().double())
    names = ("y", *(f"d{name}" for name in Operands._fields))
    triples = zip(names, (y, *gradients), (exact_y, *exact_gradients), strict=True)
    return {
        name: math.inf if actual is None else _compute_relative_error(actual.cpu(), expected)
        for name, actual, expected in triples
        if expected is not None
    }


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-30))


def differentiate_scan(
    scan: Callable[[Operands, Options], Tensor], operands: Operands, options: Options, dy: Tensor
) -> tuple[Tensor, Operands]:
    """Return `scan(operands, options)` and the gradients of `operands` for `dy`."""
    leaves = Operands._make(None if t is None else t.detach().requires_grad_() for t in operands)
    with torch.enable_grad():
        y = scan(leaves, options)
    y.backward(dy)
    return y.detach(), Operands._make(None if t is None else t.grad for t in leaves)


def call_backend(backend: str, operands: Operands, options: Options) -> Tensor:
    """Call `selective_scan` on `backend` with `operands` and `options`."""
    x, delta, A, B, C, D, z, bias = operands
    return selective_scan(
        *(x, delta, A, B, C),
        zoh=options.zoh,
        D=D,
        z=z,
        delta_bias=bias,
        delta_softplus=options.softplus,
        backend=backend,
    )


def make_random_operands(
    batch_size: int, length: int, channel_count: int, state_size: int, group_count: int = 1
) -> tuple[Operands, Tensor]:
    """Return fixed float32 operands on the CPU, valid with or without softplus, and a dy."""
    generator = torch.Generator().manual_seed(0)
    sample = partial(torch.randn, generator=generator, dtype=torch.float32, device="cpu")
    x, delta, z, dy = (sample(batch_size, length, channel_count) for _ in range(4))
    B, C = (sample(batch_size, length, group_count, state_size) for _ in range(2))
    A = -(2 * sample(channel_count, state_size) - 1).exp()  # time constants of 1 to 1,000 steps
    D, bias = sample(channel_count), sample(channel_count).abs() / 8
    return Operands(x, delta.abs() / 4, A, B, C, D, z, bias), dy
