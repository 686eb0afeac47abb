"""GPU jobs, planned and placed without a GPU."""

import json
import subprocess
import sys

import pytest
from toy import run_command
from workspaces import SNAKEMAKE, Workspace, list_records

from hsibench.config.workflow import WorkflowConfig, load_workflow_config
from hsibench.errors import UserError
from hsibench.pipeline import gpus, hooks, limits
from hsibench.pipeline.gpus import Gpu
from hsibench.pipeline.jobs import load_pipeline
from hsibench.pipeline.limits import ResourceLimits

LARGE, SMALL = Gpu("Large", 80_000, 132), Gpu("Small", 8_000, 20)
FAKE_TORCH = """
import types, warnings
__version__ = "2.16.0"
def ones(*args, **kwargs):
    if {mode!r} == "old GPU":
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return types.SimpleNamespace(add_=lambda _: types.SimpleNamespace(item=int))
def is_available():
    if {mode!r} == "old driver":
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old")
    return {mode!r} != "old driver"
properties = types.SimpleNamespace(name="Card", major=6, minor=1, multi_processor_count=28)
cuda = types.SimpleNamespace(
    is_available=is_available, device_count=lambda: 2, get_device_properties=lambda _: properties,
    get_arch_list=lambda: ["sm_75", "sm_90"], mem_get_info=lambda _: (2**33, 2**34),
)
"""
# Each job leaves a file while it trains. Seed 0 runs out of memory once all three have met.
SHARING_HOOK = """
    import atexit, sys
    seed, met = sys.argv[sys.argv.index("--seed") + 1], pathlib.Path("met")
    def list_running():
        pids = [path.suffix[1:] for path in pathlib.Path().glob("running.*")]
        return [pid for pid in pids if os.path.exists(f"/proc/{pid}/fd/1")]
    pathlib.Path(f"running.{os.getpid()}").touch()
    if not met.exists():
        wait_until(lambda: met.exists() or len(list_running()) == 3)
        met.touch()
        if seed == "0":
            raise torch.OutOfMemoryError("CUDA out of memory.")
    if (seed == "0" or os.environ.get("EXPECT_ALONE")) and len(list_running()) > 1:
        raise ValueError("not alone")
"""


def detect_limits(monkeypatch, present, given, jobs, **config):
    monkeypatch.setattr(limits, "detect_gpus", lambda limit, _: present[:limit])
    return ResourceLimits.detect(WorkflowConfig(**config), 4, given, jobs)


@pytest.fixture(scope="module")
def jobs():
    """By (rule, method), at the methods' own sizes on Indian Pines."""
    methods = ["lmamba", "mhc_hsi", "svm"]
    pipeline = load_pipeline({"suite": "paper", "scenes": ["indian_pines"], "methods": methods})
    return {(job.rule, job.run.spec.method): job for job in reversed(pipeline.result_jobs)}


@pytest.mark.parametrize(
    ("present", "given", "config", "total", "expected"),
    [
        ([], {"gpu": 1}, {}, 0, (0, 0, 0)),
        ([LARGE], {"gpu": 0}, {}, 0, (0, 0, 0)),
        ([LARGE], {"gpu": 1}, {"device": "cpu"}, 0, (0, 0, 0)),
        ([LARGE], {"gpu": 1}, {}, 4, (1, 2, 4)),
        ([SMALL], {"gpu": 1}, {}, 4, (1, 4, 4)),
        ([LARGE] * 4, {"gpu": 2}, {}, 4, (1, 1, 2)),
        ([LARGE] * 2, {"gpu": 8}, {"jobs_per_gpu": 1}, 2, (1, 1, 1)),
        ([LARGE] * 2, {}, {"jobs_per_gpu": 3}, 6, (1, 1, 3)),
    ],
)
def test_limits_slots_follow_memory_and_a_profile_takes_all(
    monkeypatch, jobs, present, given, config, total, expected
):
    detected = detect_limits(monkeypatch, present, given, [*jobs.values()], **config)
    keys = [("train", "lmamba"), ("train", "mhc_hsi"), ("profile", "lmamba"), ("train", "svm")]
    assert [detected.compute_request(jobs[key])["gpu_slot"] for key in keys] == [*expected, 0]
    assert detected.totals.get("gpu_slot", 0) == total
    assert detected.compute_request(jobs["profile", "lmamba"])["core_slot"] == 4


def test_limits_cuda_without_gpu_is_refused(monkeypatch, jobs):
    with pytest.raises(UserError, match="sees no GPU"):
        detect_limits(monkeypatch, [], {"gpu": 1}, [*jobs.values()], device="cuda")


@pytest.mark.parametrize("value", [0, "many", 1.5, True])
def test_config_invalid_jobs_per_gpu_is_refused(value):
    with pytest.raises(UserError, match="jobs_per_gpu: expected auto or a positive integer"):
        load_workflow_config({"jobs_per_gpu": value})


def test_limits_main_memory_follows_the_method_and_the_device(jobs):
    on_cpu, on_gpu = (ResourceLimits(WorkflowConfig(), 4, present) for present in ([], [LARGE]))
    assert on_cpu.compute_request(jobs["train", "mhc_hsi"])["mem_mb"] > 8000
    assert on_gpu.compute_request(jobs["train", "mhc_hsi"])["mem_mb"] < 4000
    assert on_cpu.compute_request(jobs["train", "lmamba"])["mem_mb"] < 2000


