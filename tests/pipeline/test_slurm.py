"""The SLURM profile with the real executor plugins: on mocked commands, and on a real cluster.

Opt in to the second with `pytest -m slurm`, on a machine that can submit jobs which ask for one
GPU. The temporary directory must be one that the nodes share (--basetemp). HSIBENCH_SLURM_ARGS adds
to Snakemake's arguments: a partition and an account, or what a cluster without accounting needs.
"""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from toy import get_environment
from workspaces import Workspace, list_records

SLURM = ("snakemake", "--profile", "profiles/slurm")
SBATCH = """
import json, os, pathlib, subprocess, sys
job_id, options = str(os.getpid()), [a for a in sys.argv[1:] if not a.startswith("--wrap=")]
pathlib.Path(f"slurm/{job_id}.json").write_text(json.dumps(options))
state = pathlib.Path(f"slurm/{job_id}.state")
state.write_text(f"{job_id}|RUNNING\\n")
script = next(a for a in sys.argv if a.startswith("--wrap=")).removeprefix("--wrap=")
script = f'({script}) && s=COMPLETED || s=FAILED; echo "{job_id}|$s" > {state}.new'
script += f"; mv {state}.new {state}"
with open(f"slurm/{job_id}.log", "w") as log:
    variables = os.environ | {"SLURM_JOB_ID": job_id}
    subprocess.Popen(script, shell=True, env=variables, stdout=log, stderr=log)
print(job_id)
"""
MOCKS = {
    "sbatch": f"#!{sys.executable}\n{SBATCH}",
    "srun": '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nexec "$@"\n',
    "sacct": '#!/bin/sh\ncase "$*" in *--name*) cat slurm/*.state; esac\n',
    "sinfo": "#!/bin/sh\necho 'main*'\n",
    "scancel": "#!/bin/sh\n",
}
# No job goes on until both have started, so jobs that run one after another time out. Then the
# first attempt of seed 0 fails.
MEETING_HOOK = """
    import sys
    seed = sys.argv[sys.argv.index("--seed") + 1]
    is_first_attempt = not pathlib.Path(f"started.{seed}").exists()
    pathlib.Path(f"started.{seed}").touch()
    try:
        wait_until(lambda: len(list(pathlib.Path().glob("started.*"))) == 2)
    except AssertionError:
        pathlib.Path("timeout").touch()
    if is_first_attempt and seed == "0":
        raise MemoryError
"""


def test_slurm_mocked_jobs_run_side_by_side_and_retry_with_more_memory(tmp_path):
    outputs = "  - {name: control, kind: per_class, methods: [location], seeds: 1}\n"
    workspace = Workspace.create(tmp_path, methods="hooked, location", outputs=outputs)
    workspace.edit("params/suites/toy.yaml", "main, ", "main, methods: [hooked], ")
    workspace.add_hooked_model(MEETING_HOOK)
    (mocks := workspace.directory / "slurm").mkdir()
    for name, script in MOCKS.items():
        (mocks / name).write_text(script)
        (mocks / name).chmod(0o755)
    # The CPU plays the part of the nodes' GPUs, for the networks alone.
    as_cpu = "['cpu' if a == 'cuda' and 'hooked' in arguments else a for a in arguments]"
    workspace.edit_package("pipeline/worker.py", "[1:] = arguments", f"[1:] = {as_cpu}")
    options = "--slurm-status-command sacct --seconds-between-status-checks 1"
    options += " --slurm-init-seconds-before-status-checks 1 --config device=cuda"
    path = os.pathsep.join([str(mocks), get_environment()["PATH"]])
    trained = workspace.list_trained(*SLURM, *options.split(), PATH=path)
    assert trained == [("hooked", 0), ("hooked", 1), ("location", 0)]
    assert not (workspace.directory / "timeout").exists()
    assert "of job time on GPUs" in workspace.output

    requests = {}
    for submission in sorted(mocks.glob("*.json"), key=lambda path: path.stat().st_mtime):
        text = " ".join(json.loads(submission.read_text()))
        key = re.search(r"wildcards_(\w+?)_toy_s(\d)", text).groups()
        memory_mb = int(re.search(r"--mem[ =](\d+)", text)[1])
        requests.setdefault(key, []).append(("--gpus=1" in text, memory_mb))
    (first, second), (control,) = requests["hooked", "0"], requests["location", "0"]
    assert first[0] and first[1] > 4000 and second == (True, 2 * first[1])
    assert not control[0] and control[1] > 2000
    assert not (workspace.directory / ".snakemake" / "gpu-slots").exists()


@pytest.mark.slurm
def test_slurm_real_cluster_runs_a_small_suite(tmp_path):
    outputs = "  - {name: cost, kind: cost, methods: [tiny_net]}\n"
    workspace = Workspace.create(tmp_path, seeds=1, outputs=outputs)
    for path in workspace.directory.glob("examples/tiny_net.*"):
        shutil.copy(path, workspace.directory / "params" / "methods")
    output = workspace.run(*SLURM, *shlex.split(os.environ.get("HSIBENCH_SLURM_ARGS", ""))).stdout
    assert output.count("has been submitted with SLURM jobid") == 4
    methods = sorted(key[0] for key in list_records(workspace.directory))
    assert methods == ["location", "svm", "tiny_net"]
    assert "TinyNet" in workspace.read_table("cost.tex")
