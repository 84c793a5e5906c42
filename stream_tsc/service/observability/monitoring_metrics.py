"""The metrics of events, alarms, drift and labels. Every series is exported from startup."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from prometheus_client.core import Metric

from stream_tsc.core.events import DEVICE_KINDS, FLEET_KINDS, UNKNOWN, Alarm
from stream_tsc.models.model import Model
from stream_tsc.monitoring.fleet.monitor import OTHER_CLASS, FleetMonitor
from stream_tsc.pipeline import PipelineOutputs
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.observability.histogram import Histogram
from stream_tsc.service.observability.metric_families import MetricFamilyFactory

CONFIDENCE_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_ZERO_ALARM_COUNTS = dict.fromkeys((*DEVICE_KINDS, *FLEET_KINDS), 0)


class MonitoringMetrics:
    """The monitoring part of Metrics, with the same threading rules."""

    def __init__(self, model: Model) -> None:
        self.open_alarms = dict(_ZERO_ALARM_COUNTS)
        self.accuracy: float | None = None
        self.recall: dict[str, float] = {}
        self._raised_alarms = Counter(_ZERO_ALARM_COUNTS)
        self._events = Counter[str]()
        self._flagged_count = 0
        self._confidence = Histogram(CONFIDENCE_BOUNDS)
        # Each tuple is replaced atomically, so that a scrape reads a consistent pair.
        self._drift_scores = 0, np.zeros(len(model.channels))  # block count, score sums
        self._class_counts: tuple[dict[str, int], dict[str, int]] = {}, {}  # labeled, correct
        self._unmatched_label_count = 0

    def count_outputs(self, outputs: PipelineOutputs) -> None:
        if predictions := outputs.predictions:
            self._flagged_count += int(np.count_nonzero(predictions.input_alarm))
            self._confidence.observe_all(predictions.confidence.astype(np.float64))
        if outputs.events:
            self._events.update(outputs.events.label.tolist())

    def count_alarms(self, alarms: Iterable[Alarm]) -> None:
        self._raised_alarms.update(alarm.kind for alarm in alarms if alarm.state == "raised")

    def update_open_alarms(self, partitions: Iterable[PartitionState]) -> None:
        counts = Counter(_ZERO_ALARM_COUNTS)
        for partition in partitions:
            counts.update(partition.pipeline.count_open_alarms())
            counts.update(alarm.kind for alarm in partition.checkpoint.open_alarms)
        self.open_alarms = dict(counts)

    def update_fleet_metrics(self, monitor: FleetMonitor) -> None:
        """Copy the counts of `monitor`, since a scrape runs on another thread."""
        self._drift_scores = monitor.block_count, monitor.score_sums.copy()
        self.accuracy, self.recall = monitor.accuracy, monitor.recall
        self._class_counts = dict(monitor.labeled_counts), dict(monitor.correct_counts)
        self._unmatched_label_count = monitor.unmatched_label_count

    def collect(self, factory: MetricFamilyFactory, model: Model) -> Iterator[Metric]:
        counter, gauge = factory.counter, factory.gauge
        events = dict.fromkeys([*model.classes, UNKNOWN], 0) | dict(self._events)
        block_count, score_sums = self._drift_scores
        scores = dict(zip(model.channels, score_sums.tolist(), strict=True))
        labeled, correct = (
            dict.fromkeys([*model.classes, OTHER_CLASS], 0) | counts
            for counts in self._class_counts
        )
        accuracy = math.nan if self.accuracy is None else self.accuracy
        recall = dict.fromkeys(model.classes, math.nan) | self.recall

        yield counter("alarms", "Alarms raised.", self._raised_alarms, "kind")
        yield gauge("open_alarms", "Alarms not yet cleared.", self.open_alarms, "kind")
        yield counter("events", "Debounced class changes.", events, "class")
        yield counter(
            "flagged_predictions", "Predictions with input_alarm set.", self._flagged_count
        )
        yield factory.histogram("confidence", "Prediction confidence.", self._confidence)
        yield counter("drift_blocks", "Blocks of samples scored for drift.", block_count)
        yield counter("drift_score", "Sum of the blocks' drift scores.", scores, "channel")
        yield counter("unmatched_labels", "Labels with no prediction.", self._unmatched_label_count)
        yield counter(
            "labelled_predictions", "Labeled predictions, by true class.", labeled, "class"
        )
        yield counter(
            "correct_predictions", "Correct predictions, by true class.", correct, "class"
        )
        yield gauge("rolling_accuracy", "Accuracy of recent labeled predictions.", accuracy)
        yield gauge("rolling_recall", "Recall of recent labeled predictions.", recall, "class")
