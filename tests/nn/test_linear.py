import pytest
import torch
from torch import nn

from hsibench.nn.linear import Linear


@pytest.mark.parametrize("bias", [True, False])
def test_linear_many_rows_matches_nn_linear(monkeypatch, bias):
    monkeypatch.setattr("hsibench.nn.linear._IS_ONEDNN_WIDER", True)
    layer = Linear(12, 5, bias=bias)
    x = torch.randn(3, 12, 100).mT.requires_grad_()

    def compute_results(y):
        return y, *torch.autograd.grad(y.square().mean(), [x, *layer.parameters()])

    torch.testing.assert_close(
        compute_results(layer(x)), compute_results(nn.Linear.forward(layer, x))
    )
