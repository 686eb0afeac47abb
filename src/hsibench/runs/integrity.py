"""Reading a run's files, each checked against the record. Imports no torch."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from hsibench.data.scene import TEST
from hsibench.errors import UserError
from hsibench.metrics import compute_confusion_matrix
from hsibench.models.protocols import Weights
from hsibench.runs.records import (
    FORMAT,
    Analysis,
    DamagedFileError,
    FitRecord,
    PixelMaps,
    ProfileRecord,
    RunRecord,
    read_fit_record,
    read_record,
)
from hsibench.runs.run import PIXELS, RECORD, WEIGHTS

# Of an analysis with its run's test predictions. Another device or precision flips a few pixels.
MIN_AGREEMENT = 0.99


def read_run_record(run_directory: Path) -> FitRecord:
    """The record in `run_directory`."""
    if not (run_directory / RECORD).is_file():
        raise UserError(f"{run_directory}: no {RECORD} here. Give the directory of a finished run.")
    return read_fit_record(run_directory / RECORD)


def read_pixels(run_directory: Path, record: FitRecord) -> PixelMaps:
    """The pixel maps in `run_directory`, which must give the confusion matrix of `record`."""
    pixels, scene = PixelMaps.read(run_directory / PIXELS), record.scene
    maps = (pixels.split, pixels.labels, pixels.prediction)
    checksum_matches = record.pixels_crc32 in (None, compute_checksum(vars(pixels)))
    if checksum_matches and all(array.shape == (scene.rows, scene.cols) for array in maps):
        labels, predictions = (array[pixels.split == TEST] for array in maps[1:])
        if not isinstance(record, RunRecord) or (
            np.isin([labels, predictions], scene.class_ids).all()
            and compute_confusion_matrix(labels, predictions, scene.class_ids).tolist()
            == record.confusion
        ):
            return pixels
    raise DamagedFileError(run_directory / PIXELS, f"these are not the maps of the run in {RECORD}")


def read_analysis(path: Path, record: FitRecord) -> Analysis:
    """The analysis in `path`, which must belong to the run of `record`."""
    analysis = Analysis.read(path)
    if str(analysis.run_id):
        belongs_to_run = str(analysis.run_id) == record.id
    else:  # format 1 stores no id
        pixels = read_pixels(path.parent, record)
        belongs_to_run = measure_agreement(analysis.prediction, pixels) >= MIN_AGREEMENT
    if not belongs_to_run:
        raise DamagedFileError(path, f"it is not an analysis of the run in {RECORD}")
    return analysis


def measure_agreement(class_map: np.ndarray, pixels: PixelMaps) -> float:
    """The fraction of the test pixels of `pixels` for which `class_map` has the same class."""
    if class_map.shape != pixels.split.shape:
        return 0.0
    matches = (class_map == pixels.prediction)[pixels.split == TEST]
    return float(matches.mean()) if matches.size else 1.0


def serialize_weights(arrays: Weights, run_id: str) -> bytes:
    """The content of a weights file that holds `arrays` and names the run `run_id`."""
    metadata = {"format": str(FORMAT), "id": run_id, "crc32": compute_checksum(arrays)}
    return safetensors.numpy.save(arrays, metadata)


def read_weights_metadata(path: Path) -> dict[str, str]:
    """The header of the weights file `path`. It is empty if another program wrote the file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise DamagedFileError(path, f"not a weights file of hsibench ({error})") from None
    return metadata if {"format", "id"} <= metadata.keys() else {}


def check_weights_header(path: Path, run_id: str) -> dict[str, str]:
    """The header of the weights file `path`, which must name the run `run_id`."""
    metadata = read_weights_metadata(path)
    if metadata.get("id") != run_id:
        raise DamagedFileError(path, f"these are not the weights of the run in {RECORD}")
    return metadata


def read_weights(path: Path, run_id: str) -> Weights:
    """The arrays in `path`, which must be the intact weights of the run `run_id`."""
    checksum = check_weights_header(path, run_id).get("crc32")
    arrays = safetensors.numpy.load_file(path)
    if checksum and checksum != compute_checksum(arrays):
        raise DamagedFileError(path, "its checksum does not match")
    return arrays


def check_run_directory(run_directory: Path, run_id: str) -> FitRecord:
    """The record of the run `run_id`, after checking it, its pixels and its weights' header."""
    record = read_fit_record(run_directory / RECORD)
    _check_id(record.id, run_id, run_directory / RECORD)
    read_pixels(run_directory, record)
    if (run_directory / WEIGHTS).exists():
        check_weights_header(run_directory / WEIGHTS, run_id)
    return record


def find_damage(run_directory: Path, run_id: str) -> str | None:
    """The damaged file of the finished run `run_id` in `run_directory`, with the cause."""
    return _describe_damage(lambda: check_run_directory(run_directory, run_id))


def find_analysis_damage(path: Path) -> str | None:
    """What is wrong with the analysis `path` or the record beside it, if anything."""
    return _describe_damage(lambda: read_analysis(path, read_run_record(path.parent)))


def find_profile_damage(path: Path, run_id: str) -> str | None:
    """What is wrong with `path` as the profile of the run `run_id`, if anything."""
    return _describe_damage(lambda: _check_id(read_record(ProfileRecord, path).id, run_id, path))


def _check_id(actual: str, expected: str, path: Path) -> None:
    if actual != expected:
        raise DamagedFileError(path, f"it belongs to the run {actual}, not {expected}")


def _describe_damage(read: Callable[[], object]) -> str | None:
    try:
        read()
    except DamagedFileError as error:
        return f"{error.path}: {error.cause}"
    return None


def compute_checksum(arrays: Weights) -> str:
    """The CRC-32 of the values of `arrays`."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"
