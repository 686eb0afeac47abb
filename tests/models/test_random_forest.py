import numpy as np
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

from hsibench.data.transforms import ScaledCube, fit_scaler
from hsibench.models.protocols import TrainingData, concatenate_outputs
from hsibench.models.random_forest import RandomForest

CUBE = np.random.default_rng(0).normal(size=(6, 8, 5)).astype(np.float32)
ALL_PIXELS = np.ones((6, 8), bool)
IMAGE = ScaledCube.from_array(CUBE, fit_scaler(CUBE, ALL_PIXELS, "none", None))
LABELS = np.resize([1, 0, 3, 4, 0], (6, 8))  # class 2 has no training pixel


def fit_forest(seed):
    forest = RandomForest(4, seed, trees=7)
    forest.fit(TrainingData(IMAGE, LABELS, np.zeros_like(LABELS)))
    return forest


def predict_logits(forest):
    return concatenate_outputs(forest.predict_logits(IMAGE, ALL_PIXELS))


def test_softmax_of_logits_with_an_untrained_class_gives_scikit_learn_probabilities():
    classifier = RandomForestClassifier(7, random_state=3).fit(CUBE[LABELS > 0], LABELS[LABELS > 0])
    expected = np.insert(classifier.predict_proba(CUBE.reshape(-1, 5)), 1, 0, axis=1)
    logits = predict_logits(fit_forest(3))
    assert np.isfinite(logits).all()
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-6)


def test_loaded_weights_give_the_same_logits_and_another_seed_does_not():
    trained, loaded = fit_forest(3), RandomForest(4, 3, trees=7)
    loaded.load_state_dict(trained.state_dict())
    np.testing.assert_array_equal(predict_logits(loaded), predict_logits(trained))
    assert not np.array_equal(predict_logits(fit_forest(4)), predict_logits(trained))
