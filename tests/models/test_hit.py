import itertools

import torch
from torch.nn import functional as F

from hsibench.models.hit import ConvPermutator, DynamicConv


def randomize_parameters(layer):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return layer.double().eval()


@torch.no_grad()
def test_dynamic_conv_matches_per_sample_convolution():
    layer = randomize_parameters(DynamicConv(2, 3, (2, 1, 1)))
    batch = torch.randn(3, 2, 5, 4, 4).double() + torch.randn(3, 2, 1, 1, 1)
    for x, actual in zip(batch, layer(batch), strict=True):
        blend = (layer.choose(x.mean((1, 2, 3))) / 4).softmax(0)
        kernel = sum(blend[k] * layer.banks[k] for k in range(4))
        gate = layer.gate(x.mean((2, 3))[None])[0]
        expected = F.conv3d(x * gate[:, :, None, None], kernel, stride=(2, 1, 1), padding=1)
        torch.testing.assert_close(actual, expected)


@torch.no_grad()
def test_permutator_reshapes_without_transposing():
    layer, x = randomize_parameters(ConvPermutator(8)), torch.randn(8, 3, 3).double()
    branches = [
        F.conv2d(x, layer.along_row[0].weight, padding=(0, 1), groups=8),
        F.conv2d(x, layer.along_column[0].weight, padding=(1, 0), groups=8),
        F.conv2d(x, layer.along_channels.weight[:, :, None, None]),
    ]
    scores = layer.score(sum(branches).mean((1, 2)))
    values = [
        sum(scores[3 * j : 3 * j + 3].softmax(0)[k] * branches[k][j, row, column] for k in range(3))
        for j, row, column in itertools.product(range(8), range(3), range(3))
    ]
    expected = layer.out(torch.stack(values).view(3, 3, 8))
    torch.testing.assert_close(layer(x.permute(1, 2, 0)[None])[0], expected)
