"""Drift detection and live accuracy over all devices of one worker or one `classify` run.

Evidence is measured in non-overlapping windows, so a short hop does not inflate it. Predictions
are aggregated into summaries of at least 32 windows and 2 windows per device, so a large fleet is
observed for as long as a small one and river is called rarely. This module reads no clock and
persists no state.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array, Predictions
from stream_tsc.core.events import FLEET_KINDS, LabelInterval
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.model import Model
from stream_tsc.monitoring.fleet import detectors
from stream_tsc.monitoring.fleet.alarm_transitions import DriftStatus, FleetAlarmKey
from stream_tsc.monitoring.fleet.label_join import LabelJoin, LabelMatches
from stream_tsc.monitoring.fleet.mean_shift import MIN_SUMMARIES, SummaryAccumulator
from stream_tsc.monitoring.fleet.rolling_accuracy import RollingAccuracy

OTHER_CLASS = "(other)"  # replaces every label that is not a class of the model

MIN_SUMMARY_WINDOWS, MAX_SUMMARY_WINDOWS, WINDOWS_PER_DEVICE = 32, 20_000, 2


class FleetMonitor:
    """Best-effort fleet statistics. The counters are monotonic and can be summed across workers.

    Parameters
    ----------
    model, hop
        The model that makes the predictions, and its hop if overridden.
    rules
        Alarm kinds in `rules.mute` are reported as not drifting.
    keep_predictions
        Number of predictions buffered for the label join, at 32 bytes each. 0 ignores labels.
    detect_drift
        If False, only the label counters are updated, which avoids the slow import of river.
    """

    def __init__(
        self,
        model: Model,
        hop: int | None,
        rules: MonitoringRules,
        keep_predictions: int = 0,
        detect_drift: bool = True,
    ) -> None:
        self.labeled_counts: Counter[str] = Counter()  # predictions by true class, or OTHER_CLASS
        self.correct_counts: Counter[str] = Counter()
        self.block_count = 0
        self.score_sums = np.zeros(len(model.channels))  # in channel order
        self._rules, self._detect_drift = rules, detect_drift
        self._join = LabelJoin(model, keep_predictions) if keep_predictions else None
        self._time_us, self._previous_device_count = 0, 1
        self._reset_detectors(model)
        self.set_model(model, hop)

    def warm_up(self) -> None:
        """Compile the numba kernels on a temporary monitor, leaving this one unchanged."""
        model = self._model
        monitor = FleetMonitor(model, None, self._rules, 2 if self._join else 0)
        device, zero = np.array([""], object), np.zeros(1, np.int64)
        probabilities = np.ones((1, len(model.classes)), np.float32)
        predictions = Predictions(
            device, zero.view("M8[us]"), probabilities, model.classes, zero, zero, zero > 0
        )
        monitor.add_predictions(predictions, np.zeros((1, len(model.channels)), np.float32))
        monitor.add_labels([LabelInterval("", 0, 0, "")])

    def set_model(self, model: Model, hop: int | None) -> None:
        """Switch to `model`, with the same channels, window and rate, and reset the detectors."""
        if model is not self._model:
            self._reset_detectors(model)
        self._windows_per_prediction = min(1.0, (hop or model.hop) / model.window)

    def add_predictions(self, predictions: Predictions, block_scores: Float32Array) -> None:
        """Add one batch of pipeline outputs. `block_scores` has shape (blocks, channels)."""
        if len(predictions):
            self._summarize_predictions(predictions)
        if len(block_scores) and self._detect_drift:
            self._summarize_block_scores(block_scores)

    def add_labels(self, labels: Sequence[LabelInterval], retry_pending: bool = False) -> None:
        """Join `labels` with the buffered predictions.

        With `retry_pending`, also retry the labels that arrived before their predictions.
        """
        if self._join and labels:
            self._count_matches(self._join.add_labels(labels))
        if self._join and retry_pending:
            self._count_matches(self._join.retry_pending_labels())

    def get_drift_statuses(self) -> dict[FleetAlarmKey, DriftStatus]:
        """Return the latest status of each alarm key that is disabled or has enough data."""
        return self._statuses | {
            key: DriftStatus(False, self._time_us, reason) for key, reason in self._disabled.items()
        }

    @property
    def unmatched_label_count(self) -> int:
        """The number of labels that matched no prediction and are no longer pending."""
        return self._join.unmatched_count if self._join else 0

    @property
    def accuracy(self) -> float | None:
        return self._rolling.accuracy if self._rolling else None

    @property
    def recall(self) -> dict[str, float]:
        return self._rolling.recall if self._rolling else {}

    @property
    def _device_count(self) -> int:
        return max(self._previous_device_count, len(self._summary_devices))

    @property
    def _predictions_per_summary(self) -> int:
        return int(_get_summary_windows(len(self._summary_devices)) / self._windows_per_prediction)

    def _reset_detectors(self, model: Model) -> None:
        self._model, self._classes = model, model.classes
        self._class_indices = {name: index for index, name in enumerate(self._classes)}
        self._expected_confidence = _get_class_baselines(model, model.metadata.held_out_confidence)
        self._expected_accuracy = _get_class_baselines(model, model.metadata.held_out_accuracy)
        self._rolling: RollingAccuracy | None = None
        if self._detect_drift:
            self._confidence_detector = detectors.MetricDropDetector(
                "confidence", detectors.CONFIDENCE_MARGIN
            )
            self._error_detector = detectors.MetricDropDetector(
                "accuracy", detectors.ACCURACY_MARGIN, detectors.MIN_ACCURACY
            )
            self._mix_detector = detectors.ClassMixDetector(self._classes)
            self._channel_detectors = {
                name: detectors.ChannelDriftDetector() for name in model.channels
            }
            self._rolling = RollingAccuracy() if self._join else None
        self._label_summaries = SummaryAccumulator(2)
        self._score_summaries = SummaryAccumulator(len(model.channels))
        self._summaries_without_blocks = 0
        self._start_summary()

        self._statuses: dict[FleetAlarmKey, DriftStatus] = {}
        self._disabled: dict[FleetAlarmKey, dict[str, Any]] = {}
        if self._join:
            self._join.clear_predictions()
        else:
            self._disabled["error_rate", None] = {"reason": "no labels are read"}
        for kind in set(self._rules.mute).intersection(FLEET_KINDS):
            for channel in model.channels if kind == "channel_drift" else [None]:
                self._disabled[kind, channel] = {"reason": "muted"}

    def _summarize_predictions(self, predictions: Predictions) -> None:
        devices, times = predictions.device.tolist(), predictions.time.view(np.int64)
        probabilities = np.ascontiguousarray(predictions.probabilities)
        classes = np.empty(len(devices), np.int64)
        start = 0
        while start < len(devices):
            remaining_count = self._predictions_per_summary - self._prediction_count
            rows = slice(start, min(start + max(remaining_count, 1), len(devices)))
            count, total = _count_classes(probabilities[rows], classes[rows], self._class_counts)
            self._prediction_count += count
            self._confidence_sum += total
            self._summary_devices.update(devices[rows])
            start, self._time_us = rows.stop, int(times[rows.stop - 1])
            if self._prediction_count >= self._predictions_per_summary:
                if self._detect_drift:
                    self._finish_summary()
                self._start_summary()
        if self._join and (matches := self._join.add_predictions(devices, times, classes)):
            self._count_matches(matches)

    def _start_summary(self) -> None:
        self._prediction_count, self._confidence_sum = 0, 0.0
        self._class_counts = np.zeros(len(self._classes), np.int64)
        self._summary_devices: set[str] = set()

    def _finish_summary(self) -> None:
        fractions = self._class_counts / self._prediction_count
        self._previous_device_count = device_count = len(self._summary_devices)
        baselines = self._expected_confidence
        expected = None if baselines is None else float(fractions @ baselines[:-1])
        confidence = self._confidence_sum / self._prediction_count
        self._set_status("confidence", None, self._confidence_detector.update(confidence, expected))
        self._set_status("class_mix", None, self._mix_detector.update(fractions, device_count))
        self._summaries_without_blocks += 1
        if self._summaries_without_blocks == MIN_SUMMARIES:
            for channel in self._channel_detectors:
                self._set_status("channel_drift", channel, (False, {"reason": "nothing is scored"}))

    def _summarize_block_scores(self, scores: Float32Array) -> None:
        if not np.isfinite(sums := np.ones(len(scores)) @ scores).all():
            scores = scores[np.isfinite(scores).all(axis=1)]
            sums = scores.sum(axis=0, dtype=np.float64)
        self.block_count += len(scores)
        self.score_sums += sums
        self._summaries_without_blocks = 0
        window_count = _get_summary_windows(self._device_count)
        for summary in self._score_summaries.add_rows(scores, np.ones(len(scores)), window_count):
            for (channel, detector), score in zip(
                self._channel_detectors.items(), summary, strict=True
            ):
                self._set_status("channel_drift", channel, detector.update(float(score)))

    def _count_matches(self, matches: LabelMatches) -> None:
        labels, label_index, y_pred = matches
        if not labels:
            return
        names = [*self._classes, OTHER_CLASS]
        classes = np.array([self._class_indices.get(name, len(self._classes)) for name in labels])
        cells, counts = np.unique(classes[label_index] * len(names) + y_pred, return_counts=True)
        outcomes = [
            (names[cell // len(names)], names[cell % len(names)], count)
            for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)
        ]
        for true_name, predicted_name, count in outcomes:
            self.labeled_counts[true_name] += count
            self.correct_counts[true_name] += count * (true_name == predicted_name)
        if self._rolling:
            self._rolling.add_outcomes(outcomes)
            correct_counts = np.bincount(label_index, classes[label_index] == y_pred)
            self._update_error_rate(classes, np.bincount(label_index), correct_counts)

    def _update_error_rate(
        self, classes: Int64Array, match_counts: Int64Array, correct_counts: np.ndarray
    ) -> None:
        """Update the accuracy detector. Each array has one element per label interval."""
        baselines = self._expected_accuracy
        label_baselines = np.zeros(len(classes)) if baselines is None else baselines[classes]
        # Errors are autocorrelated, so cap the weight of one long label relative to the fleet.
        cap = WINDOWS_PER_DEVICE * max(1, MIN_SUMMARIES * MIN_SUMMARY_WINDOWS / self._device_count)
        weights = np.minimum(match_counts * self._windows_per_prediction, cap)
        rows = np.column_stack([correct_counts / match_counts, label_baselines])
        for mean, baseline in self._label_summaries.add_rows(rows, weights, MIN_SUMMARY_WINDOWS):
            expected = None if baselines is None else baseline
            self._set_status("error_rate", None, self._error_detector.update(float(mean), expected))

    def _set_status(self, kind: str, channel: str | None, result: detectors.DetectorResult) -> None:
        if result:
            self._statuses[kind, channel] = DriftStatus(bool(result[0]), self._time_us, result[1])


def _get_summary_windows(device_count: int) -> int:
    return min(max(WINDOWS_PER_DEVICE * device_count, MIN_SUMMARY_WINDOWS), MAX_SUMMARY_WINDOWS)


def _get_class_baselines(model: Model, overall: float | None) -> Float64Array | None:
    """Return the held-out metric `overall` for each class and then `OTHER_CLASS`, if it is known.

    Each value is capped at the class's held-out recall, so that a shift towards a class with low
    recall is not reported as drift.
    """
    if overall is None:
        return None
    recalls = map(model.metadata.held_out_recall.get, [*model.classes, OTHER_CLASS])
    return np.array([overall if recall is None else min(recall, overall) for recall in recalls])


@compiled
def _count_classes(
    probabilities: Float32Array, classes: Int64Array, class_counts: Int64Array
) -> tuple[int, float]:
    """Write each row's argmax to `classes`, and increment `class_counts`.

    Returns the number of valid rows and the sum of their confidences. A row with a NaN is skipped
    and gets the class -1, which the label join ignores.
    """
    valid_count, confidence_sum = 0, 0.0
    for row in range(len(probabilities)):
        argmax, maximum, total = 0, probabilities[row, 0], np.float32(0)
        for column in range(probabilities.shape[1]):
            total += probabilities[row, column]
            if probabilities[row, column] > maximum:
                argmax, maximum = column, probabilities[row, column]
        classes[row] = argmax if np.isfinite(total) else -1
        if np.isfinite(total):
            class_counts[argmax] += 1
            valid_count += 1
            confidence_sum += maximum
    return valid_count, confidence_sum
