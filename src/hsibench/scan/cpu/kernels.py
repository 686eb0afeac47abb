"""The scan's two passes on the CPU. `plan` explains tiles, chunks and strips.

The forward pass saves h once for each chunk. The backward pass takes the chunks last to first, and
recomputes each from that checkpoint into memory that stays in the cache.
"""

import zlib
from pathlib import Path
from typing import Any

from numba import njit

from hsibench.scan.cpu.functions import (
    FLUSH_DENORMALS,
    LOG2_E,
    differentiate_hold,
    exp2,
    sigmoid,
    softplus,
    swap_denormal_mode,
)
from hsibench.scan.cpu.lanes import JIT_OPTIONS, LANE_COUNT, add_pairs, inlined, splat
from hsibench.scan.cpu.memory import View, Window, get_floats, get_vectors, prefetch, read, write
from hsibench.scan.cpu.plan import (
    CHUNK_LENGTH,
    Plan,
    Scratch,
    SequenceViews,
    locate_strip,
    make_window,
)

# Numba's cache watches this file alone. As a default argument, the rest enters the cache's key.
SOURCE_HASH = zlib.crc32(
    b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py")))
)
define_kernel = njit(cache=True, nogil=True, **JIT_OPTIONS)


@define_kernel
def forward(
    plan: Plan,
    views: SequenceViews,
    scratch: Scratch,
    strip_range: tuple[int, int],
    _: int = SOURCE_HASH,
) -> None:
    """Write y for `strip_range`, and the checkpoints if `plan` has them."""
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    for strip in range(strip_range[0], strip_range[1]):
        sample, group, _part, first, end = locate_strip(plan, strip)
        _fill_zeros(
            get_vectors(scratch.carry, first * plan.state_size), (end - first) * plan.state_size
        )
        for chunk in range(plan.chunk_count):
            step_count = min(CHUNK_LENGTH, plan.length - chunk * CHUNK_LENGTH)
            _read_matrices(plan, views, scratch, sample, chunk, group, step_count)
            for tile in range(first, end):
                window = make_window(sample, chunk, group, tile, plan.width)
                index = group * plan.tile_count + tile
                h = get_vectors(scratch.carry, tile * plan.state_size)
                if plan.checkpoints and chunk:
                    _copy_vectors(h, _get_checkpoint(plan, sample, chunk, index), plan.state_size)
                _read_tile(plan, views, scratch, window, index, step_count, CHUNK_LENGTH)
                for t in range(step_count):
                    get_vectors(scratch.y, 0)[t] = _forward_step(
                        plan, scratch, index, t, h, h, False
                    )
                for t in range(step_count):
                    y = get_vectors(scratch.y, 0)[t]
                    if views.z.address:
                        z = read(views.z, window, t)
                        y = y * z * sigmoid(z)
                    write(views.y, window, t, y)
    swap_denormal_mode(mode)


