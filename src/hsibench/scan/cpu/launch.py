"""From tensors to the CPU kernels and back."""

import math
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F

from hsibench.scan.cpu import kernels
from hsibench.scan.cpu.lanes import LANE_COUNT
from hsibench.scan.cpu.memory import make_view
from hsibench.scan.cpu.plan import CHUNK_LENGTH, Plan, Scratch, SequenceViews
from hsibench.scan.cpu.threads import run_tasks
from hsibench.scan.operands import Operands, Options, allocate_like, divide_rounding_up

# Vectors of state below which waking another thread costs more than it saves.
MIN_VECTORS_PER_THREAD = 20_000


def allocate_checkpoints(operands: Operands) -> Tensor:
    """Return a buffer for h between the chunks of `operands`."""
    batch_size, length, group_count, state_size = operands.B.shape
    chunk_count = divide_rounding_up(length, CHUNK_LENGTH)
    tile_count = group_count * divide_rounding_up(operands.x.shape[2] // group_count, LANE_COUNT)
    return operands.x.new_empty(
        batch_size * (chunk_count - 1) * tile_count * state_size * LANE_COUNT, dtype=torch.float32
    )


def forward(operands: Operands, options: Options, checkpoints: Tensor | None) -> Tensor:
    """Return y for `operands`, and fill `checkpoints` if given."""
    partition = _Partition(operands, options)
    y = partition.x.new_empty(partition.x.shape)
    plan, views = (
        partition.make_plan(checkpoints),
        partition.make_views(
            partition.x, partition.delta, partition.z, partition.B, partition.C, y
        ),
    )
    memory = _ScratchMemory(partition, has_gradients=False)
    run_tasks(
        lambda i: kernels.forward(plan, views, memory.get_scratch(i), partition.get_strip_range(i)),
        partition.thread_count,
    )
    return y


def backward(operands: Operands, options: Options, checkpoints: Tensor, dy: Tensor) -> Operands:
    """Return the gradients of `operands` for `dy`, which repeat to the bit for a thread count."""
    partition = _Partition(operands, options)
    dy = _make_readable(dy)
    dx, ddelta, dz = (
        None if t is None else allocate_like(t) for t in (partition.x, partition.delta, partition.z)
    )
    shape = (
        partition.batch_size,
        partition.length,
        partition.group_count * partition.strip_count,
        partition.state_size,
    )
    dB, dC = (
        (t if partition.strip_count == 1 else partition.A).new_empty(shape)
        for t in (partition.B, partition.C)
    )
    plan, views = (
        partition.make_plan(checkpoints),
        partition.make_views(
            partition.x, partition.delta, partition.z, partition.B, partition.C, None
        ),
    )
    gradients = partition.make_views(dx, ddelta, dz, dB, dC, dy)
    memory = _ScratchMemory(partition, has_gradients=True)
    run_tasks(
        lambda i: kernels.backward(
            plan, views, gradients, memory.get_scratch(i), partition.get_strip_range(i)
        ),
        partition.thread_count,
    )
    if partition.strip_count > 1:
        dB, dC = (
            t.unflatten(2, (partition.group_count, partition.strip_count)).sum(3) for t in (dB, dC)
        )
    dA = partition.from_tiles(memory.sum_threads("dA"))
    dD = None if operands.D is None else partition.from_tiles(memory.sum_threads("dD"))[:, 0]
    dbias = (
        None
        if operands.delta_bias is None
        else partition.from_tiles(memory.sum_threads("dbias"))[:, 0]
    )
    return Operands._make((dx, ddelta, dA, dB, dC, dD, dz, dbias))


def _make_readable(tensor: Tensor) -> Tensor:
    """Return `tensor` in float32 or bfloat16 with a contiguous last axis, copied only if needed."""
    if tensor.dtype != torch.bfloat16:
        tensor = tensor.float()
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


class _Partition:
    """A scan cut into tiles and strips. It keeps alive the tensors whose addresses it gives."""

    def __init__(self, operands: Operands, options: Options) -> None:
        self.options = options
        self.x, self.delta = _make_readable(operands.x), _make_readable(operands.delta)
        self.B, self.C = _make_readable(operands.B), _make_readable(operands.C)
        self.z = None if operands.z is None else _make_readable(operands.z)

        self.batch_size, self.length, self.group_count, self.state_size = operands.B.shape
        self.width = operands.x.shape[2] // self.group_count
        self.tile_count = math.ceil(self.width / LANE_COUNT)
        self.padded_state_size = math.ceil(self.state_size / LANE_COUNT) * LANE_COUNT
        self.chunk_count = math.ceil(self.length / CHUNK_LENGTH)

        pair_count = self.batch_size * self.group_count
        vector_count = pair_count * self.tile_count * self.length * self.state_size
        thread_count = max(1, min(torch.get_num_threads(), vector_count // MIN_VECTORS_PER_THREAD))
        even_strip_count = thread_count // math.gcd(pair_count, thread_count)
        self.strip_count = (
            1 if pair_count >= 8 * thread_count else min(even_strip_count, self.tile_count)
        )
        self.thread_count = min(thread_count, pair_count * self.strip_count)

        self.A = self.to_tiles(operands.A)
        if options.zoh:  # so that the hold, (exp(delta A) - 1) / A, takes its limit at A = 0
            self.A.masked_fill_(self.A.abs() < 1e-18, -1e-18)
        self.inverse = self.A.reciprocal() if options.zoh else self.A
        self.D, self.bias = self.to_tiles(operands.D), self.to_tiles(operands.delta_bias)

    def to_tiles(self, table: Tensor | None) -> Tensor:
        """Return `table`, (channels, ...), as zero-padded (groups, tiles, ..., lanes)."""
        if table is None:
            return self.A.new_zeros(self.group_count, self.tile_count, LANE_COUNT)
        rows = table.float().reshape(self.group_count, self.width, -1)
        rows = F.pad(rows, (0, 0, 0, -self.width % LANE_COUNT))  # a copy, and so aligned
        return rows.reshape(self.group_count, self.tile_count, LANE_COUNT, -1).mT.contiguous()

    def from_tiles(self, tiled: Tensor) -> Tensor:
        """Invert `to_tiles`, and return `tiled` as (channels, -1)."""
        rows = tiled.view(self.group_count, self.tile_count, -1, LANE_COUNT).mT.flatten(1, 2)
        return rows[:, : self.width].flatten(0, 1).contiguous()

    def make_views(self, *tensors: Tensor | None) -> SequenceViews:
        return SequenceViews._make(make_view(tensor, self.group_count) for tensor in tensors)

    def get_strip_range(self, thread: int) -> tuple[int, int]:
        """Return the range of strips of `thread`."""
        strip_count = self.batch_size * self.group_count * self.strip_count
        return thread * strip_count // self.thread_count, (
            thread + 1
        ) * strip_count // self.thread_count

    def make_plan(self, checkpoints: Tensor | None) -> Plan:
        return Plan(
            length=self.length,
            group_count=self.group_count,
            width=self.width,
            state_size=self.state_size,
            padded_state_size=self.padded_state_size,
            tile_count=self.tile_count,
            strip_count=self.strip_count,
            chunk_count=self.chunk_count,
            zoh=self.options.zoh,
            softplus=self.options.softplus,
            A=self.A.data_ptr(),
            inverse=self.inverse.data_ptr(),
            D=self.D.data_ptr(),
            bias=self.bias.data_ptr(),
            checkpoints=0 if checkpoints is None else checkpoints.data_ptr(),
        )


class _ScratchMemory:
    """The scratch of every thread, zeroed."""

    def __init__(self, partition: _Partition, has_gradients: bool) -> None:
        state_size, tile_count, matrix_size = (
            partition.state_size,
            partition.group_count * partition.tile_count,
            CHUNK_LENGTH * partition.padded_state_size,
        )
        sizes = {"carry": partition.tile_count * state_size}  # in vectors
        sizes |= dict.fromkeys(("B", "C"), matrix_size // LANE_COUNT)
        sizes |= dict.fromkeys(("x", "delta", "y"), CHUNK_LENGTH)
        if has_gradients:  # + 1: tables a multiple of 4 KiB apart would share their cache sets
            sizes |= dict.fromkeys(("h", "decay", "hold"), (CHUNK_LENGTH + 1) * state_size + 1)
            sizes |= dict.fromkeys(("dB", "dC"), matrix_size + 1)
            sizes |= {"dA": tile_count * state_size, "dD": tile_count, "dbias": tile_count}
        self.sizes = sizes
        self.offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.buffer = partition.A.new_zeros(partition.thread_count, sum(sizes.values()), LANE_COUNT)

    def get_scratch(self, thread: int) -> Scratch:
        base = self.buffer.data_ptr() + 4 * thread * self.buffer.stride(0)
        return Scratch._make(
            base + 4 * LANE_COUNT * self.offsets.get(n, 0) for n in Scratch._fields
        )

    def sum_threads(self, name: str) -> Tensor:
        """Return the scratch field `name`, summed over the threads."""
        return self.buffer.narrow(1, self.offsets[name], self.sizes[name]).sum(0)
