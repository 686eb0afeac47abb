"""The passes over one chunk of one tile. `tiles` describes the data layout.

The loop over states is the outer one, so only one state's history is in registers at a time, and
the backward pass needs one exponential for each state and step.
"""

# Triton builds tuples by addition alone.
# ruff: noqa: RUF005

from typing import Any, NamedTuple

import triton
import triton.language as tl

from hsibench.scan.gpu.tiles import (
    CARRY,
    LANE_COUNT,
    LN_2,
    RATE,
    RING_SIZE,
    ROW_SIZE,
    SUM,
    activate_delta,
    compute_sigmoid,
    differentiate_hold,
    discretize,
    load_steps,
    rotate_ring,
    store_steps,
)


class Inputs(NamedTuple):
    """The addresses of the tile's first token, the strides between tokens, and its parameters."""

    x: Any
    delta: Any
    z: Any
    B: Any
    C: Any
    dy: Any
    x_stride: Any
    delta_stride: Any
    z_stride: Any
    B_stride: Any
    C_stride: Any
    dy_stride: Any
    D: Any
    bias: Any
    state_size: Any
    table: Any


class Outputs(NamedTuple):
    """The addresses of the tile's first token, and the strides between tokens."""

    y_or_dx: Any
    ddelta: Any
    dz: Any
    partial_sums: Any  # of dB and dC
    stride: Any
    sum_stride: Any


class Chunk(NamedTuple):
    """A chunk's position, and its masks for each lane."""

    token: Any  # the first one's index in the batch
    step_count: Any  # to the end of the sequence
    lane_step_count: Any  # the same, but 0 for a lane without a channel
    has_carry: Any
    checkpoint: Any
    has_checkpoint: Any


@triton.jit
def _load_delta(
    inputs: Inputs,
    token: tl.tensor,
    step_count: tl.tensor,
    SOFTPLUS: tl.constexpr,
    STEPS: tl.constexpr,
) -> tl.tuple:
    """Return the chunk's step sizes, and their values before softplus."""
    raw = load_steps(inputs.delta, inputs.delta_stride, token, step_count, STEPS)
    if inputs.bias is not None:
        raw = [value + inputs.bias for value in raw]
    delta: tl.tuple = ()
    for step in tl.static_range(STEPS):
        delta = delta + (activate_delta(raw[step], step < step_count, SOFTPLUS),)
    return delta, raw


@triton.jit
def summarize_chunk(
    inputs: Inputs,
    chunk: Chunk,
    ZOH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    STEPS: tl.constexpr,
    ROW_COUNT: tl.constexpr,
) -> tl.tensor:
    """Advance the carry, h or dh, over `chunk`, and return the sum of its step sizes."""
    token, lane_step_count = chunk.token, chunk.lane_step_count
    delta = _load_delta(inputs, token, lane_step_count, SOFTPLUS, STEPS)[0]
    if inputs.dy is None:
        source = load_steps(inputs.x, inputs.x_stride, token, lane_step_count, STEPS)
        matrix, matrix_stride = inputs.B, inputs.B_stride
    else:
        source = load_steps(inputs.dy, inputs.dy_stride, token, lane_step_count, STEPS)
        matrix, matrix_stride = inputs.C, inputs.C_stride
        if inputs.z is not None:
            z = load_steps(inputs.z, inputs.z_stride, token, lane_step_count, STEPS)
            source = _multiply_steps(source, [value * compute_sigmoid(value) for value in z])
    for ring in range(0, ROW_COUNT, RING_SIZE):
        ring_step_count = _count_ring_steps(inputs, chunk, ring)
        vector = load_steps(matrix + ring, matrix_stride, token, ring_step_count, STEPS)
        row = inputs.table + ring * ROW_SIZE
        next_rate, next_h = tl.load(row + RATE), tl.load(row + CARRY, chunk.has_carry, 0.0)
        for _ in range(RING_SIZE):
            rate, h = next_rate, next_h
            next_rate = tl.load(row + ROW_SIZE + RATE)
            next_h = tl.load(row + ROW_SIZE + CARRY, chunk.has_carry, 0.0)
            if inputs.dy is None:
                for step in tl.static_range(STEPS):
                    decay, weight = discretize(delta[step], rate, ZOH)
                    h = decay * h + weight * source[step] * vector[step]
            else:
                for step in tl.static_range(STEPS - 1, -1, -1):
                    h = tl.exp2(delta[step] * rate) * (h + source[step] * vector[step])
            tl.store(row + CARRY, h)
            vector = _rotate_steps(vector)
            row += ROW_SIZE
    total = delta[0]
    for step in tl.static_range(1, STEPS):
        total += delta[step]
    return total