@define_kernel
def backward(
    plan: Plan,
    views: SequenceViews,
    gradients: SequenceViews,
    scratch: Scratch,
    strip_range: tuple[int, int],
    _: int = SOURCE_HASH,
) -> None:
    """Write `gradients` for `strip_range`. Each strip of a group has its own dB and dC."""
    mode = swap_denormal_mode(FLUSH_DENORMALS)
    for strip in range(strip_range[0], strip_range[1]):
        sample, group, part, first, end = locate_strip(plan, strip)
        _fill_zeros(
            get_vectors(scratch.carry, first * plan.state_size), (end - first) * plan.state_size
        )
        for chunk in range(plan.chunk_count - 1, -1, -1):
            step_count = min(CHUNK_LENGTH, plan.length - chunk * CHUNK_LENGTH)
            _read_matrices(plan, views, scratch, sample, chunk, group, step_count)
            for tile in range(first, end):
                window = make_window(sample, chunk, group, tile, plan.width)
                index = group * plan.tile_count + tile
                h = get_vectors(scratch.h, 0)
                if chunk:
                    _copy_vectors(_get_checkpoint(plan, sample, chunk, index), h, plan.state_size)
                else:
                    _fill_zeros(h, plan.state_size)
                prefetch_offset = -CHUNK_LENGTH if chunk else plan.length
                _read_tile(plan, views, scratch, window, index, step_count, prefetch_offset)
                for t in range(step_count):
                    prefetch(gradients.y, window, t + prefetch_offset)
                    prefetch(gradients.x, window, t + prefetch_offset)
                    prefetch(gradients.delta, window, t + prefetch_offset)
                    prefetch(gradients.z, window, t + prefetch_offset)
                    next_h = get_vectors(scratch.h, (t + 1) * plan.state_size)
                    get_vectors(scratch.y, 0)[t] = _forward_step(
                        plan, scratch, index, t, h, next_h, True
                    )
                    h = next_h
                _differentiate_gate(views, gradients, scratch, window, step_count)
                for t in range(step_count - 1, -1, -1):
                    _backward_step(
                        plan, scratch, index, t, get_vectors(scratch.carry, tile * plan.state_size)
                    )
                _write_gradients(plan, views, gradients, scratch, window, index, step_count)
            for block in range(plan.padded_state_size // LANE_COUNT):
                window = make_window(
                    sample, chunk, group * plan.strip_count + part, block, plan.state_size
                )
                _write_lane_sums(plan, scratch.dB, gradients.B, window, step_count)
                _write_lane_sums(plan, scratch.dC, gradients.C, window, step_count)
    swap_denormal_mode(mode)


@inlined
def _forward_step(
    plan: Plan, scratch: Scratch, index: int, t: int, h: Any, next_h: Any, save_terms: bool
) -> Any:
    """Set `next_h` = exp(delta A) `h` + weight B x for step `t`. Return C . `next_h` + D x."""
    A, inverse = (
        get_vectors(plan.A, index * plan.state_size),
        get_vectors(plan.inverse, index * plan.state_size),
    )
    B, C = (
        get_floats(scratch.B, t * plan.padded_state_size),
        get_floats(scratch.C, t * plan.padded_state_size),
    )
    x, delta = get_vectors(scratch.x, 0)[t], get_vectors(scratch.delta, 0)[t]
    y = get_vectors(plan.D, 0)[index] * x
    for n in range(plan.state_size):
        decay, decay_minus_one = exp2(delta * LOG2_E * A[n])
        if plan.zoh:
            hold = decay_minus_one * inverse[n]
            new_h = decay * h[n] + hold * x * B[n]
            if save_terms:
                get_vectors(scratch.hold, t * plan.state_size)[n] = hold
        else:
            new_h = decay * h[n] + delta * x * B[n]
        if save_terms:
            get_vectors(scratch.decay, t * plan.state_size)[n] = decay
        next_h[n] = new_h
        y += new_h * C[n]
    return y


@inlined
def _backward_step(plan: Plan, scratch: Scratch, index: int, t: int, carry: Any) -> None:
    """Differentiate `_forward_step`. dx and ddelta overwrite x and delta in `scratch`."""
    A, inverse = (
        get_vectors(plan.A, index * plan.state_size),
        get_vectors(plan.inverse, index * plan.state_size),
    )
    B, C = (
        get_floats(scratch.B, t * plan.padded_state_size),
        get_floats(scratch.C, t * plan.padded_state_size),
    )
    dB, dC = (
        get_vectors(scratch.dB, t * plan.padded_state_size),
        get_vectors(scratch.dC, t * plan.padded_state_size),
    )
    h, next_h = (
        get_vectors(scratch.h, t * plan.state_size),
        get_vectors(scratch.h, (t + 1) * plan.state_size),
    )
    decays, holds = (
        get_vectors(scratch.decay, t * plan.state_size),
        get_vectors(scratch.hold, t * plan.state_size),
    )
    dA = get_vectors(scratch.dA, index * plan.state_size)
    x, delta, dy = (
        get_vectors(scratch.x, 0)[t],
        get_vectors(scratch.delta, 0)[t],
        get_vectors(scratch.y, 0)[t],
    )
    dx = ddelta = splat(0.0)
    for n in range(plan.state_size):
        rate, decay, previous_h = A[n], decays[n], h[n]
        dnext_h = carry[n] + dy * C[n]
        dh = dnext_h * decay
        carry[n] = dh
        dC[n] += dy * next_h[n]
        if plan.zoh:
            hold, input_term = holds[n], x * B[n]
            slope = differentiate_hold(delta, rate, inverse[n], decay, hold)
            dB[n] += dnext_h * hold * x
            dx += dnext_h * hold * B[n]
            ddelta += dh * (previous_h * rate + input_term)
            dA[n] = dA[n] + dh * previous_h * delta + dnext_h * input_term * slope
        else:
            dB[n] += dnext_h * (delta * x)
            dx += dnext_h * B[n]
            ddelta += dh * previous_h * rate
            dA[n] += dh * previous_h * delta
    if not plan.zoh:  # so far, dx is the gradient of delta x
        dx, ddelta = dx * delta, ddelta + dx * x
    get_vectors(scratch.dD, 0)[index] += dy * x
    get_vectors(scratch.x, 0)[t] = dx + dy * get_vectors(plan.D, 0)[index]
    get_vectors(scratch.delta, 0)[t] = ddelta


@inlined
def _read_matrices(
    plan: Plan,
    views: SequenceViews,
    scratch: Scratch,
    sample: int,
    chunk: int,
    group: int,
    step_count: int,
) -> None:
    block_count = plan.padded_state_size // LANE_COUNT
    for block in range(block_count):
        window = make_window(sample, chunk, group, block, plan.state_size)
        for t in range(step_count):
            get_vectors(scratch.B, block)[t * block_count] = read(views.B, window, t)
            get_vectors(scratch.C, block)[t * block_count] = read(views.C, window, t)


@inlined
def _read_tile(
    plan: Plan,
    views: SequenceViews,
    scratch: Scratch,
    window: Window,
    index: int,
    step_count: int,
    prefetch_offset: int,
) -> None:
    for t in range(step_count):
        prefetch(views.x, window, t + prefetch_offset)
        prefetch(views.delta, window, t + prefetch_offset)
        prefetch(views.z, window, t + prefetch_offset)
        prefetch(views.y, window, t + prefetch_offset)
        delta = read(views.delta, window, t) + get_vectors(plan.bias, 0)[index]
        get_vectors(scratch.delta, 0)[t] = softplus(delta) if plan.softplus else delta
        get_vectors(scratch.x, 0)[t] = read(views.x, window, t)


@inlined
def _differentiate_gate(
    views: SequenceViews,
    gradients: SequenceViews,
    scratch: Scratch,
    window: Window,
    step_count: int,
) -> None:
    """Write dz, and replace the ungated y by its gradient."""
    y = get_vectors(scratch.y, 0)
    for t in range(step_count):
        dy = read(gradients.y, window, t)
        if views.z.address:
            z = read(views.z, window, t)
            gate = sigmoid(z)
            write(gradients.z, window, t, dy * y[t] * gate * (1.0 + z * (1.0 - gate)))
            dy = dy * z * gate
        y[t] = dy


@inlined
def _write_gradients(
    plan: Plan,
    views: SequenceViews,
    gradients: SequenceViews,
    scratch: Scratch,
    window: Window,
    index: int,
    step_count: int,
) -> None:
    for t in range(step_count):
        ddelta = get_vectors(scratch.delta, 0)[t]
        if plan.softplus:
            ddelta *= sigmoid(read(views.delta, window, t) + get_vectors(plan.bias, 0)[index])
        get_vectors(scratch.dbias, 0)[index] += ddelta
        write(gradients.delta, window, t, ddelta)
        write(gradients.x, window, t, get_vectors(scratch.x, 0)[t])


@inlined
def _write_lane_sums(plan: Plan, sums: int, target: View, window: Window, step_count: int) -> None:
    """Sum each of 16 vectors over its lanes, giving one vector a step, and clear them."""
    for t in range(step_count):
        first = t * plan.padded_state_size + window.first
        low = add_pairs(_add_fours(sums, first), _add_fours(sums, first + 4))
        high = add_pairs(_add_fours(sums, first + 8), _add_fours(sums, first + 12))
        write(target, window, t, add_pairs(low, high))
        _fill_zeros(get_vectors(sums, first), LANE_COUNT)


@inlined
def _add_fours(sums: int, first: int) -> Any:
    v = get_vectors(sums, first)
    return add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]))


@inlined
def _get_checkpoint(plan: Plan, sample: int, chunk: int, index: int) -> Any:
    row = sample * (plan.chunk_count - 1) + chunk - 1
    return get_vectors(
        plan.checkpoints, (row * plan.group_count * plan.tile_count + index) * plan.state_size
    )


@inlined
def _fill_zeros(target: Any, count: int) -> None:
    for n in range(count):
        target[n] = splat(0.0)


@inlined
def _copy_vectors(source: Any, target: Any, count: int) -> None:
    for n in range(count):
        target[n] = source[n]
