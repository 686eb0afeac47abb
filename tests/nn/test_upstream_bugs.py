"""Whether the installed PyTorch still has the bf16 bugs that our CPU workarounds avoid.

`pytest tests/nn/test_upstream_bugs.py -rxXs` prints XFAIL for a bug that is present and XPASS for
one that this processor does not show. The convolution bugs depend on the kernel that oneDNN picks
for the processor, so one XPASS is not enough to delete their workaround.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from hsibench.nn.conv3d import conv3d, is_unsafe_in_bf16

# (sides, kernel, stride, padding) for each condition of `is_unsafe_in_bf16`.
GEOMETRIES = {
    "side_below_kernel": [
        ((5, 5, 31), (7, 7, 11), (1, 1, 1), (3, 3, 0)),
        ((1, 1, 20), (3, 3, 3), (1, 1, 1), (1, 1, 1)),
        ((2, 2, 2), (3, 3, 3), (1, 1, 1), (1, 1, 1)),
        ((3, 3, 2), (1, 1, 7), (1, 1, 1), (0, 0, 3)),
    ],
    "strided_to_one_output": [
        ((5, 5, 4), (3, 3, 3), (1, 1, 2), (1, 1, 0)),
        ((3, 3, 8), (1, 1, 7), (1, 1, 2), (0, 0, 0)),
        ((4, 4, 6), (3, 3, 6), (1, 1, 4), (1, 1, 1)),
    ],
}
CHANNELS = [(1, 4), (4, 16), (16, 16), (28, 28)]
TOLERANCE = 0.02


def measure_bf16_error(convolve, condition):
    """The largest relative error of the output and the gradients of `convolve`, against fp32."""
    torch.manual_seed(0)
    errors = []
    for geometry, (inputs, outputs) in product(GEOMETRIES[condition], CHANNELS):
        assert is_unsafe_in_bf16(*geometry)
        sides, kernel, stride, padding = geometry
        x = torch.rand(5, *sides, inputs).movedim(-1, 1)
        weight = torch.rand(outputs, *kernel, inputs).movedim(-1, 1)
        results = []
        for dtype in (torch.bfloat16, torch.float32):
            operands = [tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, weight)]
            y = convolve(*operands, None, stride, padding)
            results.append([y.detach(), *torch.autograd.grad(y.float().sum(), operands)])
        errors += [(a - b).norm() / b.norm() for a, b in zip(*results, strict=True)]
    return float(torch.stack(errors).max())


@pytest.mark.parametrize("condition", GEOMETRIES)
def test_conv3d_workaround_unsafe_shapes_matches_fp32(condition):
    assert measure_bf16_error(conv3d, condition) < TOLERANCE


@pytest.mark.skipif(
    not torch.ops.mkldnn._is_mkldnn_bf16_supported(),
    reason="oneDNN has no bf16 kernels for this processor",
)
@pytest.mark.xfail(reason="oneDNN's bf16 convolution is wrong or crashes", strict=False)
@pytest.mark.parametrize("condition", GEOMETRIES)
def test_pytorch_conv3d_bf16_unsafe_shapes_matches_fp32(condition):
    # In a child process, because the kernels may write out of bounds.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(measure_bf16_error, F.conv3d, condition).result(60) < TOLERANCE


@pytest.mark.xfail(reason="the CPU kernel sums in bf16", strict=True, raises=AssertionError)
def test_pytorch_layer_norm_bf16_many_rows_matches_fp32_gradient():
    torch.manual_seed(0)
    norm, x = torch.nn.LayerNorm(16), torch.randn(5000, 16).bfloat16()
    (actual,) = torch.autograd.grad(norm(x), norm.bias, torch.ones_like(x))
    torch.testing.assert_close(actual, torch.full((16,), 5000.0), rtol=TOLERANCE, atol=0)
