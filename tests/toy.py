"""A toy scene, and ways to run on it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from hsibench.config.method import load_method
from hsibench.config.resolve import resolve_config
from hsibench.config.run import RunConfig
from hsibench.data.scene import Scene
from hsibench.runs.experiment import run_experiment
from hsibench.training.checkpoint import Checkpoint

ROOT = Path(__file__).parents[1]
TINY_NET = str(ROOT / "examples" / "tiny_net.yaml")
CLASS_IDS = (2, 5, 9)


def make_toy_arrays(rows=24, cols=20, bands=12, seed=0):
    """Three stripes of noisy spectra that reach every edge, with one unlabelled row."""
    rng = np.random.default_rng(seed)
    classes = np.repeat((3 * np.arange(rows) // rows)[:, None], cols, axis=1)
    spectra = 1000 + 500 * np.sin(np.linspace(0, 3, bands) * np.arange(1, 4)[:, None] + 1)
    cube = (spectra[classes] + 60 * rng.normal(size=(rows, cols, bands))).astype(np.float32)
    labels = np.array(CLASS_IDS)[classes]
    labels[rows // 2] = 0
    return cube, labels


def make_scene(cube, labels, fixed_split=None):
    ids = np.unique(labels[labels > 0])
    bands = cube.shape[-1]
    return Scene(
        name="toy",
        title="Toy",
        cube=cube,
        labels=np.searchsorted(np.append(0, ids), labels).astype(np.int16),
        class_ids=tuple(ids.tolist()),
        class_names=tuple(f"class {i}" for i in ids),
        usable_bands=np.ones(bands, bool),
        wavelengths=tuple(np.linspace(400, 2500, bands).tolist()),
        display_bands=(0, 0, 0),
        fixed_split=fixed_split,
    )


def write_toy(directory, name="toy", **sizes):
    """The toy scene as files; returns its YAML."""
    directory.mkdir(parents=True, exist_ok=True)
    cube, labels = make_toy_arrays(**sizes)
    np.save(directory / f"{name}_cube.npy", cube)
    np.save(directory / f"{name}_labels.npy", labels)
    path = directory / f"{name}.yaml"
    path.write_text(f"cube: {name}_cube.npy\nlabels: {name}_labels.npy\n")
    return path


def make_run_config(name, settings=(), seed=0, fixed=False):
    method = load_method(name)
    values = resolve_config(method, "toy", dict(settings), has_fixed_split=fixed).model_dump()
    return method, RunConfig(
        **values, method=method.name, scene="toy", seed=seed, input=method.config.input
    )


def run_toy_experiment(name, settings=(), scene=None, seed=0, checkpoint=None, device="cpu"):
    scene = scene or make_scene(*make_toy_arrays())
    method, spec = make_run_config(name, settings, seed, fixed=scene.fixed_split is not None)
    return run_experiment(method, spec, scene, checkpoint or Checkpoint(), device)


def has_same_weights(first, second):
    first, second = (outcome.setup.estimator.state_dict() for outcome in (first, second))
    return all(np.array_equal(first[name], second[name]) for name in first)


def get_environment(**variables):
    """That of an activated virtual environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}


def run_command(*args, cwd=None, check=True, **variables):
    """Run a program as a user would; its two streams come back together as `stdout`."""
    process = subprocess.run(
        [str(arg) for arg in args],
        cwd=cwd,
        env=get_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert not check or process.returncode == 0, process.stdout
    return process
