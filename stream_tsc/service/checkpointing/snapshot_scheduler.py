"""Schedules partition snapshots. Only one is written at a time, which bounds the extra memory."""

import math
from collections.abc import Collection
from functools import partial
from time import monotonic, thread_time
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import WindowBatch
from stream_tsc.kafka.protocols import Producer
from stream_tsc.service.checkpointing.checkpoint import Checkpoint, SnapshotLocation
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.checkpointing.snapshot_store import SnapshotStore, SnapshotWriter
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.transactional_writer import TransactionalWriter
from stream_tsc.streaming.stream import Stream

MAX_TRANSACTION_BYTES = 8 << 20

# A linear estimate of a snapshot's cost in CPU seconds.
FIXED_COST_SECONDS, SNAPSHOT_BYTES_PER_SECOND = 0.01, 200e6
# A snapshot is due when the partition's replay time exceeds this multiple of the snapshot's cost,
# provided that the replay time of all partitions exceeds MIN_REPLAY_SECONDS.
REPLAY_COST_RATIO = 20
MIN_REPLAY_SECONDS = 3.0
# A low-traffic partition is snapshotted periodically, well before retention reaches its checkpoint.
IDLE_INTERVAL_SECONDS, IDLE_COST_RATIO = 60, 500
# Limits on the replay time of all partitions, in CPU seconds. Above the soft limit a snapshot is
# due regardless of its cost. Above the hard limit, processing pauses until it is written.
SOFT_REPLAY_SECONDS, HARD_REPLAY_SECONDS = 9.0, 12.0
PROBE_WINDOW_COUNT = 64


class _PendingSnapshot(NamedTuple):
    partition: PartitionState
    writer: SnapshotWriter
    sample_position: tuple[int, int]
    cpu_seconds: float  # the replay time that this snapshot eliminates
    prediction_count: int


