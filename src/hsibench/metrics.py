"""Accuracy and spatial leakage."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import ndimage

from hsibench.data.scene import TEST, TRAIN
from hsibench.data.splits import compute_chebyshev_distance


class Metrics(BaseModel):
    """Scores in percent. `aa`, `f1` and `miou` average the classes that have test pixels.

    The other classes have None in `per_class`. A record derives `f1` and `miou` from its confusion
    matrix when it is read, since format 1 does not store them.
    """

    oa: float
    aa: float
    kappa: float
    per_class: list[float | None]
    f1: float = math.nan
    miou: float = math.nan


class Leakage(BaseModel):
    """In percent of the test pixels.

    Attributes:
        location_oa: The OA of copying the nearest training pixel's label.
        overlap: Test patches that share a pixel with a training patch; None for methods that
            read no patches.
    """

    location_oa: float
    overlap: float | None


def compute_confusion_matrix(
    truth: NDArray[np.integer], prediction: NDArray[np.integer], class_ids: Sequence[int]
) -> NDArray[np.int64]:
    """Count `truth` (rows) against `prediction` (columns), ordered as the sorted `class_ids`."""
    size = len(class_ids)
    pairs = np.searchsorted(class_ids, truth) * size + np.searchsorted(class_ids, prediction)
    return np.bincount(pairs, minlength=size * size).reshape(size, size)


def compute_metrics(confusion: NDArray[np.int64]) -> Metrics:
    """Return the scores of a `confusion` matrix that is not empty."""
    total, correct = confusion.sum(), confusion.diagonal()
    actual, predicted = confusion.sum(axis=1), confusion.sum(axis=0)
    per_class = [100 * float(c / n) if n else None for c, n in zip(correct, actual, strict=True)]
    agreement = correct.sum() / total
    chance = (actual / total) @ (predicted / total)
    intersection, size_sum = correct[actual > 0], (actual + predicted)[actual > 0]
    return Metrics(
        oa=100 * agreement,
        aa=float(np.mean([accuracy for accuracy in per_class if accuracy is not None])),
        # One class, always predicted, agrees no better than chance.
        kappa=100 * (agreement - chance) / (1 - chance) if chance < 1 else 0.0,
        per_class=per_class,
        f1=100 * np.mean(2 * intersection / size_sum),
        miou=100 * np.mean(intersection / (size_sum - intersection)),
    )


def find_nearest_label(labels: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return for each pixel the nearest (Euclidean) nonzero value of `labels`."""
    nearest = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return labels[tuple(nearest)]


def measure_leakage(
    labels: NDArray[np.integer],
    split: NDArray[np.uint8],
    patch: int | None,
    scored: NDArray[np.bool_] | None = None,
) -> Leakage:
    """Return the location-only OA and the patch overlap.

    Args:
        labels: The map of true classes.
        split: The map of each pixel's role.
        patch: The patch size; None for a method that reads no patches.
        scored: The pixels to measure on; by default, the test pixels.
    """
    train = split == TRAIN
    scored = split == TEST if scored is None else scored
    # Shifted by 1, since 0 may be a class.
    copied = find_nearest_label(np.where(train, labels.astype(np.int64) + 1, 0)) - 1
    return Leakage(
        location_oa=100 * np.mean(copied[scored] == labels[scored]),
        overlap=100 * np.mean(compute_chebyshev_distance(train)[scored] < patch) if patch else None,
    )
