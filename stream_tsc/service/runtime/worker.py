"""The run loop of one consumer and its producers: poll, process, commit."""

import logging
from collections.abc import Callable
from time import monotonic, process_time, sleep

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.protocols import Consumer, GroupAssignment
from stream_tsc.models.model import Model
from stream_tsc.records.messages import Unavailable
from stream_tsc.serialization.messages import MessageBatch, split_into_batches
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.checkpointing.recovery import PartitionRecovery
from stream_tsc.service.checkpointing.snapshot_scheduler import SnapshotScheduler
from stream_tsc.service.checkpointing.snapshot_store import SnapshotStore
from stream_tsc.service.observability.health import Health
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.output.transactional_writer import TransactionalWriter
from stream_tsc.service.runtime.assignment import PartitionManager
from stream_tsc.service.runtime.model_reloader import ModelReloader
from stream_tsc.service.runtime.processor import MessageProcessor

log = logging.getLogger(__name__)

# A poll returns as soon as messages arrive, so this only bounds the delay of periodic tasks.
POLL_TIMEOUT_SECONDS = 0.25
SHUTDOWN_TIMEOUT_SECONDS = 10.0  # for the final snapshots, which shorten the next owner's replay
MODEL_SWAP_TIMEOUT_SECONDS = 2.0  # for blocking snapshots; the remainder is written while serving
# After this time, a partition's unprocessed messages are fetched again, so that polling continues.
MAX_PROCESSING_SECONDS = 3.0


class Worker:
    """One member of the consumer group. After a RetriableError, it is replaced with its clients."""

    def __init__(
        self,
        settings: ServiceSettings,
        processor: MessageProcessor,
        consumer: Consumer,
        writer: TransactionalWriter,
        publisher: Publisher,
        store: SnapshotStore,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self._processor, self._consumer, self._health = processor, consumer, health
        self._writer, self._publisher = writer, publisher
        recovery = PartitionRecovery(consumer, store, settings, processor.create_pipeline, metrics)
        self._partitions = PartitionManager(
            consumer, writer, publisher, recovery, metrics, health, settings.session_seconds
        )
        self._active_partitions = self._partitions.active.values()  # a live view
        self._snapshots = SnapshotScheduler(self._active_partitions, store, writer, metrics)
        self._assignment: GroupAssignment | None = None  # None while the group rebalances
        self._last_lag_update_time = 0.0

    def run_loop(self, reloader: ModelReloader, is_stopping: Callable[[], bool]) -> None:
        """Process messages until `is_stopping` returns True, then commit and write snapshots."""
        while not is_stopping():
            # A replay must use the model that computed the committed outputs.
            if self._is_restored() and (model := reloader.poll_model()):
                self._swap_model(model)
            poll_start_time = process_time()
            assignment, batches = self._consumer.poll(self._get_poll_timeout())
            if assignment != self._assignment:
                # `batches` is discarded, and fetched again from each partition's position.
                self._assignment = assignment
                if assignment:
                    self._snapshots.cancel_snapshot()
                    self._partitions.handle_rebalance(assignment)
            elif assignment:
                self._process_poll(batches, process_time() - poll_start_time)
            if assignment:
                self._run_periodic_tasks()
            self._record_heartbeat()
        self._health.record_heartbeat(serving=False)
        if self._assignment:
            self._partitions.update_lag()
            self._publisher.publish_summary()
            self._partitions.commit()
            self._write_snapshots(SHUTDOWN_TIMEOUT_SECONDS)
        self._writer.wait_for_commit()

    def _get_poll_timeout(self) -> float:
        if not self._assignment:
            return POLL_TIMEOUT_SECONDS
        if self._partitions.pending:
            return 0.001
        return min(
            POLL_TIMEOUT_SECONDS,
            self._writer.get_seconds_until_commit(self._snapshots.is_in_progress),
        )

    def _is_restored(self) -> bool:
        return bool(self._assignment) and not self._partitions.is_restoring

    def _record_heartbeat(self) -> None:
        self._health.record_heartbeat(serving=self._is_restored() and not self._partitions.blocked)

    def _swap_model(self, model: Model) -> None:
        """Snapshot before processing with `model`, so that no replay spans both models' outputs."""
        self._processor.set_model(model, self._active_partitions)
        self._write_snapshots(MODEL_SWAP_TIMEOUT_SECONDS)
        self._snapshots.request_snapshots()

    def _process_poll(self, batches: dict[int, MessageBatch], poll_cpu_seconds: float) -> None:
        message_count = sum(map(len, batches.values()))
        for number, messages in batches.items():
            partition = self._partitions.active[number]
            partition.unsaved_cpu_seconds += poll_cpu_seconds * len(messages) / message_count
            try:
                self._process_messages(partition, messages)
            except Unavailable as error:
                log.warning(
                    "partition %d waits at offset %d: %s", number, partition.position, error
                )
                self._partitions.blocked.add(number)
                # Seek now, or `update_lag` would advance the position past unprocessed messages.
                self._consumer.seek_and_resume(number, partition.position)
        if batches and batches.keys() <= self._partitions.blocked:
            self._partitions.commit()
            sleep(POLL_TIMEOUT_SECONDS)

    def _process_messages(self, partition: PartitionState, messages: MessageBatch) -> None:
        deadline, start_time = monotonic() + MAX_PROCESSING_SECONDS, process_time()
        limit_offsets = [offset for offset, _ in partition.checkpoint.device_limits]
        for batch in split_into_batches(messages, [partition.replay_end_offset, *limit_offsets]):
            for _ in self._processor.process_batch(
                partition, batch, self._active_partitions, self._publisher
            ):
                partition.unsaved_cpu_seconds += process_time() - start_time
                self._partitions.blocked.discard(partition.number)
                self._commit_if_due()
                if monotonic() > deadline and partition.position <= messages.offsets[-1]:
                    self._consumer.seek_and_resume(partition.number, partition.position)
                    return
                start_time = process_time()

    def _run_periodic_tasks(self) -> None:
        partitions = self._partitions
        if self._consumer.is_rebalance_pending():
            # Commit now, so that revoking a partition does not abort these outputs.
            partitions.commit()
            return
        has_new_partition = partitions.pending and partitions.try_take_over()
        if partitions.active and not partitions.pending:
            self._processor.fleet_reporter.publish_alarms(partitions.active, self._publisher)
        if has_new_partition or monotonic() > self._last_lag_update_time + POLL_TIMEOUT_SECONDS:
            self._last_lag_update_time = monotonic()
            partitions.update_lag()
        if self._publisher.is_summary_due():
            self._publisher.publish_summary()
        self._commit_if_due()

    def _commit_if_due(self) -> None:
        if not self._writer.get_seconds_until_commit(self._snapshots.is_in_progress):
            self._commit_with_snapshot(is_urgent=False)
            deadline = monotonic() + MAX_PROCESSING_SECONDS
            while self._snapshots.is_overdue() and monotonic() < deadline:
                self._commit_with_snapshot(is_urgent=True)

    def _commit_with_snapshot(self, is_urgent: bool) -> None:
        self._snapshots.advance_snapshot(is_urgent)
        self._partitions.begin_commit()
        self._record_heartbeat()

    def _write_snapshots(self, timeout_seconds: float) -> None:
        """Block until every partition is snapshotted, or until `timeout_seconds` have elapsed."""
        deadline = monotonic() + timeout_seconds
        while monotonic() < deadline and (
            self._snapshots.is_in_progress or self._snapshots.unsaved_partitions
        ):
            self._commit_with_snapshot(is_urgent=True)
            self._health.record_heartbeat(serving=False)
            self._writer.wait_for_commit()
