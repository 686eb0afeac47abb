"""The kernels' access to tensors: by address, in float32 or bfloat16, without copies."""

from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from hsibench.scan.cpu.lanes import (
    FLOATS,
    LANE_COUNT,
    WORDS,
    broadcast,
    call_intrinsic,
    inlined,
    intrinsic,
    lanes,
)

HALVES = ir.VectorType(ir.IntType(16), LANE_COUNT)
INT = ir.IntType(32)


class View(NamedTuple):
    """A (batch, length, groups, last) tensor whose last axis is contiguous. Strides are bytes."""

    address: int  # 0 for an absent tensor
    sample_stride: int
    step_stride: int
    group_stride: int
    item_size: int


def make_view(tensor: Tensor | None, group_count: int) -> View:
    """Describe `tensor`, which the caller keeps alive. A third and last axis is split by group."""
    if tensor is None:
        return View(0, 0, 0, 0, 0)
    assert tensor.dtype in (torch.float32, torch.bfloat16)
    size = tensor.element_size()
    group_stride = tensor.stride(2) if tensor.ndim == 4 else tensor.shape[2] // group_count
    sample, step, group = (size * stride for stride in (*tensor.stride()[:2], group_stride))
    return View(tensor.data_ptr(), sample, step, group, size)


class Window(NamedTuple):
    """Up to 16 adjacent entries of a view's last axis, from one step on."""

    sample: int
    start: int
    group: int
    first: int
    width: int


@inlined
def _compute_address(tensor: View, window: Window, step: int) -> int:
    row = window.sample * tensor.sample_stride + (window.start + step) * tensor.step_stride
    return (
        tensor.address + row + window.group * tensor.group_stride + window.first * tensor.item_size
    )


@inlined
def read(tensor: View, window: Window, step: int) -> Any:
    """Return the values of `window` at `step`, padded with zeros."""
    return _load(_compute_address(tensor, window, step), window.width, tensor.item_size)


@inlined
def write(tensor: View, window: Window, step: int, values: Any) -> None:
    """Set `window` to `values` at `step`."""
    _store(_compute_address(tensor, window, step), window.width, tensor.item_size, values)


@inlined
def prefetch(tensor: View, window: Window, step: int) -> None:
    """Start to fetch `step`, which may lie outside the tensor."""
    if tensor.address:
        _prefetch(_compute_address(tensor, window, step))


def _define_pointer(element: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.inttoptr(values[0], context.get_value_type(signature.return_type))
        return builder.gep(start, [values[1]])

    return types.CPointer(element)(types.intp, types.intp), generate


@intrinsic
def get_vectors(_: Any, address: Any, offset: Any) -> Any:
    """Return a pointer to the `offset`-th vector at `address`, which is aligned to 64 bytes."""
    return _define_pointer(lanes)


@intrinsic
def get_floats(_: Any, address: Any, offset: Any) -> Any:
    """Return a pointer to the `offset`-th float32 at `address`."""
    return _define_pointer(types.float32)


def _emit_branch(builder: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """Emit a branch between two functions that emit code, and merge their values if any."""
    results = []
    with builder.if_else(condition) as branches:
        for branch, emit in zip(branches, (then, otherwise), strict=True):
            with branch:
                results.append((emit(), builder.block))
    if isinstance(results[0][0].type, ir.VoidType):
        return results[0][0]
    merged = builder.phi(results[0][0].type)
    for value, block in results:
        merged.add_incoming(value, block)
    return merged


def _emit_access(
    builder: Any, address: Any, width: Any, vector_type: Any, value: Any = None
) -> Any:
    """Emit a load, or a store of `value`. Only a partial vector pays for a mask."""
    pointer = builder.inttoptr(address, vector_type.as_pointer())
    suffix = "v16f32.p0" if vector_type == FLOATS else "v16i16.p0"
    limit = broadcast(builder, builder.trunc(width, INT))
    mask = builder.icmp_signed("<", WORDS(list(range(LANE_COUNT))), limit)

    def emit_unmasked() -> Any:
        if value is None:
            return builder.load(pointer, align=2)
        return builder.store(value, pointer, align=2)

    def emit_masked() -> Any:
        if value is None:
            name = f"llvm.masked.load.{suffix}"
            return call_intrinsic(
                builder, name, vector_type, pointer, INT(2), mask, vector_type(None)
            )
        name = f"llvm.masked.store.{suffix}"
        return call_intrinsic(builder, name, ir.VoidType(), value, pointer, INT(2), mask)

    return _emit_branch(
        builder,
        builder.icmp_signed("==", width, width.type(LANE_COUNT)),
        emit_unmasked,
        emit_masked,
    )


@intrinsic
def _load(_: Any, address: Any, width: Any, item_size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, width, item_size = values

        def emit_bfloat16() -> Any:
            words = builder.zext(_emit_access(builder, address, width, HALVES), WORDS)
            return builder.bitcast(builder.shl(words, WORDS(16)), FLOATS)

        is_bfloat16 = builder.icmp_signed("==", item_size, item_size.type(2))
        return _emit_branch(
            builder,
            is_bfloat16,
            emit_bfloat16,
            lambda: _emit_access(builder, address, width, FLOATS),
        )

    return lanes(types.intp, types.intp, types.intp), generate


@intrinsic
def _store(_: Any, address: Any, width: Any, item_size: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, width, item_size, value = values
        _emit_branch(
            builder,
            builder.icmp_signed("==", item_size, item_size.type(2)),
            lambda: _emit_access(
                builder, address, width, HALVES, _round_to_bfloat16(builder, value)
            ),
            lambda: _emit_access(builder, address, width, FLOATS, value),
        )

    return types.void(types.intp, types.intp, types.intp, lanes), generate


def _round_to_bfloat16(builder: Any, value: Any) -> Any:
    """Emit rounding to the nearest, ties to even. The carry would turn some NaNs into zeros."""
    words = builder.bitcast(value, WORDS)
    odd = builder.and_(builder.lshr(words, WORDS(16)), WORDS(1))
    rounded = builder.lshr(builder.add(builder.add(words, WORDS(0x7FFF)), odd), WORDS(16))
    nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(nan, WORDS(0x7FC0), rounded), HALVES)


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], INT.as_pointer())
        # To read, into the second-level cache, as data.
        call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(2), INT(1))

    return types.void(types.intp), generate
