"""From tensors to the Triton kernels and back.

At the sizes of a patch classifier the host takes as long as the device, so whatever depends only on
shapes, strides and dtypes is computed once, in a `Plan`, which also holds the compiled kernels.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hsibench.scan.gpu import kernels, tiles
from hsibench.scan.operands import Operands, Options, allocate_like, divide_rounding_up

LANE_COUNT, RING_SIZE = tiles.LANE_COUNT.value, tiles.RING_SIZE.value
CHUNK_LENGTH = 8  # steps that a program holds in registers, and steps between checkpoints
# These are constants, so that the order of the sums is the same on every GPU.
PROGRAM_COUNT = 4224  # 32 warps on each multiprocessor of an H100
MIN_UNSEGMENTED_PROGRAM_COUNT = 1056  # 8 on each
MIN_CHUNKS_PER_SEGMENT = 4  # shorter ones would not repay their summaries
SMALL_LINK_BLOCK, LARGE_LINK_BLOCK, REDUCTION_BLOCK = 8, 128, 64


def allocate_checkpoints(operands: Operands) -> Tensor:
    """Return a buffer for h between the chunks of `operands`."""
    batch_size, length, _, _ = shape = operands.B.shape
    tile_count, row_count = _count_tiles_and_rows(shape, operands.x.shape[2])
    checkpoint_count = divide_rounding_up(length, CHUNK_LENGTH) - 1
    size = batch_size * checkpoint_count * tile_count * row_count * LANE_COUNT
    return operands.x.new_empty(size, dtype=torch.float32)


def forward(operands: Operands, options: Options, checkpoints: Tensor | None) -> Tensor:
    """Return y for `operands`, and fill `checkpoints` if given."""
    plan, inputs = _prepare_call(operands, None, options, checkpoints is not None)
    y, tables = allocate_like(operands.x), inputs[2].new_empty(plan.table_size)
    with torch.cuda.device_of(y):
        # An unused address in place of None, so that training and prediction share a kernel.
        plan.scan(
            inputs, tables, tables if checkpoints is None else checkpoints, y, None, None, None
        )
    return y


def backward(operands: Operands, options: Options, checkpoints: Tensor, dy: Tensor) -> Operands:
    """Return the gradients of `operands` for `dy`, which repeat to the bit."""
    plan, inputs = _prepare_call(operands, dy, options, True)
    dx, ddelta, dA, dB, dC, dD, dz, dbias = gradients = [
        None if tensor is None else allocate_like(tensor) for tensor in inputs[:-1]
    ]
    A = inputs[2]
    tables, partial_sums = A.new_empty(plan.table_size), A.new_empty(plan.partial_sum_size)
    with torch.cuda.device_of(A):
        plan.scan(inputs, tables, checkpoints, dx, ddelta, dz, partial_sums)
        plan.reduce(tables, partial_sums, dA, dB, dC, dD, dbias)
    return Operands._make(gradients)


class Launcher:
    """Launches `kernel` on `program_count` programs, with tensors and then `scalars`."""

    def __init__(self, kernel: Any, program_count: int, warp_count: int, *scalars: int) -> None:
        self.kernel, self.grid, self.warp_count = kernel, (program_count, 1, 1), warp_count
        self.scalars = scalars
        self.run: Any = None

    def __call__(self, *tensors: Tensor | None) -> None:
        if self.run is None:
            # A compiled kernel takes its arguments unexamined. The interpreter returns none.
            compiled = self.kernel.warmup(
                *tensors,
                *self.scalars,
                grid=self.grid,
                num_warps=self.warp_count,
                enable_fp_fusion=True,
            )
            self.run = (self.kernel if compiled is None else compiled)[self.grid]
        self.run(*tensors, *self.scalars)


class Plan:
    """The buffer sizes and launchers of one pass, whose `strides` are those of `scan_tiles`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        channel_count: int,
        strides: tuple[int, ...],
        options: Options,
        has_checkpoints: bool,
    ) -> None:
        batch_size, length, group_count, state_size = shape
        group_width = channel_count // group_count
        tile_count, row_count = _count_tiles_and_rows(shape, channel_count)
        step_count = min(CHUNK_LENGTH, length)
        chunk_count = math.ceil(length / step_count)

        chunks_per_segment = chunk_count
        if batch_size * tile_count < MIN_UNSEGMENTED_PROGRAM_COUNT:
            max_segment_count = max(1, PROGRAM_COUNT // (batch_size * tile_count))
            chunks_per_segment = max(
                MIN_CHUNKS_PER_SEGMENT, math.ceil(chunk_count / max_segment_count)
            )
        segment_count = math.ceil(chunk_count / chunks_per_segment)
        # A segment has its own worker. Otherwise workers take equal shares of the samples, and
        # their partial sums stay few however large the batch.
        samples_per_worker = math.ceil(batch_size / max(1, PROGRAM_COUNT // tile_count))
        worker_count = math.ceil(batch_size / samples_per_worker) * segment_count
        program_count = worker_count * tile_count

        checkpoint_count = chunk_count - 1 if has_checkpoints else 0
        table_row_count = row_count + tiles.EXTRA_ROW_COUNT.value
        ring_count = batch_size * length * group_count * row_count // RING_SIZE
        self.table_size = program_count * table_row_count * tiles.ROW_SIZE.value
        self.partial_sum_size = tile_count // group_count * ring_count * LANE_COUNT
        self.segment_count = segment_count

        scalars = (
            *(*strides, batch_size, length, group_count, group_width, state_size),
            *(segment_count, chunks_per_segment, checkpoint_count),
            *(options.zoh, options.softplus, step_count, row_count),
        )
        self._summarize = Launcher(kernels.scan_tiles, program_count, 1, *scalars)
        self._scan = Launcher(kernels.scan_tiles, program_count, 1, *scalars)
        warp_count, block = (1, SMALL_LINK_BLOCK) if segment_count < 32 else (4, LARGE_LINK_BLOCK)
        self._link = Launcher(
            *(kernels.link_segments, batch_size * tile_count * row_count, warp_count),
            *(tile_count, segment_count, row_count, block),
        )
        block_count = tile_count * table_row_count + math.ceil(ring_count / REDUCTION_BLOCK)
        self.reduce = Launcher(
            *(kernels.reduce_gradients, block_count, 4, ring_count, worker_count),
            *(group_count, group_width, state_size, row_count, REDUCTION_BLOCK),
        )

    def scan(self, inputs: tuple[Any, ...], tables: Tensor, *buffers: Tensor | None) -> None:
        """Run the pass. `buffers` are the arguments of `scan_tiles` from `checkpoints` on."""
        if self.segment_count > 1:
            self._summarize(*inputs, tables, None, None, None, None, None)
        if self.segment_count > 2:
            self._link(tables)
        self._scan(*inputs, tables, *buffers)


def _count_tiles_and_rows(shape: tuple[int, ...], channel_count: int) -> tuple[int, int]:
    _, _, group_count, state_size = shape
    tile_count = group_count * divide_rounding_up(channel_count // group_count, LANE_COUNT)
    return tile_count, divide_rounding_up(state_size, RING_SIZE) * RING_SIZE


def _prepare_call(
    operands: Operands, dy: Tensor | None, options: Options, has_checkpoints: bool
) -> tuple[Plan, tuple[Any, ...]]:
    """Return the plan, and `operands` and `dy` in the layout that the kernels read."""
    x, delta, A, B, C, D, z, bias = operands
    (x, x_strides), (delta, delta_strides) = _flatten_tokens(x), _flatten_tokens(delta)
    (B, B_strides), (C, C_strides) = _flatten_tokens(B), _flatten_tokens(C)
    z, z_strides = (None, (0,)) if z is None else _flatten_tokens(z)
    dy, dy_strides = (None, (0,)) if dy is None else _flatten_tokens(dy)
    D, bias = (None if tensor is None else tensor.float().contiguous() for tensor in (D, bias))
    inputs = x, delta, A.float().contiguous(), B, C, D, z, bias, dy
    strides = x_strides + delta_strides + z_strides + dy_strides + B_strides + C_strides
    dtypes = tuple(None if tensor is None else tensor.dtype for tensor in inputs)
    plan = _get_plan(x.device, dtypes, B.shape, x.shape[2], strides, options, has_checkpoints)
    return plan, inputs


@lru_cache(maxsize=256)
def _get_plan(device: torch.device, dtypes: tuple[object, ...], *arguments: Any) -> Plan:
    """Return the `Plan` for `arguments`. Its compiled kernels depend on `device` and `dtypes`."""
    return Plan(*arguments)


def _flatten_tokens(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Return `tensor`, copied unless one stride spans its tokens, and its inner strides."""
    strides = tensor.stride()
    if strides[-1] == 1 and strides[0] == tensor.shape[1] * strides[1]:
        return tensor, strides[1:-1]
    # Not `contiguous`, which keeps the arbitrary strides of axes of size 1.
    tensor = tensor.clone(memory_format=torch.contiguous_format)
    return tensor, tensor.stride()[1:-1]
