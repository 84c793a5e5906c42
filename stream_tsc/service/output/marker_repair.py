"""Writes the transaction markers that a broker skipped (KAFKA-20734).

Kafka 4.3.1 to 4.4.0 complete a transaction without its COMMIT or ABORT marker in a partition that
has no leader. The records then block read_committed consumers, and take the outcome of the same
producer's next marker. So a transactional id is never reused after an interruption, and each
missing marker is written here with the outcome of the transaction that it belongs to.

A committed transaction lacks its marker if the last stable offset stays at its first offset.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import cache
from threading import Event, Thread
from time import monotonic, sleep

from stream_tsc.kafka.protocols import (
    Connector,
    ConnectorError,
    EndOffsets,
    PartitionId,
    RetriableError,
    TransactionAdmin,
)
from stream_tsc.service.output.transaction_history import TransactionHistory

log = logging.getLogger(__name__)

REPAIR_INTERVAL_SECONDS = 0.5  # while a closed producer has unconfirmed markers
CHECK_INTERVAL_SECONDS = 5.0
CLOSE_TIMEOUT_SECONDS = 10.0
MAX_ABORT_COUNT = 2  # a partition that is still blocked has another producer's open transaction


class MarkerRepair:
    """Repairs markers on its own thread and connection, which outlive the worker's clients."""

    def __init__(self, group: str, connect: Callable[[], Connector]) -> None:
        self._group, self._connect = group, connect
        self._trackers: list[_MarkerTracker] = []
        # Whether the last check could not reach a partition with unconfirmed markers.
        self.is_waiting_for_leader = False
        self._closed, self._check_requested = Event(), Event()
        self._thread = Thread(target=self._run_checks, name="markers", daemon=True)

    def create_history(self) -> TransactionHistory:
        """Allocate a new transactional id, and track its markers."""
        history = TransactionHistory(self._group)
        self._trackers.append(_MarkerTracker(history, self._group))
        if self._thread.ident is None:
            self._thread.start()
        return history

    def has_pending_repairs(self) -> bool:
        """Return whether a closed producer's markers are unconfirmed, as during an outage."""
        return any(tracker.history.is_closed for tracker in list(self._trackers))

    def close(self) -> None:
        """Wait for pending repairs, since no other process knows the transactions' outcomes."""
        if self._thread.ident is None:
            return
        deadline = monotonic() + CLOSE_TIMEOUT_SECONDS
        self._check_requested.set()
        while self.has_pending_repairs() and monotonic() < deadline:
            sleep(0.01)
        self._closed.set()
        self._check_requested.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        for tracker in list(self._trackers):
            tracker.log_unconfirmed_markers()

    def _run_checks(self) -> None:
        while self._wait_for_next_check():
            try:
                with closing(self._connect()) as connector:
                    self._check_markers(connector)
                    while self._wait_for_next_check():
                        self._check_markers(connector)
            except Exception as error:  # an outage must not terminate this thread
                self.is_waiting_for_leader = isinstance(error, RetriableError)
                is_unexpected = not isinstance(error, ConnectorError)
                log.warning("cannot check transaction markers: %s", error, exc_info=is_unexpected)

    def _wait_for_next_check(self) -> bool:
        """Block until the next check is due. Return False after `close`."""
        deadline = monotonic() + CHECK_INTERVAL_SECONDS
        while not self._check_requested.wait(REPAIR_INTERVAL_SECONDS):
            if monotonic() > deadline or self.has_pending_repairs():
                break
        self._check_requested.clear()
        return not self._closed.is_set()

    def _check_markers(self, connector: Connector) -> None:
        trackers = list(self._trackers)
        with ExitStack() as stack:

            @cache
            def get_admin() -> TransactionAdmin:
                return stack.enter_context(closing(connector.open_transaction_admin()))

            for tracker in trackers:
                tracker.resolve_last_transaction(connector, get_admin)
            partitions = {p for tracker in trackers for p in tracker.get_unconfirmed_partitions()}
            end_offsets = connector.get_end_offsets(partitions) if partitions else {}
            self.is_waiting_for_leader = len(end_offsets) < len(partitions)
            for tracker in trackers:
                tracker.repair_markers(end_offsets, get_admin)
                if tracker.is_resolved and not tracker.get_unconfirmed_partitions():
                    self._trackers.remove(tracker)