@triton.jit
def scan_chunk(
    inputs: Inputs,
    outputs: Outputs,
    chunk: Chunk,
    ZOH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    STEPS: tl.constexpr,
    ROW_COUNT: tl.constexpr,
) -> None:
    """Store h at the start of `chunk` as its checkpoint, advance h, and store y."""
    token, lane_step_count = chunk.token, chunk.lane_step_count
    x = load_steps(inputs.x, inputs.x_stride, token, lane_step_count, STEPS)
    if inputs.z is not None:
        z = load_steps(inputs.z, inputs.z_stride, token, lane_step_count, STEPS)
    delta = _load_delta(inputs, token, lane_step_count, SOFTPLUS, STEPS)[0]
    y, checkpoint = _compute_skip(inputs, x), chunk.checkpoint
    for ring in range(0, ROW_COUNT, RING_SIZE):
        ring_step_count = _count_ring_steps(inputs, chunk, ring)
        B = load_steps(inputs.B + ring, inputs.B_stride, token, ring_step_count, STEPS)
        C = load_steps(inputs.C + ring, inputs.C_stride, token, ring_step_count, STEPS)
        row = inputs.table + ring * ROW_SIZE
        next_rate, next_h = tl.load(row + RATE), tl.load(row + CARRY, chunk.has_carry, 0.0)
        for _ in range(RING_SIZE):
            # Each row is loaded one iteration early, to hide the latency.
            rate, h = next_rate, next_h
            next_rate = tl.load(row + ROW_SIZE + RATE)
            next_h = tl.load(row + ROW_SIZE + CARRY, chunk.has_carry, 0.0)
            tl.store(checkpoint, h, chunk.has_checkpoint)
            next_y: tl.tuple = ()
            for step in tl.static_range(STEPS):
                decay, weight = discretize(delta[step], rate, ZOH)
                h = decay * h + weight * x[step] * B[step]
                next_y = next_y + (y[step] + h * C[step],)
            tl.store(row + CARRY, h)
            y, B, C = next_y, _rotate_steps(B), _rotate_steps(C)
            row += ROW_SIZE
            checkpoint += LANE_COUNT
    if inputs.z is not None:
        y = _multiply_steps(y, [value * compute_sigmoid(value) for value in z])
    store_steps(outputs.y_or_dx, outputs.stride, token, lane_step_count, y)


