import itertools

import torch
from torch.nn import functional as F

from hsibench.models.gsc_vit import GSCViT, WindowAttention


@torch.no_grad()
def test_window_attention_matches_per_window_equations():
    torch.manual_seed(0)
    layer, x = WindowAttention(6, heads=2, dropout=0.0).double(), torch.randn(8, 8, 6).double()
    windows = list(itertools.product([slice(0, 4), slice(4, 8)], repeat=2))

    def within(window, h):
        qkv = layer.qkv(torch.cat([layer.token[None], x[window].reshape(16, 6)]))
        q, k, v = (part[:, 16 * h : 16 * h + 16] for part in qkv.chunk(3, dim=1))
        return (q @ k.T / 4).softmax(1) @ v

    rows = [[within(window, h) for h in range(2)] for window in windows]
    summaries = [torch.cat([F.gelu(layer.summary_norm(o[0])) for o in heads]) for heads in rows]
    qk = layer.summary_qk(torch.stack(summaries))
    joined = torch.zeros(8, 8, 32).double()
    for h in range(2):
        q, k = qk[:, 32 * h : 32 * h + 16], qk[:, 32 * h + 16 : 32 * h + 32]
        for window, weights in zip(windows, (q @ k.T / 4).softmax(1), strict=True):
            mixed = sum(weights[j] * rows[j][h][1:] for j in range(4))
            joined[window][..., 16 * h : 16 * h + 16] = mixed.view(4, 4, 16)
    torch.testing.assert_close(layer(x[None])[0], layer.out(joined))


@torch.no_grad()
def test_shared_stem_window_matches_patch_logits():
    torch.manual_seed(0)
    network = GSCViT(5, 3, stem_width=16, widths=[16, 16], heads=1, groups=2, dropout=0.1).eval()
    scene, window = torch.rand(1, 5, 11, 12), (..., slice(2, 10), slice(3, 11))
    shared = network.after_stem(network.shared_stem(scene)[window])
    torch.testing.assert_close(shared, network(scene[window]))
