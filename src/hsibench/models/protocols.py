"""The interface of a method, and the optional hooks of a network. Imports no torch."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from hsibench.data.transforms import ScaledCube

if TYPE_CHECKING:
    from torch import Tensor, nn

# Chunks of a result: flat pixel indices, and a row of values for each.
Outputs = Iterator[tuple[NDArray[np.intp], NDArray[np.float32]]]
Weights = dict[str, NDArray[Any]]
# (rows, cols): the class counted from 1, or 0 for a pixel that is left out.
LabelMap = NDArray[np.integer]
# Returns the seconds that one call of its argument takes.
Timer = Callable[[Callable[[], object]], float]


@dataclass(frozen=True)
class TrainingData:
    """All that a method receives for training. It holds no test label."""

    image: ScaledCube
    train_labels: LabelMap
    validation_labels: LabelMap


class TrainingHistory(BaseModel):
    """The course of training. It is empty for a method that has no epochs.

    Attributes:
        epoch: The epoch whose weights were tested, counted from 1.
        validation_oa: The overall accuracy of those weights on the validation pixels.
        losses: The mean training loss of each epoch.
        validation_oas: The validation accuracy of each epoch; None where it was not validated.
    """

    epoch: int | None = None
    validation_oa: float | None = None
    losses: list[float] = []
    validation_oas: list[float | None] = []


@dataclass(frozen=True)
class TrainingCost:
    """Training time and network size. `ProfileRecord` describes the last four fields."""

    seconds: float
    seconds_per_sample: float
    params: int | None = None
    macs: int | None = None
    scan_macs: int | None = None
    uncounted: tuple[str, ...] = ()


@dataclass(frozen=True)
class DeviceInfo:
    """Where and how an estimator computes. `gpu_name` is None on a CPU."""

    device: str = "cpu"
    gpu_name: str | None = None
    threads: int = 1
    precision: str = "fp32"
    scan_backend: str | None = None


class Estimator(Protocol):
    """A method, as a run uses it.

    `TorchEstimator` implements it for every network. Any other method (`input: control`) inherits
    from it and defines the four abstract methods.
    """

    @abstractmethod
    def fit(self, data: TrainingData) -> TrainingHistory:
        """Train on `data`."""

    @abstractmethod
    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """A score for each class, for the pixels of `image` that `pixel_mask` selects."""

    @abstractmethod
    def state_dict(self) -> Weights:
        """All that `fit` learned."""

    @abstractmethod
    def load_state_dict(self, weights: Weights) -> None:
        """Restore `weights`, a result of `state_dict`."""

    def extract_features(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """The learned features of the pixels of `image` that `pixel_mask` selects, if any."""
        return iter(())

    def compute_inspection_maps(self, image: ScaledCube) -> dict[str, NDArray[np.float32]]:
        """The method's internal (rows, cols) maps of `image` by name, if any."""
        return {}

    def measure_cost(self, data: TrainingData, timer: Timer) -> TrainingCost:
        """Measure with `timer` what `fit(data)` costs. Afterwards the estimator can predict."""
        seconds = timer(lambda: self.fit(data))
        return TrainingCost(seconds, seconds / int(np.count_nonzero(data.train_labels)))

    def get_device_info(self) -> DeviceInfo:
        """Where and how it computes."""
        return DeviceInfo()


def concatenate_outputs(outputs: Outputs) -> NDArray[np.float32]:
    """The rows of all chunks of `outputs`, in the row-major order of their pixels."""
    chunks = list(outputs)
    if not chunks:
        return np.empty((0, 0), np.float32)
    indices, values = map(np.concatenate, zip(*chunks, strict=True))
    return values[indices.argsort(kind="stable")]


# The optional hooks of a network. docs/add-a-model.md describes them for users. A whole-scene
# network's `forward`, `features` and `inspection_maps` may also take `origin`, the tile's
# (row, col) in the scene.


@runtime_checkable
class HasFeatures(Protocol):
    """`features(x)` returns the representation that t-SNE shows."""

    def features(self, x: Tensor) -> Tensor: ...


@runtime_checkable
class HasObjectives(Protocol):
    """`objectives(x, labels)` replaces the loss: it returns one, or yields several.

    The optimizer steps after each. A loss may be paired with the parameters that it trains.
    """

    def objectives(
        self, x: Tensor, labels: Tensor
    ) -> Tensor | Iterator[Tensor | tuple[Tensor, Iterable[nn.Parameter] | None]]: ...


@runtime_checkable
class HasSharedStem(Protocol):
    """`after_stem(shared_stem(x))` equals `forward(x)`, and `shared_stem` uses no padding."""

    def shared_stem(self, x: Tensor) -> Tensor: ...

    def after_stem(self, windows: Tensor) -> Tensor: ...


@runtime_checkable
class HasInspectionMaps(Protocol):
    """`inspection_maps(x)` returns a whole-scene network's internal (rows, cols) maps by name."""

    def inspection_maps(self, x: Tensor) -> dict[str, Tensor]: ...


@runtime_checkable
class HasTrainingOnlyModules(Protocol):
    """`training_only` names the child modules that the parameter count leaves out."""

    training_only: tuple[str, ...]
