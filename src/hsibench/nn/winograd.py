"""Convolution by Winograd's minimal filtering, as matrix products.

A. Lavin, S. Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. A tile of m
outputs of a kernel of r taps takes m + r - 1 multiplications along each axis instead of m·r.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Interpolation points, besides infinity. More of them would amplify fp32's rounding errors.
POINTS = (0, 1, -1, 0.5, -2)
TAPS = 3
MAX_TILE = len(POINTS) + 2 - TAPS


class Transforms(NamedTuple):
    """Of one axis: (tiles, points, inputs), (points, taps) and (outputs, tiles, points)."""

    data: Tensor
    kernel: Tensor
    inverse: Tensor


def convolve_winograd(x: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """`F.conv2d` with stride 1 on a small CPU map. The output is channels-last.

    Args:
        x: (batch, channels, rows, columns). The transforms' cost grows with the cube of the side.
        weight: (outputs, channels, 3, 3).
        bias: (outputs,).
        padding: Zeros on each side.
    """
    rows, columns = (_build_transforms(side, padding, x.dtype) for side in x.shape[2:])
    samples, (outputs, channels) = len(x), weight.shape[:2]
    kernels = torch.kron(rows.kernel, columns.kernel) @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    # The transforms turn (rows, columns, samples, channels) into `strips`, which is
    # (row tiles, points², column tiles·samples, channels).
    tiles = rows.data.flatten(0, 1) @ x.permute(2, 3, 0, 1).reshape(x.shape[2], -1)
    tiles = _apply(columns.data.transpose(0, 1).flatten(0, 1), tiles.unflatten(1, (x.shape[3], -1)))
    strips = tiles.view(len(rows.data), len(kernels), -1, channels)
    products = strips @ kernels.view(-1, outputs, channels).mT
    y = _apply(columns.inverse.mT.flatten(1), products.view(len(tiles), -1, samples * outputs))
    y = rows.inverse.flatten(1) @ y.flatten(1)
    y = y.view(len(y), -1, samples, outputs).movedim(2, 0).contiguous()
    return (y if bias is None else y + bias).movedim(-1, 1)


def _apply(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)


@cache
def _build_transforms(side: int, padding: int, dtype: torch.dtype) -> Transforms:
    """Toom-Cook's matrices for every tile of an axis, with the zero padding built in."""
    outputs = side + 2 * padding - TAPS + 1
    tiles = -(-outputs // MAX_TILE)
    size = -(-outputs // tiles)
    count = size + TAPS - 1

    def evaluate(terms: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(POINTS[: count - 1], terms, True), np.eye(terms)[-1]])

    starts = size * np.arange(tiles)[:, None, None]
    reads = starts + np.arange(count)[:, None] - padding == np.arange(side)
    writes = starts + np.arange(size)[:, None] == np.arange(outputs)
    data = np.linalg.inv(evaluate(count)).T @ reads
    inverse = (evaluate(size) @ writes).transpose(2, 0, 1)
    with torch.inference_mode(False):
        return Transforms(
            *(
                torch.tensor(m.copy(), dtype=dtype, device="cpu")
                for m in (data, evaluate(TAPS), inverse)
            )
        )
