"""The selective scan of Mamba: one differentiable operation, with a kernel for each device."""

from hsibench.scan.function import selective_scan

__all__ = ["selective_scan"]
