import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from stream_tsc.evaluation.classification_metrics import (
    compute_calibration_error,
    compute_classification_metrics,
)


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y_true, probabilities = rng.integers(0, 4, 500), rng.dirichlet(np.ones(3), 500)
    y_pred = probabilities.argmax(axis=1)
    metrics = compute_classification_metrics(y_true, probabilities, "abcde")
    assert metrics.macro_f1 == pytest.approx(f1_score(y_true, y_pred, average="macro"))
    for metric, reference_metric in ("precision", precision_score), ("recall", recall_score):
        actual = [getattr(metrics.classes[name], metric) for name in "abc"]
        assert actual == pytest.approx(
            reference_metric(y_true, y_pred, labels=[0, 1, 2], average=None)
        )


def test_calibration_errors_of_opposite_sign_do_not_cancel():
    confidence, correct = np.array([1.0, 1.0, 0.5, 0.5]), np.array([True, False, True, True])
    assert compute_calibration_error(confidence, correct) == pytest.approx(0.5)