class _MarkerTracker:
    """The markers of one transactional id that are not yet confirmed by last stable offsets."""

    def __init__(self, history: TransactionHistory, group: str) -> None:
        self.history, self._group = history, group
        self.is_resolved = False  # the producer is closed, and its last outcome is known
        self._stable_offsets: dict[PartitionId, int] = {}  # at the previous check
        # Partitions that may contain aborted records, with a high watermark from after the abort.
        self._aborted: dict[PartitionId, int | None] = {}
        self._abort_counts = Counter[PartitionId]()

    def get_unconfirmed_partitions(self) -> set[PartitionId]:
        return self._aborted.keys() | self._get_unconfirmed_commits().keys()

    def _get_unconfirmed_commits(self) -> dict[PartitionId, int]:
        """Return the first offset of each partition's last commit, if it is not yet stable."""
        return {
            partition: offsets[-1]
            for partition, offsets in dict(self.history.committed_first_offsets).items()
            if offsets[-1] >= self._stable_offsets.get(partition, 0)
        }

    def log_unconfirmed_markers(self) -> None:
        """Log the committed hanging transactions, which an operator must not abort."""
        if commits := self._get_unconfirmed_commits():
            log.warning(
                "the COMMIT markers of %s are unconfirmed for records from these offsets: %s",
                self.history.transactional_id,
                {f"{topic}-{number}": offset for (topic, number), offset in commits.items()},
            )

    def resolve_last_transaction(
        self, connector: Connector, get_admin: Callable[[], TransactionAdmin]
    ) -> None:
        """Determine a closed producer's last outcome, and apply it to the group's offsets."""
        history = self.history
        if self.is_resolved or not history.is_closed:
            return
        if history.in_doubt:
            is_committed = get_admin().is_committed(history.transactional_id)
            if is_committed is None:
                return
            if is_committed:
                history.record_commit(history.in_doubt)
            history.in_doubt = None
        # Clients cannot read the last stable offset of __consumer_offsets, so compare the offsets.
        expected = history.committed_group_offsets
        actual = get_admin().get_group_offsets(self._group) if expected else {}
        lacks_commit = any(actual.get(source, -1) < offset for source, offset in expected.items())
        if lacks_commit or history.has_open_transaction:
            get_admin().write_markers(history.transactional_id, (), self._group, lacks_commit)
        self._aborted = {
            (topic, number): None
            for topic in history.open_topics
            for number in range(connector.get_partition_count(topic) or 0)
        }
        self.is_resolved = True

    def repair_markers(
        self,
        end_offsets: Mapping[PartitionId, EndOffsets],
        get_admin: Callable[[], TransactionAdmin],
    ) -> None:
        to_commit, to_abort = [], []
        for partition in self.get_unconfirmed_partitions() & end_offsets.keys():
            stable_offset, high_watermark = end_offsets[partition]
            # A marker that is still in flight arrives before the next check.
            is_stalled = self._stable_offsets.get(partition) == stable_offset
            self._stable_offsets[partition] = stable_offset
            committed = self.history.committed_first_offsets.get(partition, (-1,))
            if is_stalled and stable_offset in committed:
                to_commit.append(partition)
            # An ABORT marker is safe only after every COMMIT marker is confirmed.
            elif partition in self._aborted and stable_offset > committed[-1]:
                self._aborted[partition] = end = self._aborted[partition] or high_watermark
                if stable_offset >= end or self._abort_counts[partition] >= MAX_ABORT_COUNT:
                    del self._aborted[partition]
                elif is_stalled:
                    to_abort.append(partition)
        if not self.is_resolved:
            self.history.has_missing_marker = bool(to_commit)
            return
        for partitions, commit in (to_commit, True), (to_abort, False):
            if partitions:
                transactional_id = self.history.transactional_id
                get_admin().write_markers(transactional_id, partitions, None, commit)
                marker = "COMMIT" if commit else "ABORT"
                log.info("wrote %s markers of %s to %s", marker, transactional_id, partitions)
        self._abort_counts.update(to_abort)
