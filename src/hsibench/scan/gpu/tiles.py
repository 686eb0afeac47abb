"""The data layout that the Triton kernels share, and the terms of one time step.

A program is one warp and handles a tile: 32 channels of one group, one for each lane. Every value
is a vector of 32 lanes, so the compiler has no layout to choose or convert, and the time steps of
a chunk are a tuple of such vectors, held in registers.

States are visited in rings of 16, skewed: in row `i` of a ring, lane `l` handles state
`(l + i) % 16`. B, C and the sums that become dB and dC hold one state in each lane and rotate by
one lane after each row. A sum over channels thus costs one shuffle for each term, not five.

What is indexed by state is stored in the program's table in global memory, where it stays in the
cache. A row has three planes of 32 lanes: RATE, A log2(e); CARRY, h or dh between chunks; and SUM,
dA. The SUM planes of two more rows hold sums for each channel.
"""

# Triton builds tuples by addition alone.
# ruff: noqa: RUF005

import triton
import triton.language as tl

LANE_COUNT = tl.constexpr(32)
RING_SIZE = tl.constexpr(16)
RATE, CARRY, SUM, ROW_SIZE = (tl.constexpr(index * LANE_COUNT.value) for index in range(4))
EXTRA_ROW_COUNT = tl.constexpr(2)
LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def get_table(tables: tl.tensor, program: tl.tensor, ROW_COUNT: tl.constexpr) -> tl.tensor:
    """Return the address of the table of `program`, which has ROW_COUNT rows of states."""
    return tables + program.to(tl.int64) * ((ROW_COUNT + EXTRA_ROW_COUNT) * ROW_SIZE)


@triton.jit
def get_channels(tile_index: tl.tensor, group_width: tl.tensor) -> tl.tuple:
    """Return the group, the channels and their mask for `tile_index`."""
    tiles_per_group = tl.cdiv(group_width, LANE_COUNT)
    group = tile_index // tiles_per_group
    offset = tile_index % tiles_per_group * LANE_COUNT + tl.arange(0, LANE_COUNT)
    return group, group * group_width + offset, offset < group_width


@triton.jit
def get_states(row: tl.tensor) -> tl.tensor:
    """Return the index of the state that each lane handles in `row`."""
    return row // RING_SIZE * RING_SIZE + (tl.arange(0, LANE_COUNT) + row) % RING_SIZE


@triton.jit
def rotate_ring(values: tl.tensor) -> tl.tensor:
    """Move `values`, one for each state, to the lanes that handle them in the next row."""
    lane = tl.arange(0, LANE_COUNT)
    return tl.gather(values, (lane & RING_SIZE) | ((lane + 1) & (RING_SIZE - 1)), 0)


@triton.jit
def load_steps(
    pointer: tl.tensor,
    stride: tl.tensor,
    token: tl.tensor,
    step_count: tl.tensor,
    STEPS: tl.constexpr,
) -> tl.tuple:
    """Load STEPS tokens from `token` on, as float32; zeros from each lane's `step_count` on."""
    pointer += token * stride
    values: tl.tuple = ()
    for step in tl.static_range(STEPS):
        values = values + (tl.load(pointer, step < step_count, 0.0).to(tl.float32),)
        pointer += stride
    return values


@triton.jit
def store_steps(
    pointer: tl.tensor, stride: tl.tensor, token: tl.tensor, step_count: tl.tensor, values: tl.tuple
) -> None:
    """Store the first `step_count` of `values`, from `token` on."""
    pointer += token * stride
    for step in tl.static_range(len(values)):
        tl.store(pointer, values[step], step < step_count)
        pointer += stride


@triton.jit
def compute_sigmoid(value: tl.tensor) -> tl.tensor:
    """Return sigmoid(`value`). `tl.sigmoid` spends instructions on subnormal exponentials."""
    return 1 / (1 + tl.exp2(value * -LOG2_E))


@triton.jit
def activate_delta(raw: tl.tensor, mask: tl.tensor, SOFTPLUS: tl.constexpr) -> tl.tensor:
    """Return the step size for `raw`. It is 0 outside `mask`, which leaves h unchanged."""
    if SOFTPLUS:
        # max(raw, 0) + log(1 + e), by log(1 + e) = 2 atanh(s), which keeps tiny steps accurate.
        e = tl.exp2(tl.abs(raw) * -LOG2_E)
        s = e / (2 + e)
        q = s * s
        tail = 2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13)))
        raw = tl.maximum(raw, 0.0) + s * (2 + q * (2 / 3 + q * (2 / 5 + q * tail)))
    return tl.where(mask, raw, 0.0)


@triton.jit
def discretize(delta: tl.tensor, rate: tl.tensor, ZOH: tl.constexpr) -> tl.tuple:
    """Return exp(delta A) and the weight of B x, for `rate` = A log2(e)."""
    decay = tl.exp2(delta * rate)
    weight = delta
    if ZOH:
        # weight = (decay - 1) / A. Where that cancels, its series in u = delta A is used.
        A = rate * LN_2
        u, inverse = delta * A, 1 / A
        series = 1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24)))
        weight = tl.where(tl.abs(u) < 0.1, delta * series, decay * inverse - inverse)
    return decay, weight


@triton.jit
def differentiate_hold(delta: tl.tensor, rate: tl.tensor) -> tl.tuple:
    """Return `discretize` for the zero-order hold, and the derivative of its weight in A."""
    decay = tl.exp2(delta * rate)
    A = rate * LN_2
    u, inverse = delta * A, 1 / A
    # weight = delta decay - A slope, so one series serves both.
    series = 1 / 2 + u * (1 / 3 + u * (1 / 8 + u * (1 / 30 + u * (1 / 144))))
    is_small = tl.abs(u) < 0.25
    small_slope = delta * delta * series
    weight = tl.where(is_small, delta * decay - A * small_slope, decay * inverse - inverse)
    return decay, weight, tl.where(is_small, small_slope, (delta * decay - weight) * inverse)
