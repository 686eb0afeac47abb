"""`hsibench.nn.Mamba` against mamba-ssm's module, which runs on its own reference scan."""

import importlib
import inspect
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hsibench.errors import UserError
from hsibench.nn import Mamba
from hsibench.training.macs import count_macs

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
ARGUMENTS = [
    {"d_model": 20},
    {"d_model": 6, "d_state": 3, "d_conv": 2, "expand": 1.5, "dt_rank": 4, "bias": True},
    {"d_model": 4, "conv_bias": False, "dt_init": "constant", "dt_scale": 2, "dt_min": 1e-6},
]


@pytest.fixture
def upstream_class(upstream, monkeypatch):
    for name in ("causal_conv1d", "mamba_ssm.ops.triton.selective_state_update"):
        monkeypatch.setitem(sys.modules, name, None)
    module = importlib.import_module("mamba_ssm.modules.mamba_simple")
    monkeypatch.setattr(module, "selective_scan_fn", upstream.selective_scan_ref)
    return module.Mamba


def differentiate_module(module, tokens):
    tokens = tokens.clone().requires_grad_()
    y = module(tokens)
    inputs = {"tokens": tokens} | dict(module.named_parameters())
    gradients = torch.autograd.grad(y.square().sum(), list(inputs.values()))
    return y, dict(zip(inputs, gradients, strict=True))


def test_mamba_signatures_match_upstream(upstream_class):
    for method in ("__init__", "forward"):
        actual, expected = (
            [(p.name, p.default) for p in inspect.signature(getattr(c, method)).parameters.values()]
            for c in (Mamba, upstream_class)
        )
        assert actual == expected


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_mamba_same_seed_gives_upstream_parameters_and_flags(upstream_class, arguments):
    def create_parameters(module_class):
        torch.manual_seed(0)
        return dict(module_class(**arguments).named_parameters())

    actual, expected = create_parameters(Mamba), create_parameters(upstream_class)
    assert_close(actual, expected)
    # An optimizer's state_dict refers to parameters by their order.
    assert [(k, vars(v)) for k, v in actual.items()] == [(k, vars(v)) for k, v in expected.items()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [1, 19])
@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_mamba_upstream_weights_give_upstream_results(upstream_class, arguments, length, device):
    torch.manual_seed(0)
    upstream_module, module = upstream_class(**arguments), Mamba(**arguments, device=device)
    for parameter in upstream_module.parameters():
        nn.init.normal_(parameter, std=0.3)
    module.load_state_dict(upstream_module.state_dict())
    tokens = torch.randn(2, length, arguments["d_model"])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual = differentiate_module(module, tokens.to(device))
    expected = differentiate_module(upstream_module, tokens)
    assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)


def test_mamba_bfloat16_keeps_rates_in_float32():
    module = Mamba(8, dtype=torch.bfloat16)
    assert module(torch.ones(1, 3, 8, dtype=torch.bfloat16)).dtype == torch.bfloat16
    assert module.A_log.dtype == module.D.dtype == torch.float32


def test_mamba_unsupported_arguments_raise():
    with pytest.raises(UserError, match=r"dt_init='randon'\. Did you mean 'random'"):
        Mamba(4, dt_init="randon")
    with pytest.raises(UserError, match="inference_params is not supported"):
        Mamba(4)(torch.ones(1, 2, 4), inference_params=object())


def test_mamba_macs_include_scan():
    macs = count_macs(Mamba(8, d_state=4), torch.ones(2, 5, 8))
    assert (macs.scan, macs.uncounted) == (9 * 2 * 5 * 16 * 4, ())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_mamba_compiled_as_full_graph_matches_eager(backend, device):
    torch.manual_seed(0)
    module = Mamba(8, device=device)
    torch.compiler.reset()
    for length in (5, 20, 40):  # from the second on, the length is symbolic
        tokens = torch.randn(2, length, 8, device=device)
        compiled = torch.compile(module, fullgraph=True, backend=backend)
        (y, gradients), (expected_y, expected_gradients) = (
            differentiate_module(each, tokens) for each in (compiled, module)
        )
        assert_close([y, *gradients.values()], [expected_y, *expected_gradients.values()])
    with torch.no_grad():
        assert_close(compiled(tokens), expected_y)


def test_nn_package_loads_scan_only_for_mamba():
    code = (
        "import sys, hsibench; package = hsibench.nn; assert 'hsibench.scan' not in sys.modules; "
        "assert package.Mamba(4).d_inner == 8"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
