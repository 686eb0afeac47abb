"""Time the selective scan, forward + backward, beside its peers.

python -m benchmarks.scan [--device cuda] [--shape BATCH LENGTH CHANNELS STATE]...
"""

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.timing import describe_hardware, format_table, measure_seconds
from hsibench import selective_scan
from hsibench.scan.backends import get_unsupported_reason
from hsibench.scan.check import call_backend, make_random_operands, verify_backend
from hsibench.scan.operands import Operands, Options

try:
    from mambapy.pscan import pscan
except ImportError:
    raise SystemExit("Error: the benchmarks time mambapy too. Run: pip install mambapy") from None

Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
Shape = Sequence[int]

SHAPES = ((100, 225, 64, 16), (1, 21025, 256, 16), (21025, 4, 64, 16))


# The PyTorch scans also take groups: x and delta (batch, length, groups, channels), B and C
# (batch, length, groups, state), and A (groups, channels, state).


def scan_with_loop(
    x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, zoh: bool = False
) -> Tensor:
    """Return y, with all work inside the loop and so in cache. `unbind` keeps backward linear."""
    h, outputs = x.new_zeros(()), []
    steps = *_compute_factors(x, delta, B, zoh), C[..., None, :]
    for *factors, C_t in zip(*(t.unbind(1) for t in steps), strict=True):
        decay, input_term = _compute_terms(factors, A, zoh)
        h = torch.addcmul(input_term, decay, h)
        outputs.append((h * C_t).sum(-1))
    return torch.stack(outputs, 1)


def scan_with_hoisted_loop(
    x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, zoh: bool = False
) -> Tensor:
    """Return y, with only the recurrence inside the loop: one operator for each step."""
    h, states = x.new_zeros(()), []
    terms = _compute_terms(_compute_factors(x, delta, B, zoh), A, zoh)
    for decay, input_term in zip(*(t.unbind(1) for t in terms), strict=True):
        h = torch.addcmul(input_term, decay, h)
        states.append(h)
    return (torch.stack(states, 1) @ C[..., None]).squeeze(-1)


def scan_with_mambapy(
    x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, zoh: bool = False
) -> Tensor:
    """Return y by the parallel scan of mambapy."""
    decay, input_term = _compute_terms(_compute_factors(x, delta, B, zoh), A, zoh)
    states = pscan(decay.flatten(2, -2), input_term.flatten(2, -2)).unflatten(2, x.shape[2:])
    return (states @ C[..., None]).squeeze(-1)


def _compute_factors(x: Tensor, delta: Tensor, B: Tensor, zoh: bool) -> Sequence[Tensor]:
    return (x if zoh else delta * x)[..., None], delta[..., None], B[..., None, :]


def _compute_terms(factors: Sequence[Tensor], A: Tensor, zoh: bool) -> tuple[Tensor, Tensor]:
    """Return the terms of h = decay * h + input_term for `factors` and `A`."""
    x, delta, B = factors
    if not zoh:
        return torch.exp(delta * A), x * B
    decay_minus_one = torch.expm1(delta * A)
    return decay_minus_one + 1, decay_minus_one / A * (x * B)


PYTORCH_SCANS = {
    "loop": scan_with_loop,
    "hoisted loop": scan_with_hoisted_loop,
    "mambapy": scan_with_mambapy,
}


