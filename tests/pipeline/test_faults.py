"""Interruptions and failures, on real processes."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from toy import TINY_NET, get_environment, run_command, run_toy_experiment, write_toy
from workspaces import HOOKED_SETTINGS, SNAKEMAKE, Workspace, list_records, wait_until

from hsibench.runs.records import PixelMaps

# Waits after its third step while a file `hold` exists, and fails on a file `fail`.
HOOK = """
    while step > 3 and pathlib.Path("hold").exists():
        pathlib.Path(f"holding.{os.getpid()}").touch()
        time.sleep(0.05)
    if pathlib.Path("fail").exists():
        raise ValueError("told to fail")
"""


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace.create(tmp_path, seeds=1, methods="location")
    workspace.add_hooked_model(HOOK)
    workspace.edit("params/config.yaml", "checkpoint_seconds: 180", "checkpoint_seconds: 0.000001")
    return workspace


@contextlib.contextmanager
def hold_workflow(workspace):
    """Snakemake, with `location` finished and `hooked` waiting in the middle of an epoch."""
    (workspace.directory / "hold").touch()
    with (workspace.directory / "output").open("w") as output:
        process = subprocess.Popen(
            SNAKEMAKE,
            cwd=workspace.directory,
            env=get_environment(**workspace.variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_until(
            lambda: any(workspace.directory.glob("holding.*")) and list_records(workspace.directory)
        )
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_workflow_interrupted_resumes_to_the_uninterrupted_result(workspace, stop):
    with hold_workflow(workspace) as process:
        os.killpg(process.pid, stop)
        assert process.wait(180) != 0
    if stop == signal.SIGINT:
        output = (workspace.directory / "output").read_text()
        assert "Not finished: hooked on toy, seed 0" in output
        assert "To continue: snakemake --cores 4 --resources gpu=1" in output
    (workspace.directory / "hold").unlink()

    assert workspace.list_trained() == [("hooked", 0)]
    assert "Resuming from" in next(workspace.directory.glob("logs/train/hooked/toy/*")).read_text()
    (run_directory,) = workspace.directory.glob("results/runs/hooked/toy/*")
    uninterrupted = run_toy_experiment(TINY_NET, HOOKED_SETTINGS)
    assert (
        json.loads((run_directory / "run.json").read_text())["fit"]
        == uninterrupted.fit.model_dump()
    )
    assert (
        PixelMaps.read(run_directory / "pixels.npz").prediction == uninterrupted.pixels.prediction
    ).all()
    assert not list(run_directory.glob("checkpoint*"))


def test_workflow_job_that_outlives_snakemake_is_not_repeated(workspace):
    with hold_workflow(workspace) as process:
        process.kill()
        (workspace.directory / "hold").unlink()
        wait_until(lambda: len(list_records(workspace.directory)) == 2)
    assert workspace.list_trained() == []


def test_workflow_job_killed_by_the_system_is_named(workspace):
    with hold_workflow(workspace) as process:
        os.kill(int(workspace.find("holding.*").suffix[1:]), signal.SIGKILL)
        assert process.wait(180) != 0
    assert "hooked on toy, seed 0\n  It was killed." in (workspace.directory / "output").read_text()


def test_workflow_failing_job_is_named_and_the_others_finish(workspace):
    (workspace.directory / "fail").touch()
    process = workspace.run("snakemake", "--cores", "1", check=False)
    assert process.returncode != 0
    (log,) = workspace.directory.glob("logs/train/hooked/toy/*")
    for expected in ("hooked on toy, seed 0", "ValueError: told to fail", log.name):
        assert process.stdout.count(expected) == 1
    assert "To continue: snakemake --cores 1" in process.stdout
    assert [key[0] for key in list_records(workspace.directory)] == ["location"]
    assert "ncomplete" in workspace.read_table()


def test_workflow_unavailable_scene_stops_no_other_and_marks_its_table(workspace):
    config = ("--config", "scenes=[toy,ksc]", "methods=[location]")
    process = run_command(
        *SNAKEMAKE,
        *config,
        cwd=workspace.directory,
        check=False,
        HSIBENCH_OFFLINE=1,
        **workspace.variables,
    )
    assert process.returncode != 0
    assert process.stdout.count("Not finished") == 1
    assert "KSC.mat" in process.stdout and "data/raw/ksc" in process.stdout
    assert len(list_records(workspace.directory)) == 1
    assert "ncomplete" in workspace.read_table("main_ksc.tex")


def test_train_full_disk_leaves_no_record_and_the_same_command_recovers(tmp_path):
    train = f"hsibench train svm --scene '{write_toy(tmp_path)}' --out run"
    process = run_command("bash", "-c", f"ulimit -f 1; {train}", cwd=tmp_path, check=False)
    assert process.returncode != 0
    assert "the disk is full" in process.stdout and "Traceback" not in process.stdout
    assert not list((tmp_path / "run").glob("[!.]*"))
    run_command("bash", "-c", train, cwd=tmp_path)
    assert (tmp_path / "run" / "run.json").exists()


def test_train_two_concurrent_jobs_make_one_scene_and_one_record(tmp_path):
    write_toy(tmp_path)
    job = "(hsibench prepare toy.yaml && hsibench train location --scene toy.yaml --out run)"
    both = f"{job} & first=$!; {job} && wait $first"
    assert run_command("bash", "-c", both, cwd=tmp_path).stdout.count("already holds this run") == 1
    assert len(list(tmp_path.glob("data/scenes/*.npz"))) == 1


def test_scan_two_concurrent_compilations_leave_a_working_cache(tmp_path):
    verify = "import torch, hsibench.scan.check as c; print(c.verify_backend(torch.device('cpu')))"
    # With an empty cache of checks, so that every job runs the kernels.
    job = f'XDG_CACHE_HOME=$(mktemp -d -p {tmp_path}) python -c "{verify}"'
    script = f"{job} & first=$!; {job} && wait $first && NUMBA_DEBUG_CACHE=1 {job}"
    output = run_command("bash", "-c", script, NUMBA_CACHE_DIR=tmp_path).stdout
    assert output.splitlines().count("numba") == 3
    assert "data loaded from" in output and "data saved to" not in output
