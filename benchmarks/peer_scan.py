"""A replacement for `hsibench.selective_scan` that runs the fastest peer for each shape."""

import math
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.scan import PYTORCH_SCANS, time_scan
from hsibench.scan.backends import get_unsupported_reason

MAX_TRIAL_SIZE = 2**24  # values in a trial's largest tensor: few, but too many for a CPU's cache

selected_peers: dict[str, str] = {}  # by kind of call, in this process


@cache
def rank_peers(
    shape: tuple[int, ...], device: torch.device, zoh: bool = False, backward: bool = True
) -> list[str]:
    """Return the PyTorch scans, fastest first, by a trial on `device` at a shortened `shape`."""
    batch, length, *other_sizes = shape
    while length > 16 and batch * length * math.prod(other_sizes) > MAX_TRIAL_SIZE:
        length = math.ceil(length / 2)  # halving keeps the fraction of mambapy's padding

    def time_peer(name: str) -> float:
        scan = partial(PYTORCH_SCANS[name], zoh=zoh)
        return time_scan(scan, (batch, length, *other_sizes), device, 0, backward)

    return sorted(PYTORCH_SCANS, key=time_peer)


def run_peer_scan(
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
) -> Tensor:
    """Return y by mamba-ssm's kernel where it applies, and else by the fastest PyTorch scan."""
    shape, backward = (*x.shape, A.shape[1]), torch.is_grad_enabled()
    call_description = f"{'training' if backward else 'prediction'} {shape}"
    if get_unsupported_reason("mamba_ssm", x.device, zoh) is None:
        selected_peers[call_description] = "mamba-ssm"
        # Not the mamba_ssm backend, whose changes of layout would slow the baseline.
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        x, delta, B, C, z = (
            None if t is None else t.movedim(1, -1).to(x.dtype) for t in (x, delta, B, C, z)
        )
        A, D, delta_bias = (None if t is None else t.float() for t in (A, D, delta_bias))
        return selective_scan_fn(x, delta, A, B, C, D, z, delta_bias, delta_softplus).mT
    selected_peers[call_description] = name = rank_peers(shape, x.device, zoh, backward)[0]
    x, delta, B, C = (tensor.contiguous() for tensor in (x, delta, B, C))
    delta = delta if delta_bias is None else delta + delta_bias
    delta = F.softplus(delta) if delta_softplus else delta
    group_shape = (B.shape[2] if B.ndim == 4 else 1, -1)
    B, C = (tensor.flatten(2).unflatten(2, group_shape) for tensor in (B, C))
    grouped = (
        x.unflatten(2, group_shape),
        delta.unflatten(2, group_shape),
        A.unflatten(0, group_shape),
    )
    y = PYTORCH_SCANS[name](*grouped, B, C, zoh).flatten(2)
    y = y if D is None else torch.addcmul(y, D, x)
    return y if z is None else y * F.silu(z)
