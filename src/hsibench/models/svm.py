"""The `svm` control: an RBF support vector classifier on single spectra, with no context."""

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from hsibench.data.transforms import ScaledCube
from hsibench.errors import UserError
from hsibench.models.protocols import Estimator, Outputs, TrainingData, TrainingHistory, Weights


class Svm(Estimator):
    """Its weights are its training spectra: fitting again is exact, and needs no pickle."""

    def __init__(self, classes: int, *, c: float) -> None:
        self.one_hot = np.eye(classes, dtype=np.float32)
        self.classifier = SVC(C=c, gamma="scale")

    def fit(self, data: TrainingData) -> TrainingHistory:
        train_mask = data.train_labels > 0
        spectra = data.image.read_spectra(0, data.image.rows, train_mask)
        self.load_state_dict({"spectra": spectra, "classes": data.train_labels[train_mask] - 1})
        return TrainingHistory()

    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        for start, stop in image.iter_strips(pixel_mask):
            classes = self.classifier.predict(image.read_spectra(start, stop, pixel_mask))
            yield start * image.cols + np.flatnonzero(pixel_mask[start:stop]), self.one_hot[classes]

    def predict_probabilities(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """Platt scaling, cross-validated on the training pixels."""
        from sklearn.calibration import CalibratedClassifierCV

        spectra, classes = self.samples["spectra"], self.samples["classes"]
        fold_count = min(5, int(np.unique(classes, return_counts=True)[1].min()))
        if fold_count < 2:
            raise UserError("svm needs two training pixels of each class for --confidence.")
        calibrated = CalibratedClassifierCV(self.classifier, cv=fold_count, ensemble=False)
        calibrated.fit(spectra, classes)
        for start, stop in image.iter_strips(pixel_mask):
            probabilities = calibrated.predict_proba(image.read_spectra(start, stop, pixel_mask))
            indices = start * image.cols + np.flatnonzero(pixel_mask[start:stop])
            yield indices, probabilities @ self.one_hot[calibrated.classes_]

    def state_dict(self) -> Weights:
        return self.samples

    def load_state_dict(self, weights: Weights) -> None:
        self.samples = weights
        self.classifier.fit(weights["spectra"], weights["classes"])
