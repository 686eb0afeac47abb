import importlib
import sys
from importlib.util import find_spec
from types import ModuleType

import pytest
import torch

from hsibench.scan.operands import Operands


@pytest.fixture
def upstream(monkeypatch):
    """mamba-ssm's scan module, loaded without the rest of the package, on a mock of its kernel."""
    spec = find_spec("mamba_ssm")
    if spec is None:
        pytest.skip("mamba-ssm is not installed")
    names = ("mamba_ssm", "mamba_ssm.ops.triton.layer_norm", "selective_scan_cuda")
    package, norm, kernel = modules = [ModuleType(name) for name in names]
    package.__path__, norm._layer_norm_fwd = spec.submodule_search_locations, None
    for module in modules:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
    mock = MockKernel(interface.selective_scan_ref)
    kernel.fwd, kernel.bwd = mock.fwd, mock.bwd
    yield interface
    for name in [name for name in sys.modules if name.startswith("mamba_ssm.")]:
        if name not in names:
            del sys.modules[name]


class MockKernel:
    """The calling convention of selective_scan_cuda, around mamba-ssm's own reference."""

    def __init__(self, scan):
        self.scan = scan

    def fwd(self, u, delta, A, B, C, D, z, bias, softplus):
        assert all(t.stride(-1) == 1 and t.dtype == u.dtype for t in (u, delta, B, C))
        self.out = self.scan(u, delta, A, B, C, D, None, bias, softplus)
        self.x = torch.zeros(*u.shape[:2], 1, 2 * A.shape[1])
        gated = [] if z is None else [self.scan(u, delta, A, B, C, D, z, bias, softplus)]
        return [self.out, self.x, *gated]

    def bwd(self, u, delta, A, B, C, D, z, bias, dout, x, out, dz, softplus, recompute):
        assert dout.stride(-1) == 1 and dout.dtype == u.dtype and dz is None and not recompute
        assert torch.equal(x, self.x) and (z is None or torch.equal(out, self.out))
        tensors = Operands(u, delta, A, B, C, D, z, bias)._asdict()
        present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        _, pull_back = torch.func.vjp(
            lambda t: self.scan(*(tensors | t).values(), softplus), present
        )
        g = Operands(**tensors | pull_back(dout)[0])
        return [*g[:6], g.delta_bias, *([] if z is None else [g.z])]
