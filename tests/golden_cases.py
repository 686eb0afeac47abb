"""Small fp32 runs whose stored results tell a refactor from a change of what a method computes.

tests/golden/METHOD.json holds each case's resolved config, so a changed default changes no case.
"""

import hashlib
import json
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from small_models import NETWORKS, get_small_settings
from toy import make_toy_arrays

from hsibench.config.method import load_method
from hsibench.config.run import FORMAT_1_VALUES, RunConfig
from hsibench.data.spec import load_scene_spec
from hsibench.data.store import load_scene
from hsibench.runs.experiment import prepare_run, run_experiment
from hsibench.runs.run import plan_run
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.process_state import configure_process, preserve_process_state

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
# Relative errors. They cover other vector widths and summation orders, and bf16 exceeds them.
TOLERANCES = {"initial_weight_norms": 1e-5, "losses": 2e-3, "logits": 1e-3}
COMMON_SETTINGS = {
    "epochs": 2,
    "batch": 16,
    "drop_last": False,
    "lr_decay": 0.5,
    "lr_decay_every": 1,
    # Without it, a bias before BatchNorm has a gradient of rounding error, which Adam normalizes.
    "weight_decay": 0.01,
    "precision": "fp32",
    "augment": "dihedral",
    "validate_every": 1,
}
SELECTIONS = ("last", "best", "first_best")
SCALINGS = ("minmax", "minmax_band", "minmax_centred", "max_centred", "percentile", "none")
VARIANTS = {
    "lmamba": {
        "count": {"split.per_class": 7},
        "fixed": {"split.kind": "fixed"},
        "buffered": {"split.kind": "buffered", "split.gap": 5, "patch": 5},
        "pca": {"pca": 8},
        **{scaling: {"scaling": scaling} for scaling in SCALINGS},
        **{padding: {"padding": padding} for padding in ("zeros", "symmetric")},
        "flip_or_rotate": {"augment": "flip_or_rotate"},
        "drop_last": {"batch": 20, "drop_last": True},
        "sgd": {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1, "lr": 0.01},
        "adamw": {"optimizer": "adamw", "weight_decay": 5.0},
        **{rule: {"select": rule, "epochs": 8, "lr_decay": 1} for rule in SELECTIONS},
        **{scan: {"model.scan": scan} for scan in ("raster", "cross", "bidirectional", "joint")},
        "branches": {"model.branches": [3, 7]},
    },
    "mambahsi": {"tiles": {"tile": 20}},
    "mhc_hsi": {
        "tiles": {"tile": 20},
        "copies": {"model.copies": 2},
        "no_skips": {"model.skips": False},
        "even_centers": {"model.band_centres": "even"},
    },
}


def list_cases():
    """The overrides of each case, by (method, case name)."""
    defaults = {name: get_small_settings(name) | COMMON_SETTINGS for name in NETWORKS}
    # Weight decay gives no gradient to its biases that start at zero and precede a BatchNorm.
    defaults["gsc_vit"] |= {"optimizer": "sgd", "lr": 0.01}
    defaults |= {"svm": {}, "random_forest": {"model.trees": 5}, "location": {}}
    return {
        (method, name): settings | overrides
        for method, settings in defaults.items()
        for name, overrides in ({"default": {}} | VARIANTS.get(method, {})).items()
    }


@cache
def load_golden_scene(fixed):
    """The toy scene and its spec, read from files so that the cases cover a reader too."""
    cube, labels = make_toy_arrays(bands=40)
    is_train = np.arange(labels.shape[1]) < 3
    maps = {"train": labels * is_train, "test": labels * ~is_train} if fixed else {"labels": labels}
    with tempfile.TemporaryDirectory() as directory:
        keys = {"wavelengths": np.geomspace(400, 2500, 40).round().tolist()}
        for role, array in ({"cube": cube} | maps).items():
            np.save(Path(directory, f"{role}.npy"), array)
            keys[role] = f"{role}.npy"
        path = Path(directory, "toy.yaml")
        path.write_text(json.dumps(keys))
        entry = load_scene_spec(str(path))
        return entry, load_scene(entry)


def resolve_case(method, overrides):
    """The config to store for a new case."""
    entry, _ = load_golden_scene(overrides.get("split.kind") == "fixed")
    return plan_run(load_method(method), entry, overrides, seed=1).spec.model_dump()


def run_case(stored_config):
    """Train the case, and return what is stored of it."""
    spec = RunConfig(**FORMAT_1_VALUES | stored_config)
    method, (_, scene) = load_method(spec.method), load_golden_scene(spec.split.kind == "fixed")
    initial_weights = {}
    if spec.input != "control":
        initial_weights = prepare_run(method, spec, scene, "cpu").estimator.state_dict()
    result = run_experiment(method, spec, scene, Checkpoint(), "cpu")
    pixel_mask = np.zeros(scene.labels.shape, bool)
    pixel_mask[::5, ::9] = True
    outputs = result.setup.estimator.predict_logits(result.setup.image, pixel_mask)
    indices, logits = map(np.concatenate, zip(*outputs, strict=True))
    shapes = {name: array.shape for name, array in result.setup.estimator.state_dict().items()}
    return {
        "config": stored_config,
        "split": _hash_json(result.pixels.split.tolist()),
        "weight_shapes": _hash_json(shapes),
        "tested_epoch": result.fit.epoch,
        "initial_weight_norms": _round(
            np.linalg.norm(initial_weights[name].ravel()) for name in sorted(initial_weights)[:40]
        ),
        "losses": result.fit.losses,
        "logits": _round(logits[indices.argsort()].ravel()),
    }


def find_changed_cuda_flags():
    """The flags that decide a GPU's arithmetic, which no run on a CPU exercises."""
    with preserve_process_state(), mock.patch("torch.cuda.set_device"):
        configure_process(torch.device("cuda", 0))
        flags = {
            "TF32 in convolutions": torch.backends.cudnn.conv.fp32_precision == "tf32",
            "TF32 in products": torch.backends.cuda.matmul.fp32_precision == "tf32",
            "cuDNN's benchmark mode": torch.backends.cudnn.benchmark,
            "nondeterministic algorithms": not torch.are_deterministic_algorithms_enabled(),
        }
    return [name for name, is_enabled in flags.items() if is_enabled]


def find_differences(actual, expected):
    """A description of each field of `actual` that differs from `expected`."""
    differences = []
    for field, value in expected.items():
        if field not in TOLERANCES or not value or len(value) != len(actual[field]):
            if actual[field] != value:
                differences.append(f"{field}: {actual[field]}, expected {value}")
            continue
        error = np.linalg.norm(np.subtract(actual[field], value)) / np.linalg.norm(value)
        if not error <= TOLERANCES[field]:
            differences.append(f"{field}: relative error {error:.1e}")
    return differences


def read_expected(method):
    """The method's stored cases by name."""
    path = GOLDEN_DIRECTORY / f"{method}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_expected(method, cases):
    """Store the method's cases, one a line."""
    lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (GOLDEN_DIRECTORY / f"{method}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _hash_json(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _round(values):
    return [float(f"{value:.7g}") for value in values]
