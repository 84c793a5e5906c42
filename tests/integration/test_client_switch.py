"""Checkpoints that one Kafka client commits are readable by the other."""

from contextlib import closing

import pytest

from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.protocols import CommittedOffset
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from tests.support.kafka.harness import CLIENTS, wait_until

pytestmark = pytest.mark.kafka

PARTITION_COUNT = 48


@pytest.mark.parametrize(("writer", "reader"), [CLIENTS, CLIENTS[::-1]])
def test_checkpoints_of_every_length_are_read_by_the_other_client(
    cluster, name, topic, writer, reader
):
    cluster.create_topic(topic, PARTITION_COUNT)
    expected = [
        Checkpoint(offset=0, partition_count=1, first_partition_count=1, topic_id="f" * length)
        for length in range(PARTITION_COUNT)
    ]
    for client in writer, reader:
        with (
            closing(connect_plaintext(client, cluster.address)) as connector,
            closing(connector.create_consumer(name, topic, 15)) as consumer,
        ):
            wait_until(lambda: consumer.poll(0.1).assignment, interval_seconds=0)
            if client == writer:
                assert consumer.commit(
                    {
                        partition: CommittedOffset(0, checkpoint.encode())
                        for partition, checkpoint in enumerate(expected)
                    }
                )
                continue
            commits = [
                consumer.get_committed_offset(partition, 30) for partition in range(PARTITION_COUNT)
            ]
    assert [Checkpoint.decode(commit.metadata) for commit in commits] == expected