def scan_with_mamba_ssm(x: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Return y by mamba-ssm's kernel. `time_scan` passes its own layout, so nothing is copied."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    return selective_scan_fn(x.mT, delta.mT, A, B.mT, C.mT).mT


def get_peers(device: torch.device) -> dict[str, Scan]:
    """Return the other scans that run on `device`, by name."""
    scans: dict[str, Scan] = dict(PYTORCH_SCANS)
    if get_unsupported_reason("mamba_ssm", device, zoh=False) is None:
        scans["mamba-ssm"] = scan_with_mamba_ssm
    return scans


def time_scan(
    scan: Scan, shape: Shape, device: torch.device, seconds: float = 1.0, backward: bool = True
) -> float:
    """Return the median seconds of `scan` at `shape`, with its backward pass if `backward`."""
    (x, delta, A, B, C, *_), dy = make_random_operands(*shape)
    # Mamba's initial decay rates, and steps of its initial size.
    A = -torch.arange(1.0, A.shape[1] + 1).repeat(A.shape[0], 1)
    tensors = [t.to(device) for t in (x, delta / 4, A, B[:, :, 0], C[:, :, 0], dy)]
    if scan is scan_with_mamba_ssm:
        tensors = [t.mT.contiguous().mT if t.ndim == 3 else t for t in tensors]
    *inputs, dy = tensors
    if not backward:
        return measure_seconds(lambda: scan(*inputs), device, seconds)
    for tensor in inputs:
        tensor.requires_grad_()
    return measure_seconds(lambda: torch.autograd.grad(scan(*inputs), inputs, dy), device, seconds)


def time_peers(shape: Shape, device: torch.device, seconds: float = 1.0) -> dict[str, float]:
    """Return the table's row for `shape`. A CPU `device` uses one thread unless stated."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    scans = {"hsibench": selective_scan, **get_peers(device)}
    row = {f"{name}, ms": 1e3 * time_scan(s, shape, device, seconds) for name, s in scans.items()}
    measured, *peer_times = row.values()
    row["fastest peer / hsibench"] = min(peer_times) / measured
    if device.type == "cpu":
        torch.set_num_threads(2)
        row["hsibench on 2 threads, ms"] = parallel_time = 1e3 * time_scan(
            selective_scan, shape, device, seconds
        )
        row["thread speed-up"] = measured / parallel_time
    torch.set_num_threads(thread_count)
    return row


def format_peer_report(shapes: Sequence[Shape], device: torch.device, seconds: float = 1.0) -> str:
    """Return the name of `device`, the table for `shapes` and its geometric means."""
    hardware = describe_hardware(device) + (
        ", 1 thread unless stated" if device.type == "cpu" else ""
    )
    heading = f"{hardware}; torch {torch.__version__}; {verify_backend(device)}; float32"
    rows = [time_peers(shape, device, seconds) for shape in shapes]
    ratios = [name for name in rows[0] if not name.endswith("ms")]
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in ratios}
    labels = [*(", ".join(map(str, shape)) for shape in shapes), "geometric mean"]
    table = [
        {"batch, length, channels, state": label, **row}
        for label, row in zip(labels, [*rows, means], strict=True)
    ]
    return f"{heading}\n\n{format_table(table)}"


class GpuCase(NamedTuple):
    """A `shape`, (batch, length, channels, state, groups), and the `method` that scans it.

    A method's scan has bfloat16 inputs, D, z, a bias and softplus. Any other is plain float32.
    """

    shape: tuple[int, int, int, int, int]
    method: str = ""


GOAL_CASES = (
    GpuCase((21025, 4, 64, 16, 1)),
    GpuCase((21025, 5, 128, 16, 1)),
    GpuCase((1, 21025, 256, 16, 1)),
    GpuCase((1, 665000, 256, 16, 1)),
    GpuCase((100, 225, 64, 16, 1)),
)
METHOD_CASES = (
    GpuCase((100, 225, 160, 16, 1), "lmamba"),
    GpuCase((100, 64, 64, 16, 1), "lmamba"),
    GpuCase((100, 16, 64, 16, 1), "lmamba"),
    GpuCase((64, 1372, 256, 16, 4), "3dss_mamba"),
    GpuCase((1, 21025, 256, 16, 1), "mambahsi"),
    GpuCase((1, 2102, 16000, 16, 25), "mhc_hsi"),
)
REHEARSAL_CASES = (GpuCase((2, 9, 4, 2, 1)), GpuCase((2, 9, 4, 2, 2), "lmamba"))
GOAL_RATIO = 2


def make_training_steps(case: GpuCase, device: torch.device) -> dict[str, Callable[[], object]]:
    """Return forward + backward of `case` for each kernel on `device`, in its own layout."""
    batch_size, length, channel_count, state_size, group_count = case.shape
    dtype = torch.bfloat16 if case.method else torch.float32
    sample = partial(torch.randn, batch_size, length, dtype=dtype, device=device)
    x, delta, dy = (sample(channel_count) for _ in range(3))
    B, C = (sample(group_count, state_size) for _ in range(2))
    # Mamba's initial decay rates, and steps of its initial size.
    A = -torch.arange(1.0, state_size + 1, device=device).repeat(channel_count, 1)
    if case.method:
        D = A.new_ones(channel_count)
        operands = Operands(x, delta, A, B, C, D, sample(channel_count), -4 * D)
    else:
        operands = Operands(x, delta.abs() / 16, A, B, C, None, None, None)
    options = Options(zoh=case.method == "lmamba", softplus=bool(case.method))

    def make_step(scan: Callable[[Operands], Tensor], time_axis: int) -> Callable[[], object]:
        *tensors, output_gradient = (
            t if t is None or t.ndim < 3 else t.movedim(1, time_axis).contiguous()
            for t in (*operands, dy)
        )
        leaves = Operands._make(None if t is None else t.detach().requires_grad_() for t in tensors)
        inputs = [t for t in leaves if t is not None]
        return lambda: torch.autograd.grad(scan(leaves), inputs, output_gradient)

    steps = {"hsibench": make_step(partial(call_backend, "auto", options=options), 1)}
    if get_unsupported_reason("mamba_ssm", device, zoh=False) is None:
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        steps["mamba-ssm"] = make_step(lambda t: selective_scan_fn(*t, options.softplus), -1)
    return steps


def measure_device_time(step: Callable[[], object], seconds: float) -> float:
    """Return the median seconds of `step`, which has run before, as a replayed CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # Replays in a row, so that the host's latency hides behind the device's work.
    replay_count = 5

    def replay_graph() -> None:
        for _ in range(replay_count):
            graph.replay()

    return measure_seconds(replay_graph, torch.device("cuda"), seconds) / replay_count


def time_gpu_case(case: GpuCase, device: torch.device, seconds: float) -> dict[str, Any]:
    """Return the table's row for `case`, spending at least `seconds` on each time."""
    steps = make_training_steps(case, device)
    times = {"eager": {name: measure_seconds(s, device, seconds) for name, s in steps.items()}}
    if device.type == "cuda":
        times["device"] = {name: measure_device_time(s, seconds) for name, s in steps.items()}
    row: dict[str, Any] = {"method": case.method} if case.method else {}
    row["batch, length, channels, state, groups"] = ", ".join(map(str, case.shape))
    for mode, by_kernel in sorted(times.items()):
        row |= {f"{name}, {mode}, ms": 1e3 * time for name, time in by_kernel.items()}
        if "mamba-ssm" in by_kernel:
            row[f"{mode} ratio"] = by_kernel["mamba-ssm"] / by_kernel["hsibench"]
    return row


def describe_goal(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the geometric mean and the minimum of the ratios in `rows`, beside the goal."""
    if "device ratio" not in rows[0]:
        return f"Goal: {GOAL_RATIO}x, not measured, as mamba-ssm's kernel did not run."
    sentences, is_met = [], True
    for mode in ("device", "eager"):
        ratios = [row[f"{mode} ratio"] for row in rows]
        mean = statistics.geometric_mean(ratios)
        sentences.append(f"In {mode} time: geometric mean {mean:.2f}x, minimum {min(ratios):.2f}x.")
        is_met &= mean >= GOAL_RATIO and min(ratios) >= 1
    verdict = "met" if is_met else "missed"
    return f"{' '.join(sentences)} Goal: {GOAL_RATIO}x and no shape slower, {verdict}."


def run_gpu_section(device: torch.device, seconds: float = 0.2) -> str:
    """Return the report of the scan against mamba-ssm's kernel, in device and in eager time.

    Args:
        device: A GPU; or the CPU, for a rehearsal at tiny sizes.
        seconds: The least time spent on each cell, of which at most 0.2 is used.
    """
    cases = (*GOAL_CASES, *METHOD_CASES) if device.type == "cuda" else REHEARSAL_CASES
    rows = [time_gpu_case(case, device, min(seconds, 0.2)) for case in cases]
    torch.cuda.empty_cache()
    goal_rows = [row for row in rows if "method" not in row]
    return "\n\n".join(
        [
            "Forward + backward in float32. A ratio is mamba-ssm's time divided by hsibench's.",
            format_table(goal_rows, ".3f"),
            describe_goal(goal_rows),
            "The methods' scans, in bfloat16 with D, z, a bias and softplus. For LMamba, only "
            "hsibench computes the zero-order hold, which is more work.",
            format_table([row for row in rows if "method" in row], ".3f"),
        ]
    )


def main() -> None:
    """Print the report."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    axes = ("BATCH", "LENGTH", "CHANNELS", "STATE")
    parser.add_argument("--shape", type=int, nargs=4, action="append", metavar=axes)
    parser.add_argument("--seconds", type=float, default=1.0, help="least time spent on each cell")
    arguments = parser.parse_args()
    if arguments.device.type == "cuda" and not arguments.shape:
        print(describe_hardware(arguments.device), run_gpu_section(arguments.device), sep="\n\n")
    else:
        print(format_peer_report(arguments.shape or SHAPES, arguments.device, arguments.seconds))


if __name__ == "__main__":
    main()
