"""The choice between a layer's optimized implementation and its reference implementation.

Both compute the same function. MACs are counted on the reference implementations, and the model
checks compare the two. The choice depends on the device and the shapes, never on a timing.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

TensorFunction = Callable[..., Tensor]

HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # follows ATEN_CPU_CAPABILITY
_HAS_TRITON = find_spec("triton") is not None
_REFERENCE_MODE = ContextVar("reference_mode", default=False)


def is_reference_mode() -> bool:
    """Whether layers must compute the architecture just as it is specified."""
    return _REFERENCE_MODE.get()


@contextmanager
def reference_mode() -> Iterator[None]:
    """Within the block, every layer uses its reference implementation."""
    token = _REFERENCE_MODE.set(True)
    try:
        yield
    finally:
        _REFERENCE_MODE.reset(token)


def can_use_triton(x: Tensor) -> bool:
    """Whether a layer may compute on `x` with its Triton kernel, which sums in fp32."""
    is_supported = _HAS_TRITON and x.is_cuda and x.dtype != torch.float64
    # torch.compile generates its own kernels.
    return is_supported and not torch.compiler.is_compiling() and not is_reference_mode()


def verify_against(reference: TensorFunction) -> Callable[[TensorFunction], TensorFunction]:
    """Decorate a kernel, so that its first call with each signature is compared with `reference`.

    Triton compiles on the user's machine. Where a kernel does not build, or its output or a
    gradient is wrong, a warning is logged and `reference` serves that signature instead.
    """

    def decorate(kernel: TensorFunction) -> TensorFunction:
        implementations: dict[tuple[object, ...], TensorFunction] = {}

        @wraps(kernel)
        def call(*args: Any) -> Tensor:
            signature = ((a.shape, a.dtype, a.device) if isinstance(a, Tensor) else a for a in args)
            key = (torch.is_grad_enabled(), *signature)
            if key not in implementations:
                if mismatch := _find_mismatch(kernel, reference, args):
                    logging.getLogger("hsibench").warning(
                        "The Triton kernel %s is not used: %s.", kernel.__name__, mismatch
                    )
                implementations[key] = reference if mismatch else kernel
            with torch.autocast(args[0].device.type, enabled=False):
                return implementations[key](*args)

        return call

    return decorate


def _find_mismatch(
    kernel: TensorFunction, reference: TensorFunction, args: tuple[Any, ...]
) -> str | None:
    def compute_results(function: TensorFunction) -> list[Tensor]:
        leaves = [a.detach().requires_grad_() if isinstance(a, Tensor) else a for a in args]
        y = function(*leaves)
        if not torch.is_grad_enabled():
            return [y]
        grad = torch.arange(y.numel(), device=y.device).view(y.shape).sin().to(y.dtype)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        return [y.detach(), *torch.autograd.grad(y, tensors, grad)]

    # The hooks hide these calls from activation checkpointing.
    with (
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach),
        torch.autocast(args[0].device.type, enabled=False),
    ):
        expected_results = compute_results(reference)
        try:
            results = compute_results(kernel)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return f"it raised {error!r}"
    for actual, expected in zip(results, expected_results, strict=True):
        tolerance = max(1e-3, 2 * torch.finfo(expected.dtype).eps)
        difference, norm = (float(t.float().norm()) for t in (actual - expected, expected))
        if not difference <= tolerance * norm:
            return f"a result of norm {norm:.3g} differs from PyTorch's by {difference:.3g}"
    return None
