"""What runs and profiles store. docs/records.md describes the format. Imports no torch."""

import json
from collections.abc import Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator, model_validator

from hsibench import environment
from hsibench.config.loading import validate_config
from hsibench.config.run import FORMAT_1_VALUES, RunConfig
from hsibench.data.scene import ValueRanges, ValueScale
from hsibench.errors import UserError
from hsibench.files import write_atomically, write_text
from hsibench.metrics import Leakage, Metrics, compute_metrics
from hsibench.models.protocols import DeviceInfo, TrainingHistory

FORMAT = 2  # adds optional fields to format 1, whose files need no migration


class DamagedFileError(UserError):
    """A stored file is unreadable, contradicts itself or belongs to another run."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path}: {cause}. Restore the file, or run the workflow or the command that made it "
            "again."
        )
        self.path, self.cause = path, cause


class SceneInfo(BaseModel):
    """The scene that a run read. Every per-class list of a record follows `class_ids`."""

    title: str
    digest: str
    rows: int
    cols: int
    usable_bands: list[bool]
    wavelengths: list[float] | None
    class_ids: list[int]
    class_names: list[str]
    class_colors: dict[int, str] = {}
    value_scale: ValueScale | None = None
    value_ranges: ValueRanges | None = None
    file_hashes: list[str] = []

    @model_validator(mode="after")
    def _check_band_counts(self) -> Self:
        ranges = self.value_ranges
        for values in (self.wavelengths, ranges and ranges.low, ranges and ranges.high):
            if values and len(values) != sum(self.usable_bands):
                raise ValueError("wavelengths and value_ranges must cover each of usable_bands")
        return self


class Counts(BaseModel):
    """Labelled pixels of each class. `unused` are those that a buffered split's gap costs."""

    train: list[int]
    validation: list[int]
    test: list[int]
    unused: list[int]


class Seconds(BaseModel):
    """Wall-clock time."""

    train: float = Field(ge=0)
    test: float = Field(ge=0)


class Environment(BaseModel):
    """Where a job ran. `precision` is what the setting resolved to."""

    device: str
    hardware: str
    threads: int
    precision: str
    scan_backend: str | None
    versions: dict[str, str]
    commit: str | None

    @classmethod
    def describe(cls, info: DeviceInfo) -> Self:
        """This installation, with the device and the precision of `info`."""
        return cls(
            device=info.device,
            hardware=info.gpu_name or environment.get_processor_name(),
            threads=info.threads,
            precision=info.precision,
            scan_backend=info.scan_backend,
            versions=environment.get_versions(),
            commit=environment.get_commit(),
        )


class BaseRecord(BaseModel):
    """What every JSON file starts with. `id` is the run's identity, and `code` a part of it."""

    format: int = FORMAT
    id: str
    code: str
    spec: RunConfig
    environment: Environment

    @field_validator("spec", mode="before")
    @classmethod
    def _fill_format_1_values(cls, spec: object) -> object:
        return FORMAT_1_VALUES | spec if isinstance(spec, dict) else spec

    def write(self, path: Path) -> None:
        lines = (f" {json.dumps(key)}: {json.dumps(v)}" for key, v in self.model_dump().items())
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


class FitRecord(BaseRecord):
    """run.json without scores. A final fit (`split.kind=all`) stores this, and no more.

    Attributes:
        model_id: The id of the model's own code, which alone may load the weights.
        pixels_crc32: The checksum of the arrays in pixels.npz.
    """

    scene: SceneInfo
    counts: Counts
    fit: TrainingHistory
    seconds: Seconds
    model_id: str | None = None
    pixels_crc32: str | None = None


