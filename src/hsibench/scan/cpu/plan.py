"""The arguments of the CPU kernels, and the partition of a scan into tiles, chunks and strips.

A tile is 16 channels of one group, a lane each. A chunk is 16 steps. A strip is the tiles of one
sample and group that one thread takes through time; a group has several only where the threads
would otherwise lack work.
"""

from typing import NamedTuple

from hsibench.scan.cpu.lanes import LANE_COUNT, inlined
from hsibench.scan.cpu.memory import View, Window

CHUNK_LENGTH = 16


class Plan(NamedTuple):
    """A scan's sizes and flags, and the addresses of float32 tables whose last axis is lanes."""

    length: int
    group_count: int
    width: int  # channels of a group
    state_size: int
    padded_state_size: int  # the state, rounded up to whole vectors
    tile_count: int  # of a group
    strip_count: int  # of a group
    chunk_count: int
    zoh: bool
    softplus: bool
    A: int  # (groups, tiles, state)
    inverse: int  # 1 / A
    D: int  # (groups, tiles)
    bias: int  # (groups, tiles)
    checkpoints: int  # (batch, chunks - 1, groups, tiles, state): h between chunks; or 0


class SequenceViews(NamedTuple):
    """The tensors that vary along time, or their gradients."""

    x: View
    delta: View
    z: View
    B: View
    C: View
    y: View


class Scratch(NamedTuple):
    """The addresses of one thread's working memory."""

    carry: int  # (tiles, state): h between chunks, or its gradient
    B: int  # (chunk length, padded) floats
    C: int
    x: int  # (chunk length)
    delta: int  # (chunk length), after bias and softplus
    y: int  # (chunk length), before the gate; or its gradient
    h: int  # (chunk length + 1, state); this and the rest serve the gradients
    decay: int  # (chunk length, state)
    hold: int  # (chunk length, state)
    dB: int  # (chunk length, padded), summed over tiles but not yet over lanes
    dC: int
    dA: int  # (groups, tiles, state), summed over this thread's strips
    dD: int  # (groups, tiles)
    dbias: int  # (groups, tiles)


@inlined
def locate_strip(plan: Plan, strip: int) -> tuple[int, int, int, int, int]:
    """Return the sample, group, index in the group, first tile and end tile of `strip`."""
    pair, part = divmod(strip, plan.strip_count)
    sample, group = divmod(pair, plan.group_count)
    first, end = (
        part * plan.tile_count // plan.strip_count,
        (part + 1) * plan.tile_count // plan.strip_count,
    )
    return sample, group, part, first, end


@inlined
def make_window(sample: int, chunk: int, group: int, tile: int, size: int) -> Window:
    """Return the `tile`-th 16 entries of a last axis of `size`, from the start of `chunk`."""
    return Window(
        sample,
        chunk * CHUNK_LENGTH,
        group,
        tile * LANE_COUNT,
        min(LANE_COUNT, size - tile * LANE_COUNT),
    )
