"""A Numba type of 16 float32 lanes.

LLVM maps it to one AVX-512 register, two of AVX2 or four of NEON, so the kernels never depend on
what its vectorizer decides.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_jitable, register_model

LANE_COUNT = 16
FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
WORDS = ir.VectorType(ir.IntType(32), LANE_COUNT)

# Nothing in a kernel allocates or raises, so it needs no reference counts and no checks.
JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
inlined = register_jitable(forceinline=True, **JIT_OPTIONS)
# Untyped: Numba's stubs count the typing context, which callers do not pass, as an argument.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """Supports + - * / with itself and with numbers."""


lanes = Lanes("Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, FLOATS)


def broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANE_COUNT)(ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, WORDS(0))


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`."""
    value_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def _define_lanewise(emit: Callable[..., Any], *value_types: Any) -> tuple[Any, Any]:
    """Return the signature and code of an operation whose arguments are lanes or numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = (
            v
            if value_type == lanes
            else broadcast(builder, context.cast(builder, v, value_type, types.float32))
            for v, value_type in zip(values, signature.args, strict=True)
        )
        return emit(builder, *vectors)

    return lanes(*value_types), generate


def _define_operator(instruction: str, *operators: Any) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        # Products may fuse with sums. Full fast-math would lose NaNs and reorder the sums.
        return getattr(builder, instruction)(a, b, flags=["contract"])

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _define_lanewise(emit, a, b)

    def select_overload(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if lanes in (a, b) else None

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True}, prefer_literal=False)(
            select_overload
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """Return `number` in every lane."""
    return _define_lanewise(lambda builder, vector: vector, number)


@intrinsic
def select_if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `a` < `b`, and `otherwise` in the other lanes, including NaN."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _define_lanewise(emit, a, b, then, otherwise)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    """Return the absolute values of `a`."""
    return _define_lanewise(
        lambda builder, a: call_intrinsic(builder, "llvm.fabs.v16f32", FLOATS, a), a
    )


@intrinsic
def shift_to_exponent(_: Any, a: Any) -> Any:
    """Return the floats whose exponent fields are the lowest bits of `a`."""

    def emit(builder: Any, a: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(a, WORDS), WORDS(23)), FLOATS)

    return _define_lanewise(emit, a)


@intrinsic
def add_pairs(_: Any, a: Any, b: Any) -> Any:
    """Return the sums of adjacent lanes: eight from `a`, then eight from `b`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        even, odd = (WORDS(list(range(first, 2 * LANE_COUNT, 2))) for first in (0, 1))
        return builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))

    return _define_lanewise(emit, a, b)
