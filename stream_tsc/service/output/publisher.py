"""Encodes and sends every output record, and its changelog record.

Sending a record for a partition sets `has_uncommitted_writes`. The next commit then includes that
partition's offset, and a rebalance that revokes the partition aborts the transaction.
"""

from collections.abc import Iterable, Sequence
from time import monotonic, time

import numpy as np

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.core.batches import Int64Array
from stream_tsc.core.events import Alarm
from stream_tsc.pipeline import PipelineOutputs
from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
from stream_tsc.serialization.encoding.predictions import encode_predictions
from stream_tsc.service.checkpointing.changelog import (
    encode_device_records,
    encode_partition_record,
)
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.observability.summary import IntervalSummary
from stream_tsc.service.output.transactional_writer import TransactionalWriter


class Publisher:
    """Adds records to the open transaction of `writer`, and counts them in `metrics`."""

    def __init__(
        self,
        writer: TransactionalWriter,
        settings: ServiceSettings,
        metrics: Metrics,
        summary: IntervalSummary,
    ) -> None:
        self._writer, self._settings = writer, settings
        self._metrics, self._summary = metrics, summary

    def publish_outputs(
        self, partition: PartitionState, outputs: PipelineOutputs, input_timestamps_ms: Int64Array
    ) -> None:
        """Send predictions, events and device alarms.

        `input_timestamps_ms` has the Kafka timestamp of the message that completed each prediction.
        """
        model_id = partition.pipeline.stream.model.id
        if predictions := outputs.predictions:
            with self._metrics.time_stage("encode"):
                # The producer's clock may be ahead of this host's.
                latency_seconds = np.maximum(time() - input_timestamps_ms / 1000, 0)
                values = encode_predictions(predictions, model_id, latency_seconds * 1000)
                keys = list(map(str.encode, predictions.device))
            with self._metrics.time_stage("send"):
                self._send_records(partition, "predictions", keys, values)
            self._metrics.count_predictions(predictions, latency_seconds)
            self._summary.record_latencies(latency_seconds)
        if events := outputs.events:
            keys = list(map(str.encode, events.device))
            self._send_records(partition, "events", keys, encode_events(events, model_id))
        if events or outputs.alarms or outputs.evicted_devices:
            alarmed_devices = (alarm.device or "" for alarm in outputs.alarms)
            devices = [*events.device, *alarmed_devices, *outputs.evicted_devices]
            self.publish_device_changes(partition, outputs.alarms, devices)

    def publish_device_changes(
        self, partition: PartitionState, alarms: Sequence[Alarm], devices: Iterable[str]
    ) -> None:
        """Send device `alarms`, and the changelog records of `devices`."""
        if alarms:
            keys = [(alarm.device or "").encode() for alarm in alarms]
            values = encode_alarms(alarms, partition.pipeline.stream.model.id)
            self._send_records(partition, "drift", keys, values)
            self._metrics.monitoring.count_alarms(alarms)
        self._writer.add_changelog_records(partition, encode_device_records(partition, devices))

    def publish_fleet_alarms(self, partition: PartitionState, alarms: Sequence[Alarm]) -> None:
        """Send fleet `alarms`, which the checkpoint of `partition` must already reflect."""
        key = f"{self._settings.topic}/{partition.number}".encode()
        values = encode_alarms(
            alarms, partition.pipeline.stream.model.id, partition=partition.number
        )
        self._send_records(partition, "drift", [key] * len(values), values)
        self.publish_partition_record(partition)
        self._metrics.monitoring.count_alarms(alarms)

    def publish_partition_record(self, partition: PartitionState) -> None:
        """Write the input topic's id and the open fleet alarms of `partition` to the changelog."""
        self._writer.add_changelog_records(partition, encode_partition_record(partition))

    def publish_dead_letters(self, partition: PartitionState, values: Sequence[bytes]) -> None:
        """Send encoded dead letters, to be committed with the offset of `partition`."""
        self._send_records(partition, "dead", [None] * len(values), values)

    def is_summary_due(self) -> bool:
        return monotonic() > self._summary.start_time + self._settings.summary_seconds

    def publish_summary(self) -> None:
        """Send the interval's summary, which belongs to no partition, and start a new interval."""
        self._writer.send_records(
            "metrics", [self._summary.worker_id.encode()], [self._summary.encode()]
        )
        self._summary.start_interval()

    def _send_records(
        self,
        partition: PartitionState,
        topic_suffix: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes],
    ) -> None:
        partition.has_uncommitted_writes = True
        self._writer.send_records(topic_suffix, keys, values)