@triton.jit
def differentiate_chunk(
    inputs: Inputs,
    outputs: Outputs,
    chunk: Chunk,
    ZOH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    STEPS: tl.constexpr,
    ROW_COUNT: tl.constexpr,
) -> tl.tuple:
    """Recompute h from the checkpoint of `chunk`, move dh to its start, and store the gradients.

    The chunk's terms of dA are added to the table, and those of dD and dbias are returned.
    """
    token, lane_step_count = chunk.token, chunk.lane_step_count
    x = load_steps(inputs.x, inputs.x_stride, token, lane_step_count, STEPS)
    dy = load_steps(inputs.dy, inputs.dy_stride, token, lane_step_count, STEPS)
    delta, raw = _load_delta(inputs, token, lane_step_count, SOFTPLUS, STEPS)
    zeros = _make_zeros(STEPS)
    dz = zeros
    if inputs.z is not None:
        z = load_steps(inputs.z, inputs.z_stride, token, lane_step_count, STEPS)
        dz = _multiply_steps(dy, [_differentiate_silu(value) for value in z])  # lacks a factor y
        dy = _multiply_steps(dy, [value * compute_sigmoid(value) for value in z])
    y, dx, ddelta, checkpoint = _compute_skip(inputs, x), zeros, zeros, chunk.checkpoint
    for ring in range(0, ROW_COUNT, RING_SIZE):
        ring_step_count = _count_ring_steps(inputs, chunk, ring)
        B = load_steps(inputs.B + ring, inputs.B_stride, token, ring_step_count, STEPS)
        C = load_steps(inputs.C + ring, inputs.C_stride, token, ring_step_count, STEPS)
        dB, dC = zeros, zeros
        row = inputs.table + ring * ROW_SIZE
        next_rate, next_h = tl.load(row + RATE), tl.load(checkpoint, chunk.has_checkpoint, 0.0)
        for index in range(RING_SIZE):
            rate, h = next_rate, next_h
            checkpoint += LANE_COUNT
            next_rate = tl.load(row + ROW_SIZE + RATE)
            next_h = tl.load(
                checkpoint, tl.where(index < RING_SIZE - 1, chunk.has_checkpoint, False), 0.0
            )
            dh, dA_total = tl.load(row + CARRY, chunk.has_carry, 0.0), tl.load(row + SUM)
            history: tl.tuple = ()
            next_y: tl.tuple = ()
            next_dC: tl.tuple = ()
            for step in tl.static_range(STEPS):
                if ZOH:
                    decay, weight, slope = differentiate_hold(delta[step], rate)
                    history = history + ((h, decay, weight, slope),)
                    h = decay * h + weight * (x[step] * B[step])
                else:
                    decay = tl.exp2(delta[step] * rate)
                    history = history + ((h, decay),)
                    h = decay * h + delta[step] * x[step] * B[step]
                next_y = next_y + (y[step] + h * C[step],)
                next_dC = next_dC + (dC[step] + h * dy[step],)
            A, dA = rate * LN_2, tl.zeros_like(rate)
            next_dx: tl.tuple = ()
            next_ddelta: tl.tuple = ()
            next_dB: tl.tuple = ()
            for step in tl.static_range(STEPS - 1, -1, -1):
                previous_h, decay = history[step][0], history[step][1]
                dinput = dh + dy[step] * C[step]
                dh = dinput * decay
                dexponent = dh * previous_h
                dA += dexponent * delta[step]
                dstep, factor = ddelta[step] + dexponent * A, x[step]
                if ZOH:
                    dA += dinput * (x[step] * B[step] * history[step][3])
                    dstep += dh * (x[step] * B[step])
                    dinput *= history[step][2]
                else:  # the weight, delta, is the same for all states: dx lacks that factor
                    factor *= delta[step]
                next_dx = (dx[step] + dinput * B[step],) + next_dx
                next_ddelta = (dstep,) + next_ddelta
                next_dB = (dB[step] + dinput * factor,) + next_dB
            tl.store(row + CARRY, dh)
            tl.store(row + SUM, dA_total + dA)
            y, dx, ddelta = next_y, next_dx, next_ddelta
            B, C = _rotate_steps(B), _rotate_steps(C)
            dB, dC = _rotate_steps(next_dB), _rotate_steps(next_dC)
            row += ROW_SIZE
        # Each half of the warp holds its own sums. Lanes 0 to 15 take dB, and the others dC.
        lane = tl.arange(0, LANE_COUNT)
        is_dB = lane < RING_SIZE
        sums: tl.tuple = ()
        for step in tl.static_range(STEPS):
            other = tl.gather(tl.where(is_dB, dC[step], dB[step]), lane ^ RING_SIZE, 0)
            sums = sums + (tl.where(is_dB, dB[step], dC[step]) + other,)
        step_count = tl.full((LANE_COUNT,), chunk.step_count, tl.int32)
        store_steps(outputs.partial_sums + 2 * ring, outputs.sum_stride, token, step_count, sums)

    dD, dbias = zeros[0], zeros[0]
    final_dx: tl.tuple = ()
    final_ddelta: tl.tuple = ()
    for step in tl.static_range(STEPS):
        dvalue, dstep = dx[step], ddelta[step]
        if not ZOH:
            dvalue, dstep = dvalue * delta[step], dstep + dvalue * x[step]
        if SOFTPLUS:
            dstep *= compute_sigmoid(raw[step])
        if inputs.D is not None:
            dvalue += dy[step] * inputs.D
            dD += dy[step] * x[step]
        dbias += tl.where(step < lane_step_count, dstep, 0.0)
        final_dx, final_ddelta = final_dx + (dvalue,), final_ddelta + (dstep,)
    store_steps(outputs.y_or_dx, outputs.stride, token, lane_step_count, final_dx)
    store_steps(outputs.ddelta, outputs.stride, token, lane_step_count, final_ddelta)
    if inputs.z is not None:
        store_steps(outputs.dz, outputs.stride, token, lane_step_count, _multiply_steps(dz, y))
    return dD, dbias


@triton.jit
def _count_ring_steps(inputs: Inputs, chunk: Chunk, ring: tl.tensor) -> tl.tensor:
    return tl.where(
        ring + tl.arange(0, LANE_COUNT) % RING_SIZE < inputs.state_size, chunk.step_count, 0
    )


@triton.jit
def _make_zeros(STEPS: tl.constexpr) -> tl.tuple:
    zero = tl.zeros((LANE_COUNT,), tl.float32)
    zeros: tl.tuple = ()
    for _ in tl.static_range(STEPS):
        zeros = zeros + (zero,)
    return zeros


@triton.jit
def _rotate_steps(values: tl.tuple) -> tl.tuple:
    return [rotate_ring(value) for value in values]


@triton.jit
def _multiply_steps(first: tl.tuple, second: tl.tuple) -> tl.tuple:
    products: tl.tuple = ()
    for step in tl.static_range(len(first)):
        products = products + (first[step] * second[step],)
    return products


@triton.jit
def _compute_skip(inputs: Inputs, x: tl.tuple) -> tl.tuple:
    return _make_zeros(len(x)) if inputs.D is None else [value * inputs.D for value in x]


@triton.jit
def _differentiate_silu(z: tl.tensor) -> tl.tensor:
    sigmoid = compute_sigmoid(z)
    return sigmoid * (1 + z * (1 - sigmoid))
