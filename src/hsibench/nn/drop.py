"""Dropout of elements, and of whole samples on a residual branch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hsibench.nn.reference import is_reference_mode

LEVELS = 2**16


class Dropout(nn.Module):
    """`nn.Dropout`, with the rate rounded to a multiple of 1/65,536 on the CPU.

    There one 64-bit draw decides four elements, where PyTorch draws a double for each.
    The draws follow the order of the input in memory.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        threshold = round(self.rate * LEVELS)
        if not self.training or self.rate == 0:
            return x
        if x.device.type != "cpu" or not 0 < threshold < LEVELS:
            return F.dropout(x, self.rate)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        mask = torch.empty_like(x)
        levels = words.view(torch.int16).as_strided(mask.shape, mask.stride())
        mask.copy_(levels.ge_(threshold - LEVELS // 2))
        return x * mask.mul_(LEVELS / (LEVELS - threshold))


class DropPath(nn.Module):
    """Stochastic depth: zeroes each sample with probability `rate`, and scales up the others."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        return self._apply_mask(x, self._sample_keep_mask(x))

    def residual(self, x: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        """x + self(branch(x)), for a branch that treats each sample alone and draws nothing.

        On the CPU, where shapes may vary at no cost, dropped samples never enter the branch.
        """
        if not self.training or self.rate == 0:
            return x + branch(x)
        keep_mask = self._sample_keep_mask(x)
        if is_reference_mode() or not x.is_cpu or keep_mask.all() or not keep_mask.any():
            return x + self._apply_mask(branch(x), keep_mask)
        rows = keep_mask.nonzero()[:, 0]
        update = branch(x.index_select(0, rows)).to(x.dtype)
        return x.index_add(0, rows, update, alpha=1 / (1 - self.rate))

    def _sample_keep_mask(self, x: Tensor) -> Tensor:
        return torch.rand(len(x), device=x.device) >= self.rate

    def _apply_mask(self, x: Tensor, keep_mask: Tensor) -> Tensor:
        return x * (keep_mask / (1 - self.rate)).to(x.dtype).view(-1, *(1,) * (x.ndim - 1))


def compute_drop_path_rates(last: float, blocks: int) -> list[float]:
    """One rate for each of `blocks` blocks, rising linearly from 0 to `last`."""
    return [last * index / max(blocks - 1, 1) for index in range(blocks)]
