from unittest.mock import Mock

import pytest

from stream_tsc.kafka.protocols import CommittedOffset, GroupAssignment, RetriableError
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.runtime.assignment import PartitionManager
from tests.support.partitions import make_partition


@pytest.fixture
def writer():
    return Mock()


@pytest.fixture
def publisher(writer):
    return Publisher(writer, Mock(), Mock(), Mock())


@pytest.fixture
def manager(writer, publisher):
    """Partitions 0 to 2 are active, and the group's committed offsets match theirs."""
    consumer = Mock()
    consumer.get_committed_offset.return_value = make_partition().last_commit
    manager = PartitionManager(consumer, writer, publisher, Mock(), Mock(), Mock(), 10)
    manager.active.update({number: make_partition(number) for number in range(3)})
    return manager


def assign_partitions(manager, *numbers):
    """Rebalance to `numbers`, and return the active and pending partition numbers."""
    manager.handle_rebalance(GroupAssignment("group", 2, "member", "topic", 4, frozenset(numbers)))
    return list(manager.active), list(manager.pending)


def test_rebalance_keeps_transaction_when_revoked_partition_has_no_writes(
    manager, publisher, writer
):
    publisher.publish_dead_letters(manager.active[0], [b"{}"])
    assert assign_partitions(manager, 0, 1, 3) == ([0, 1], [3])
    writer.abort_transaction.assert_not_called()


def test_rebalance_aborts_and_restores_written_partitions_when_one_is_revoked(
    manager, publisher, writer
):
    for number in 0, 2:
        publisher.publish_dead_letters(manager.active[number], [b"{}"])
    assert assign_partitions(manager, 0, 1) == ([1], [0])
    writer.abort_transaction.assert_called_once()


def test_rebalance_restores_partition_that_another_worker_committed(manager):
    manager.active[1].last_commit = CommittedOffset(0, "stale metadata")
    assert assign_partitions(manager, 0, 1, 2) == ([0, 2], [1])


def test_rebalance_restores_all_partitions_when_pending_commit_failed(manager, writer):
    writer.wait_for_commit.side_effect = RetriableError("stale generation")
    assert assign_partitions(manager, 0, 1, 2) == ([], [0, 1, 2])
    writer.abort_transaction.assert_called_once()
