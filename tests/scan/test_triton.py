"""The GPU kernels without a GPU. Neither check says anything of races or speed on one."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")


def run_script(script, *arguments, environment):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_interpreter_matches_reference():
    results = json.loads(run_script("triton_interpret.py", environment={"TRITON_INTERPRET": "1"}))
    assert len(results) == 12
    for case, errors in results.items():
        tolerance = 2**-7 if case == "bfloat16" else 1e-5
        assert all(error < tolerance for error in errors.values()), (case, errors)


@pytest.mark.parametrize(
    ("architecture", "case"),
    [
        ("90", "segments"),
        ("80", "short"),
        pytest.param("80", "segments", marks=pytest.mark.slow),
        pytest.param("90", "short", marks=pytest.mark.slow),
        pytest.param("90", "ones", marks=pytest.mark.slow),
    ],
)
def test_kernels_compile_without_atomics(tmp_path, architecture, case):
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    lines = run_script(
        "triton_compile.py", architecture, case, environment=environment
    ).splitlines()
    scan = ["scan_tiles", "link_segments", "scan_tiles"] if case == "segments" else ["scan_tiles"]
    assert [line.split()[0] for line in lines] == [*scan, *scan, "reduce_gradients"]
