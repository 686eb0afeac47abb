"""The layers' Triton kernels, and the check that guards them on a user's GPU."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from hsibench.nn.reference import verify_against

SCRIPT = Path(__file__).with_name("triton_cases.py")
CASES, check_case = map(runpy.run_path(str(SCRIPT)).get, ("CASES", "check_case"))


def run_script(*args, **environment):
    pytest.importorskip("triton")
    command = [sys.executable, SCRIPT, *args]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


def test_kernels_in_interpreter_match_reference():
    assert run_script(TRITON_INTERPRET="1") == list(CASES)


def test_kernels_compile_for_h100(tmp_path):
    assert set(run_script("compile", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))) == {
        "_sinkhorn_kernel",
        "_sinkhorn_backward_kernel",
        "_mix_kernel",
        "_mix_backward_kernel",
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", CASES)
def test_kernels_on_gpu_match_reference(name):
    check_case(name, "cuda")


def fail_to_compile(x):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.exp() * 1.01, "differs from PyTorch's"),
        (lambda x: x.exp().detach() + x - x.detach(), "differs from PyTorch's"),
        (lambda x: x * torch.nan, "differs from PyTorch's by nan"),
        (fail_to_compile, "no compiler"),
    ],
    ids=["output", "gradient", "nan", "exception"],
)
def test_verify_against_faulty_kernel_warns_once_and_uses_reference(kernel, message, caplog):
    function, x = verify_against(torch.exp)(kernel), torch.rand(9, requires_grad=True)
    for _ in range(2):
        y = function(x)
        torch.testing.assert_close((y, *torch.autograd.grad(y.sum(), x)), (x.exp(), x.exp()))
    assert [message in text for text in caplog.messages] == [True]


def test_verify_against_correct_kernel_checks_each_shape_once_under_checkpointing(caplog):
    reference_shapes = []
    function = verify_against(lambda x: reference_shapes.append(len(x)) or x.exp())(torch.exp)
    for size in (3, 3, 4):
        x = torch.rand(size, requires_grad=True)
        checkpoint(function, x, use_reentrant=False).sum().backward()
        torch.testing.assert_close(x.grad, x.exp())
    assert (reference_shapes, caplog.messages) == ([3, 4], [])
