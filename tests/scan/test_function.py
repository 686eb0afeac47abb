"""The public function: arguments, the choice of backend, the meta device and the MAC count."""

import subprocess
import sys
from types import SimpleNamespace

import platformdirs
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from hsibench import selective_scan
from hsibench.errors import UserError
from hsibench.scan import backends, check, reference
from hsibench.scan.backends import select_backend
from hsibench.scan.check import call_backend, make_random_operands, measure_errors, verify_backend
from hsibench.scan.cpu import launch
from hsibench.scan.operands import Options
from hsibench.training.macs import count_macs

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
ALL_OPTIONS = Options(zoh=True, softplus=True)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.delenv("HSIBENCH_SCAN", raising=False)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


class Block(nn.Module):
    def __init__(self, backend="auto"):
        super().__init__()
        self.backend = backend
        self.project = nn.Linear(6, 30)
        self.A = nn.Parameter(-torch.rand(8, 3))

    def forward(self, tokens):
        x, delta, z, B, C = self.project(tokens).split([8, 8, 8, 3, 3], -1)
        return selective_scan(
            x, delta, self.A, B, C, z=z, delta_softplus=True, backend=self.backend
        )


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("x", torch.ones(5, 6), r"x has shape \(5, 6\); pass \(batch, length, channels\)"),
        ("delta", torch.ones(2, 6, 5), r"delta has shape \(2, 6, 5\); pass .* = \(2, 5, 6\)"),
        ("A", torch.ones(3, 6), r"A has shape \(3, 6\); pass \(channels, state\) with 6 channels"),
        ("B", torch.ones(2, 3, 5), r"B has shape \(2, 3, 5\); pass \(batch, length, state\)"),
        ("B", torch.ones(2, 5, 4, 3), "B has 4 groups; pass a number that divides 6 channels"),
        ("C", torch.ones(2, 5, 3), r"C has shape .* groups, state\) = \(2, 5, 2, 3\)"),
        ("D", torch.ones(1, 6), r"D has shape \(1, 6\); pass \(channels,\)"),
        ("z", torch.ones(2, 5, 1), "z has shape"),
        ("delta_bias", torch.ones(5), "delta_bias has shape"),
        ("x", torch.ones(2, 5, 6).long(), "x has dtype torch.int64; pass a real floating-point"),
        ("A", torch.ones(6, 3, device="meta"), "A is on meta and x on cpu"),
    ],
)
def test_invalid_tensor_error_names_argument(name, tensor, message):
    operands, _ = make_random_operands(2, 5, 6, 3, 2)
    with pytest.raises(UserError, match=message):
        call_backend("auto", operands._replace(**{name: tensor}), ALL_OPTIONS)


def test_float64_inputs_keep_accuracy():
    operands, dy = make_random_operands(2, 9, 6, 3)
    operands = operands._make(t.double() for t in operands)
    assert max(measure_errors("auto", operands, ALL_OPTIONS, dy.double(), CPU).values()) < 1e-14


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_autocast_changes_only_inputs(backend):
    torch.manual_seed(0)
    block, tokens = Block(backend), torch.randn(2, 20, 6)
    with torch.autocast("cpu", torch.bfloat16):
        y = block(tokens)
        x, delta, z, B, C = block.project(tokens).double().split([8, 8, 8, 3, 3], -1)
    expected = selective_scan(x, delta, block.A, B, C, z=z, delta_softplus=True)
    assert y.dtype == torch.bfloat16
    assert_close(y.double(), expected, rtol=2**-8, atol=1e-5)
    actual, expected = (torch.autograd.grad(t.sum(), block.A) for t in (y, expected))
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(0, 5, 6), (2, 0, 6)])
def test_empty_inputs_give_zero_gradients(shape):
    block = Block()
    y = block(torch.ones(shape))
    y.sum().backward()
    assert y.shape == (*shape[:2], 8)
    assert not block.A.grad.any()


def test_meta_tensors_give_shapes_at_any_size():
    block = Block().to("meta")
    y = block(torch.empty(1000, 10**7, 6, device="meta"))
    y.sum().backward()
    assert y.shape == (1000, 10**7, 8)
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in block.parameters())


