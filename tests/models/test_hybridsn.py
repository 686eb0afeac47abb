import pytest
import torch

from hsibench.models.hybridsn import HybridSN


@torch.no_grad()
def test_shared_stem_with_dense_layer_as_convolution_matches_patch_logits():
    network, scene = HybridSN(14, 4, 11, dropout=0.4).eval(), torch.randn(1, 14, 13, 14)
    window = network.shared_stem(scene)[:, :, 1:2, 2:3]
    torch.testing.assert_close(network.after_stem(window), network(scene[:, :, 1:12, 2:13]))


def test_initial_weights_are_xavier_uniform_with_zero_biases():
    embed = HybridSN(14, 4, 11, dropout=0.4).embed
    bound = (6 / (64 * 9 + 256)) ** 0.5
    assert embed.weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert not embed.bias.any()
