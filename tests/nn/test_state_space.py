"""The Mamba block and the scan routes, against their definitions written out."""

import pytest
import torch
from torch.nn import functional as F

from hsibench.models.dss_mamba import SPACE_FIRST, SPECTRUM_FIRST, Tokenizer
from hsibench.nn.mamba import MambaBlock
from hsibench.nn.routes import BY_COLUMNS, BY_ROWS, RouteScan


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_mamba_block_matches_recurrence():
    block, x = MambaBlock(8).double(), torch.randn(1, 6, 8).double()
    scan, conv = block.scan, block.conv.conv
    a, z = x[0] @ block.value.weight[0].T, x[0] @ block.gate.weight[0].T
    a = F.pad(a, (0, 0, 3, 0))
    h, expected = 0, []
    for t in range(6):
        u = F.silu(conv.bias + (conv.weight[:, 0, :, 0].T * a[t : t + 4]).sum(0))
        r, B, C = (scan.select.weight[0] @ u).split([1, 16, 16])
        step = F.softplus(scan.step.weight[0] @ r + scan.step_bias)[:, None]
        h = (-step * scan.log_decay.exp()).exp() * h + step * B * u[:, None]
        expected.append(block.out.weight[0] @ ((h @ C + scan.skip * u) * F.silu(z[t])))
    torch.testing.assert_close(block(x)[0], torch.stack(expected))


def test_initial_steps_lie_in_step_range():
    steps = F.softplus(MambaBlock(64).scan.step_bias)
    assert 0.000999 < steps.min() < 0.002
    assert 0.05 < steps.max() < 0.1001


def test_mamba_block_with_groups_matches_separate_blocks():
    blocks = [MambaBlock(20).double() for _ in range(25)]
    grouped = MambaBlock(20, groups=25).double()
    grouped.load_state_dict(
        {name: torch.cat([b.get_parameter(name) for b in blocks]) for name in grouped.state_dict()}
    )
    x = torch.randn(1, 4, 25 * 20).double()
    combined = grouped(x)
    separate = torch.cat(
        [block(part) for block, part in zip(blocks, x.chunk(25, 2), strict=True)], 2
    )
    torch.testing.assert_close(combined, separate)
    (combined.square().sum() + separate.square().sum()).backward()
    for name, parameter in grouped.named_parameters():
        expected = torch.cat([block.get_parameter(name).grad for block in blocks])
        torch.testing.assert_close(parameter.grad, expected)


def list_visited_positions(sides, orders):
    """The positions, numbered by rows, that each route list_visited_positions, in hexadecimal."""
    layer, scan_inputs = RouteScan(1, 1, orders), []
    layer.scan.register_forward_hook(
        lambda _, inputs, __: scan_inputs.append(inputs[0]) or inputs[0]
    )
    grid = torch.arange(float(torch.Size(sides).numel())).view(1, *sides, 1)
    summed = layer(grid)
    assert torch.equal(summed, 2 * len(orders) * grid), "outputs must return to their positions"
    return ["".join(f"{int(position):x}" for position in route) for route in scan_inputs[0][0].T]


def test_route_scan_cross_orders_visit_rows_and_columns():
    assert list_visited_positions((2, 3), [BY_ROWS, BY_COLUMNS]) == [
        "012345",
        "543210",
        "031425",
        "524130",
    ]


def test_route_scan_3dss_orders_visit_spectrum_and_space():
    assert list_visited_positions((3, 2, 2), [SPECTRUM_FIRST, SPACE_FIRST]) == [
        "04815926a37b",
        "b73a62951840",
        "0123456789ab",
        "ba9876543210",
    ]


def test_3dss_tokenizer_matches_conv3d():
    layer, x = Tokenizer(4), torch.randn(2, 6, 7, 7)
    volume = F.conv3d(x[:, None], layer.conv.weight[:, None], layer.conv.bias)
    expected = layer.embed(F.batch_norm(volume, None, None, training=True).relu().movedim(1, -1))
    torch.testing.assert_close(layer(x), expected, atol=1e-5, rtol=1e-4)
