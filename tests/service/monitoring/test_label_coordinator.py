from unittest.mock import Mock

import numpy as np

from stream_tsc.service.monitoring import label_coordinator
from stream_tsc.service.monitoring.label_consumer import LabelBatch, LabelDeadLetter
from stream_tsc.service.output.publisher import Publisher
from tests.support.partitions import make_partition


def test_invalid_label_is_published_once_per_checkpoint_of_partition_zero(monkeypatch):
    batches = iter([LabelBatch(0, [], np.empty(0), [LabelDeadLetter(0, 5, 1_000, b"{}")])])
    consumer, writer = Mock(poll_batch=lambda: next(batches, None)), Mock()
    monkeypatch.setattr(label_coordinator, "LabelConsumer", lambda *_: consumer)
    coordinator = label_coordinator.LabelCoordinator(Mock(), "labels", Mock())
    publisher = Publisher(writer, Mock(), Mock(), Mock())

    def count_sends_after_poll(partition):
        coordinator.take_ready_labels({partition.number: partition}, publisher, retry=False)
        return writer.send_records.call_count

    assert count_sends_after_poll(make_partition(1)) == 0
    partition = make_partition(0)
    assert [count_sends_after_poll(partition) for _ in range(2)] == [1, 1]
    assert partition.has_uncommitted_writes

    restored_after_commit = make_partition(0)
    restored_after_commit.checkpoint = partition.checkpoint
    assert count_sends_after_poll(restored_after_commit) == 1
    restored_after_abort = make_partition(0)
    assert count_sends_after_poll(restored_after_abort) == 2
