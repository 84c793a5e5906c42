"""Selects the labels for this worker's devices, and publishes dead letters for invalid labels.

Every worker reads every label. To avoid duplicates, only the owner of partition 0 publishes the
dead letters, and it records the last rejected offsets in that partition's checkpoint.
"""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from time import time
from weakref import WeakSet

import numpy as np

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.core.events import LabelInterval
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.monitoring.label_consumer import (
    MAX_QUEUED_BATCH_COUNT,
    LabelConsumer,
    LabelDeadLetter,
)
from stream_tsc.service.monitoring.label_queue import LabelQueue
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher

log = logging.getLogger(__name__)

# Covers labels that were written before their samples, and clock skew between producers.
LOOKBACK_SECONDS = 600
# Buffered by every worker, in case the owner of partition 0 crashes before publishing them.
MAX_RECENT_DEAD_LETTER_COUNT = 1_000
MAX_TRACKED_PARTITION_COUNT = 32  # a checkpoint is limited to 4,096 bytes
MAX_DEFERRED_LABEL_COUNT = 10_000


class LabelCoordinator:
    """Passes labels from the consumer thread of `topic` to the worker's thread."""

    def __init__(self, settings: ServiceSettings, topic: str, metrics: Metrics) -> None:
        self._metrics = metrics
        self._consumer, self._queue = LabelConsumer(settings, topic), LabelQueue()
        self._recent_dead_letters = deque[LabelDeadLetter](maxlen=MAX_RECENT_DEAD_LETTER_COUNT)
        self._seen_partitions = WeakSet[PartitionState]()  # each restore creates a new object
        self._deferred_labels = deque[LabelInterval](maxlen=MAX_DEFERRED_LABEL_COUNT)

    def take_ready_labels(
        self, partitions: Mapping[int, PartitionState], publisher: Publisher, retry: bool
    ) -> list[LabelInterval]:
        """Remove and return the labels of the devices in `partitions` that are ready to be joined.

        With `retry`, also reconsider the labels that were deferred because of an unknown device.
        """
        if not self._consumer.is_started:
            self._try_start_consumer(partitions.values())
        partition_zero = partitions.get(0)
        if partition_zero and partition_zero not in self._seen_partitions:
            self._publish_dead_letters(self._recent_dead_letters, partition_zero, publisher)
            self._seen_partitions.add(partition_zero)
        for _ in range(MAX_QUEUED_BATCH_COUNT):
            if self._queue.is_full or not (batch := self._consumer.poll_batch()):
                break
            self._queue.add_labels(batch.partition, batch.labels, batch.timestamps_ms)
            self._recent_dead_letters += batch.dead_letters
            if partition_zero:
                self._publish_dead_letters(batch.dead_letters, partition_zero, publisher)
        labels = self._queue.take_ready_labels(partitions.values())
        if retry:
            labels[:0] = self._deferred_labels
            self._deferred_labels.clear()
        return labels and self._defer_unknown_devices(labels, partitions.values())

    def close(self) -> None:
        self._consumer.close()

    def _defer_unknown_devices(
        self, labels: list[LabelInterval], partitions: Collection[PartitionState]
    ) -> list[LabelInterval]:
        """Return the labels of known devices, so that other workers' do not count as unmatched."""
        if all(partition.checkpoint.partition_count == len(partitions) for partition in partitions):
            return labels
        devices = [label.device for label in labels]
        indices = [
            partition.pipeline.stream.state.find_indices(devices) for partition in partitions
        ]
        is_known = np.max(indices, axis=0) >= 0
        self._deferred_labels += compress(labels, ~is_known)
        return list(compress(labels, is_known))

    def _try_start_consumer(self, partitions: Iterable[PartitionState]) -> None:
        """Start LOOKBACK_SECONDS before the oldest input that is not replayed, once it is known."""
        timestamps = [p.first_timestamp_seconds or (None if p.lag else time()) for p in partitions]
        if None not in timestamps:
            start_seconds = min([time(), *filter(None, timestamps)]) - LOOKBACK_SECONDS
            self._consumer.start(int(start_seconds * 1000))

    def _publish_dead_letters(
        self,
        dead_letters: Iterable[LabelDeadLetter],
        partition: PartitionState,
        publisher: Publisher,
    ) -> None:
        """Publish the `dead_letters` not yet recorded in the checkpoint of `partition`."""
        positions, values = dict(partition.checkpoint.last_rejected_labels), []
        for dead_letter in dead_letters:
            offset, timestamp_ms = positions.pop(dead_letter.partition, (-1, -1))
            # A newer timestamp at an old offset means that the labels topic was recreated.
            if dead_letter.offset > offset or dead_letter.timestamp_ms > timestamp_ms:
                values.append(dead_letter.value)
                offset, timestamp_ms = (
                    dead_letter.offset,
                    max(dead_letter.timestamp_ms, timestamp_ms),
                )
            positions[dead_letter.partition] = offset, timestamp_ms
        if values:
            publisher.publish_dead_letters(partition, values)
            partition.update_checkpoint(
                last_rejected_labels=dict(list(positions.items())[-MAX_TRACKED_PARTITION_COUNT:])
            )
            self._metrics.count_rejected_labels(len(values))
            log.warning("%d labels are dead letters", len(values))
