"""Delays each label until the worker has processed the input that was written before it.

A lagging worker therefore joins each label while its predictions are still buffered.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

import numpy as np

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.events import LabelInterval
from stream_tsc.service.checkpointing.partition_state import PartitionState

MAX_QUEUED_LABEL_COUNT = 100_000
MAX_RELEASED_LABEL_COUNT = 2_000  # per call, which bounds the delay that a join adds to predictions
# Allows the partitions' end offsets to reflect input that was written just before a label.
END_OFFSET_DELAY_SECONDS = 1.0


@dataclass(slots=True)
class _QueuedBatch:
    labels: list[LabelInterval]
    timestamps_ms: Int64Array  # ascending
    read_time: float
    end_offsets: dict[int, int] | None = None  # of the input, END_OFFSET_DELAY_SECONDS later

    def get_watermark_ms(self, partitions: Collection[PartitionState]) -> float:
        """Return the timestamp up to which the input of `partitions` has been processed.

        A partition that has reached `end_offsets` is excluded, to tolerate producers' clock skew.
        """
        if self.end_offsets is None and monotonic() > self.read_time + END_OFFSET_DELAY_SECONDS:
            self.end_offsets = {partition.number: partition.end_offset for partition in partitions}
        timestamps_seconds = (
            partition.last_timestamp_seconds or 0
            for partition in partitions
            if self.end_offsets is None
            or partition.position < self.end_offsets.get(partition.number, 0)
        )
        return min(timestamps_seconds, default=math.inf) * 1000


class LabelQueue:
    """One FIFO queue for each partition of the labels topic."""

    def __init__(self) -> None:
        self._batches = defaultdict[int, deque[_QueuedBatch]](deque)
        self._label_count = 0

    @property
    def is_full(self) -> bool:
        return self._label_count >= MAX_QUEUED_LABEL_COUNT

    def add_labels(
        self, partition: int, labels: list[LabelInterval], timestamps_ms: Int64Array
    ) -> None:
        """Queue `labels` from a `partition` of the labels topic, with their Kafka timestamps."""
        if labels:
            self._label_count += len(labels)
            batch = _QueuedBatch(labels, np.maximum.accumulate(timestamps_ms), monotonic())
            self._batches[partition].append(batch)

    def take_ready_labels(self, partitions: Collection[PartitionState]) -> list[LabelInterval]:
        """Remove and return the labels that are older than the watermark of `partitions`."""
        labels: list[LabelInterval] = []
        max_count = MAX_RELEASED_LABEL_COUNT // max(len(self._batches), 1) + 1
        for number, batches in list(self._batches.items()):
            labels += _take_labels(batches, max_count, partitions)
            if not batches:
                del self._batches[number]
        self._label_count -= len(labels)
        return labels


def _take_labels(
    batches: deque[_QueuedBatch], max_count: int, partitions: Collection[PartitionState]
) -> list[LabelInterval]:
    labels: list[LabelInterval] = []
    while batches:
        batch = batches[0]
        ready_count = int(batch.timestamps_ms.searchsorted(batch.get_watermark_ms(partitions)))
        count = min(ready_count, max_count - len(labels))
        labels += batch.labels[:count]
        if count < len(batch.labels):
            if count:
                batch.labels = batch.labels[count:]
                batch.timestamps_ms = batch.timestamps_ms[count:]
            break
        batches.popleft()
    return labels
