"""The optimized implementations of 3-D layers against PyTorch's own, in double precision."""

import copy

import pytest
import torch
from torch import nn

from hsibench.nn.conv3d import SpectralConv3d
from hsibench.nn.norm import VolumeNorm
from hsibench.nn.reference import reference_mode


def assert_matches_reference(layer, shape, call=lambda layer, x: layer(x)):
    """Compare the output, every gradient and every running statistic."""
    x = torch.randn(shape, dtype=torch.float64) + 3

    def compute_results(layer):
        leaf = x.clone().requires_grad_()
        y = call(layer.double(), leaf)
        grads = torch.autograd.grad(y.sin().sum(), [leaf, *layer.parameters()])
        return [y, *grads, *(buffer for buffer in layer.buffers() if buffer.is_floating_point())]

    with reference_mode():
        expected = compute_results(copy.deepcopy(layer))
    torch.testing.assert_close(compute_results(layer), expected)


@pytest.mark.parametrize("bands", [7, 16, 21])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "padding"),
    [(1, 4, (3, 3, 3), (1, 1, 1)), (3, 5, (2, 3, 3), (0, 0, 0)), (8, 20, (1, 1, 7), (0, 0, 3))],
)
@pytest.mark.parametrize("lanes", [8, 16])
def test_spectral_conv3d_matches_reference(
    monkeypatch, lanes, inputs, outputs, kernel, padding, stride, bands
):
    monkeypatch.setattr("hsibench.nn.conv3d.LANES", lanes)
    conv = SpectralConv3d(inputs, outputs, kernel, padding=padding, band_stride=stride)
    assert_matches_reference(conv, (2, inputs, 3, 4, bands))


@pytest.mark.parametrize("bands", [5, 6])
def test_forward_with_head_matches_reference(bands):
    conv = SpectralConv3d(3, 2, (3, 3, 3), padding=(1, 1, 1), band_stride=2)
    layers = nn.ModuleList([conv, nn.Linear(2 * 3 * 4 * 3, 4)])
    assert_matches_reference(
        layers, (5, 3, 3, 4, bands), lambda pair, x: pair[0].forward_with_head(x, pair[1])
    )


@pytest.mark.parametrize("training", [True, False])
def test_volume_norm_matches_reference(training):
    norm = VolumeNorm(3).train(training)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    assert_matches_reference(norm, (2, 3, 2, 3, 5))


def test_volume_norm_bf16_input_keeps_fp32_statistics():
    norm, x = VolumeNorm(3), (torch.randn(4, 3, 2, 3, 5) + 10).bfloat16()
    norm(x)
    torch.testing.assert_close(norm.running_mean, 0.1 * x.float().mean((0, 2, 3, 4)))
