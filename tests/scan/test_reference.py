"""The reference against closed forms and mamba-ssm, and the arguments of mamba-ssm's kernel."""

import math

import pytest
import torch
from torch.testing import assert_close

from hsibench import selective_scan
from hsibench.scan import backends, reference
from hsibench.scan.check import differentiate_scan, make_random_operands, measure_errors
from hsibench.scan.operands import Operands, Options


@pytest.mark.parametrize("step", [1e-14, 1e-6, 0.0249, 0.0251, 1.0, 1e3])
def test_hold_solves_differential_equation(step):
    # h' = -2 h + 1 from h = 0 gives (1 - exp(-2 t)) / 2, however long the steps.
    one = torch.ones(1, 6, 1, dtype=torch.float64)
    y = selective_scan(one, step * one, -2 * one[0, :1], one, one, zoh=True)
    expected = [-math.expm1(-2 * step * t) / 2 for t in range(1, 7)]
    assert y.flatten().tolist() == pytest.approx(expected, rel=1e-14, abs=0)


def test_hold_tiny_step_gradient_is_accurate():
    one = torch.ones(1, 1, 1, dtype=torch.float64)
    A = (-one[0]).requires_grad_()
    selective_scan(one, 1e-15 * one, A, one, one, zoh=True).backward()
    assert A.grad.item() == pytest.approx(1e-30 / 2, rel=1e-14, abs=0)


def test_gradients_match_finite_differences():
    operands, _ = make_random_operands(1, 3, 2, 2, 2)
    leaves = [t.double().requires_grad_() for t in operands]
    options = Options(zoh=True, softplus=True)
    assert torch.autograd.gradcheck(
        lambda *t: reference.compute_scan(Operands(*t), options), leaves
    )


def make_case(groups, has_optional):
    operands, dy = make_random_operands(2, 11, 6, 4, groups)
    if not has_optional:
        operands = operands._replace(D=None, z=None, delta_bias=None)
    return operands, Options(zoh=False, softplus=has_optional), dy


@pytest.mark.parametrize(("groups", "has_optional"), [(1, False), (3, True)])
# The second shows that the mock answers mamba-ssm's own wrapper as the real kernel must.
@pytest.mark.parametrize("function", ["selective_scan_ref", "selective_scan_fn"])
def test_reference_matches_mamba_ssm(upstream, function, groups, has_optional):
    def run_upstream(operands, options):
        tensors = (t if t is None or t.ndim < 3 else t.movedim(1, -1) for t in operands)
        return getattr(upstream, function)(*tensors, options.softplus).mT

    actual, expected = (
        differentiate_scan(scan, *make_case(groups, has_optional))
        for scan in (reference.compute_scan, run_upstream)
    )
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("groups", "has_optional"), [(1, False), (3, True)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mamba_ssm_backend_maps_arguments(upstream, monkeypatch, groups, has_optional, dtype):
    monkeypatch.setattr(backends, "get_unsupported_reason", lambda *_: None)
    operands, options, dy = make_case(groups, has_optional)
    operands = operands._replace(B=operands.B.to(dtype))
    errors = measure_errors("mamba_ssm", operands, options, dy, torch.device("cpu"))
    assert errors.pop("dB") < max(1e-5, torch.finfo(dtype).eps)
    assert all(error < 1e-5 for error in errors.values()), errors
