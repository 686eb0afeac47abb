"""The scan's Triton kernels. `tiles` describes their data layout.

Where a batch has too few sequences to fill the device, time is cut into segments. `scan_tiles`
summarizes each from a zero state, `link_segments` turns the summaries into each segment's initial
state, and `scan_tiles` then runs all segments in parallel. A slot is a segment's index in the
direction of the pass. Nothing is added atomically: `reduce_gradients` adds the partial sums.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from hsibench.scan.gpu.chunks import (
    Chunk,
    Inputs,
    Outputs,
    differentiate_chunk,
    scan_chunk,
    summarize_chunk,
)
from hsibench.scan.gpu.tiles import (
    CARRY,
    EXTRA_ROW_COUNT,
    LANE_COUNT,
    LOG2_E,
    RATE,
    RING_SIZE,
    ROW_SIZE,
    SUM,
    get_channels,
    get_states,
    get_table,
)


def define_kernel(function: Callable[..., None]) -> Any:
    """Compile `function` once for all sizes and addresses, not for each of their alignments."""
    types = function.__annotations__
    names = [name for name in types if types[name] is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names)


@define_kernel
def scan_tiles(
    x: tl.tensor,
    delta: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    D: tl.tensor,
    z: tl.tensor,
    bias: tl.tensor,
    dy: tl.tensor,
    tables: tl.tensor,
    checkpoints: tl.tensor,
    output: tl.tensor,
    ddelta: tl.tensor,
    dz: tl.tensor,
    partial_sums: tl.tensor,
    x_stride: tl.tensor,
    delta_stride: tl.tensor,
    z_stride: tl.tensor,
    dy_stride: tl.tensor,
    B_stride: tl.tensor,
    B_group_stride: tl.tensor,
    C_stride: tl.tensor,
    C_group_stride: tl.tensor,
    batch_size: tl.tensor,
    length: tl.tensor,
    group_count: tl.tensor,
    group_width: tl.tensor,
    state_size: tl.tensor,
    segment_count: tl.tensor,
    chunks_per_segment: tl.tensor,
    checkpoint_count: tl.tensor,
    ZOH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    STEPS: tl.constexpr,
    ROW_COUNT: tl.constexpr,
) -> None:
    """Run one pass over the segments of one tile: forward, or backward if `dy` is given.

    `output` receives y or dx. Without it, the pass only summarizes the segment before its slot.
    The arguments are flat because Triton specializes a kernel on every member of a tuple.
    """
    # The grid has one axis, as the others end at 65,535.
    tiles_per_group = tl.cdiv(group_width, LANE_COUNT)
    tile_count = group_count * tiles_per_group
    worker, tile_index = tl.program_id(0) // tile_count, tl.program_id(0) % tile_count
    group, channel, channel_mask = get_channels(tile_index, group_width)
    lane = tl.arange(0, LANE_COUNT)
    table = get_table(tables, tl.program_id(0), ROW_COUNT) + lane
    inputs = Inputs(
        x + channel,
        delta + channel,
        None if z is None else z + channel,
        B + group.to(tl.int64) * B_group_stride + lane % RING_SIZE,
        C + group.to(tl.int64) * C_group_stride + lane % RING_SIZE,
        None if dy is None else dy + channel,
        x_stride,
        delta_stride,
        z_stride,
        B_stride,
        C_stride,
        dy_stride,
        None if D is None else tl.load(D + channel, channel_mask, 0.0),
        None if bias is None else tl.load(bias + channel, channel_mask, 0.0),
        state_size,
        table,
    )
    for row in range(ROW_COUNT):
        state = get_states(row)
        rate = tl.load(A + channel * state_size + state, channel_mask & (state < state_size), -1.0)
        tl.store(table + row * ROW_SIZE + RATE, rate * LOG2_E)
        if ddelta is not None:
            tl.store(table + row * ROW_SIZE + SUM, 0.0)

    # `partial_sums` is (tile of the group, token, group, ring, 16 of dB and 16 of dC).
    sum_offset = (tile_index % tiles_per_group).to(tl.int64) * batch_size * length * group_count
    sum_offset = (sum_offset + group) * (2 * ROW_COUNT) + lane
    outputs = Outputs(
        None if output is None else output + channel,
        None if ddelta is None else ddelta + channel,
        None if dz is None else dz + channel,
        None if partial_sums is None else partial_sums + sum_offset,
        group_count * group_width,
        group_count * (2 * ROW_COUNT),
    )

    total = tl.zeros((LANE_COUNT,), tl.float32)  # of the step sizes in a summary, or dD
    dbias = tl.zeros((LANE_COUNT,), tl.float32)
    for item in range(worker, batch_size * segment_count, tl.num_programs(0) // tile_count):
        sample, slot = (item // segment_count).to(tl.int64), item % segment_count
        position = slot - 1 if output is None else slot
        start = (position if dy is None else segment_count - 1 - position) * chunks_per_segment
        count = tl.minimum(chunks_per_segment, tl.cdiv(length, STEPS) - start)
        for index in range(tl.where(position < 0, 0, count)):
            tl.debug_barrier()  # orders the table's stores and loads
            chunk_index = start + (index if dy is None else count - 1 - index)
            step_count = length - chunk_index * STEPS
            offset = (sample * checkpoint_count + chunk_index - 1) * tile_count + tile_index
            chunk = Chunk(
                sample * length + chunk_index * STEPS,
                step_count,
                tl.where(channel_mask, step_count, 0),
                tl.where(index + (0 if output is None else slot) > 0, channel_mask, False),
                None if output is None else checkpoints + offset * ROW_COUNT * LANE_COUNT + lane,
                tl.where(tl.minimum(chunk_index, checkpoint_count) > 0, channel_mask, False),
            )
            if output is None:
                total += summarize_chunk(inputs, chunk, ZOH, SOFTPLUS, STEPS, ROW_COUNT)
            elif dy is None:
                scan_chunk(inputs, outputs, chunk, ZOH, SOFTPLUS, STEPS, ROW_COUNT)
            else:
                sums = differentiate_chunk(inputs, outputs, chunk, ZOH, SOFTPLUS, STEPS, ROW_COUNT)
                total, dbias = total + sums[0], dbias + sums[1]
    tl.store(table + ROW_COUNT * ROW_SIZE + SUM, total)
    tl.store(table + (ROW_COUNT + 1) * ROW_SIZE + SUM, dbias)


@triton.jit
def _compose(decay: tl.tensor, h: tl.tensor, next_decay: tl.tensor, next_h: tl.tensor) -> tl.tuple:
    return decay * next_decay, h * next_decay + next_h


@define_kernel
def link_segments(
    tables: tl.tensor,
    tile_count: tl.tensor,
    segment_count: tl.tensor,
    ROW_COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Scan one row of one sample's summaries in place, BLOCK slots at a time. Slot 0 has none."""
    row, sequence = tl.program_id(0) % ROW_COUNT, tl.program_id(0) // ROW_COUNT
    first_program = sequence // tile_count * segment_count * tile_count + sequence % tile_count
    lane, index = tl.arange(0, LANE_COUNT)[None, :], tl.arange(0, BLOCK)[:, None]
    rate = tl.load(get_table(tables, first_program, ROW_COUNT) + row * ROW_SIZE + RATE + lane)
    carry = tl.zeros((1, LANE_COUNT), tl.float32)
    for start in range(1, segment_count, BLOCK):
        mask = start + index < segment_count
        table = get_table(tables, first_program + (start + index) * tile_count, ROW_COUNT) + lane
        decay = tl.exp2(tl.load(table + ROW_COUNT * ROW_SIZE + SUM, mask, 0.0) * rate)
        h = tl.load(table + row * ROW_SIZE + CARRY, mask, 0.0)
        decay, h = tl.associative_scan((decay, h), 0, _compose)
        h += decay * carry
        tl.store(table + row * ROW_SIZE + CARRY, h, mask)
        carry = tl.sum(tl.where(index == BLOCK - 1, h, 0.0), 0, keep_dims=True)


