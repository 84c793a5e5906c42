"""Tracks the worker's partitions through rebalances and takeovers.

A partition's in-memory state always corresponds to its log up to its position. When the outcome of
a commit is uncertain, the state is discarded and the partition is restored as by any new owner.
"""

import logging
import math
from collections import deque
from time import monotonic

from stream_tsc.kafka.protocols import Consumer, GroupAssignment, RetriableError
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.checkpointing.recovery import PartitionRecovery, finish_replay
from stream_tsc.service.observability.health import Health
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.output.transactional_writer import TransactionalWriter

log = logging.getLogger(__name__)

OFFSET_CHECK_TIMEOUT_SECONDS = 2.0


class PartitionManager:
    """Owns the assigned partitions, each of which is either `pending` or `active`."""

    def __init__(
        self,
        consumer: Consumer,
        writer: TransactionalWriter,
        publisher: Publisher,
        recovery: PartitionRecovery,
        metrics: Metrics,
        health: Health,
        session_seconds: float,
    ) -> None:
        self._consumer, self._writer, self._publisher = consumer, writer, publisher
        self._recovery, self._metrics, self._health = recovery, metrics, health
        # By this time, a broker with default settings has aborted a crashed worker's transactions.
        self._takeover_timeout_seconds = 2 * session_seconds + 10
        self._takeover_deadline = math.inf
        self.active: dict[int, PartitionState] = {}  # mutated in place, so that views remain valid
        self.pending: deque[int] = deque()  # not yet restored
        self.blocked: set[int] = set()  # active, but waiting for the decoder to become available

    @property
    def is_restoring(self) -> bool:
        return bool(self.pending) or any(state.reconciliation for state in self.active.values())

    def begin_commit(self) -> None:
        """Start committing the active partitions. Requires a preceding `handle_rebalance`."""
        self._writer.begin_commit(self.active.values(), self._consumer, self._assignment)

    def commit(self) -> None:
        """Commit the active partitions synchronously."""
        self.begin_commit()
        self._writer.wait_for_commit()

    def handle_rebalance(self, assignment: GroupAssignment) -> None:
        """Retain the partitions of `assignment` whose state is valid, and queue the others."""
        self._assignment = assignment
        try:
            self._writer.wait_for_commit()
        except RetriableError as error:
            # The rebalance fenced the commit. Leaving the group would only cause another rebalance.
            log.info("%s; going back to the last commit", error)
            self._metrics.increment_counter("interruptions")
            self._writer.abort_transaction()
            self.active.clear()
        revoked = [state for state in self.active.values() if not self._is_still_owned(state)]
        if any(partition.has_uncommitted_writes for partition in revoked):
            log.info("revoked partitions have uncommitted outputs; their new owners resend them")
            self._writer.abort_transaction()
            # The abort also discards the writes of partitions that are still assigned.
            revoked += (state for state in self.active.values() if state.has_uncommitted_writes)
        for partition in revoked:
            self.active.pop(partition.number, None)
        for partition in self.active.values():
            self._activate_partition(partition)
        self.blocked &= self.active.keys()
        self.pending = deque(sorted(assignment.partitions - self.active.keys()))
        self._reset_takeover_deadline()
        log.info("assigned partitions %s of %s", sorted(assignment.partitions), assignment.topic)

    def try_take_over(self) -> bool:
        """Try to restore and activate the next pending partition. Return whether it succeeded."""
        # Reading a large snapshot could exceed the timeout of an open transaction.
        self.commit()
        self._health.record_heartbeat(serving=False)
        with self._metrics.time_stage("restore"):
            partition = self._recovery.try_restore(
                self.pending[0], self._assignment.partition_count
            )
        if partition is None:
            if monotonic() > self._takeover_deadline:
                log.warning("partitions %s wait for an open transaction", sorted(self.pending))
                # If one of this worker's transactions lacks its marker, this triggers the repair.
                self._writer.replace_producers()
                self._reset_takeover_deadline()
            self.pending.rotate(-1)
            return False
        self.pending.popleft()
        self._reset_takeover_deadline()
        self._activate_partition(partition)
        self._finish_replays()
        # Persist the offset that `latest` resolved to, so that a restart skips no message.
        self.commit()
        return True

    def update_lag(self) -> None:
        """Refresh each partition's offsets from the consumer, and report the lag.

        Call only between polls, after every polled message has been processed.
        """
        for number, (position, end_offset) in self._consumer.get_progress().items():
            if partition := self.active.get(number):
                # Transaction markers occupy offsets, so the position can advance without a message.
                if position > partition.position:
                    partition.position, partition.sample_index = position, 0
                if end_offset is not None:
                    partition.end_offset = end_offset
        self._finish_replays()
        self._metrics.update_partition_gauges(self.active.values(), len(self.pending))
        # A restart would not help a blocked partition, so the liveness probe ignores it.
        positions = {
            number: partition.sample_position
            for number, partition in self.active.items()
            if partition.lag and number not in self.blocked
        }
        self._health.update_lagging_partitions(positions | dict.fromkeys(self.pending, (-1, 0)))

    def _is_still_owned(self, partition: PartitionState) -> bool:
        """Return whether `partition` is assigned, and no other worker has committed for it."""
        return partition.number in self._assignment.partitions and partition.last_commit == (
            self._consumer.get_committed_offset(partition.number, OFFSET_CHECK_TIMEOUT_SECONDS)
        )

    def _activate_partition(self, partition: PartitionState) -> None:
        self._recovery.update_partition_count(partition, self._assignment.partition_count)
        self.active[partition.number] = partition
        self._consumer.seek_and_resume(partition.number, partition.position)

    def _finish_replays(self) -> None:
        for partition in self.active.values():
            if not partition.is_replaying:
                finish_replay(partition, self._publisher)

    def _reset_takeover_deadline(self) -> None:
        self._takeover_deadline = monotonic() + self._takeover_timeout_seconds
