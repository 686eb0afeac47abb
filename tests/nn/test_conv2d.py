from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hsibench.nn import conv2d
from hsibench.nn.winograd import convolve_winograd


def compute_results(y, *inputs):
    return y, *torch.autograd.grad(y.sin().sum(), inputs)


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("sides", [(3, 3), (4, 7), (11, 6), (15, 16)])
def test_winograd_matches_conv2d(sides, padding):
    shapes = (2, 3, *sides), (5, 3, 3, 3), (5,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    torch.testing.assert_close(
        compute_results(convolve_winograd(*inputs, padding), *inputs),
        compute_results(F.conv2d(*inputs, padding=padding), *inputs),
    )


@pytest.mark.parametrize("has_avx512", [False, True])
def test_conv2d_uses_winograd_only_without_avx512_within_fp32_rounding(monkeypatch, has_avx512):
    monkeypatch.setattr(conv2d, "HAS_AVX512", has_avx512)
    monkeypatch.setattr(conv2d, "convolve_winograd", spy := Mock(wraps=convolve_winograd))
    layer, x = conv2d.Conv2d(200, 32, 3, padding=1), torch.rand(3, 200, 15, 15, requires_grad=True)
    results = compute_results(layer(x), x, layer.weight)
    expected_results = compute_results(layer.double()(x.double()), x, layer.weight)
    assert spy.call_count == (not has_avx512)
    for actual, expected in zip(results, expected_results, strict=True):
        assert (actual - expected).norm() < 2e-5 * expected.norm()


def test_conv2d_pointwise_matches_nn_conv2d():
    layer, x = conv2d.Conv2d(6, 4, 1), torch.randn(2, 6, 3, 5)
    torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, x))
