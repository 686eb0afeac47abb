"""The `location` control: the label of the nearest training pixel. It reads no spectrum."""

import numpy as np
from numpy.typing import NDArray

from hsibench.data.transforms import ScaledCube
from hsibench.errors import UserError
from hsibench.metrics import find_nearest_label
from hsibench.models.protocols import Estimator, Outputs, TrainingData, TrainingHistory, Weights


class Location(Estimator):
    """Its accuracy measures the spatial leakage between training and test pixels."""

    def __init__(self, classes: int) -> None:
        self.one_hot = np.eye(classes, dtype=np.float32)

    def fit(self, data: TrainingData) -> TrainingHistory:
        self.classes = find_nearest_label(data.train_labels) - 1
        return TrainingHistory()

    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        if pixel_mask.shape != self.classes.shape:
            raise UserError(
                f"location knows only the {self.classes.shape} pixels of its own scene, not "
                f"{pixel_mask.shape}. Predict with a method that reads spectra."
            )
        yield np.flatnonzero(pixel_mask), self.one_hot[self.classes[pixel_mask]]

    def state_dict(self) -> Weights:
        return {"classes": self.classes}

    def load_state_dict(self, weights: Weights) -> None:
        self.classes = weights["classes"]
