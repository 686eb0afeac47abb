import pytest
import torch

from hsibench.nn.drop import Dropout, DropPath, compute_drop_path_rates
from hsibench.nn.reference import reference_mode


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_each_16_bit_lane_drops_at_rate(rate):
    dropped = Dropout(rate)(torch.ones(50_000, 4)) == 0
    assert dropped.float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped[:, :2].all(1).float().mean() == pytest.approx(rate**2, abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_strided_input_scales_kept_elements(dtype):
    y = Dropout(0.75)(torch.ones(7, 5, 6, dtype=dtype)[:, :, ::2].movedim(-1, 1))
    assert (y.dtype, y.unique().tolist()) == (dtype, [0, 4])


@pytest.mark.parametrize("layer", [Dropout, DropPath])
def test_dropout_in_eval_mode_is_identity(layer):
    x = torch.rand(20, 3)
    assert torch.equal(layer(0.5).eval()(x), x)


def test_drop_path_drops_whole_samples_at_its_rate():
    y = DropPath(0.75)(torch.ones(4000, 2))
    assert y.unique(dim=0).tolist() == [[0, 0], [4, 4]]
    assert y.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rate", [0.001, 0.5, 0.999], ids=["none", "some", "all"])
def test_drop_path_residual_matches_reference(rate):
    x, branch = torch.rand(8, 3, requires_grad=True), torch.nn.Linear(3, 3)

    def compute_outputs():
        torch.manual_seed(1)
        y = DropPath(rate).residual(x, branch)
        return y, *torch.autograd.grad(y.square().sum(), [x, branch.weight])

    with reference_mode():
        expected = compute_outputs()
    torch.testing.assert_close(compute_outputs(), expected)


def test_drop_path_rates_rise_from_zero():
    assert compute_drop_path_rates(0.5, 3) == [0, 0.25, 0.5]
    assert compute_drop_path_rates(0.5, 1) == [0]