@pytest.mark.parametrize("length", [20, 40])
@pytest.mark.parametrize(
    ("backend", "device"), [("numba", "cpu"), ("reference", "cpu"), ("auto", "meta")]
)
def test_macs_grow_with_length_on_every_backend(backend, device, length):
    macs = count_macs(Block(backend).to(device), torch.ones(2, length, 6, device=device))
    assert macs.scan == 9 * 2 * length * 8 * 3
    assert macs.total == macs.scan + 2 * length * 6 * 30
    assert macs.uncounted == ()


@pytest.mark.parametrize(
    ("device", "triton", "mamba", "zoh", "expected"),
    [
        ("cpu", True, True, False, "numba"),
        ("cuda", True, True, False, "triton"),
        ("cuda", False, True, False, "mamba_ssm"),
        ("cuda", False, True, True, "reference"),
        ("cuda", False, False, False, "reference"),
        ("mps", True, True, False, "reference"),
    ],
)
@pytest.mark.filterwarnings("ignore:The scan uses its slow reference")
def test_select_backend_auto_takes_first_supported(
    monkeypatch, device, triton, mamba, zoh, expected
):
    monkeypatch.setattr(backends, "_get_triton_error", lambda: None if triton else "is absent")
    monkeypatch.setattr(backends, "_has_mamba_kernel", lambda: mamba)
    assert select_backend("auto", torch.device(device), zoh) == expected


def test_select_backend_variable_overrides_only_auto(monkeypatch):
    monkeypatch.setenv("HSIBENCH_SCAN", "reference")
    assert select_backend("auto", CPU, zoh=False) == "reference"
    assert select_backend("numba", CPU, zoh=False) == "numba"


def test_select_backend_misspelled_variable_raises(monkeypatch):
    monkeypatch.setenv("HSIBENCH_SCAN", "numb")
    with pytest.raises(UserError, match=r"HSIBENCH_SCAN='numb' is not a .* Did you mean 'numba'"):
        Block()(torch.ones(1, 2, 6))


@pytest.mark.parametrize(
    ("name", "device", "zoh", "message"),
    [
        ("numba", CUDA, False, "runs on the CPU, and the tensors are on cuda"),
        ("triton", CPU, False, "runs on CUDA devices, and the tensors are on cpu"),
        ("mamba_ssm", CUDA, True, "cannot compute the exact zero-order hold"),
        ("mamba_ssm", CUDA, False, "selective_scan_cuda, which does not import"),
    ],
)
def test_select_backend_unsupported_raises(monkeypatch, name, device, zoh, message):
    monkeypatch.setitem(sys.modules, "selective_scan_cuda", None)
    monkeypatch.setattr(backends, "_has_mamba_kernel", backends._has_mamba_kernel.__wrapped__)
    with pytest.raises(UserError, match=message):
        select_backend(name, device, zoh)


def test_import_loads_no_compiler():
    compilers = {"numba", "triton", "torch._dynamo"}
    code = f"import sys, hsibench.scan.check; assert not {compilers} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_verify_backend_keeps_global_generator():
    previous_state = torch.get_rng_state()
    assert verify_backend(CPU) == "numba"
    assert torch.equal(torch.get_rng_state(), previous_state)


@pytest.mark.parametrize("corrupt", [lambda t: t * 1.001, lambda t: t * torch.nan])
def test_verify_backend_wrong_gradient_raises(monkeypatch, corrupt):
    def backward(*arguments):
        gradients = reference.backward(*arguments)
        return gradients._replace(B=corrupt(gradients.B))

    monkeypatch.setattr(launch, "backward", backward)
    for _ in range(2):  # a failure leaves no marker
        with pytest.raises(UserError, match=r"numba .* dB has a .* HSIBENCH_SCAN=reference"):
            verify_backend(CPU)


def test_verify_backend_compile_error_becomes_one_message(monkeypatch):
    def forward(*_):
        raise TypeError("at 3:4: the kernel's source\nunsupported operation")

    monkeypatch.setattr(launch, "forward", forward)
    with pytest.raises(UserError, match=r"failed on cpu \(TypeError: unsupported operation\)\. Re"):
        verify_backend(CPU)


