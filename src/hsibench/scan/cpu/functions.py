"""Elementary functions on lanes, to float32 accuracy. All of them propagate NaN."""

import math
import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hsibench.scan.cpu.lanes import (
    absolute,
    call_intrinsic,
    inlined,
    intrinsic,
    select_if_less,
    shift_to_exponent,
)

LOG2_E = 1 / math.log(2)
# Adding this rounds a float32 to an integer and leaves that, with the exponent's bias, in the
# lowest bits.
ROUNDING_OFFSET = 1.5 * 2**23 + 127
FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of x86's MXCSR


@inlined
def exp2(u: Any) -> tuple[Any, Any]:
    """Return 2^u, which is exactly 0 below -126.5, and 2^u - 1 without cancellation."""
    u = select_if_less(u, -127.0, -127.0, u)
    u = select_if_less(128.0, u, 128.0, u)
    rounded = u + ROUNDING_OFFSET
    f = u - (rounded - ROUNDING_OFFSET)
    scale = shift_to_exponent(rounded)
    # A fit of 2^f - 1 on [-1/2, 1/2], with a relative error under 5e-7.
    tail = 0.0555052395 + f * (0.00966620486 + f * 0.00133240053)
    fraction_minus_one = f * (0.693147136 + f * (0.240223521 + f * tail))
    return scale * fraction_minus_one + scale, scale * fraction_minus_one + (scale - 1.0)


@inlined
def sigmoid(v: Any) -> Any:
    """Return 1 / (1 + exp(-v))."""
    e = exp2(absolute(v) * -LOG2_E)[0]
    return select_if_less(v, 0.0, e, 1.0) / (1.0 + e)


@inlined
def softplus(v: Any) -> Any:
    """Return max(v, 0) + log(1 + e) with e = exp(-|v|), by log(1 + e) = 2 atanh(e / (2 + e))."""
    e = exp2(absolute(v) * -LOG2_E)[0]
    s = e / (2.0 + e)
    q = s * s
    tail = 2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13)))
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * tail))
    return select_if_less(v, 0.0, 0.0, v) + s * series


@inlined
def differentiate_hold(delta: Any, A: Any, inverse: Any, decay: Any, hold: Any) -> Any:
    """Return d/dA of `hold` = (exp(delta A) - 1) / A; by its series near 0, where it cancels."""
    u = delta * A
    series = delta * delta * (1 / 2 + u * (1 / 3 + u * (1 / 8 + u * (1 / 30))))
    return select_if_less(absolute(u), 0.125, series, (delta * decay - hold) * inverse)


@intrinsic
def swap_denormal_mode(_: Any, mode: Any) -> Any:
    """Set this thread's `mode` for denormals, which are slow on x86. Return the previous mode."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (mode,) = values
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return mode
        slot = cgutils.alloca_once(builder, mode.type)
        call_intrinsic(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        previous_mode = builder.load(slot)
        other_bits = builder.and_(previous_mode, mode.type(~FLUSH_DENORMALS))
        builder.store(builder.or_(other_bits, mode), slot)
        call_intrinsic(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
        return builder.and_(previous_mode, mode.type(FLUSH_DENORMALS))

    return types.int32(types.int32), generate
