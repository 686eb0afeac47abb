"""Outputs and every gradient of each kernel, against the float64 reference."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from hsibench.scan import reference
from hsibench.scan.check import (
    call_backend,
    differentiate_scan,
    make_random_operands,
    measure_errors,
)
from hsibench.scan.cpu import launch, threads
from hsibench.scan.operands import Options

parametrize_zoh = pytest.mark.parametrize("zoh", [False, True])
OPTIONAL_NAMES = ("D", "z", "delta_bias")


class Kernel:
    def __init__(self, backend, device):
        self.backend, self.device = backend, torch.device(device)

    def check(self, operands, options, dy, tolerance=1e-5):
        errors = measure_errors(self.backend, operands, options, dy, self.device)
        assert all(error < tolerance for error in errors.values()), errors

    def run(self, operands, options, dy):
        operands = operands._make(None if t is None else t.to(self.device) for t in operands)
        scan = partial(call_backend, self.backend)
        y, gradients = differentiate_scan(scan, operands, options, dy.to(self.device))
        return y.cpu(), gradients._make(None if t is None else t.cpu() for t in gradients)


@pytest.fixture(params=["numba", "triton"] if torch.cuda.is_available() else ["numba"])
def kernel(request):
    return Kernel(request.param, "cpu" if request.param == "numba" else "cuda")


@pytest.fixture
def set_thread_count(monkeypatch):
    monkeypatch.setattr(launch, "MIN_VECTORS_PER_THREAD", 1)
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


def keep_optional(operands, *optional_names):
    return operands._replace(
        **{name: None for name in OPTIONAL_NAMES if name not in optional_names}
    )


def compute_expected(operands, options, dy):
    operands = operands._make(None if t is None else t.double() for t in operands)
    return differentiate_scan(reference.compute_scan, operands, options, dy.double())


@parametrize_zoh
@pytest.mark.parametrize("length", [1, 2, 5, 15, 16, 17, 32, 33, 225])
def test_kernel_any_length_matches_reference(kernel, length, zoh):
    operands, dy = make_random_operands(2, length, 32, 16)
    kernel.check(operands, Options(zoh, softplus=False), dy)


@parametrize_zoh
@pytest.mark.parametrize(
    ("channels", "state", "groups"),
    [(1, 1, 1), (7, 3, 1), (17, 17, 1), (33, 40, 1), (32, 16, 4), (120, 16, 3), (5, 8, 5)],
)
def test_kernel_partial_tiles_match_reference(kernel, channels, state, groups, zoh):
    operands, dy = make_random_operands(3, 19, channels, state, groups)
    kernel.check(operands, Options(zoh, softplus=True), dy)


@parametrize_zoh
@pytest.mark.parametrize("softplus", [False, True])
@pytest.mark.parametrize("optional_names", [(), ("D",), ("z",), ("delta_bias",)])
def test_kernel_each_option_matches_reference(kernel, optional_names, softplus, zoh):
    operands, dy = make_random_operands(2, 19, 20, 4)
    kernel.check(keep_optional(operands, *optional_names), Options(zoh, softplus), dy)


@parametrize_zoh
@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1e-3, 1e-1, 10.0])
def test_kernel_any_step_size_matches_reference(kernel, scale, zoh):
    operands, dy = make_random_operands(2, 40, 16, 16)
    operands = keep_optional(operands)._replace(delta=operands.delta * scale)
    kernel.check(operands, Options(zoh, softplus=False), dy)


@parametrize_zoh
@pytest.mark.parametrize("step", [200.0, 1e6, 1e20])
def test_kernel_huge_steps_reset_state(kernel, step, zoh):
    operands, dy = make_random_operands(2, 20, 16, 4)
    operands = keep_optional(operands)._replace(delta=torch.full_like(dy, step), A=operands.A - 1)
    options = Options(zoh, softplus=True)
    y, gradients = kernel.run(operands, options, dy)
    expected_y, expected_gradients = compute_expected(operands, options, dy)
    for actual, expected in zip(
        (y, *gradients[:5]), (expected_y, *expected_gradients[:5]), strict=True
    ):
        assert_close(actual.double(), expected, rtol=0, atol=1e-5 * expected.abs().max() + 1e-30)


@parametrize_zoh
def test_input_weight_any_step_size_is_accurate(kernel, zoh):
    raw = torch.linspace(-30, 30, 400).view(1, 1, -1)
    one = torch.ones(1, 1, 1, 1)
    operands, _ = make_random_operands(1, 1, 400, 1)
    operands = keep_optional(operands)._replace(
        x=raw * 0 + 1, delta=raw, A=-one[0, 0].repeat(400, 1)
    )
    operands, options = operands._replace(B=one, C=one), Options(zoh, softplus=True)
    y, gradients = kernel.run(operands, options, torch.ones_like(raw))
    expected_y, expected_gradients = compute_expected(operands, options, torch.ones_like(raw))
    assert_close(y.double(), expected_y, rtol=1e-5, atol=0)
    assert_close(gradients.A.double(), expected_gradients.A, rtol=3e-5, atol=0)


def test_hold_zero_A_takes_limit(kernel):
    operands, dy = make_random_operands(1, 9, 4, 2)
    kernel.check(operands._replace(A=operands.A * 0), Options(zoh=True, softplus=True), dy)


def test_kernel_saturated_gates_match_reference(kernel):
    operands, dy = make_random_operands(1, 9, 20, 2)
    kernel.check(operands._replace(z=operands.z * 200), Options(zoh=False, softplus=True), dy)


@parametrize_zoh
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["x", "delta", "A", "B", "C", *OPTIONAL_NAMES])
def test_kernel_nan_input_propagates(kernel, name, dtype, zoh):
    operands, dy = make_random_operands(2, 20, 20, 3)
    operands = operands._make(t.to(dtype) for t in operands)
    getattr(operands, name).view(-1)[7] = torch.nan
    options = Options(zoh, softplus=True)
    y, _ = kernel.run(operands, options, dy.to(dtype))
    assert y.isnan().any()
    assert torch.equal(y.isnan(), reference.compute_scan(operands, options).isnan())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("names", [("x", "delta", "B", "C", "z"), ("x", "C"), ("delta", "A", "D")])
def test_kernel_half_precision_rounds_once(kernel, names, dtype):
    operands, dy = make_random_operands(2, 37, 42, 16, 2)
    operands = operands._replace(**{name: getattr(operands, name).to(dtype) for name in names})
    dy, options = dy.to(operands.x.dtype), Options(zoh=True, softplus=True)
    y, gradients = kernel.run(operands, options, dy)
    expected_y, expected_gradients = compute_expected(operands, options, dy)
    assert y.dtype == operands.x.dtype
    for actual, expected in zip((y, *gradients), (expected_y, *expected_gradients), strict=True):
        rounding_error = torch.finfo(actual.dtype).eps / 2
        assert_close(
            actual.double(), expected, rtol=rounding_error, atol=1e-5 * expected.abs().max()
        )


@pytest.mark.parametrize(
    "restride",
    [
        lambda t: torch.cat([t, t * torch.nan, t[..., :1]], -1)[..., : t.shape[-1]],
        lambda t: torch.cat([t[..., :1] * torch.nan, t], -1)[..., 1:],
        lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
        lambda t: t.transpose(0, 1).contiguous().transpose(0, 1) if t.ndim > 2 else t,
        lambda t: t[:1].expand_as(t),
    ],
    ids=["slice", "unaligned", "transposed", "time first", "expanded"],
)
def test_kernel_strided_inputs_match_reference(kernel, restride):
    operands, dy = make_random_operands(3, 19, 40, 5, 2)
    operands = operands._make(map(restride, operands))
    kernel.check(operands, Options(zoh=True, softplus=True), restride(dy))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", [(1, 5000, 40, 16, 1), (5000, 5, 64, 16, 1), (9, 99, 80, 20, 2)])
def test_triton_graph_replay_repeats_eager_bits(shape):
    operands, dy = make_random_operands(*shape)
    options = Options(zoh=True, softplus=True)
    Kernel("triton", "cuda").check(operands, options, dy)
    operands, dy = operands._make(t.cuda() for t in operands), dy.cuda()
    run_scan = partial(differentiate_scan, partial(call_backend, "triton"), operands, options, dy)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run_scan()
    for _ in range(3):
        operands.x.neg_()
        graph.replay()
        assert_close(replayed, run_scan(), rtol=0, atol=0)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(("batch", "channels", "groups"), [(1, 72, 1), (5, 40, 1), (9, 24, 3)])
def test_numba_several_threads_repeat_to_the_bit(set_thread_count, count, batch, channels, groups):
    operands, dy = make_random_operands(batch, 35, channels, 6, groups)
    kernel, options = Kernel("numba", "cpu"), Options(zoh=True, softplus=True)
    set_thread_count(count)
    assert launch._Partition(operands, options).thread_count == count
    runs = [kernel.run(operands, options, dy) for _ in range(3)]
    set_thread_count(1)
    assert_close(runs[1:], runs[:-1], rtol=0, atol=0)
    assert_close(runs[0], kernel.run(operands, options, dy), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("openmp", [True, False])
def test_run_tasks_runs_all_and_propagates_errors(set_thread_count, monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(threads, "_parallel", None)
    set_thread_count(2)
    finished_indices = []
    threads.run_tasks(finished_indices.append, 5)
    assert sorted(finished_indices) == list(range(5))
    with pytest.raises(ZeroDivisionError):
        threads.run_tasks(lambda index: 1 / (index - 1), 2)


def test_numba_restores_denormal_mode():
    operands, dy = make_random_operands(1, 3, 4, 2)
    Kernel("numba", "cpu").run(operands, Options(zoh=False, softplus=False), dy)
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("length", [4, 5, 100])
def test_checkpoints_hold_at_most_one_state_in_eight(kernel, length):
    operands, _ = make_random_operands(3, length, 32, 16)
    operands = operands._make(t.to(kernel.device).requires_grad_() for t in operands)
    y = call_backend(kernel.backend, operands, Options(zoh=True, softplus=True))
    saved_count = sum(t.numel() for t in y.grad_fn.saved_tensors[len(operands) :] if t is not None)
    assert saved_count <= 3 * (length // 8) * 32 * 16


def test_checkpoints_without_gradients_are_not_saved(monkeypatch):
    operands, _ = make_random_operands(1, 40, 4, 2)
    buffers, forward = [], launch.forward
    monkeypatch.setattr(launch, "forward", lambda *a: buffers.append(a[-1]) or forward(*a))
    options = Options(zoh=False, softplus=False)
    call_backend("numba", operands, options)
    operands.A.requires_grad_()
    with torch.no_grad():
        call_backend("numba", operands, options)
    call_backend("numba", operands, options)
    assert [buffer is None for buffer in buffers] == [True, True, False]
