import itertools

import pytest
import torch
from torch.nn import functional as F

from hsibench.models.dctn import DCTN, EISA, Block, PooledConv3d, Stem
from hsibench.nn.reference import reference_mode

SIZES = {"width": 16, "early_depth": 1, "late_depth": 1, "late_width": 32, "drop_path": 0.1}


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("samples", [1, 2], ids=["two products", "merged"])
@torch.no_grad()
def test_eisa_gates_rows_columns_and_channels(samples):
    layer, batch = EISA(4, side=3).double(), torch.randn(samples, 3, 3, 4).double()
    for parameter in layer.parameters():
        parameter.normal_()

    def gate(gate_module, z):
        padded = F.pad(z.sigmoid(), (1, 1))
        sums = [padded[i : i + 3] @ gate_module.conv.weight[0, 0] for i in range(len(z))]
        return (torch.stack(sums) + gate_module.conv.bias).sigmoid()

    f1, f2, f3 = (F.gelu(projection(batch[-1])) for projection in layer.projections)
    r, c, q = f1.mean((1, 2)), f2.mean((0, 2)), f3.mean((0, 1))
    gates = layer.row_gate, layer.column_gate, layer.channel_gate
    k1, k2, k3, k4, k5, k6 = torch.cat([gate_module.blend for gate_module in gates])
    blends = k1 * r, k2 * r + k3 * c, k4 * layer.from_rows(r) + k5 * layer.from_columns(c) + k6 * q
    row, column, channel = map(gate, gates, blends, strict=True)
    actual = layer(batch)[-1]
    for i, j in itertools.product(range(3), repeat=2):
        gated = torch.cat([f1[i, j] * row[i], f2[i, j] * column[j], f3[i, j] * channel])
        torch.testing.assert_close(actual[i, j], layer.out(layer.merge(gated)))


@torch.no_grad()
def test_block_shortcuts_start_from_normalized_tensor():
    block, x = Block(24, side=3, drop_rate=0.0), 5 * torch.randn(2, 3, 3, 24)

    def normalized(x):
        return F.group_norm(x.movedim(-1, 1), 8).movedim(1, -1)

    u = normalized(x)
    v = normalized(u + block.attention(u) + u)
    torch.testing.assert_close(block(x), v + block.mlp(v))


@pytest.mark.parametrize(("bands", "bins"), [(3, 2), (5, 7), (12, 5), (20, 7)])
def test_pooled_conv3d_matches_reference(bands, bins):
    layer, x = PooledConv3d(2, 3, 3, 3, bands, bins), torch.randn(2, 2, 4, 5, bands)
    with reference_mode():
        expected = layer(x)
    torch.testing.assert_close(layer(x), expected)


def test_dctn_smallest_patch_batch_of_one_gives_finite_logits():
    logits = DCTN(19, 3, 5, groups=2, **SIZES)(torch.rand(1, 19, 5, 5))
    assert logits.isfinite().tolist() == [[True] * 3]


def test_stem_bf16_patch_below_kernel_size_matches_fp32_gradient():
    stem, x = Stem(31, 16, 2).volume[:2], torch.rand(5, 1, 5, 5, 31)

    def compute_gradient(bf16):
        with torch.autocast("cpu", enabled=bf16):
            return torch.autograd.grad(stem(x).float().sum(), stem[1].weight)

    torch.testing.assert_close(compute_gradient(True), compute_gradient(False), rtol=0.02, atol=0)
