"""The Python API. Names and paths are looked up in the current directory, then in the package."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsibench.config.method import MethodSpec, describe_class, load_method
from hsibench.config.resolve import flatten_settings, resolve_config, resolve_split
from hsibench.config.workspace import RUNS
from hsibench.data import splits, store
from hsibench.data.scene import Scene
from hsibench.data.spec import SceneSpec, load_scene_spec
from hsibench.errors import UserError
from hsibench.metrics import Metrics
from hsibench.models import factory
from hsibench.models.sources import export_sources
from hsibench.runs import load
from hsibench.runs.directory import claim_directory
from hsibench.runs.integrity import read_pixels
from hsibench.runs.predict import predict_array, predict_scene
from hsibench.runs.preflight import check_compatibility, check_run
from hsibench.runs.records import FitRecord, RunRecord
from hsibench.runs.run import compute_run_id, plan_run, resolve_run_config
from hsibench.runs.store import RunStore
from hsibench.runs.train import TrainedRun, train_in_memory
from hsibench.training.checkpoint import Checkpoint

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

type Reference = str | PathLike[str]  # a name from `hsibench list`, or the path of a YAML file
type ModuleClass = Callable[..., nn.Module]

# Keys of a method's YAML that `train` and `load_run` accept with a module class.
INTERFACE_KEYS = ("input", "input_layout", "arguments")


class Result:
    """A trained and tested run, from `train` or `load_run`."""

    def __init__(self, run: TrainedRun) -> None:
        self._run = run

    def __repr__(self) -> str:
        spec = self.record.spec
        score = f", oa={self.metrics.oa:.2f}" if isinstance(self.record, RunRecord) else ""
        return f"Result({spec.method!r}, {spec.scene!r}, seed={spec.seed}{score})"

    @property
    def record(self) -> FitRecord:
        """The content of run.json: settings, scores, confusion matrix and training history."""
        return self._run.record

    @property
    def metrics(self) -> Metrics:
        """The test scores in percent: `oa`, `aa`, `kappa`, `f1`, `miou` and `per_class`."""
        if not isinstance(self.record, RunRecord):
            raise AttributeError("a final fit (split.kind=all) has no test scores")
        return self.record.metrics

    @property
    def split(self) -> NDArray[np.uint8]:
        """The run's split, as `make_split` returns it."""
        return self._run.pixels.split

    @property
    def model(self) -> nn.Module:
        """The trained network, on its device."""
        from hsibench.training.estimator import TorchEstimator

        if not isinstance(estimator := self._run.estimator, TorchEstimator):
            raise AttributeError(f"{self.record.spec.method} is not a network, and has no model")
        return estimator.module

    def predict(self, cube: ArrayLike | Scene) -> NDArray[np.integer]:
        """The (rows, cols) class ids of `cube`, a scene or a raw (rows, cols, bands) array."""
        with _preserve_process_state():
            if isinstance(cube, Scene):
                return predict_scene(self._run, cube)
            return predict_array(self._run, cube)

    def save(self, run_directory: Reference) -> None:
        """Store the run with its weights in `run_directory`, as `hsibench train --out` does."""
        with claim_directory(Path(run_directory), self.record.id):
            self._run.write(Path(run_directory), keep_weights=True)


def load_scene(scene: Reference) -> Scene:
    """Read `scene`, a name or a YAML file. A public scene is downloaded and verified if need be."""
    return store.load_scene(_load_scene_spec(scene))


