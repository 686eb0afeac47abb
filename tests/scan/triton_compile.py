"""Compile the Triton kernels as real calls would, for the architecture named by the argument.

Prints each kernel's name and the size of its binary. Needs no GPU, and launches nothing.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from hsibench.scan.check import make_random_operands
from hsibench.scan.gpu import launch
from hsibench.scan.operands import Options


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_only(kernel, *arguments, grid, warmup, **constants):
    binary = run(kernel, *arguments, grid=grid, warmup=True, **constants)
    assert "tt.atomic" not in binary.asm["ttir"]
    if binary.name == "scan_tiles":  # a layout conversion would pass through shared memory
        assert binary.metadata.shared == 0
    print(binary.name, len(binary.asm["cubin"]))
    return {grid: lambda *_: None}


triton.runtime.driver.set_active(AbsentGpu())
run, JITFunction.run = JITFunction.run, compile_only

CASES = {
    "segments": ((2, 70, 64, 16, 2), torch.bfloat16, True),
    "short": ((3, 5, 64, 16, 1), torch.float32, False),
    "ones": ((1, 1, 1, 1, 1), torch.float32, False),
}
for name in sys.argv[2:]:
    shape, dtype, has_optional = CASES[name]
    operands, dy = make_random_operands(*shape)
    operands = operands._make(t.to(dtype) if t.ndim > 2 else t for t in operands)
    if not has_optional:
        operands = operands._replace(D=None, z=None, delta_bias=None)
    options = Options(zoh=has_optional, softplus=has_optional)
    checkpoints = launch.allocate_checkpoints(operands)
    launch.forward(operands, options, checkpoints)
    launch.backward(operands, options, checkpoints, dy.to(dtype))
