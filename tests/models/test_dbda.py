import pytest
import torch
from torch.nn import functional as F

from hsibench.models.dbda import DBDA, ChannelAttention, Mish
from hsibench.nn.conv3d import as_volume


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_mish_output_and_gradient_match_pytorch(dtype):
    x = torch.cat([torch.linspace(-8, 8, 161), torch.tensor([-1e4, -100, 100, 1e4])])
    x = x.to(dtype).requires_grad_()
    actual, expected = ([y, *torch.autograd.grad(y.sum(), x)] for y in (Mish()(x), F.mish(x)))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("bands", "position_count"), [(20, 1), (21, 2)])
def test_merge_matches_convolution_along_the_bands(bands, position_count):
    network = DBDA(bands, 3, stem_width=8, growth=2, dropout=0.0).eval()
    x = torch.randn(2, bands, 3, 3)
    kernel = network.merge.weight.view(14, 1, 1, 7, 14).movedim(-1, 1)
    expected = F.conv3d(network.spectral(as_volume(x)), kernel, network.merge.bias)
    actual = network.shared_stem(x)[:, 8:].unflatten(1, (position_count, 14)).movedim(1, -1)
    torch.testing.assert_close(actual, expected)


def test_channel_attention_negates_its_scores():
    attention, x = ChannelAttention(), torch.randn(2, 5, 3)
    torch.nn.init.constant_(attention.gain, 0.5)
    torch.testing.assert_close(attention(x), x + 0.5 * ((-x.mT @ x).softmax(-1) @ x.mT).mT)
