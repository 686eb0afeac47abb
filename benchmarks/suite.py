"""Time one suite through `snakemake --cores 4 --resources gpu=1`, in this and an older checkout.

    python -m benchmarks.suite OLD_CHECKOUT [--device cpu] [--epochs 1]

The methods train at their own settings on Indian Pines. Each checkout first makes the suite with
one epoch in another workspace, untimed, so that bytecode and compiled kernels are cached for both.
The timed workspace is new: planning, the scene, the report and DVC are included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

CHECKOUT = Path(__file__).parents[1]
METHODS = ("cnn2d", "ssftt", "mambahsi", "lmamba", "svm")
SUITE = {
    "seeds": 2,
    "scenes": ["indian_pines"],
    "methods": METHODS,
    "outputs": [{"name": "accuracy", "kind": "per_class"}],
}
COMMAND = ("snakemake", "--cores", "4", "--resources", "gpu=1")


def time_suite(checkout: Path, *config: str) -> tuple[float, list[dict]]:
    """Make the suite with the code in `checkout` and `config`; return the seconds and records."""
    search_path = [str(checkout.resolve() / "src"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    with tempfile.TemporaryDirectory() as name:
        workspace = Path(name)

        def run_module(*arguments: str) -> None:
            command = [sys.executable, "-m", *arguments]
            process = subprocess.run(command, cwd=name, env=environment, capture_output=True)
            if process.returncode:
                raise RuntimeError(f"{checkout}: {process.stderr.decode()[-3000:]}")

        run_module("hsibench", "init", name)
        (workspace / "params/suites/timed.yaml").write_text(json.dumps(SUITE))
        started = time.perf_counter()
        run_module(*COMMAND, "--config", "suite=timed", *config)
        seconds = time.perf_counter() - started
        paths = sorted(workspace.glob("results/runs/*/*/*/run.json"))
        return seconds, [json.loads(path.read_bytes()) for path in paths]


def compare_checkouts(old_checkout: Path, device: str, epochs: int | None = None) -> str:
    """Return a Markdown table of the suite's time in `old_checkout` and in this one.

    Args:
        old_checkout: The root of the older source tree.
        device: `cuda` or `cpu`. Nothing else may use it meanwhile.
        epochs: Replaces each method's own, for a rehearsal.
    """
    checkouts = {"Old": old_checkout, "New": CHECKOUT}
    warm_up = (f"device={device}", "jobs_per_gpu=4", "seeds=1", "set={epochs: 1}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda checkout: time_suite(checkout, *warm_up), checkouts.values()))

    config = [f"device={device}", *([f"set={{epochs: {epochs}}}"] if epochs else [])]
    lines = [
        f"| Checkout | Runs | Seconds | {' | '.join(f'OA of {name}' for name in METHODS)} |",
        f"|---|{'--:|' * (2 + len(METHODS))}",
    ]
    seconds = {}
    for label, checkout in checkouts.items():
        seconds[label], records = time_suite(checkout, *config)
        scores = (
            fmean(record["metrics"]["oa"] for record in records if record["spec"]["method"] == name)
            for name in METHODS
        )
        cells = [label, str(len(records)), f"{seconds[label]:.1f}", *(f"{s:.2f}" for s in scores)]
        lines.append(f"| {' | '.join(cells)} |")
    hardware = records[0]["environment"]["hardware"]
    ratio = seconds["Old"] / seconds["New"]
    return "\n".join([*lines, "", f"`{' '.join(COMMAND)}` on {hardware}: {ratio:.1f}x as fast."])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old_checkout", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--epochs", type=int)
    print(compare_checkouts(**vars(parser.parse_args())))
