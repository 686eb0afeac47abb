"""The scan by mamba-ssm's CUDA kernel, which needs time as the last axis and one dtype.

The kernel is called directly, because the package around it imports only where Triton does.
"""

import math
from functools import reduce
from importlib import import_module

import torch
from torch import Tensor

from hsibench.scan.operands import Operands, Options, divide_rounding_up

CHUNK_LENGTH = 2048  # steps between the kernel's checkpoints


def allocate_checkpoints(operands: Operands) -> Tensor:
    """Return one buffer for the kernel's states and, if `operands` has a gate, the ungated y."""
    output_size = 0 if operands.z is None else operands.x.numel()
    size = math.prod(_get_state_shape(operands)) + output_size
    return operands.x.new_empty(size, dtype=torch.float32)


def forward(operands: Operands, options: Options, checkpoints: Tensor | None) -> Tensor:
    """Return y for `operands`, and fill `checkpoints` if given."""
    kernel = import_module("selective_scan_cuda")
    ungated, states, *gated = kernel.fwd(*_convert_operands(operands), options.softplus)
    if checkpoints is not None:
        saved_states, saved_output = _split_checkpoints(operands, checkpoints)
        saved_states.copy_(states)
        if saved_output is not None:
            saved_output.copy_(ungated)
    y: Tensor = gated[0] if gated else ungated
    return y.mT.contiguous()


def backward(operands: Operands, options: Options, checkpoints: Tensor, dy: Tensor) -> Operands:
    """Return the gradients of `operands` for `dy`, which the kernel sums in no fixed order."""
    arguments = _convert_operands(operands)
    dtype = arguments.x.dtype
    states, ungated = _split_checkpoints(operands, checkpoints)
    saved = states, None if ungated is None else ungated.to(dtype)
    # None: the kernel allocates dz. False: it need not compute the gated output again.
    dx, ddelta, dA, dB, dC, dD, dbias, *dz = import_module("selective_scan_cuda").bwd(
        *arguments, _move_time_last(dy, dtype), *saved, None, options.softplus, False
    )
    dx, ddelta, dB, dC, *dz = (t.movedim(-1, 1).contiguous() for t in (dx, ddelta, dB, dC, *dz))
    dD = None if operands.D is None else dD
    dbias = None if operands.delta_bias is None else dbias
    return Operands(dx, ddelta, dA, dB, dC, dD, dz[0] if dz else None, dbias)


def _get_state_shape(operands: Operands) -> tuple[int, ...]:
    batch_size, length, channel_count = operands.x.shape
    chunk_count = divide_rounding_up(length, CHUNK_LENGTH)
    return batch_size, channel_count, chunk_count, 2 * operands.A.shape[1]


def _split_checkpoints(operands: Operands, checkpoints: Tensor) -> tuple[Tensor, Tensor | None]:
    shape = _get_state_shape(operands)
    states, output = checkpoints.tensor_split([math.prod(shape)])
    return states.view(shape), None if operands.z is None else output.view(operands.x.mT.shape)


def _convert_operands(operands: Operands) -> Operands:
    x, delta, _, B, C, _, z, _ = operands
    dtype = reduce(torch.promote_types, (t.dtype for t in (x, delta, B, C, z) if t is not None))
    return Operands._make(
        None if t is None else _move_time_last(t, dtype) if t.ndim > 2 else t.float().contiguous()
        for t in operands
    )


def _move_time_last(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.movedim(1, -1).contiguous().to(dtype)
