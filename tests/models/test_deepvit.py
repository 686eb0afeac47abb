import itertools

import torch

from hsibench.models.deepvit import ReAttention


@torch.no_grad()
def test_re_attention_matches_per_head_equations():
    torch.manual_seed(0)
    layer = ReAttention(6, heads=3, head_width=4, qkv_bias=False).double()
    layer.norm.weight.normal_()
    layer.norm.bias.normal_()
    x = torch.randn(5, 6).double()
    q, k, v = (part(x).split(4, dim=1) for part in (layer.query, layer.key, layer.value))
    maps = [(q[h] @ k[h].T / 2).softmax(1) for h in range(3)]
    heads = torch.zeros(5, 3, 4).double()
    for i, j in itertools.product(range(5), repeat=2):
        mixed = sum(layer.mixing[h] * maps[h][i, j] for h in range(3))
        normalized = (mixed - mixed.mean()) / (mixed.var(correction=0) + 1e-5).sqrt()
        for g, weight in enumerate(normalized * layer.norm.weight + layer.norm.bias):
            heads[i, g] += weight * v[g][j]
    torch.testing.assert_close(layer(x[None], x[None])[0], layer.out(heads.flatten(1)))
