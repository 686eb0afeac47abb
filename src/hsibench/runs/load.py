"""Restoring a finished run from its weights, which are safetensors and hold no code."""

from dataclasses import dataclass
from pathlib import Path

from hsibench.config.method import MethodSpec, load_method
from hsibench.config.workspace import is_yaml_path, list_configs
from hsibench.data.transforms import Scaler
from hsibench.errors import UserError
from hsibench.models.protocols import Estimator, Weights
from hsibench.models.sources import imports_internals
from hsibench.runs.experiment import create_estimator
from hsibench.runs.identity import get_model_id, matches_format_1_code
from hsibench.runs.integrity import read_run_record, read_weights
from hsibench.runs.records import FitRecord
from hsibench.runs.run import SOURCES, WEIGHTS


@dataclass(frozen=True)
class LoadedRun:
    """A finished run, ready to predict."""

    record: FitRecord
    method: MethodSpec
    scaler: Scaler
    estimator: Estimator

    def get_weights(self) -> Weights:
        """The arrays of the weights file: `model.*` and `scaler.*`."""
        parts = {"model": self.estimator.state_dict(), "scaler": vars(self.scaler)}
        return {f"{part}.{name}": array for part in parts for name, array in parts[part].items()}


def load_run(
    run_directory: Path, method: MethodSpec | str | None = None, device: str = "auto"
) -> LoadedRun:
    """Rebuild the estimator of a run. No code in its directory runs unless `method` names it.

    Args:
        run_directory: A finished run, with its weights.
        method: The method or its YAML. By default, the workspace's method of the run's name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    record = read_run_record(run_directory)
    if not (run_directory / WEIGHTS).is_file():
        raise UserError(
            f"{run_directory}: this run's weights were not kept. Use seed 0, or `hsibench train`."
        )
    arrays = read_weights(run_directory / WEIGHTS, record.id)
    model_weights, scaler_arrays = (
        {name.removeprefix(part): array for name, array in arrays.items() if name.startswith(part)}
        for part in ("model.", "scaler.")
    )
    if not isinstance(method, MethodSpec):
        method = _find_method(run_directory, record, method)
    scaler, scene = Scaler(**scaler_arrays), record.scene
    estimator = create_estimator(
        method, record.spec, scaler.bands, len(scene.class_ids), scene.wavelengths, device
    )
    estimator.load_state_dict(model_weights)
    return LoadedRun(record, method, scaler, estimator)


def _find_method(run_directory: Path, record: FitRecord, reference: str | None) -> MethodSpec:
    """The method `reference`, or that of the run's name, if its code is what trained the run."""
    name = record.spec.method
    copies = [p for p in (run_directory / SOURCES).rglob("*") if is_yaml_path(p) and p.stem == name]
    hint = (
        f" If you trust the copy of its code in the run, add: --method {copies[0]}"
        if copies
        else ""
    )
    if reference is None and name not in list_configs("method"):
        raise UserError(
            f"{run_directory}: the method '{name}' is not in params/methods/ here. Run this in "
            f"its workspace, or give its YAML with --method.{hint}"
        )
    method = load_method(reference or name)
    if record.model_id:
        is_same_code = record.model_id == get_model_id(method)
    else:
        is_same_code = matches_format_1_code(method, record.code, record.environment.commit)
        # Such a record's hash covers modules of hsibench that have changed since.
        if not is_same_code and method.is_custom and imports_internals(method):
            if reference:
                return method
            raise UserError(
                f"{run_directory}: a format-1 record cannot identify {method.code}, which imports "
                "hsibench's modules. If that is the model that was trained, add: --method "
                f"{method.path}"
            )
    if not is_same_code:
        raise UserError(
            f"{run_directory}: was trained by other code than {method.code} and its imports hold "
            f"now. Undo the change, or train again.{hint}"
        )
    return method