def make_split(scene: Reference | Scene, *, seed: int = 0, **settings: object) -> NDArray[np.uint8]:
    """Divide the labelled pixels of `scene`, exactly as a run with these settings does.

    Args:
        scene: A name, a YAML file, or a `Scene`.
        seed: The run's seed.
        settings: The `split.*` settings: `kind`, `fraction`, `per_class`, `gap`, `validation` and
            `validation_per_class`.

    Returns:
        A (rows, cols) map: 0 unused, 1 train, 2 validation, 3 test.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UserError(f"make_split: seed must be a whole number from 0, not {seed!r}.")
    scene = scene if isinstance(scene, Scene) else load_scene(scene)
    has_fixed_split = scene.fixed_split is not None
    config = resolve_split(settings, has_fixed_split=has_fixed_split, error_context="make_split")
    return splits.make_split(scene, config, seed)


def create_model(
    method: Reference,
    *,
    num_bands: int,
    num_classes: int,
    patch: int | None = None,
    wavelengths: Sequence[float] | None = None,
    **arguments: object,
) -> nn.Module:
    """Build a method's network at its authors' size, initialized from PyTorch's generator.

    Args:
        method: Its name or YAML file.
        num_bands: The channels of its input. No PCA is applied.
        num_classes: The number of logits.
        patch: The side of its input, if not the method's own.
        wavelengths: The band centers in nanometers. Without them, mHC-HSI assumes even steps.
        arguments: Changes to its `model.*` settings, such as `width=32`.
    """
    method_spec = load_method(str(method))
    if method_spec.config.input == "control":
        raise UserError(f"{method} is not a network. Use hsibench.train({method!r}, scene).")
    layers = _convert_to_builtins([{"model": arguments}, {"patch": patch} if patch else {}])
    if (
        wavelengths := _convert_to_builtins(wavelengths)
    ) is None and method_spec.config.needs_wavelengths:
        layers.insert(0, dict([next(iter(method_spec.config.needs_wavelengths.items()))]))
    config = resolve_config(method_spec, "", *layers)
    for name, count in (("num_bands", num_bands), ("num_classes", num_classes)):
        if count < 1:
            raise UserError(f"create_model: {name} must be at least 1, not {count}.")
    limit = method_spec.config.limits.get("bands")
    if limit and (hint := limit.describe_violation(num_bands)):
        raise UserError(f"{method_spec.name} cannot take num_bands = {num_bands}. {hint}")
    import_path = sys.path.copy()
    try:
        return factory.create_model(method_spec, config, num_bands, num_classes, wavelengths)
    finally:
        sys.path[:] = import_path


def train(
    method: Reference | ModuleClass,
    scene: Reference | Scene,
    *,
    seed: int = 0,
    device: str = "auto",
    **settings: object,
) -> Result:
    """Train and test `method` on `scene`, with the result that `hsibench train` gives.

    Nothing is written until `Result.save`.

    Args:
        method: A name, a YAML file, or a `torch.nn.Module` class as docs/add-a-model.md describes.
        scene: A name, a YAML file, or a `Scene`.
        seed: Of the split, the initial weights and the batches.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        settings: Any of docs/settings.md, such as `epochs=10`, `split={"per_class": 10}` or
            `model={"width": 32}`. A class also takes `input`, `input_layout` and `arguments`.
    """
    if isinstance(settings.get("split"), np.ndarray):
        raise UserError(
            "split: expected settings, such as {'per_class': 10}, not a map. For a split of your "
            "own, use hsibench.Scene.from_arrays(cube, train=..., test=...)."
        )
    settings = _convert_to_builtins(settings)
    with _preserve_process_state():
        method_spec = _load_method(method, settings)
        if isinstance(scene, Scene):
            scene = replace(scene)  # forgets the hashes, since its arrays may have been edited
            spec = resolve_run_config(
                method_spec, scene.name, scene.fixed_split is not None, settings, seed=seed
            )
            class_names = dict(zip(scene.class_ids, scene.class_names, strict=True))
            metadata = store.SceneMetadata.from_scene(scene)
            check_compatibility(method_spec, spec, metadata, scene.name, class_names)
            run_id = compute_run_id(method_spec, spec, scene.fingerprint)
        else:
            run = plan_run(method_spec, _load_scene_spec(scene), settings, seed=seed)
            check_run(run)
            spec, run_id, scene = run.spec, run.id, store.load_scene(run.scene)
        return Result(train_in_memory(method_spec, spec, run_id, scene, Checkpoint(), device))


def load_run(
    run_directory: Reference,
    method: Reference | ModuleClass | None = None,
    *,
    device: str = "auto",
    **interface: object,
) -> Result:
    """Restore a run that was stored with its weights.

    Args:
        run_directory: From `Result.save`, `hsibench train` or the workflow.
        method: The YAML file or the class, unless the run's method is found by its name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        interface: With a class, the `input`, `input_layout` and `arguments` that trained it.
    """
    directory = Path(run_directory)
    with _preserve_process_state():
        reference = (
            describe_class(method, interface) if callable(method) else method and str(method)
        )
        run = load.load_run(directory, reference or None, device)
        pixels, sources = read_pixels(directory, run.record), export_sources(run.method)
        return Result(TrainedRun(**vars(run), pixels=pixels, sources=sources))


def load_results(directory: Reference = RUNS) -> pd.DataFrame:
    """A row for each run stored under `directory`, including those made by earlier code.

    The columns are `method`, `scene`, `seed`, the test scores, `validation_oa`, every setting by
    its dotted name, `id`, `code` and `directory`. Average only rows of one `code`.
    """
    import pandas as pd

    rows = []
    for run in RunStore(Path(directory)):
        record = run.record
        settings = flatten_settings(record.spec.model_dump())
        rows.append(
            {key: settings.pop(key) for key in ("method", "scene", "seed")}
            | record.metrics.model_dump(exclude={"per_class"})
            | {"validation_oa": record.fit.validation_oa, **settings}
            | {"id": record.id, "code": record.code, "directory": str(run.directory)}
        )
    return pd.DataFrame(rows, columns=None if rows else ["method", "scene", "seed", "oa"])


def _preserve_process_state() -> AbstractContextManager[None]:
    from hsibench.training.process_state import preserve_process_state  # imports torch

    return preserve_process_state()


def _load_scene_spec(scene: Reference) -> SceneSpec:
    if not isinstance(scene, str | PathLike):
        raise UserError(
            f"scene: expected a Scene, a name or a YAML file, not a {type(scene).__name__}. Use "
            "hsibench.Scene.from_arrays(cube, labels) for arrays."
        )
    return load_scene_spec(str(scene))


def _load_method(method: Reference | ModuleClass, settings: dict[str, object]) -> MethodSpec:
    """Removes from `settings` the keys that describe a class."""
    if not callable(method):
        return load_method(str(method))
    keys = {key: settings.pop(key) for key in (*INTERFACE_KEYS, "model") if key in settings}
    return describe_class(method, keys)


def _convert_to_builtins(value: object) -> Any:
    """`value` as YAML would give it: NumPy scalars as numbers, and tuples and arrays as lists."""
    if isinstance(value, dict):
        return {key: _convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtins(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
