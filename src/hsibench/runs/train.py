"""Training a run, and storing it in its directory."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from hsibench.config.method import MethodSpec
from hsibench.config.run import RunConfig
from hsibench.data.matching import measure_value_ranges
from hsibench.data.scene import Scene
from hsibench.data.store import has_other_data, load_scene
from hsibench.files import write_bytes
from hsibench.models.sources import check_loaded_modules, export_sources
from hsibench.runs.directory import claim_directory, mark_unfinished
from hsibench.runs.experiment import run_experiment
from hsibench.runs.identity import get_code_id, get_model_id
from hsibench.runs.integrity import compute_checksum, serialize_weights
from hsibench.runs.load import LoadedRun
from hsibench.runs.records import Environment, FitRecord, PixelMaps, RunRecord, SceneInfo
from hsibench.runs.run import ANALYSES, PIXELS, RECORD, SOURCES, WEIGHTS, Run
from hsibench.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class TrainedRun(LoadedRun):
    """A run in memory, with all that its directory holds.

    Attributes:
        pixels: The split, the test predictions and the labels.
        sources: A custom model's files as they were trained, by relative path.
    """

    pixels: PixelMaps
    sources: dict[Path, bytes]

    def write(self, run_directory: Path, keep_weights: bool) -> None:
        """Write the files into `run_directory`, which `claim_directory` must have locked."""
        weights = serialize_weights(self.get_weights(), self.record.id) if keep_weights else None
        with mark_unfinished(run_directory, self.record.id):
            # The record goes first and returns last, so a directory that has one is a whole run.
            for path in (run_directory / RECORD, *run_directory.glob(ANALYSES)):
                path.unlink(missing_ok=True)
            if weights:
                write_bytes(run_directory / WEIGHTS, weights)
                for name, content in self.sources.items():
                    write_bytes(run_directory / SOURCES / name, content)
            self.pixels.write(run_directory / PIXELS)
            self.record.write(run_directory / RECORD)


def train_run(
    run: Run,
    run_directory: Path,
    *,
    checkpoint_seconds: float,
    keep_weights: bool = True,
    device: str = "auto",
    force: bool = False,
) -> FitRecord:
    """Make `run` in `run_directory`, resuming it if it was interrupted, and return its record.

    Args:
        run: The planned run.
        run_directory: If it holds this run, finished and intact, nothing is trained.
        checkpoint_seconds: The interval between checkpoints.
        keep_weights: Whether to store the weights.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        force: Train a finished run again. Its files stay until the new ones are ready.
    """
    with claim_directory(run_directory, run.id) as record:
        has_weights = (run_directory / WEIGHTS).exists()
        force = force or bool(record and has_other_data(run.scene, record.scene.digest))
        if record and not force and (has_weights or not keep_weights):
            logging.getLogger("hsibench").info("%s already holds this run.", run_directory)
            return record
        checkpoint = Checkpoint(run_directory / f"checkpoint-{run.id}.pt", checkpoint_seconds)
        scene = load_scene(run.scene)
        trained = train_in_memory(run.method, run.spec, run.id, scene, checkpoint, device)
        trained.write(run_directory, keep_weights or has_weights)
        checkpoint.remove()
        return trained.record


def train_in_memory(
    method: MethodSpec,
    spec: RunConfig,
    run_id: str,
    scene: Scene,
    checkpoint: Checkpoint,
    device: str,
) -> TrainedRun:
    """Train and test `method` on `scene` with the settings `spec`, as the run `run_id`."""
    # Read before training, during which the user may edit the files.
    code_id, model_id = get_code_id(method), get_model_id(method)
    sources = export_sources(method)
    previous_modules = set(sys.modules)
    result = run_experiment(method, spec, scene, checkpoint, device)
    if sources:
        check_loaded_modules(method, previous_modules)
    estimator = result.setup.estimator
    record = FitRecord(
        id=run_id,
        code=code_id,
        model_id=model_id,
        pixels_crc32=compute_checksum(vars(result.pixels)),
        spec=spec,
        environment=Environment.describe(estimator.get_device_info()),
        scene=_describe_scene(scene),
        counts=result.counts,
        fit=result.fit,
        seconds=result.seconds,
    )
    if result.metrics and result.leakage:
        record = RunRecord(
            **dict(record),
            metrics=result.metrics,
            confusion=result.confusion,
            leakage=result.leakage,
        )
    return TrainedRun(record, method, result.setup.image.scaler, estimator, result.pixels, sources)


def _describe_scene(scene: Scene) -> SceneInfo:
    return SceneInfo(
        title=scene.title,
        digest=scene.digest,
        rows=scene.labels.shape[0],
        cols=scene.labels.shape[1],
        usable_bands=scene.usable_bands.tolist(),
        wavelengths=scene.wavelengths and list(scene.wavelengths),
        class_ids=list(scene.class_ids),
        class_names=list(scene.class_names),
        class_colors=dict(scene.class_colors),
        value_scale=scene.value_scale,
        value_ranges=measure_value_ranges(scene.cube, scene.valid_mask),
        file_hashes=list(scene.file_hashes),
    )
