"""A run as a pure function: scene and config in, predictions out.

This file, with all that it imports, is the code that a run's identity hashes.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsibench.config.method import MethodSpec
from hsibench.config.run import RunConfig
from hsibench.data.scene import TEST, TRAIN, UNUSED, VALIDATION, Scene, create_id_table
from hsibench.data.splits import get_scaler_fit_mask, make_split
from hsibench.data.transforms import ScaledCube, fit_scaler
from hsibench.errors import UserError
from hsibench.metrics import (
    Leakage,
    Metrics,
    compute_confusion_matrix,
    compute_metrics,
    measure_leakage,
)
from hsibench.models.factory import create_model
from hsibench.models.protocols import Estimator, TrainingData, TrainingHistory
from hsibench.runs.records import Counts, PixelMaps, Seconds
from hsibench.training.checkpoint import Checkpoint
from hsibench.training.malloc import freeze_imported_objects


@dataclass(frozen=True)
class PreparedRun:
    """A run just before training. The estimator receives `data`, and not the split."""

    split: NDArray[np.uint8]
    data: TrainingData
    estimator: Estimator

    @property
    def image(self) -> ScaledCube:
        return self.data.image


@dataclass(frozen=True)
class RunResult:
    """A run just after testing. The fields from `metrics` on are those of its `RunRecord`.

    A final fit has no test pixels, and so no `metrics` or `leakage`.
    """

    setup: PreparedRun
    pixels: PixelMaps
    metrics: Metrics | None
    confusion: list[list[int]]
    counts: Counts
    leakage: Leakage | None
    fit: TrainingHistory
    seconds: Seconds


def prepare_run(
    method: MethodSpec,
    config: RunConfig,
    scene: Scene,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
) -> PreparedRun:
    """Split and scale `scene` as `config` says, and build `method` with `create_estimator`."""
    split = make_split(scene, config.split, config.seed)
    train, validation = (np.where(split == part, scene.labels, 0) for part in (TRAIN, VALIDATION))
    if (setting := config.describe_validation_opt_out()) and not validation.any():
        raise UserError(
            f"{scene.name}: the classes are too small to spare validation pixels, which "
            f"{config.method} needs during training. Set {setting}."
        )
    scaler = fit_scaler(scene.cube, get_scaler_fit_mask(split, config), config.scaling, config.pca)
    estimator = create_estimator(
        method, config, scaler.bands, len(scene.class_ids), scene.wavelengths, device, checkpoint
    )
    data = TrainingData(ScaledCube.from_array(scene.cube, scaler), train, validation)
    return PreparedRun(split, data, estimator)


def run_experiment(
    method: MethodSpec,
    config: RunConfig,
    scene: Scene,
    checkpoint: Checkpoint,
    device: str = "auto",
) -> RunResult:
    """Train on the training pixels, and score the test pixels.

    Args:
        method: What to train.
        config: The run's settings and seed.
        scene: The cube and its labels.
        checkpoint: What training resumes from and saves to.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    setup = prepare_run(method, config, scene, device, checkpoint)
    checkpoint.start_clock()
    history = setup.estimator.fit(setup.data)
    train_seconds = checkpoint.elapsed

    labels = create_id_table(scene.class_ids)[scene.labels]
    validation_mask = setup.split == VALIDATION
    if history.validation_oa is None and validation_mask.any():  # a method without epochs
        prediction = predict_map(setup.estimator, setup.image, validation_mask, scene.class_ids)
        history.validation_oa = 100 * float((prediction == labels)[validation_mask].mean())

    test_mask, start = setup.split == TEST, time.monotonic()
    prediction = predict_map(setup.estimator, setup.image, test_mask, scene.class_ids)
    test_seconds = time.monotonic() - start

    confusion = compute_confusion_matrix(labels[test_mask], prediction[test_mask], scene.class_ids)
    return RunResult(
        setup=setup,
        pixels=PixelMaps(setup.split, prediction, labels),
        metrics=compute_metrics(confusion) if test_mask.any() else None,
        confusion=confusion.tolist(),
        counts=_count_pixels(scene, setup.split),
        leakage=measure_leakage(labels, setup.split, config.effective_patch)
        if test_mask.any()
        else None,
        fit=history,
        seconds=Seconds(train=train_seconds, test=test_seconds),
    )


def create_estimator(
    method: MethodSpec,
    config: RunConfig,
    bands: int,
    classes: int,
    wavelengths: Sequence[float] | None,
    device: str,
    checkpoint: Checkpoint | None = None,
) -> Estimator:
    """An untrained `method`. `TorchEstimator` describes the arguments."""
    if config.pca:
        wavelengths = None  # principal components have none
    if config.input == "control":
        return create_model(method, config, bands, classes, wavelengths, config.seed)
    with freeze_imported_objects():
        from hsibench.training.estimator import TorchEstimator  # controls do without torch

    checkpoint = checkpoint or Checkpoint()
    return TorchEstimator(method, config, bands, classes, wavelengths, device, checkpoint)


def predict_map(
    estimator: Estimator, image: ScaledCube, pixel_mask: NDArray[np.bool_], class_ids: Sequence[int]
) -> NDArray[np.integer]:
    """The id among `class_ids` that `estimator` predicts for `pixel_mask` in `image`.

    All other pixels are 0, or -1 if 0 is a class.
    """
    ids = create_id_table(class_ids)
    prediction = np.full(pixel_mask.shape, ids[0])
    for indices, logits in estimator.predict_logits(image, pixel_mask):
        prediction.flat[indices] = ids[logits.argmax(axis=1) + 1]
    return prediction


def _count_pixels(scene: Scene, split: NDArray[np.uint8]) -> Counts:
    train, validation, test, unused = (
        list(scene.count_classes(split == part).values())
        for part in (TRAIN, VALIDATION, TEST, UNUSED)
    )
    return Counts(train=train, validation=validation, test=test, unused=unused)