@define_kernel
def reduce_gradients(
    tables: tl.tensor,
    partial_sums: tl.tensor,
    dA: tl.tensor,
    dB: tl.tensor,
    dC: tl.tensor,
    dD: tl.tensor,
    dbias: tl.tensor,
    ring_count: tl.int64,
    worker_count: tl.tensor,
    group_count: tl.tensor,
    group_width: tl.tensor,
    state_size: tl.tensor,
    ROW_COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Add the partial sums in a fixed order.

    The first programs each add one row of the workers' tables, for `dA`, `dD` or `dbias`. The
    others each add BLOCK of the `ring_count` rings of `dB` and `dC` over the tiles of a group.
    """
    tiles_per_group = tl.cdiv(group_width, LANE_COUNT)
    tile_count = group_count * tiles_per_group
    tile_index = tl.program_id(0) // (ROW_COUNT + EXTRA_ROW_COUNT)
    lane, index = tl.arange(0, LANE_COUNT)[None, :], tl.arange(0, BLOCK)[:, None]
    total = tl.zeros((BLOCK, LANE_COUNT), tl.float32)
    if tile_index < tile_count:
        row = tl.program_id(0) % (ROW_COUNT + EXTRA_ROW_COUNT)
        for start in tl.range(0, worker_count, BLOCK, loop_unroll_factor=2):
            table = get_table(tables, (start + index) * tile_count + tile_index, ROW_COUNT)
            total += tl.load(table + row * ROW_SIZE + SUM + lane, start + index < worker_count, 0.0)
        gradient = tl.sum(total, 0)
        _, channel, mask = get_channels(tile_index, group_width)
        state = get_states(row)
        tl.store(dA + channel * state_size + state, gradient, mask & (state < state_size))
        if dD is not None:
            tl.store(dD + channel, gradient, tl.where(row == ROW_COUNT, mask, False))
        if dbias is not None:
            tl.store(dbias + channel, gradient, tl.where(row == ROW_COUNT + 1, mask, False))
    else:
        block = tl.program_id(0) - tile_count * (ROW_COUNT + EXTRA_ROW_COUNT)
        ring = block.to(tl.int64) * BLOCK + index
        for part in range(tiles_per_group):
            terms = partial_sums + (part * ring_count + ring) * LANE_COUNT + lane
            total += tl.load(terms, ring < ring_count, 0.0)
        column = ring % (ROW_COUNT // RING_SIZE) * RING_SIZE + lane % RING_SIZE
        offset = ring // (ROW_COUNT // RING_SIZE) * state_size + column
        is_stored = (ring < ring_count) & (column < state_size)
        tl.store(dB + offset, total, is_stored & (lane < RING_SIZE))
        tl.store(dC + offset, total, is_stored & (lane >= RING_SIZE))
