"""The `random_forest` control: a random forest on single spectra, with no context.

L. Breiman, "Random Forests", Machine Learning 45(1), 2001, as scikit-learn implements it.
"""

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

from hsibench.data.transforms import ScaledCube
from hsibench.models.protocols import Estimator, Outputs, TrainingData, TrainingHistory, Weights

MIN_PROBABILITY = 1e-12  # keeps the logit of a class without votes finite


class RandomForest(Estimator):
    """Its weights are its training spectra: fitting again with `seed` needs no pickle."""

    def __init__(self, classes: int, seed: int, *, trees: int) -> None:
        self.class_count = classes
        self.classifier = RandomForestClassifier(trees, random_state=seed)

    def fit(self, data: TrainingData) -> TrainingHistory:
        train_mask = data.train_labels > 0
        spectra = data.image.read_spectra(0, data.image.rows, train_mask)
        self.load_state_dict({"spectra": spectra, "classes": data.train_labels[train_mask] - 1})
        return TrainingHistory()

    def predict_logits(self, image: ScaledCube, pixel_mask: NDArray[np.bool_]) -> Outputs:
        """The logarithm of each class's share of the votes, so that softmax returns the shares."""
        for start, stop in image.iter_strips(pixel_mask):
            spectra = image.read_spectra(start, stop, pixel_mask)
            # The classifier has no column for a class without training pixels.
            shares = np.zeros((len(spectra), self.class_count), np.float32)
            shares[:, self.classifier.classes_] = self.classifier.predict_proba(spectra)
            logits = np.log(shares.clip(MIN_PROBABILITY))
            yield start * image.cols + np.flatnonzero(pixel_mask[start:stop]), logits

    def state_dict(self) -> Weights:
        return self.samples

    def load_state_dict(self, weights: Weights) -> None:
        self.samples = weights
        self.classifier.fit(weights["spectra"], weights["classes"])
