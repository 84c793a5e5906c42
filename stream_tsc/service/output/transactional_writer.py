"""Owns the producers and the commit order: outputs are delivered before offsets are committed.

With exactly-once, both are in one transaction, which the broker rejects if the worker's group
generation is stale. Two producers alternate, so that one sends outputs while the other commits.
A producer commits only after the other's commit has succeeded.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import NamedTuple

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.protocols import (
    CommittedOffset,
    Connector,
    Consumer,
    GroupAssignment,
    Producer,
    UnknownOutcomeError,
)
from stream_tsc.service.checkpointing.partition_state import PartitionState
from stream_tsc.service.checkpointing.snapshot_store import SnapshotStore
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.output.marker_repair import MarkerRepair
from stream_tsc.service.output.transaction_history import TransactionHistory, TransactionOffsets
from stream_tsc.service.runtime.topic_setup import verify_topic_id

log = logging.getLogger(__name__)

# The producer's buffer is unbounded. Above this size, sending blocks on a flush (backpressure).
MAX_UNDELIVERED_BYTES = 16 << 20
# The minimum commit interval while offsets advance without any output.
IDLE_COMMIT_INTERVAL_SECONDS = 1.0

type StateWrite = Callable[[Producer], object]


class _TrackedProducer(NamedTuple):
    producer: Producer
    history: TransactionHistory


class TransactionalWriter:
    """Sends records, and commits them with input offsets as `settings.guarantee` requires."""

    def __init__(
        self,
        connector: Connector,
        settings: ServiceSettings,
        store: SnapshotStore,
        marker_repair: MarkerRepair,
        metrics: Metrics,
    ) -> None:
        self._connector, self._settings, self._metrics = connector, settings, metrics
        self._store, self._marker_repair = store, marker_repair
        self._is_exactly_once = settings.guarantee == "exactly-once"
        self._producers: deque[_TrackedProducer] = deque()  # index 0 is the active producer
        self._pending_commit: Future[None] | None = None
        self._open_producers()

    def _open_producers(self) -> None:
        self._commit_executor = ThreadPoolExecutor(1, "commit")
        try:
            for _ in range(2 if self._is_exactly_once else 1):
                self._add_producer()
        except BaseException:
            self.close()
            raise
        self._deferred_writes: list[StateWrite] = []
        self._changelog = defaultdict[int, dict[bytes, bytes | None]](dict)
        self._undelivered_bytes = 0
        self._has_uncommitted_records = False
        self._last_commit_time = monotonic()

    def send_records(
        self, topic_suffix: str, keys: Sequence[bytes | None], values: Sequence[bytes]
    ) -> None:
        """Send to the output topic NAME.`topic_suffix`. Only Publisher calls this."""
        topic = self._settings.get_output_topic(topic_suffix)
        self._select_producer(topic).send(topic, keys, values)
        self._has_uncommitted_records = True
        self._undelivered_bytes += sum(map(len, values))
        if self._undelivered_bytes > MAX_UNDELIVERED_BYTES:
            self._flush_producer()

    def add_changelog_records(
        self, partition: PartitionState, records: Mapping[bytes, bytes | None]
    ) -> None:
        """Add `records`, by key without the partition's prefix, to the next commit.

        They are sent after the previous commit, so that they follow its snapshot chunks in the log.
        """
        prefix = self._store.get_key_prefix(partition.number)
        state_partition = self._store.get_state_partition(partition.number)
        for key_suffix, value in records.items():
            self._changelog[state_partition][prefix + key_suffix] = value
            partition.has_uncommitted_writes = self._has_uncommitted_records = True

    def write_state(self, partition: PartitionState, write: StateWrite, is_urgent: bool) -> None:
        """Add a blocking `write` to the state topic to the next commit of `partition`.

        Unless `is_urgent`, it may run on the commit thread.
        """
        partition.has_uncommitted_writes = True
        producer = self._select_producer(self._store.topic)
        if is_urgent or not self._is_exactly_once:
            write(producer)
        else:
            self._deferred_writes.append(write)

    def get_seconds_until_commit(self, is_snapshot_in_progress: bool) -> float:
        """Return the time until the next commit is due, or 0 if it is due."""
        interval_seconds = self._settings.commit_seconds
        if not (is_snapshot_in_progress or self._has_uncommitted_records):
            interval_seconds = max(interval_seconds, IDLE_COMMIT_INTERVAL_SECONDS)
        return max(self._last_commit_time + interval_seconds - monotonic(), 0)

    def begin_commit(
        self,
        partitions: Collection[PartitionState],
        consumer: Consumer,
        assignment: GroupAssignment,
    ) -> None:
        """Start committing `partitions`. All outputs up to their positions must have been sent.

        Their `last_commit` is updated immediately, but is durable only after `wait_for_commit`.
        """
        self.wait_for_commit()
        if self._producers[-1].history.has_missing_marker:
            self._close_last_producer()
            self._add_producer()
        self._last_commit_time = monotonic()
        # Include a partition with writes even if its offset is unchanged: only offsets are fenced.
        changed = [
            partition
            for partition in partitions
            if partition.has_uncommitted_writes or partition.build_commit() != partition.last_commit
        ]
        if not (changed or self._has_uncommitted_records):
            return
        commits = {partition.number: partition.build_commit() for partition in changed}
        self._send_changelog()
        self._flush_producer()  # also preserves each device's output order across the two producers
        if self._is_exactly_once:
            writes, self._deferred_writes = self._deferred_writes, []
            self._pending_commit = self._commit_executor.submit(
                self._end_transaction, self._producers[0], writes, commits, assignment
            )
            self._producers.rotate()
        elif not self._commit_offsets(consumer, commits):
            return
        for partition in changed:
            partition.last_commit = commits[partition.number]
            partition.has_uncommitted_writes = False
        self._has_uncommitted_records, self._last_commit_time = False, monotonic()

    def wait_for_commit(self) -> None:
        """Wait for the pending commit. If it failed, raise its error until `abort_transaction`."""
        if self._pending_commit:
            self._pending_commit.result()

    def abort_transaction(self) -> None:
        """Discard the records sent since the last commit. With at-least-once, they may remain."""
        self._metrics.increment_counter("failed_commits")
        self.replace_producers()

    def replace_producers(self) -> None:
        """Abort any open transaction, and continue with new transactional ids."""
        self.close()
        self._open_producers()

    def close(self) -> None:
        self._commit_executor.shutdown()
        self._pending_commit = None
        while self._producers:
            self._close_last_producer()

    def _add_producer(self) -> None:
        if not self._is_exactly_once:
            history = TransactionHistory(self._settings.name)
            self._producers.append(_TrackedProducer(self._connector.create_producer(), history))
            return
        history = self._marker_repair.create_history()
        try:
            producer = self._connector.create_producer(
                history.transactional_id, self._settings.session_seconds
            )
        except BaseException:
            history.is_closed = True
            raise
        self._producers.append(_TrackedProducer(producer, history))

    def _close_last_producer(self) -> None:
        producer, history = self._producers.pop()
        producer.close()
        history.is_closed = True

    def _select_producer(self, topic: str) -> Producer:
        producer, history = self._producers[0]
        history.record_write(topic)
        return producer

    def _send_changelog(self) -> None:
        while self._changelog:
            partition, records = self._changelog.popitem()
            producer = self._select_producer(self._store.topic)
            producer.send_to_partition(self._store.topic, partition, list(records.items()))

    def _flush_producer(self) -> None:
        with self._metrics.time_stage("deliver"):
            self._producers[0].producer.flush()
        self._undelivered_bytes = 0

    def _end_transaction(
        self,
        tracked_producer: _TrackedProducer,
        writes: list[StateWrite],
        commits: dict[int, CommittedOffset],
        assignment: GroupAssignment,
    ) -> None:
        """Run the deferred `writes` and commit the transaction, on the commit thread."""
        producer, history = tracked_producer
        history.has_open_transaction = True
        for write in writes:
            write(producer)
        with self._metrics.time_stage("commit"):
            verify_topic_id(self._connector, self._settings, self._store.input_topic_id)
            producer.flush()
            group_offsets = {(assignment.topic, n): commit.offset for n, commit in commits.items()}
            transaction = TransactionOffsets(producer.take_first_offsets(), group_offsets)
            try:
                producer.commit(commits, assignment)
            except UnknownOutcomeError:
                history.in_doubt = transaction
                raise
        history.record_commit(transaction)

    def _commit_offsets(self, consumer: Consumer, commits: dict[int, CommittedOffset]) -> bool:
        with self._metrics.time_stage("commit"):
            verify_topic_id(self._connector, self._settings, self._store.input_topic_id)
            is_committed = not commits or consumer.commit(commits)
        if not is_committed:
            self._metrics.increment_counter("failed_commits")
            log.warning("offset commit failed: the group is rebalancing or unreachable")
        return is_committed
