"""Accuracy, F1 and calibration metrics. Field names are the keys of `evaluate --json`."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Int64Array

CALIBRATION_BINS = 15


class ClassMetrics(msgspec.Struct, frozen=True):
    """Metrics of one class. A ratio is None if its denominator is zero."""

    windows: int
    precision: float | None
    recall: float | None
    f1: float | None


class ClassificationMetrics(msgspec.Struct, frozen=True):
    """Overall and per-class metrics of a set of windows."""

    windows: int
    accuracy: float
    macro_f1: float  # over the classes that are true or predicted at least once
    calibration_error: float
    classes: dict[str, ClassMetrics]


def compute_classification_metrics(
    y_true: Int64Array, probabilities: NDArray[np.floating], classes: Sequence[str]
) -> ClassificationMetrics:
    """Compare `probabilities` with the class indices `y_true`.

    `classes` may have more entries than `probabilities` has columns; those are never predicted.
    """
    y_pred = probabilities.argmax(axis=1)
    correct = y_pred == y_true
    support, predicted, true_positives = (
        np.bincount(labels, minlength=len(classes)).tolist()
        for labels in (y_true, y_pred, y_true[correct])
    )
    per_class = {
        name: ClassMetrics(
            windows=support[index],
            precision=_divide_or_none(true_positives[index], predicted[index]),
            recall=_divide_or_none(true_positives[index], support[index]),
            f1=_divide_or_none(2 * true_positives[index], support[index] + predicted[index]),
        )
        for index, name in enumerate(classes)
    }
    return ClassificationMetrics(
        windows=len(y_true),
        accuracy=float(correct.mean()),
        macro_f1=float(
            np.mean([metrics.f1 for metrics in per_class.values() if metrics.f1 is not None])
        ),
        calibration_error=compute_calibration_error(probabilities.max(axis=1), correct),
        classes=per_class,
    )


def compute_calibration_error(confidence: NDArray[np.floating], correct: BoolArray) -> float:
    """Return the expected calibration error (ECE; Naeini et al., 2015), with equal-width bins."""
    gaps = np.bincount(assign_calibration_bins(confidence), weights=confidence - correct)
    return float(np.abs(gaps).sum() / len(correct))


def assign_calibration_bins(confidence: NDArray[np.floating]) -> Int64Array:
    return np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
