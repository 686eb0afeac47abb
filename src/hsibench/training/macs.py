"""The size of a network: parameters, and multiply-adds (MACs) of its reference layers."""

import math
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from hsibench.errors import UserError, suggest_choices
from hsibench.models.protocols import HasTrainingOnlyModules
from hsibench.nn.reference import reference_mode

SCAN = "selective_scan"
# Operators that do no multiply-adds beyond a few for each element, which fvcore's convention and
# the papers' leave out.
ELEMENTWISE = frozenset(
    """
    abs adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool2d add amax arange
    avg_pool1d avg_pool2d avg_pool3d bernoulli clamp clone copy cos cumsum div elu exp
    expand_as feature_dropout fill flip gather ge gelu gt index_add index_put index_select
    le leaky_relu log lt max_pool1d max_pool2d max_pool3d mean min mish movedim mT mul
    nan_to_num neg new_ones new_zeros numpy_T ones_like pad pow prelu reciprocal repeat
    repeat_interleave rms_norm roll rsqrt rsub scatter scatter_add sigmoid silu sin softmax
    softplus sort sqrt square sub sum tanh topk unflatten unfold var view_as reshape_as
    where broadcast_tensors embedding addcmul unsafe_chunk
    """.split()  # noqa: SIM905
)

# The index of the left factor among each matrix product's arguments. fvcore's own rules miss
# broadcast batches and vectors.
PRODUCT_OPERANDS = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "inner", "linear"), 0),
    **dict.fromkeys(("addmm", "addmm_", "addmv", "baddbmm", "baddbmm_"), 1),
}


@dataclass(frozen=True)
class Macs:
    """The MACs of one forward pass, the scan's part of them, and operators that no rule covers."""

    total: int
    scan: int
    uncounted: tuple[str, ...]


def count_parameters(model: nn.Module) -> int:
    """Trainable parameters, less those of the children that `model.training_only` names."""
    skipped = model.training_only if isinstance(model, HasTrainingOnlyModules) else ()
    skipped = (skipped,) if isinstance(skipped, str) else skipped
    children = dict(model.named_children()) | dict(model.named_parameters(recurse=False))
    for name in set(skipped) - set(children):
        hint = suggest_choices(name, children)
        raise UserError(f"{type(model).__name__}.training_only: no child module '{name}'. {hint}")
    return sum(
        parameter.numel()
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and name.partition(".")[0] not in skipped
    )


def count_macs(model: nn.Module, x: Tensor) -> Macs:
    """Trace `model` on `x` in evaluation mode."""
    analysis = _import_fvcore().FlopCountAnalysis(model.eval(), x)
    analysis.set_op_handle(f"hsibench::{SCAN}", _count_scan_macs)
    analysis.set_op_handle("aten::scaled_dot_product_attention", _count_attention_macs)
    analysis.set_op_handle("aten::_convolution_mode", _count_same_convolution_macs)
    for name in ("tensordot", "outer"):
        analysis.set_op_handle(f"aten::{name}", _count_contraction_macs)
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        analysis.set_op_handle(f"aten::{name}", _count_recurrent_macs)
    for name, index in PRODUCT_OPERANDS.items():
        analysis.set_op_handle(f"aten::{name}", partial(_count_product_macs, index))
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    analysis.tracer_warnings("none")
    # The fused inference path of nn.MultiheadAttention is one opaque operator.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with reference_mode(), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            total = analysis.total()
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    names = {name.partition("::")[2].rstrip("_") for name in analysis.unsupported_ops()}
    return Macs(int(total), int(analysis.by_operator()[SCAN]), tuple(sorted(names - ELEMENTWISE)))


def _import_fvcore() -> ModuleType:
    """`fvcore.nn`, which on import calls `torch.jit.script`. PyTorch 2.16 no longer has that."""
    with ExitStack() as stack:
        if "script" not in vars(torch.jit):
            vars(torch.jit)["script"] = lambda function: function
            stack.callback(delattr, torch.jit, "script")
        return import_module("fvcore.nn")


def _get_shape(value: Any) -> list[int]:
    """The shape of `value`, a tensor in a traced graph."""
    return value.type().sizes()


def _count_product_macs(index: int, inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    """Each output value sums over the last axis of the left factor, `inputs[index]`."""
    return math.prod(_get_shape(outputs[0])) * _get_shape(inputs[index])[-1]


def _count_contraction_macs(inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    """Factors of m k and k n values give m n values, in m k n MACs."""
    return math.isqrt(math.prod(math.prod(_get_shape(v)) for v in (*inputs[:2], outputs[0])))


def _count_recurrent_macs(inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    """Each step of each sequence multiplies by every weight matrix, which follow the state."""
    is_packed = "batch_sizes" in outputs[0].node().schema()
    weights = inputs[3 if is_packed else 2]
    shapes = map(_get_shape, weights.node().inputs())
    step_count = math.prod(_get_shape(inputs[0])[:-1])
    return step_count * sum(math.prod(shape) for shape in shapes if len(shape) == 2)


def _count_scan_macs(inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    # 9 x batch x length x channels x state, the convention of the Mamba literature.
    x, _, decay = inputs[:3]
    return 9 * math.prod(_get_shape(x)) * _get_shape(decay)[-1]


def _count_attention_macs(inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    *queries, width = _get_shape(inputs[0])
    *_, keys, value_width = _get_shape(inputs[2])
    return math.prod(queries) * keys * (width + value_width)


def _count_same_convolution_macs(inputs: list[torch.Value], outputs: list[torch.Value]) -> int:
    """A convolution with padding="same" or "valid", which is an operator of its own."""
    return math.prod(_get_shape(outputs[0])) * math.prod(_get_shape(inputs[1])[1:])
