"""Connects the FleetMonitor to the labels topic, the metrics and the publisher."""

from collections.abc import Mapping
from time import monotonic

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.models.model import Model
from stream_tsc.monitoring.fleet.monitor import FleetMonitor
from stream_tsc.pipeline import PipelineOutputs
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.monitoring.alarm_store import FleetAlarmStore
from stream_tsc.service.monitoring.label_coordinator import LabelCoordinator
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher

# The interval between join attempts for labels that arrived before their predictions.
LABEL_RETRY_INTERVAL_SECONDS = 2.0


class FleetReporter:
    """Monitors all devices of one process, across reconnections and rebalances."""

    def __init__(self, settings: ServiceSettings, model: Model, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        topic = settings.labels_topic
        self._labels = LabelCoordinator(settings, topic, metrics) if topic else None
        self._alarm_store = FleetAlarmStore(model.channels)
        self._last_retry_time, self._has_new_predictions = monotonic(), False

    def start_monitor(self, model: Model) -> None:
        """Create and compile the monitor. Slow: call it after connecting and before joining."""
        settings = self._settings
        prediction_capacity = settings.keep_predictions if self._labels else 0
        self._monitor = FleetMonitor(
            model, settings.hop, settings.monitoring_rules, prediction_capacity
        )
        self._monitor.warm_up()

    def set_model(self, model: Model) -> None:
        self._monitor.set_model(model, self._settings.hop)

    def record_outputs(self, outputs: PipelineOutputs) -> None:
        with self._metrics.time_stage("monitor"):
            self._monitor.add_predictions(outputs.predictions, outputs.block_scores)
            self._metrics.monitoring.count_outputs(outputs)
        self._has_new_predictions |= bool(outputs.predictions)

    def publish_alarms(
        self, partitions: Mapping[int, PartitionState], publisher: Publisher
    ) -> None:
        """Join new labels, and publish the fleet alarms that are raised or cleared.

        `partitions` must be the complete assignment, since any of them may store an open alarm.
        """
        if self._labels:
            retry = self._has_new_predictions and (
                monotonic() > self._last_retry_time + LABEL_RETRY_INTERVAL_SECONDS
            )
            labels = self._labels.take_ready_labels(partitions, publisher, retry)
            if labels or retry:
                with self._metrics.time_stage("monitor"):
                    self._monitor.add_labels(labels, retry_pending=retry)
                self._metrics.increment_counter("labels", len(labels))
            if retry:
                self._last_retry_time, self._has_new_predictions = monotonic(), False
        self._metrics.monitoring.update_fleet_metrics(self._monitor)
        statuses = self._monitor.get_drift_statuses()
        for partition, alarms in self._alarm_store.update_alarms(partitions.values(), statuses):
            publisher.publish_fleet_alarms(partition, alarms)

    def close(self) -> None:
        if self._labels:
            self._labels.close()
