import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hsibench.models.a2s2k_resnet import GatedResidual, KernelSelection
from hsibench.nn.conv3d import as_volume


def test_kernel_selection_output_and_gradients_are_those_of_the_mean():
    selection = KernelSelection(12, 4).double()
    x = as_volume(torch.randn(2, 12, 3, 3, dtype=torch.float64))
    parameters = list(selection.parameters())
    actual, expected = (
        [y, *torch.autograd.grad(y.sin().sum(), parameters, materialize_grads=True)]
        for y in (selection(x), (selection.spectral(x) + selection.spatial(x)) / 2)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(2, 5, 3, 4), (2, 5, 3, 4, 6)])
def test_gate_matches_convolution_of_channel_means(shape):
    block, x = GatedResidual(nn.Tanh()), torch.randn(shape)
    update = x.tanh().flatten(2)
    gate = F.conv2d(update.mean(2)[:, None, None], block.gate[None, None], padding=1).sigmoid()
    torch.testing.assert_close(block(x), x + (update * gate.view(2, 5, 1)).view(shape))
