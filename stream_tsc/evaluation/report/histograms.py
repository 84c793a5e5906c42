"""Counts for the confusion matrix and the calibration curve."""

from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from stream_tsc.core.batches import Int64Array
from stream_tsc.evaluation.classification_metrics import assign_calibration_bins
from stream_tsc.evaluation.evaluator import RecordingPredictions
from stream_tsc.recordings.labeled_windows import group_indices

MAX_DISPLAYED_CLASSES = 50
MAX_TOP_ERRORS = 5


class ConfusionMatrix(NamedTuple):
    shown: list[int]  # class index of each row
    counts: list[list[int]]  # [true][predicted]; remaining classes share the last index
    top_errors: list[tuple[int, int, int]]  # most frequent (true, predicted, window count)


class CalibrationBin(NamedTuple):
    windows: int
    confidence: float
    accuracy: float
    low: float  # bounds of the 95% confidence interval of accuracy
    high: float


def compute_confusion(predictions: RecordingPredictions) -> ConfusionMatrix:
    """Compute the confusion matrix of the MAX_DISPLAYED_CLASSES classes with the most errors."""
    count = len(predictions.classes)
    y_true, y_pred, misclassified = predictions.y_true, predictions.y_pred, ~predictions.is_correct
    errors = np.bincount(np.r_[y_true[misclassified], y_pred[misclassified]], minlength=count)
    shown = np.sort(
        np.lexsort((-np.bincount(y_true, minlength=count), -errors))[:MAX_DISPLAYED_CLASSES]
    )
    matrix_index = np.full(count, len(shown))
    matrix_index[shown] = range(len(shown))
    counts = confusion_matrix(
        matrix_index[y_true], matrix_index[y_pred], labels=range(matrix_index.max() + 1)
    )
    top_errors = [
        (int(y_true[group[0]]), int(y_pred[group[0]]), len(group))
        for group in group_misclassifications(predictions)[:MAX_TOP_ERRORS]
    ]
    return ConfusionMatrix(shown.tolist(), counts.tolist(), top_errors)


def group_misclassifications(predictions: RecordingPredictions) -> list[Int64Array]:
    """Group misclassified windows by true and predicted class, largest group first."""
    misclassified = np.flatnonzero(~predictions.is_correct)
    pairs = (predictions.y_true * len(predictions.classes) + predictions.y_pred)[misclassified]
    return sorted(
        (misclassified[group] for group in group_indices(pairs) if len(group)),
        key=len,
        reverse=True,
    )


def compute_calibration_curve(predictions: RecordingPredictions) -> list[CalibrationBin]:
    """Compute the accuracy and its Wilson score interval in each non-empty confidence bin."""
    bins = []
    for members in group_indices(assign_calibration_bins(predictions.confidence)):
        count, correct_count = len(members), int(predictions.is_correct[members].sum())
        interval = binomtest(correct_count, count).proportion_ci(method="wilson")
        bins.append(
            CalibrationBin(
                count,
                float(predictions.confidence[members].mean()),
                correct_count / count,
                *interval,
            )
        )
    return bins
