"""Triton kernels of mHC-HSI's hyper-connection, in fp32.

Each pixel belongs to one program, so nothing is added atomically and results repeat to the bit.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from hsibench.nn.reference import verify_against

BLOCK_PIXELS = 32  # of Sinkhorn: one for each thread of a warp
BLOCK_WIDTH = 128


def _normalize_in_pytorch(matrix: Tensor, iterations: int, eps: float) -> Tensor:
    for axis in (1, 0) * iterations:
        matrix = matrix / (matrix.sum(axis, keepdim=True) + eps)
    return matrix


def _mix_in_pytorch(streams: Tensor, weights: Tensor, update: Tensor | None = None) -> Tensor:
    sources = streams if update is None else torch.cat([streams, update[:, None].float()], 1)
    return weights.permute(2, 1, 0) @ sources


@verify_against(_normalize_in_pytorch)
def normalize_sinkhorn(matrix: Tensor, iterations: int, eps: float) -> Tensor:
    """Divide the rows, then the columns, of `matrix`, (n, n, pixels), by their sums plus `eps`.

    It repeats both steps `iterations` times.
    """
    return _Sinkhorn.apply(matrix.contiguous(), iterations, eps)


@verify_against(_mix_in_pytorch)
def mix_streams(streams: Tensor, weights: Tensor, update: Tensor | None = None) -> Tensor:
    """Each pixel's weighted sums of its sources, (pixels, targets, width).

    Args:
        streams: (pixels, streams, width).
        weights: (sources, targets, pixels).
        update: A last source after the streams, (pixels, width), in any float dtype.
    """
    update = None if update is None else update.contiguous()
    return _Mix.apply(streams.contiguous(), weights.contiguous(), update)


class _Sinkhorn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, iterations: int, eps: float) -> Tensor:
        size, _, pixel_count = matrix.shape
        output, scales = torch.empty_like(matrix), matrix.new_empty(iterations, 2, *matrix[0].shape)
        ctx.grid = (triton.cdiv(pixel_count, BLOCK_PIXELS),)
        ctx.sizes = pixel_count, iterations, size, triton.next_power_of_2(size), BLOCK_PIXELS
        _sinkhorn_kernel[ctx.grid](matrix, output, scales, eps, *ctx.sizes, num_warps=1)
        ctx.save_for_backward(matrix, scales)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        matrix, scales = ctx.saved_tensors
        grad_matrix = torch.empty_like(matrix)
        _sinkhorn_backward_kernel[ctx.grid](
            matrix, scales, grad.contiguous(), grad_matrix, *ctx.sizes, num_warps=1
        )
        return grad_matrix, None, None


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, streams: Tensor, weights: Tensor, update: Tensor | None) -> Tensor:
        (pixel_count, stream_count, width), targets = streams.shape, weights.shape[1]
        output = streams.new_empty(pixel_count, targets, width)
        ctx.sizes = stream_count, targets, width, triton.next_power_of_2(targets), BLOCK_WIDTH
        _mix_kernel[(pixel_count,)](streams, weights, update, output, *ctx.sizes, num_warps=1)
        ctx.save_for_backward(streams, weights, update)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        grads = [None if tensor is None else torch.empty_like(tensor) for tensor in inputs]
        _mix_backward_kernel[(len(grad),)](
            *inputs, grad.contiguous(), *grads, *ctx.sizes, num_warps=1
        )
        return tuple(grads)


@triton.jit
def _index_matrices(
    pixel_count: int, SIZE: tl.constexpr, BLOCK: tl.constexpr, BLOCK_PIXELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The offsets and masks of this program's row scales and column scales."""
    pixel = tl.program_id(0) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, None, :]
    i, j = tl.arange(0, BLOCK)[:, None, None], tl.arange(0, BLOCK)[None, :, None]
    row_mask, column_mask = (i < SIZE) & (pixel < pixel_count), (j < SIZE) & (pixel < pixel_count)
    offset = (i * SIZE + j) * pixel_count + pixel
    return offset, i * pixel_count + pixel, (SIZE + j) * pixel_count + pixel, row_mask, column_mask