def test_estimate_is_for_the_device_in_use(jobs):
    def describe(*present):
        resource_limits = ResourceLimits(WorkflowConfig(), 1, present)
        return hooks.describe_duration([jobs["train", "mhc_hsi"]], resource_limits).split()

    assert describe()[1:] == ["minutes", "on", "1", "CPU", "core"]
    assert describe(LARGE)[1:6] == ["seconds", "on", "1", "x", "Large"]
    assert describe(SMALL)[:2] != describe(LARGE)[:2]


def install_fake_torch(directory, monkeypatch, mode, version):
    (directory / "torch.py").write_text(FAKE_TORCH.format(mode=mode))
    monkeypatch.chdir(directory)  # `python -m` imports from here first
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    monkeypatch.setattr(gpus, "NVIDIA_DEVICE_FILES", ["torch.py"] * ("cu" in version))
    monkeypatch.setattr(gpus.shutil, "which", lambda _: None)


def test_detect_gpus_rocm_build_finds_them_without_nvidia_smi(tmp_path, monkeypatch):
    install_fake_torch(tmp_path, monkeypatch, "working", "2.16.0+rocm7.2")
    assert gpus.detect_gpus(1, needs_scan=False) == [Gpu("Card", 8192, 28)]


@pytest.mark.parametrize(
    ("mode", "cause"),
    [("old GPU", r"Card \(compute capability 6.1\).*sm_75"), ("old driver", "driver .* too old")],
)
def test_detect_gpus_unusable_gpu_is_refused_with_cause(tmp_path, monkeypatch, mode, cause):
    install_fake_torch(tmp_path, monkeypatch, mode, "2.16.0+cu132")
    with pytest.raises(UserError, match=f"^PyTorch 2.16.0 cannot use .*{cause}.*device: cpu"):
        gpus.detect_gpus(None, needs_scan=False)


def test_acquire_gpu_spreads_jobs_and_frees_the_slots_of_a_killed_one(tmp_path):
    script = (
        "import pathlib, sys, hsibench.pipeline.gpus as gpus\n"
        "with gpus.acquire_gpu(pathlib.Path(), 2, 2, int(sys.argv[1])) as index:\n"
        "    print(index, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    processes, indices = [], []
    try:
        for slots in "11112":
            processes.append(subprocess.Popen([sys.executable, "-c", script, slots], **pipes))
            if slots == "2":
                for process in processes[1:4:2]:  # those on GPU 1
                    process.kill()
            indices.append(int(processes[-1].stdout.readline()))
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert indices == [0, 1, 0, 1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workflow_jobs_share_a_gpu_and_one_out_of_memory_is_retried_alone(tmp_path):
    workspace = Workspace.create(tmp_path, seeds=3, methods="hooked")
    workspace.add_hooked_model(SHARING_HOOK)
    workspace.edit_package("pipeline/gpus.py", "if limit == 0 or not may_have_gpu():", "if True:")
    workspace.edit_package("pipeline/gpus.py", "return []", "return [Gpu('Fake', 80_000, 132)]")
    workspace.edit_package("pipeline/launcher.py", 'f"cuda:{index}"', '"cpu"')

    def read_histories():
        paths = sorted(workspace.directory.glob("results/runs/hooked/toy/*/run.json"))
        return [json.loads(path.read_text())["fit"] for path in paths]

    assert len(workspace.list_trained()) == 3
    assert "on 1 x Fake" in workspace.output
    logs = [path.read_text() for path in sorted(workspace.directory.glob("logs/train/*/*/*"))]
    assert ["Retrying alone" in log for log in logs] == [True, False, False]
    histories, records = read_histories(), list_records(workspace.directory)

    # --jobs does not make a local run a cluster's, which would ignore jobs_per_gpu.
    alone = (*SNAKEMAKE, "--jobs", "4", "--forcerun", "train", "--config", "jobs_per_gpu=1")
    assert workspace.list_trained(*alone, EXPECT_ALONE=1) == sorted(key[:2] for key in records)
    assert "gpu_slot=" in workspace.output and "mem_mb=" in workspace.output
    assert read_histories() == histories


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_run_command_forks_unless_cuda_cannot_start_in_the_fork(tmp_path):
    (tmp_path / "torch.py").write_text("raise RuntimeError('Cannot re-initialize CUDA')")
    patch = "import hsibench.cli as cli; cli.main = lambda: print('forked')"
    (tmp_path / "preloaded.py").write_text(patch)
    script = (
        "from hsibench.pipeline.worker import run_command, start_server\n"
        "start_server(['preloaded'])\n"
        "print([run_command(['--version', device]) for device in ('cpu', 'cuda:0')])"
    )
    output = run_command(sys.executable, "-c", script, cwd=tmp_path, OMP_NUM_THREADS=1).stdout
    forked, new_interpreter, statuses = output.splitlines()
    assert (forked, statuses) == ("forked", "[0, 0]") and "hsibench" in new_interpreter