def test_check_bfloat16_allows_rounding_but_not_wrong_float32_gradient(monkeypatch):
    check._check_case("numba", CPU, torch.bfloat16, zoh=True)
    backward = launch.backward
    monkeypatch.setattr(launch, "backward", lambda *a: (g := backward(*a))._replace(A=g.A * 1.001))
    with pytest.raises(UserError, match="dA has a relative error"):
        check._check_case("numba", CPU, torch.bfloat16, zoh=True)


@pytest.fixture
def checked_backends(monkeypatch):
    names = []
    monkeypatch.setattr(check, "_check_case", lambda name, *_, **__: names.append(name))
    return names


@pytest.mark.parametrize("changed", [None, "processor", "library", "source"])
def test_verify_backend_checks_again_only_after_change(
    monkeypatch, tmp_path, checked_backends, changed
):
    source_path = tmp_path / "scan" / "cpu" / "kernels.py"
    source_path.parent.mkdir(parents=True)
    source_path.write_text("CHUNK_LENGTH = 16")
    monkeypatch.setattr(check, "__file__", str(tmp_path / "scan" / "check.py"))
    verify_backend(CPU)
    checked_backends.clear()
    if changed == "processor":
        monkeypatch.setattr(check, "get_processor_name", lambda: "another processor")
    elif changed == "library":
        monkeypatch.setattr("numba.__version__", "0.0")
    elif changed == "source":
        source_path.write_text("CHUNK_LENGTH = 17")
    assert verify_backend(CPU) == "numba"
    assert bool(checked_backends) == bool(changed)


def test_verify_backend_unwritable_cache_checks_each_time(tmp_path, checked_backends):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert [verify_backend(CPU) for _ in range(2)] == ["numba"] * 2
    assert len(checked_backends) == 4


def raise_compiler_error():
    raise RuntimeError("Failed to find C compiler.\nMore lines.")


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        (None, r"needs the triton package \(triton-windows on Windows\)"),
        (
            SimpleNamespace(
                driver=SimpleNamespace(
                    active=SimpleNamespace(get_current_target=raise_compiler_error)
                )
            ),
            r"needs a C compiler and Python.h .*RuntimeError: Failed to find C compiler\)",
        ),
    ],
)
def test_unusable_triton_stops_jobs_and_warns_library_calls(monkeypatch, runtime, message):
    monkeypatch.setitem(sys.modules, "triton.runtime", runtime)
    monkeypatch.setattr(backends, "_get_triton_error", backends._get_triton_error.__wrapped__)
    with pytest.raises(UserError, match=f"{message}.*HSIBENCH_SCAN=reference"):
        verify_backend(CUDA)
    with pytest.warns(UserWarning, match=message):
        assert select_backend("auto", CUDA, zoh=True) == "reference"


def test_dispatch_mode_records_operators():
    block, tokens = Block(), torch.randn(2, 20, 6)

    def compute_gradient(tokens):
        return torch.autograd.grad(block(tokens).sum(), block.A)

    graph = make_fx(compute_gradient)(tokens)
    assert "selective_scan_backward" in graph.code
    assert_close(graph(-tokens), compute_gradient(-tokens), rtol=0, atol=0)


def test_backward_keeps_backend_of_forward(monkeypatch):
    block, tokens = Block(), torch.randn(2, 40, 6)
    expected = torch.autograd.grad(block(tokens).sum(), block.A)
    monkeypatch.setenv("HSIBENCH_SCAN", "reference")
    loss = block(tokens).sum()
    monkeypatch.setenv("HSIBENCH_SCAN", "numba")
    assert_close(torch.autograd.grad(loss, block.A), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("backend", "has_groups"), [("numba", True), ("reference", False)])
def test_operator_registrations_pass_opcheck(backend, has_groups):
    operands, _ = make_random_operands(2, 18 if has_groups else 3, 6, 3, 2)
    if not has_groups:
        operands = operands._replace(B=operands.B[:, :, 0], C=operands.C[:, :, 0], D=None, z=None)
    tensors = [None if t is None else t.requires_grad_() for t in operands]
    results = torch.library.opcheck(
        torch.ops.hsibench.selective_scan.default, (*tensors, True, True, backend, True)
    )
    assert set(results.values()) == {"SUCCESS"}
