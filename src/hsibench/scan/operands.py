"""The arguments that every backend of the scan receives, and their validation."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsibench.errors import UserError


class Operands(NamedTuple):
    """The scan's tensors, or their gradients. B and C are (batch, length, groups, state)."""

    x: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor
    C: Tensor
    D: Tensor | None
    z: Tensor | None
    delta_bias: Tensor | None

    @property
    def has_float64(self) -> bool:
        """Whether any tensor is float64."""
        return torch.float64 in [tensor.dtype for tensor in self if tensor is not None]


class Options(NamedTuple):
    """The scan's flags."""

    zoh: bool
    softplus: bool


def validate_operands(operands: Operands) -> None:
    """Raise `UserError` unless `operands` fit together. B and C may lack their group axis."""
    x, A, B = operands.x, operands.A, operands.B
    if x.ndim != 3:
        raise _make_error(f"x has shape {tuple(x.shape)}; pass (batch, length, channels)")
    batch_size, length, channel_count = x.shape
    if A.ndim != 2 or A.shape[0] != channel_count or A.shape[1] == 0:
        raise _make_error(
            f"A has shape {tuple(A.shape)}; pass (channels, state) with {channel_count} channels"
        )
    groups = B.shape[2:-1] if B.ndim == 4 else ()
    if groups and (groups[0] == 0 or channel_count % groups[0]):
        raise _make_error(
            f"B has {groups[0]} groups; pass a number that divides {channel_count} channels"
        )

    sequence = ("(batch, length, channels)", x.shape)
    vector = ("(channels,)", (channel_count,))
    matrix_axes = "(batch, length, groups, state)" if groups else "(batch, length, state)"
    matrix = (matrix_axes, (batch_size, length, *groups, A.shape[1]))
    expected = (sequence, sequence, ("", A.shape), matrix, matrix, vector, sequence, vector)
    device = x.device
    for name, tensor, (axes, shape) in zip(Operands._fields, operands, expected, strict=True):
        if tensor is None:
            continue
        if tensor.shape != shape:
            raise _make_error(
                f"{name} has shape {tuple(tensor.shape)}; pass {axes} = {tuple(shape)}"
            )
        if not tensor.dtype.is_floating_point:
            raise _make_error(f"{name} has dtype {tensor.dtype}; pass a real floating-point tensor")
        if tensor.device != device:
            raise _make_error(f"{name} is on {tensor.device} and x on {device}; use one device")


def _make_error(message: str) -> UserError:
    return UserError(f"selective_scan: {message}.")


def allocate_like(tensor: Tensor) -> Tensor:
    """Return an uninitialized contiguous tensor with the shape, dtype and device of `tensor`."""
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def divide_rounding_up(dividend: int, divisor: int) -> int:
    """Return ceil(`dividend` / `divisor`) by integer arithmetic, which symbolic sizes support."""
    return (dividend + divisor - 1) // divisor