@triton.jit(do_not_specialize=["pixel_count"])
def _sinkhorn_kernel(
    matrix: tl.tensor,
    output: tl.tensor,
    scales: tl.tensor,
    eps: float,
    pixel_count: int,
    ITERATIONS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """rows = 1 / (M·columns + eps), then columns = 1 / (Mᵀ·rows + eps); `scales` gets both."""
    offset, row, column, row_mask, column_mask = _index_matrices(
        pixel_count, SIZE, BLOCK, BLOCK_PIXELS
    )
    m = tl.load(matrix + offset, row_mask & column_mask, 0.0)
    rows = tl.full((BLOCK, 1, BLOCK_PIXELS), 1.0, tl.float32)
    columns = tl.full((1, BLOCK, BLOCK_PIXELS), 1.0, tl.float32)
    for _ in range(ITERATIONS):
        rows = 1 / (tl.sum(m * columns, 1, keep_dims=True) + eps)
        columns = 1 / (tl.sum(m * rows, 0, keep_dims=True) + eps)
        tl.store(scales + row, rows, row_mask)
        tl.store(scales + column, columns, column_mask)
        scales += 2 * SIZE * pixel_count
    tl.store(output + offset, rows * m * columns, row_mask & column_mask)


@triton.jit(do_not_specialize=["pixel_count"])
def _sinkhorn_backward_kernel(
    matrix: tl.tensor,
    scales: tl.tensor,
    grad: tl.tensor,
    grad_matrix: tl.tensor,
    pixel_count: int,
    ITERATIONS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    offset, row, column, row_mask, column_mask = _index_matrices(
        pixel_count, SIZE, BLOCK, BLOCK_PIXELS
    )
    m = tl.load(matrix + offset, row_mask & column_mask, 0.0)
    g = tl.load(grad + offset, row_mask & column_mask, 0.0)
    scales += (ITERATIONS - 1) * 2 * SIZE * tl.cast(pixel_count, tl.int64)
    rows, columns = tl.load(scales + row, row_mask, 0.0), tl.load(scales + column, column_mask, 0.0)
    grad_m = g * rows * columns
    grad_rows = tl.sum(g * m * columns, 1, keep_dims=True)
    grad_columns = tl.sum(g * m * rows, 0, keep_dims=True)
    for step in range(ITERATIONS):
        grad_column_sums = -grad_columns * columns * columns
        grad_rows += tl.sum(m * grad_column_sums, 1, keep_dims=True)
        grad_row_sums = -grad_rows * rows * rows
        grad_m += grad_column_sums * rows
        scales -= 2 * SIZE * pixel_count
        has_previous = step < ITERATIONS - 1  # before the first iteration the columns are 1
        rows = tl.load(scales + row, row_mask & has_previous, 0.0)
        columns = tl.load(scales + column, column_mask & has_previous, 1.0)
        grad_m += grad_row_sums * columns
        grad_columns = tl.sum(m * grad_row_sums, 0, keep_dims=True)
        grad_rows = tl.zeros_like(grad_rows)
    tl.store(grad_matrix + offset, grad_m, row_mask & column_mask)


@triton.jit
def _mix_kernel(
    streams: tl.tensor,
    weights: tl.tensor,
    update: tl.tensor,
    output: tl.tensor,
    STREAMS: tl.constexpr,
    TARGETS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_TARGETS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    pixel, pixel_count = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    target = tl.arange(0, BLOCK_TARGETS)[:, None]
    for start in tl.static_range(0, WIDTH, BLOCK_WIDTH):
        channel = start + tl.arange(0, BLOCK_WIDTH)[None, :]
        total = tl.zeros((BLOCK_TARGETS, BLOCK_WIDTH), tl.float32)
        for source in tl.static_range(STREAMS + (update is not None)):
            if source < STREAMS:
                row = streams + (pixel * STREAMS + source) * WIDTH
            else:
                row = update + pixel * WIDTH
            weight = weights + (source * TARGETS + target) * pixel_count + pixel
            values = tl.load(row + channel, channel < WIDTH).to(tl.float32)
            total += tl.load(weight, target < TARGETS) * values
        in_range = (target < TARGETS) & (channel < WIDTH)
        tl.store(output + (pixel * TARGETS + target) * WIDTH + channel, total, in_range)


@triton.jit
def _mix_backward_kernel(
    streams: tl.tensor,
    weights: tl.tensor,
    update: tl.tensor,
    grad: tl.tensor,
    grad_streams: tl.tensor,
    grad_weights: tl.tensor,
    grad_update: tl.tensor,
    STREAMS: tl.constexpr,
    TARGETS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_TARGETS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    pixel, pixel_count = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    target = tl.arange(0, BLOCK_TARGETS)[:, None]
    for source in tl.static_range(STREAMS + (update is not None)):
        if source < STREAMS:
            offset = (pixel * STREAMS + source) * WIDTH
            row, grad_row = streams + offset, grad_streams + offset
        else:
            row, grad_row = update + pixel * WIDTH, grad_update + pixel * WIDTH
        weight_offset = (source * TARGETS + target) * pixel_count + pixel
        weight = tl.load(weights + weight_offset, target < TARGETS, 0.0)
        products = tl.zeros((BLOCK_TARGETS, BLOCK_WIDTH), tl.float32)
        for start in tl.static_range(0, WIDTH, BLOCK_WIDTH):
            channel = start + tl.arange(0, BLOCK_WIDTH)[None, :]
            in_range = (target < TARGETS) & (channel < WIDTH)
            g = tl.load(grad + (pixel * TARGETS + target) * WIDTH + channel, in_range, 0.0)
            products += g * tl.load(row + channel, channel < WIDTH, 0.0).to(tl.float32)
            tl.store(grad_row + channel, tl.sum(g * weight, 0, keep_dims=True), channel < WIDTH)
        sums = tl.sum(products, 1, keep_dims=True)
        tl.store(grad_weights + weight_offset, sums, target < TARGETS)
