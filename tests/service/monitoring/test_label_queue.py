from types import SimpleNamespace

import numpy as np

from stream_tsc.core.events import LabelInterval
from stream_tsc.service.monitoring import label_queue
from tests.support.partitions import make_partition


def test_label_is_released_after_earlier_input_is_processed(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(label_queue, "monotonic", lambda: clock.now)
    queue, labels = label_queue.LabelQueue(), [LabelInterval("a", n, n, "walk") for n in range(3)]
    lagging = make_partition(0, end_offset=100, last_timestamp_seconds=15.0)
    partitions = [lagging, make_partition(1)]
    queue.add_labels(0, labels, np.array([10_000, 20_000, 9_000_000]))
    assert queue.take_ready_labels(partitions) == []
    clock.now = 5
    assert queue.take_ready_labels(partitions) == labels[:1]
    lagging.last_timestamp_seconds, lagging.end_offset = 25.0, 500
    assert queue.take_ready_labels(partitions) == labels[1:2]
    lagging.position = 100
    assert queue.take_ready_labels(partitions) == labels[2:]
