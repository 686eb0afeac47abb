import pytest
import torch

from hsibench.nn.attention import Attention
from hsibench.nn.conv2d import repeat_last_band
from hsibench.nn.norm import LayerNorm


@pytest.mark.parametrize(("scale", "factor"), [(None, 0.5), (1.0, 1.0)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_attention_scales_its_scores_in_both_precisions(scale, factor, dtype, tolerance):
    torch.manual_seed(0)
    qkv = torch.randn(3, 2, 2, 5, 4).to(dtype)
    actual = Attention(8, 2, 4, qkv_bias=True, scale=scale).attend(*qkv)
    q, k, v = qkv.float()
    expected = (factor * q @ k.mT).softmax(-1) @ v
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=0)


def test_layer_norm_bf16_many_rows_matches_fp32_gradients():
    torch.manual_seed(0)
    norm, x = LayerNorm(16), torch.randn(5000, 16)

    def compute_gradients(x):
        return torch.autograd.grad(norm(x), [norm.weight, norm.bias], x + 1)

    torch.testing.assert_close(
        compute_gradients(x.bfloat16()), compute_gradients(x), rtol=0.01, atol=0
    )


def test_repeat_last_band_pads_to_multiple():
    assert repeat_last_band(torch.tensor([[1, 2, 3, 4]]), 3).tolist() == [[1, 2, 3, 4, 4, 4]]
