import pytest
import torch

from hsibench.models.s2mamba import S2Mamba
from hsibench.nn.routes import JointScan


@pytest.mark.parametrize(("mixture", "expected"), [((0.91, 0.09), (0.91, 0)), ((0.89, 0.11),) * 2])
@torch.no_grad()
def test_mixture_weight_below_threshold_is_zeroed_without_renormalizing(mixture, expected):
    scan, x = JointScan(8, 9), torch.randn(2, 3, 3, 8)
    scan.shares[3].weight.zero_()
    scan.shares[3].bias.copy_(torch.tensor(mixture).log())
    mixed = expected[0] * scan.spatial(x) + expected[1] * scan.spectral(x)
    torch.testing.assert_close(scan(x), mixed)


def test_initialization_is_normal_outside_the_routes_and_uniform_inside():
    block = S2Mamba(10, 4, 3, width=64, dropout=0.1).block[1].spatial
    assert block.value.weight.std().item() == pytest.approx(0.02, rel=0.05)
    assert block.core[0].scan.step.weight.abs().max().item() == pytest.approx(0.5, rel=0.02)
