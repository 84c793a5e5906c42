"""Evaluation of a model on a labeled recording."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.errors import InputError
from stream_tsc.evaluation.classification_metrics import (
    ClassificationMetrics,
    compute_classification_metrics,
)
from stream_tsc.evaluation.event_metrics import EventMetrics, compute_event_metrics
from stream_tsc.models.model import Model
from stream_tsc.recordings.labeled_windows import cut_recording, label_cut_windows, require_labels
from stream_tsc.recordings.recording import Recording
from stream_tsc.streaming.windower import RecordingWindows


class Evaluation(ClassificationMetrics, frozen=True):
    """Classification and event metrics. Field names are the keys of `evaluate --json`."""

    single_label_windows: int
    single_label_accuracy: float | None
    unknown_labels: list[str]  # their windows count as errors
    devices_without_windows: int  # too short or unlabeled, and excluded from all metrics
    operator: EventMetrics | UnsetType  # unset for archive cases, which have no class changes


@dataclass(frozen=True)
class RecordingPredictions:
    """Class probabilities and true labels of the windows that a stream would classify."""

    model: Model
    recording: Recording
    cut: RecordingWindows
    probabilities: Float32Array
    classes: list[str]  # the model's classes, then labels unknown to the model
    labeled: Int64Array  # indices of the windows in cut that have a label
    y_true: Int64Array  # index into classes, for each labeled window
    single_label: BoolArray

    @cached_property
    def y_pred(self) -> Int64Array:
        return self.probabilities.argmax(axis=1)[self.labeled]

    @cached_property
    def confidence(self) -> Float32Array:
        return self.probabilities.max(axis=1)[self.labeled]

    @cached_property
    def is_correct(self) -> BoolArray:
        return self.y_pred == self.y_true


def evaluate_model(
    model: Model, recording: Recording, rules: MonitoringRules | None = None
) -> Evaluation:
    """Predict and evaluate the windows of `recording`, which must have the model's channels."""
    return evaluate_predictions(predict_recording(model, recording), rules or MonitoringRules())


def extract_model_windows(
    model: Model, recording: Recording, hop: int
) -> tuple[Recording, RecordingWindows]:
    return cut_recording(recording, model.window, hop, None if recording.has_cases else model.rate)


def predict_recording(model: Model, recording: Recording) -> RecordingPredictions:
    """Classify the windows of `recording` and align them with their majority labels."""
    require_labels(recording)
    recording, cut = extract_model_windows(model, recording, model.hop)
    probabilities = model.compute_probabilities(cut.windows)
    # Drop the windows that overflow the model, as a stream does.
    is_finite = ~np.isnan(probabilities[:, 0])
    if not is_finite.any():
        raise InputError("every window overflows the model: the sample values are too large")
    cut = cut._replace(
        windows=cut.windows[is_finite], device=cut.device[is_finite], time=cut.time[is_finite]
    )
    data = label_cut_windows(recording, cut).drop_empty_classes()
    classes = list(dict.fromkeys([*model.classes, *data.classes]))
    y_true = np.array([classes.index(name) for name in data.classes])[data.label]
    labeled = np.searchsorted(cut.windows.start, data.windows.start)
    return RecordingPredictions(
        model, recording, cut, probabilities[is_finite], classes, labeled, y_true, data.single_label
    )


def evaluate_predictions(predictions: RecordingPredictions, rules: MonitoringRules) -> Evaluation:
    """Compute classification metrics, and event metrics under the debounce settings in `rules`."""
    model, recording, cut = predictions.model, predictions.recording, predictions.cut
    probabilities = predictions.probabilities
    correct = predictions.is_correct[predictions.single_label]
    device_count = len(np.unique(cut.device[predictions.labeled]))
    return Evaluation(
        **asdict(
            compute_classification_metrics(
                predictions.y_true, probabilities[predictions.labeled], predictions.classes
            )
        ),
        single_label_windows=len(correct),
        single_label_accuracy=float(correct.mean()) if len(correct) else None,
        unknown_labels=predictions.classes[len(model.classes) :],
        devices_without_windows=len(recording.samples.names) - device_count,
        operator=UNSET
        if recording.has_cases
        else compute_event_metrics(model, recording, cut, probabilities, rules),
    )
