import torch

from hsibench.models.sstn import SSTN, SpatialAttention
from hsibench.nn.reference import reference_mode


def test_parameter_count_with_frozen_matches_authors():
    network = SSTN(200, 16, width=49, second_width=16, masks=16)
    gains = sum(name.endswith(".gain") for name, _ in network.named_buffers())
    assert sum(p.numel() for p in network.parameters()) + gains == 20_499


def test_frozen_parameters_unfrozen_get_zero_gradient():
    block = SpatialAttention(8).requires_grad_(True)
    gains = [unit.gain.requires_grad_() for unit in (block.first, block.second)]
    with reference_mode():
        block(torch.randn(4, 8, 3, 3)).square().sum().backward()
    assert [name for name, p in block.named_parameters() if p.grad.any()] == ["second.norm.bias"]
    assert [gain.grad for gain in gains] == [0, 0]
