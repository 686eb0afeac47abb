import pytest
import torch

from hsibench.models import morphformer
from hsibench.models.morphformer import Dilation, find_taps, find_taps_on_cpu
from hsibench.nn.reference import reference_mode


@pytest.mark.parametrize("search", [find_taps, find_taps_on_cpu])
@pytest.mark.parametrize("weight_std", [0.0, 1.0])
@pytest.mark.parametrize("size", [3, 5])
def test_dilation_output_and_gradients_match_reference(size, weight_std, search, monkeypatch):
    """With zero weights, the rounded inputs tie with each other and with the padding."""
    monkeypatch.setattr(morphformer, "find_taps_on_cpu", search)
    layer, x = Dilation(size), (torch.randn(2, 32, 8, 8) - 2).round().requires_grad_()
    torch.nn.init.normal_(layer.weight, std=weight_std)
    output_gradient = torch.randint(-3, 4, x.shape).float()

    def compute_results():
        y = layer(x)
        return y, *torch.autograd.grad(y, [x, layer.weight], output_gradient)

    with reference_mode():
        expected = compute_results()
    torch.testing.assert_close(compute_results(), expected)


def test_dilation_padding_takes_part_in_the_maximum():
    y = Dilation(3)(-torch.ones(1, 32, 8, 8))
    assert y[0, 0, 3].tolist() == [0, -1, -1, -1, -1, -1, -1, 0]
