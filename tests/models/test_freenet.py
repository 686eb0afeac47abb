import pytest
import torch
from torch.nn import functional as F

from hsibench.models import freenet
from hsibench.models.freenet import FreeNet, SceneConv


def create_network(stage_count=4):
    return FreeNet(3, 4, widths=[32] * stage_count, decoder_width=8).double()


def test_folded_head_matches_head_of_features():
    network, x = create_network(), torch.randn(1, 3, 7, 18, dtype=torch.float64)
    actual, expected = (
        [logits, *torch.autograd.grad(logits.sin().sum(), list(network.parameters()))]
        for logits in (network(x), network.head(network.features(x)))
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("stage_count", "side"), [(4, 16), (6, 32)])
def test_scene_is_zero_padded_at_the_bottom_and_right(stage_count, side):
    network, x = create_network(stage_count), torch.randn(1, 3, 7, 5, dtype=torch.float64)
    expected = network(F.pad(x, (0, side - 5, 0, side - 7)))[:, :, :7, :5]
    torch.testing.assert_close(network(x), expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_scene_conv_gradients_by_matrix_products_match_pytorch(stride, monkeypatch):
    monkeypatch.setattr(freenet, "HAS_AVX512", False)
    conv, x = SceneConv(3, 4, stride), torch.randn(2, 3, 5, 6, requires_grad=True)
    actual, expected = (
        [y, *torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()])]
        for y in (conv(x), F.conv2d(x, conv.weight, conv.bias, stride, padding=1))
    )
    torch.testing.assert_close(actual, expected)
