"""The scan as its equations, in plain PyTorch: the oracle for every kernel."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hsibench.scan.operands import Operands, Options

SERIES_THRESHOLD = 0.05
SERIES_TERM_COUNT = 10  # exact in float64 below SERIES_THRESHOLD


def compute_scan(operands: Operands, options: Options) -> Tensor:
    """Return y = (C . h + D x) silu(z) for `operands`, where h = exp(delta A) h + weight B x."""
    dtype = torch.float64 if operands.has_float64 else torch.float32
    x, delta, A, B, C = (tensor.to(dtype) for tensor in operands[:5])
    if operands.delta_bias is not None:
        delta = delta + operands.delta_bias.to(dtype)
    if options.softplus:
        delta = F.softplus(delta, threshold=40)  # the default, 20, is exact only in float32

    # Each tensor becomes (batch, length, groups, channels of a group or 1, state or 1).
    group_shape = (B.shape[2], -1)
    A = A.unflatten(0, group_shape)
    x_steps, delta_steps = (t.unflatten(2, group_shape)[..., None].unbind(1) for t in (x, delta))
    B_steps, C_steps = (t[..., None, :].unbind(1) for t in (B, C))

    h = x.new_zeros(())
    outputs = []
    for x_t, delta_t, B_t, C_t in zip(x_steps, delta_steps, B_steps, C_steps, strict=True):
        weight = _compute_hold(delta_t, A) if options.zoh else delta_t
        h = torch.exp(delta_t * A) * h + weight * B_t * x_t
        outputs.append((C_t * h).sum(-1))
    y = torch.stack(outputs, 1).flatten(2)

    if operands.D is not None:
        y = y + operands.D.to(dtype) * x
    if operands.z is not None:
        y = y * F.silu(operands.z.to(dtype))
    return y.to(operands.x.dtype)


def _compute_hold(delta: Tensor, A: Tensor) -> Tensor:
    """Return (exp(delta A) - 1) / A; by its series near zero, where the gradient cancels."""
    u = delta * A
    is_small = u.abs() < SERIES_THRESHOLD
    small_u = torch.where(is_small, u, 0)
    series = torch.zeros_like(u)
    for k in range(SERIES_TERM_COUNT, 0, -1):
        series = series * small_u + 1 / math.factorial(k)
    return torch.where(is_small, delta * series, torch.expm1(u) / torch.where(is_small, 1, A))


def allocate_checkpoints(operands: Operands) -> Tensor:
    """Return an empty tensor: the backward pass runs the scan again."""
    return operands.x.new_empty(0)


def forward(operands: Operands, options: Options, checkpoints: Tensor | None) -> Tensor:
    """Return y for `operands`."""
    return compute_scan(operands, options).contiguous()


def backward(operands: Operands, options: Options, checkpoints: Tensor, dy: Tensor) -> Operands:
    """Return the gradients of `operands` for `dy`."""
    # Inside an operator, autograd records nothing; a function transform does.
    tensors = {name: tensor for name, tensor in operands._asdict().items() if tensor is not None}
    pull_back = torch.func.vjp(lambda t: compute_scan(operands._replace(**t), options), tensors)[1]
    return operands._replace(**{name: t.contiguous() for name, t in pull_back(dy)[0].items()})