class RunRecord(FitRecord):
    """run.json of a tested run. `confusion` has a row for each true class."""

    metrics: Metrics
    confusion: list[list[int]]
    leakage: Leakage

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        class_lists: dict[str, Sized] = {
            "confusion": self.confusion,
            "class_names": self.scene.class_names,
        }
        class_lists |= {f"counts.{key}": value for key, value in self.counts}
        class_lists |= {f"confusion.{index}": row for index, row in enumerate(self.confusion)}
        class_lists["metrics.per_class"] = self.metrics.per_class
        for key, values in class_lists.items():
            if len(values) != len(self.scene.class_ids):
                raise ValueError(f"{key} must have one item for each of scene.class_ids")
        percentages = {f"leakage.{key}": value for key, value in self.leakage}
        for key, value in (percentages | {"fit.validation_oa": self.fit.validation_oa}).items():
            if value is not None and not 0 <= value <= 100 + 1e-6:
                raise ValueError(f"{key} is {value}, which is not a percentage")
        confusion = np.array(self.confusion)
        if confusion.sum(axis=1).tolist() != self.counts.test or confusion.min(initial=0) < 0:
            raise ValueError("confusion does not add up to counts.test")
        for key, expected in compute_metrics(confusion) if confusion.any() else ():
            if key in ("f1", "miou"):
                setattr(self.metrics, key, expected)
            pair = np.array([getattr(self.metrics, key), expected], float)
            if not np.allclose(pair[0], pair[1], atol=1e-6, equal_nan=True):
                raise ValueError(f"metrics.{key} is not what the confusion matrix gives")
        return self


class ProfileRecord(BaseRecord):
    """A method's cost.

    Attributes:
        params: None for a control.
        macs: Multiply-adds for one classified pixel, `scan_macs` included; None for a control.
        uncounted: Operators that `macs` leaves out because no rule covers them.
        train_ms_per_sample: A sample is a patch, or a pixel of a whole-scene pass.
        seconds: A whole run's training steps and test, projected from the timed batches.
    """

    params: int | None
    macs: int | None
    scan_macs: int | None
    uncounted: list[str]
    train_ms_per_sample: float
    predict_ms_per_sample: float
    seconds: Seconds


def read_record[Kind: BaseRecord](kind: type[Kind], path: Path) -> Kind:
    """Read `path` as a record or a profile, as `kind` says, of this or any earlier format."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DamagedFileError(path, f"cannot be read as a record ({error})") from None
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{path}: format {version} is newer than this hsibench reads. Upgrade it.")
    try:
        return validate_config(kind, data, "not a valid record")
    except UserError as error:
        raise DamagedFileError(path, str(error).rstrip(".")) from None


def read_fit_record(path: Path) -> FitRecord:
    """Read the run.json at `path`: a `RunRecord`, unless it is that of a final fit."""
    record = read_record(FitRecord, path)
    return record if record.spec.split.kind == "all" else read_record(RunRecord, path)


class Arrays:
    """A dataclass of arrays that is stored as an .npz file."""

    def write(self, path: Path) -> None:
        with write_atomically(path) as partial_path:
            np.savez_compressed(partial_path, **vars(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                return cls(**arrays)
        except Exception as error:  # each layer of a damaged archive has an error of its own
            raise DamagedFileError(path, f"cannot be read ({str(error)[:100]})") from None


@dataclass(frozen=True)
class PixelMaps(Arrays):
    """pixels.npz: maps of (rows, cols). Labels and predictions are the scene's own class ids.

    Attributes:
        split: 0 unused, 1 train, 2 validation, 3 test.
        prediction: Set on the test pixels, and `no_class_value` elsewhere.
        labels: The ground truth; `no_class_value` is unlabelled.
    """

    split: NDArray[np.uint8]
    prediction: NDArray[np.integer]
    labels: NDArray[np.integer]

    @property
    def no_class_value(self) -> int:
        """0, or -1 if 0 is a class. Training pixels have it in `prediction`."""
        return min(0, int(self.prediction.min()))


@dataclass(frozen=True)
class Analysis(Arrays):
    """What a later job reads off a run's weights.

    Attributes:
        prediction: (rows, cols) class ids, with `PixelMaps.no_class_value` at no-data pixels.
        vote: The same after adding each window's logits to every pixel that it covers; equal to
            `prediction` for methods that read no patches.
        false_colour: (rows, cols, 3).
        embedding: (n, 2), t-SNE of the features of some test pixels; empty without features.
        embedded_labels: (n,) their true class ids.
        maps: (m, rows, cols), the model's `inspection_maps`; m is 0 if it has none.
        map_names: (m,).
        run_id: A scalar; empty in format 1.
    """

    prediction: NDArray[np.integer]
    vote: NDArray[np.integer]
    false_colour: NDArray[np.uint8]
    embedding: NDArray[np.float32]
    embedded_labels: NDArray[np.integer]
    maps: NDArray[np.float32]
    map_names: NDArray[np.str_]
    run_id: NDArray[np.str_] = field(default_factory=lambda: np.array(""))
