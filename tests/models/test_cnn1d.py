import pytest
import torch
from torch.nn import functional as F

from hsibench.models.cnn1d import CNN1D


@pytest.mark.parametrize("is_grad_enabled", [True, False])
def test_features_match_convolution_of_center_spectrum(is_grad_enabled):
    network, x = CNN1D(200, 4, filters=3, hidden_width=5), torch.randn(2, 200, 3, 3)
    torch.nn.init.normal_(network.conv.bias)
    maps = F.conv1d(x[:, None, :, 1, 1], network.conv.weight[:, None], network.conv.bias)
    pooled = F.max_pool1d(maps.tanh(), 5)
    with torch.set_grad_enabled(is_grad_enabled):
        features = network.features(x)
    torch.testing.assert_close(features, network.hidden(pooled.mT.flatten(1)).tanh())
