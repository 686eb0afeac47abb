"""The public scan, and the operators `hsibench::selective_scan` and `..._backward` behind it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from hsibench.scan.backends import load_backend, select_backend
from hsibench.scan.operands import Operands, Options, allocate_like, validate_operands

OPERAND_COUNT = len(Operands._fields)


def selective_scan(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    zoh: bool = False,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    backend: str = "auto",
) -> Tensor:
    """Run h = exp(delta A) h + delta B x from h = 0, and return y = (C . h + D x) silu(z).

    Args:
        x: (batch, length, channels). The result has its shape and dtype.
        delta: (batch, length, channels), the step; positive once bias and softplus are applied.
        A: (channels, state), negative.
        B: (batch, length, state) or (batch, length, groups, state). Channel e uses group
            e * groups // channels.
        C: shaped like B.
        zoh: use the exact zero-order hold, (exp(delta A) - 1) / A * B, in place of delta B.
        D: (channels,), the weight of the skip connection.
        z: (batch, length, channels), the gate.
        delta_bias: (channels,), added to delta.
        delta_softplus: pass delta through softplus, after the bias.
        backend: "auto", "numba", "triton", "mamba_ssm" or "reference".
    """
    tensors = (x, delta, A, B, C, D, z, delta_bias)
    needs_gradients = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in tensors
    )
    arguments = (*tensors, bool(zoh), bool(delta_softplus), backend, needs_gradients)
    if _is_traced(x):
        return _FORWARD(*arguments)[0]
    return _EagerScan.apply(*arguments) if needs_gradients else _run_forward(*arguments)[0]


def _is_traced(x: Tensor) -> bool:
    """Return whether a compiler, a tracer or a dispatch mode must see the call on `x`."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
        or is_in_torch_dispatch_mode()
        or type(x) is not Tensor
        or x.is_meta
    )


def _unpack_arguments(arguments: tuple[Any, ...]) -> tuple[Operands, Options, str]:
    """Return the operands with a group axis, the options and the backend that serves them."""
    x, delta, A, B, C, D, z, bias, zoh, softplus, backend = arguments[: OPERAND_COUNT + 3]
    if B.ndim == 3:
        B, C = B.unsqueeze(2), C.unsqueeze(2)
    operands = Operands(x, delta, A, B, C, D, z, bias)
    backend = "reference" if x.is_meta else select_backend(backend, x.device, zoh)
    return operands, Options(zoh, softplus), "reference" if operands.has_float64 else backend


def _run_forward(*arguments: Any, is_fake: bool = False) -> tuple[Tensor, Tensor]:
    validate_operands(Operands._make(arguments[:OPERAND_COUNT]))
    operands, options, name = _unpack_arguments(arguments)
    x, backend, save_checkpoints = operands.x, load_backend(name), arguments[-1]
    is_empty = x.numel() == 0
    checkpoints = (
        backend.allocate_checkpoints(operands)
        if save_checkpoints and not is_empty
        else x.new_empty(0)
    )
    if is_fake or is_empty:
        return allocate_like(x), checkpoints
    y = backend.forward(operands, options, checkpoints if save_checkpoints else None)
    return y if y.dtype == x.dtype else y.to(x.dtype), checkpoints


def _run_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    operands, options, name = _unpack_arguments(arguments)
    if operands.x.numel() == 0:
        return tuple(None if t is None else t.zero_() for t in _allocate_gradients(*arguments))
    gradients = load_backend(name).backward(operands, options, *arguments[-2:])
    if arguments[3].ndim == 3:
        gradients = gradients._replace(B=gradients.B.squeeze(2), C=gradients.C.squeeze(2))
    return gradients


def _run_backward_operator(*arguments: Any) -> tuple[Tensor | None, ...]:
    # The dtypes must be those of the fake kernel. In eager mode, autograd converts them.
    pairs = zip(_run_backward(*arguments), arguments, strict=False)
    return tuple(None if gradient is None else gradient.to(t.dtype) for gradient, t in pairs)


def _allocate_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    return tuple(None if t is None else allocate_like(t) for t in arguments[:OPERAND_COUNT])


def _save_context(ctx: Any, arguments: tuple[Any, ...], checkpoints: Tensor) -> None:
    x, (zoh, softplus, backend, has_checkpoints) = arguments[0], arguments[OPERAND_COUNT:]
    if not has_checkpoints:
        raise RuntimeError("hsibench::selective_scan needs save_checkpoints=True for gradients")
    # The backend is fixed here, as only the one that wrote the checkpoints can read them.
    ctx.flags = zoh, softplus, backend if x.is_meta else select_backend(backend, x.device, zoh)
    ctx.save_for_backward(*arguments[:OPERAND_COUNT], checkpoints)


class _EagerScan(torch.autograd.Function):
    """The operator's kernels without the dispatcher, which would double a call's host time."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        y, checkpoints = _run_forward(*arguments)
        _save_context(ctx, arguments, checkpoints)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, checkpoints = ctx.saved_tensors
        return *_run_backward(*tensors, *ctx.flags, checkpoints, dy), None, None, None, None


def _set_up_operator(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _save_context(ctx, inputs, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of the checkpoints' size


@once_differentiable
def _differentiate_operator(ctx: Any, dy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    *tensors, checkpoints = ctx.saved_tensors
    if dy is None:
        return (None,) * (OPERAND_COUNT + 4)
    return *_BACKWARD(*tensors, *ctx.flags, checkpoints, dy), None, None, None, None


def _define_operator(
    name: str, schema: str, kernel: Callable[..., Any], fake_kernel: Callable[..., Any]
) -> Any:
    # Not `torch.library.custom_op`, whose first call imports torch._dynamo.
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"hsibench::{name}", fake_kernel, lib=_LIBRARY)
    return getattr(torch.ops.hsibench, name).default


_LIBRARY = torch.library.Library("hsibench", "FRAGMENT")
_ARGUMENTS = (
    "Tensor x, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, "
    "Tensor? delta_bias, bool zoh, bool delta_softplus, str backend"
)
_FORWARD = _define_operator(
    "selective_scan",
    f"({_ARGUMENTS}, bool save_checkpoints) -> (Tensor, Tensor)",
    _run_forward,
    partial(_run_forward, is_fake=True),
)
_BACKWARD = _define_operator(
    "selective_scan_backward",
    f"({_ARGUMENTS}, Tensor checkpoints, Tensor dy) -> "
    "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    _run_backward_operator,
    _allocate_gradients,
)
torch.library.register_autograd(
    _FORWARD, _differentiate_operator, setup_context=_set_up_operator, lib=_LIBRARY
)
