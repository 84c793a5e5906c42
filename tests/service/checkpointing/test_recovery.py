from unittest.mock import Mock

import pytest

from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from stream_tsc.service.checkpointing.recovery import PartitionRecovery
from tests.support.partitions import make_partition


@pytest.mark.parametrize(
    ("reason", "watermarks", "topic_id", "expected_position"),
    [
        ("unusable_snapshot", (0, 30), "a", (20, 7)),
        ("retention", (15, 30), "a", (20, 7)),
        ("retention", (25, 30), "a", (25, 0)),
        ("truncated", (0, 15), "a", (15, 0)),
        ("topic_recreated", (20, 30), "b", (20, 0)),
    ],
)
def test_cold_start_skips_committed_samples_of_partially_processed_message(
    reason, watermarks, topic_id, expected_position
):
    previous_owner = make_partition(offset=10)
    previous_owner.update_checkpoint(topic_id="a")
    previous_owner.position, previous_owner.sample_index = 20, 7
    consumer, store, metrics = Mock(), Mock(input_topic_id=topic_id), Mock()
    consumer.get_committed_offset.return_value = previous_owner.build_commit()
    consumer.get_watermark_offsets.return_value = watermarks
    store.read_snapshot.side_effect = ValueError("damaged snapshot")

    partition = PartitionRecovery(consumer, store, Mock(), Mock(), metrics).try_restore(0, 4)

    metrics.count_cold_start.assert_called_once_with(reason)
    assert partition.sample_position == expected_position
    offset, metadata = partition.build_commit()
    checkpoint = Checkpoint.decode(metadata)
    assert (offset, checkpoint.committed_sample_index) == expected_position
    assert (checkpoint.offset, checkpoint.sample_index) == expected_position
