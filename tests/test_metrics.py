import numpy as np
import pytest
from sklearn import metrics

from hsibench.metrics import compute_confusion_matrix, compute_metrics, measure_leakage
from hsibench.runs.analysis import compute_window_vote


@pytest.mark.parametrize("seed", range(3))
def test_compute_metrics_random_predictions_matches_scikit_learn(seed):
    rng, ids = np.random.default_rng(seed), [1, 4, 5, 200]
    truth = rng.choice(ids, 500, p=[0.6, 0.3, 0.08, 0.02]).astype(np.uint8)
    prediction = np.where(rng.random(500) < 0.7, truth, rng.choice(ids, 500)).astype(np.uint8)
    confusion = compute_confusion_matrix(truth, prediction, ids)
    scores = compute_metrics(confusion)
    assert (confusion == metrics.confusion_matrix(truth, prediction)).all()
    assert scores.oa == pytest.approx(100 * metrics.accuracy_score(truth, prediction))
    assert scores.aa == pytest.approx(100 * metrics.balanced_accuracy_score(truth, prediction))
    assert scores.kappa == pytest.approx(100 * metrics.cohen_kappa_score(truth, prediction))
    assert scores.f1 == pytest.approx(100 * metrics.f1_score(truth, prediction, average="macro"))
    miou = metrics.jaccard_score(truth, prediction, average="macro")
    assert scores.miou == pytest.approx(100 * miou)
    assert scores.per_class == pytest.approx(
        100 * metrics.recall_score(truth, prediction, average=None)
    )


def test_compute_metrics_untested_class_is_left_out_of_macro_averages():
    scores = compute_metrics(np.array([[3, 1, 0], [0, 0, 0], [0, 1, 1]]))
    assert scores.per_class == [75, None, 50]
    assert scores.aa == 62.5
    assert (scores.f1, scores.miou) == pytest.approx((100 * (6 / 7 + 2 / 3) / 2, 62.5))


def test_measure_leakage_single_row_matches_worked_example():
    labels = np.array([[1, 1, 1, 2, 2, 2, 2, 2, 2, 2]])
    split = np.array([[1, 3, 3, 3, 3, 3, 3, 3, 3, 1]], np.uint8)
    leakage = measure_leakage(labels, split, patch=3)
    assert leakage.location_oa == 75  # columns 3 and 4 are nearer to the first pixel
    assert leakage.overlap == 50  # columns 1, 2, 7 and 8 are less than 3 from a training pixel


@pytest.mark.parametrize("patch", [1, 3, 4])
def test_window_vote_adds_each_window_to_the_pixels_that_it_covers(patch):
    logits = np.random.default_rng(0).normal(size=(7, 6, 4)).astype(np.float32)
    summed = np.zeros_like(logits)
    for row, col in np.ndindex(7, 6):
        rows, cols = (slice(max(at - patch // 2, 0), at - patch // 2 + patch) for at in (row, col))
        summed[rows, cols] += logits[row, col]
    assert (compute_window_vote(logits, patch) == summed.argmax(-1)).all()
