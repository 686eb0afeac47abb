"""The layers that have Triton kernels, as (layer, input shape), and their check on one device.

As a script it checks them on the CPU in Triton's interpreter, or with `compile` builds each kernel
that they launch for an H100.
"""

import copy
import logging
import sys
from unittest.mock import patch

import torch
from torch import nn

from hsibench.models.mhc_hsi import HyperConnection
from hsibench.nn.reference import reference_mode


class ConnectedTanh(nn.Module):
    def __init__(self, streams, width):
        super().__init__()
        self.connection = HyperConnection(streams, width)

    def forward(self, x):
        weights = self.connection(x)
        return self.connection.write(x, weights, self.connection.read(x, weights).tanh())


CASES = {
    "hyper_connection_5_streams": (ConnectedTanh(5, 140), (35, 5, 140)),
    "hyper_connection_2_streams": (ConnectedTanh(2, 20), (3, 2, 20)),
}


def compute_results(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    return [y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])]


def check_case(name, device):
    """Compare the output and every gradient with the reference implementation's in float64."""
    torch.manual_seed(0)
    layer, shape = CASES[name]
    layer, x = copy.deepcopy(layer).to(device), torch.randn(shape, device=device)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    with patch.object(logging.getLogger("hsibench"), "warning") as warn:
        results = compute_results(layer, x)
    warn.assert_not_called()  # the fallback would pass too
    with reference_mode():
        expected_results = compute_results(layer.double(), x.double())
    for actual, expected in zip(results, expected_results, strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm(), name


def compile_instead_of_launching(kernel, *args, grid, warmup, **options):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    arguments = list(zip(kernel.params, args, strict=True))
    constants = {p.name: value for p, value in arguments if p.is_constexpr or value is None}
    types = {p.name: "constexpr" if p.name in constants else mangle_type(v) for p, v in arguments}
    source = triton.compiler.ASTSource(kernel, types, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    with patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False):
        for name, (layer, shape) in CASES.items():
            if sys.argv[1:] == ["compile"]:
                with (
                    patch("triton.JITFunction.run", compile_instead_of_launching),
                    patch("hsibench.nn.reference._find_mismatch", return_value=None),
                ):
                    compute_results(layer, torch.randn(shape))
            else:
                check_case(name, "cpu")
                print(name)