class SnapshotScheduler:
    """Snapshots `partitions`, a live view of the worker's active partitions, through `writer`."""

    def __init__(
        self,
        partitions: Collection[PartitionState],
        store: SnapshotStore,
        writer: TransactionalWriter,
        metrics: Metrics,
    ) -> None:
        self._partitions, self._store = partitions, store
        self._writer, self._metrics = writer, metrics
        self._pending: _PendingSnapshot | None = None
        self._replaced: tuple[PartitionState, SnapshotLocation] | None = None  # awaits deletion
        self._cache_miss_seconds: dict[str, float] = {}  # by model id

    @property
    def is_in_progress(self) -> bool:
        return bool(self._pending or self._replaced)

    @property
    def unsaved_partitions(self) -> list[PartitionState]:
        """The partitions that have finished replaying and are ahead of their snapshot."""
        return [
            partition
            for partition in self._partitions
            if partition.sample_position
            > (partition.checkpoint.offset, partition.checkpoint.sample_index)
            and not partition.reconciliation
        ]

    def cancel_snapshot(self) -> None:
        """Call at each rebalance, since another owner may have written to the same chunk keys."""
        self._pending = self._replaced = None

    def request_snapshots(self) -> None:
        """Make a snapshot due for every unsaved partition."""
        for partition in self.unsaved_partitions:
            partition.last_snapshot_time = -math.inf

    def is_overdue(self) -> bool:
        """Return whether the estimated replay time exceeds HARD_REPLAY_SECONDS."""
        return self._estimate_replay_seconds() > HARD_REPLAY_SECONDS

    def advance_snapshot(self, is_urgent: bool) -> None:
        """Add the next tombstones and chunks to the next commit.

        If `is_urgent`, every unsaved partition is due, and the writes are synchronous.
        """
        self._writer.wait_for_commit()
        self._finish_snapshot()
        if self._replaced:
            partition, location = self._replaced
            committed = Checkpoint.decode(partition.last_commit.metadata)
            if not committed or committed.snapshot != partition.checkpoint.snapshot:
                return
            delete = partial(self._store.delete_snapshot, partition.number, location)
            self._writer.write_state(partition, delete, is_urgent)
            self._replaced = None
        if not self._pending:
            if not (due_partition := self._select_partition(is_urgent)):
                return
            self._pending = self._begin_snapshot(due_partition)
        send = partial(self._send_chunks, self._pending.writer)
        self._writer.write_state(self._pending.partition, send, is_urgent)
        self._finish_snapshot()

    def _select_partition(self, is_urgent: bool) -> PartitionState | None:
        unsaved = self.unsaved_partitions
        if is_urgent or self._estimate_replay_seconds() > SOFT_REPLAY_SECONDS:
            return max(unsaved, key=lambda partition: partition.unsaved_cpu_seconds, default=None)
        is_busy = sum(partition.unsaved_cpu_seconds for partition in unsaved) > MIN_REPLAY_SECONDS
        due = [partition for partition in unsaved if _is_due(partition, is_busy)]
        return min(due, key=lambda partition: partition.last_snapshot_time, default=None)

    def _estimate_replay_seconds(self) -> float:
        seconds = 0.0
        for partition in self.unsaved_partitions:
            stream = partition.pipeline.stream
            if (model_id := stream.model.id) not in self._cache_miss_seconds:
                self._cache_miss_seconds = {model_id: _measure_cache_miss_seconds(stream)}
            # A new owner computes each device's first window without the model's cache.
            misses = min(stream.device_count, partition.unsaved_prediction_count)
            seconds += partition.unsaved_cpu_seconds + misses * self._cache_miss_seconds[model_id]
        return seconds

    def _begin_snapshot(self, partition: PartitionState) -> _PendingSnapshot:
        with self._metrics.time_stage("snapshot"):
            content, previous = partition.pipeline.create_snapshot(), partition.checkpoint.snapshot
            writer = SnapshotWriter(self._store, partition.number, previous, content)
        partition.last_snapshot_time = monotonic()
        self._metrics.increment_counter("snapshot_bytes", len(content))
        return _PendingSnapshot(
            partition,
            writer,
            partition.sample_position,
            partition.unsaved_cpu_seconds,
            partition.unsaved_prediction_count,
        )

    def _send_chunks(self, writer: SnapshotWriter, producer: Producer) -> None:
        with self._metrics.time_stage("snapshot"):
            writer.send_chunks(producer, MAX_TRANSACTION_BYTES)

    def _finish_snapshot(self) -> None:
        """If the last chunk has been sent, reference the snapshot in the next checkpoint."""
        if not (self._pending and self._pending.writer.location):
            return
        partition, writer, (offset, sample_index), cpu_seconds, prediction_count = self._pending
        previous, limits = partition.checkpoint.snapshot, partition.checkpoint.device_limits
        expired_count = max(sum(start <= offset for start, _ in limits) - 1, 0)
        partition.update_checkpoint(
            offset=offset,
            sample_index=sample_index,
            snapshot=writer.location,
            device_limits=limits[expired_count:],
        )
        partition.unsaved_cpu_seconds -= cpu_seconds
        partition.unsaved_prediction_count -= prediction_count
        self._pending, self._replaced = None, (partition, previous) if previous else None
        self._metrics.increment_counter("snapshots")


def _measure_cache_miss_seconds(stream: Stream) -> float:
    """Return the CPU time of a device's first window, or 0 if the model has no cache."""
    model = stream.model
    engine = model.scorer.create_engine(stream.hop)
    if not engine.bytes_per_device:
        return 0.0
    samples = np.zeros((model.window, len(model.channels)), np.float32)
    windows = WindowBatch(samples, np.zeros(PROBE_WINDOW_COUNT, np.int64), model.window)
    start_time = thread_time()
    engine.compute_logits(windows, np.arange(PROBE_WINDOW_COUNT), np.ones(PROBE_WINDOW_COUNT, bool))
    return (thread_time() - start_time) / PROBE_WINDOW_COUNT


def _is_due(partition: PartitionState, is_busy: bool) -> bool:
    state = partition.pipeline.stream.state
    cost = FIXED_COST_SECONDS + len(state) * state.bytes_per_device / SNAPSHOT_BYTES_PER_SECOND
    if is_busy and partition.unsaved_cpu_seconds > REPLAY_COST_RATIO * cost:
        return True
    return monotonic() - partition.last_snapshot_time > max(
        IDLE_INTERVAL_SECONDS, IDLE_COST_RATIO * cost
    )
