"""LMamba's size and its ablations."""

import pytest
import torch
from small_models import read_small_settings
from torch.nn import functional as F

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.errors import UserError
from hsibench.models.factory import create_model
from hsibench.models.lmamba import GuidedScan
from hsibench.training.checks import check_gradients, check_independent_samples
from hsibench.training.macs import count_macs, count_parameters
from hsibench.training.probe import Probe

METHOD = load_method("lmamba")


def make_probe(overrides):
    return Probe(METHOD, resolve_config(METHOD, "toy", read_small_settings("lmamba"), overrides))


def test_lmamba_default_size_matches_paper():
    network = create_model(METHOD, resolve_config(METHOD, "indian_pines"), 200, 16)
    macs = count_macs(network, torch.zeros(1, 200, 15, 15))
    assert count_parameters(network) == pytest.approx(0.34e6, rel=0.1)
    assert macs.uncounted == ()
    assert macs.scan > 0
    assert macs.total == pytest.approx(70e6, rel=0.15)
    assert macs.total - macs.scan == pytest.approx(70e6, rel=0.15)


def test_guided_scan_matches_equations_8_to_14():
    torch.manual_seed(0)
    block, grid = GuidedScan(4).double(), torch.randn(1, 2, 3, 4).double()
    guidance, scan = block.guidance, block.scan
    x = F.pad(F.silu(block.value(grid[0])), (0, 0, 1, 1, 1, 1))
    A, h, expected = -scan.log_decay.exp(), 0, []
    for i, j in ((i, j) for i in range(2) for j in range(3)):
        around = x[i : i + 3, j : j + 3].movedim(-1, 0)
        context = guidance.context((guidance.depthwise.weight[:, 0] * around).sum((1, 2)))
        guided = guidance.fuse(torch.cat([x[i + 1, j + 1], context]))
        r, B, C = (scan.select.weight[0] @ guided).split([1, 16, 16])
        step = F.softplus(scan.step.weight[0] @ r + scan.step_bias)[:, None]
        h = (step * A).exp() * h + (step * A).expm1() / A * B * guided[:, None]
        expected.append((h @ C + scan.skip * guided) * F.silu(block.gate(grid[0, i, j])))
    torch.testing.assert_close(block(grid).view(6, 4), block.out(torch.stack(expected)))


@pytest.mark.parametrize("patch", [5, 6])
@pytest.mark.parametrize("scan", METHOD.config.limits["model.scan"].one_of)
def test_scan_variant_odd_and_even_patch_passes_checks(scan, patch):
    probe = make_probe({"model.scan": scan, "patch": patch})
    check_gradients(probe)
    check_independent_samples(probe)


@pytest.mark.parametrize("branches", [[1], [3], [1, 5], [5, 7]], ids=str)
def test_macb_builds_only_configured_branches(branches):
    probe = make_probe({"model.branches": branches, "patch": 6})
    check_gradients(probe)
    for stage in probe.create_network().stages:
        sizes = [getattr(branch, "kernel_size", (1,))[0] for branch in stage.macb.branches]
        assert sizes == branches


@pytest.mark.parametrize(
    ("branches", "message"), [([], "at least one value"), ([1, 9], "Valid: 1, 3, 5, 7")]
)
def test_invalid_branches_raise_user_error(branches, message):
    with pytest.raises(UserError, match=message):
        make_probe({"model.branches": branches})
