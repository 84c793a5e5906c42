"""Conformance tests of the connector protocol, for each client."""

from contextlib import closing

import pytest

from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import connect_plaintext, load_connector_class
from stream_tsc.kafka.protocols import (
    CommittedOffset,
    Connection,
    ConnectorError,
    EndOffsets,
    PartitionProgress,
    RetriableError,
    UnknownOutcomeError,
)
from tests.support.kafka.harness import CLIENTS, wait_until

TIMEOUT_SECONDS = 60
# From testMurmur2 in Apache Kafka's UtilsTest.java.
JAVA_MURMUR2_HASHES = {
    b"21": -973932308,
    b"foobar": -790332482,
    b"a-little-bit-long-string": -985981536,
    b"a-little-bit-longer-string": -1486304829,
    b"lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
    b"abc": 479470107,
}


@pytest.fixture
def connector(client, cluster):
    with closing(connect_plaintext(client, cluster.address)) as connector:
        yield connector


@pytest.fixture
def consumer(connector, name, topic):
    """The only member of a group that reads a topic of two partitions."""
    connector.create_topic(topic, 2)
    with closing(connector.create_consumer(name, topic, TIMEOUT_SECONDS)) as consumer:
        wait_until(lambda: consumer.poll(0.05).assignment)
        yield consumer


@pytest.fixture
def assignment(consumer):
    return consumer.poll(0).assignment


@pytest.fixture
def producer(connector, name):
    with closing(connector.create_producer(name, TIMEOUT_SECONDS)) as producer:
        yield producer


def compute_murmur2(key):
    """Return the unsigned 32-bit MurmurHash2 of `key`, with the Java client's seed."""

    def multiply_uint32(value):
        return value * 0x5BD1E995 & 0xFFFFFFFF

    state, tail_index = 0x9747B28C ^ len(key), len(key) & ~3
    for index in range(0, tail_index, 4):
        word = multiply_uint32(int.from_bytes(key[index : index + 4], "little"))
        state = multiply_uint32(state) ^ multiply_uint32(word ^ word >> 24)
    if tail := key[tail_index:]:
        state = multiply_uint32(state ^ int.from_bytes(tail, "little"))
    state = multiply_uint32(state ^ state >> 13)
    return state ^ state >> 15


def test_reference_murmur2_matches_java_test_vectors():
    for key, expected in JAVA_MURMUR2_HASHES.items():
        assert compute_murmur2(key) == expected & 0xFFFFFFFF


@pytest.mark.kafka
@pytest.mark.parametrize("transactional", [False, True])
def test_keys_are_partitioned_by_java_murmur2(connector, cluster, assignment, name, transactional):
    keys = [b"", b"\0", b"\xff\x80\xfe", *JAVA_MURMUR2_HASHES]
    for prefix in "device-", "pompe-à-eau-", "温度計", "🌡":
        keys += [f"{prefix}{index}".encode() for index in range(120)]
    partition_counts = {f"{name}-output-{count}": count for count in (1, 2, 7, 12)}
    for topic, partition_count in partition_counts.items():
        connector.create_topic(topic, partition_count)
    with closing(
        connector.create_producer(name if transactional else None, TIMEOUT_SECONDS)
    ) as producer:
        for topic in partition_counts:
            producer.send(topic, keys, [b"value"] * len(keys))
        producer.flush()
        if transactional:
            producer.commit({}, assignment)

    for topic, partition_count in partition_counts.items():
        wait_until(lambda topic=topic: not cluster.has_open_transaction(topic))
        expected = [(key, (compute_murmur2(key) & 0x7FFFFFFF) % partition_count) for key in keys]
        actual = [(record.key, record.partition) for record in cluster.read_records(topic)]
        assert sorted(actual) == sorted(expected)


@pytest.mark.kafka
def test_create_topic_keeps_an_existing_topic(connector, topic):
    assert connector.get_partition_count(topic) is None
    connector.create_topic(topic, 7)
    connector.create_topic(topic, 2)
    assert connector.get_partition_count(topic) == 7


@pytest.mark.kafka
def test_create_topic_passes_replication_factor(connector, topic):
    assert connector.get_default_replication_factor() == 1
    with pytest.raises(ConnectorError, match=r"(?i)replication") as raised:
        connector.create_topic(topic, 1, replication_factor=2)
    assert not isinstance(raised.value, RetriableError)
    connector.create_topic(topic, 3, {"cleanup.policy": "compact"}, replication_factor=1)
    assert connector.describe_topic(topic)[1:] == (3, 1)
    assert connector.get_topic_config(topic, "cleanup.policy") == "compact"


@pytest.mark.kafka
def test_describe_topic_detects_deletion_and_recreation(connector, cluster, topic):
    assert connector.describe_topic(topic) is None
    cluster.create_topic(topic, 2)
    original = connector.describe_topic(topic)
    cluster.admin.delete_topics([topic])
    wait_until(lambda: connector.describe_topic(topic) is None)
    cluster.create_topic(topic, 3)
    recreated = connector.describe_topic(topic)
    assert (original.partition_count, recreated.partition_count) == (2, 3)
    assert recreated.topic_id != original.topic_id


@pytest.mark.kafka
def test_topic_id_is_identical_across_clients(cluster, name):
    # With several topics, each 64-bit half of the id is likely to occur with its sign bit set.
    topics = [f"{name}-{index}" for index in range(6)]
    for topic in topics:
        cluster.create_topic(topic)
    expected = [
        str(cluster.admin.describe_topics([topic])[0]["topic_id"]).replace("-", "")
        for topic in topics
    ]
    for client in CLIENTS:
        with closing(connect_plaintext(client, cluster.address)) as connector:
            assert [connector.describe_topic(topic).topic_id for topic in topics] == expected


@pytest.mark.kafka
def test_get_end_offsets_reports_open_transaction(connector, cluster, producer, assignment, topic):
    cluster.send_messages(topic, [b"value"] * 2, partition=0)
    producer.send_to_partition(topic, 0, [(b"key", b"value")] * 3)
    producer.flush()
    partitions = [(topic, 0), (topic, 1)]
    assert connector.get_end_offsets(partitions) == {(topic, 0): (2, 5), (topic, 1): (0, 0)}
    producer.commit({}, assignment)
    wait_until(lambda: connector.get_end_offsets(partitions)[topic, 0] == EndOffsets(6, 6))


@pytest.mark.kafka
def test_get_end_offsets_omits_partitions_without_leader(connector, cluster, topic):
    cluster.create_topic(topic)
    cluster.send_messages(topic, [b"value"])
    partitions = [(topic, 0), (topic, 5), (f"{topic}-missing", 0)]
    assert connector.get_end_offsets(partitions) == {(topic, 0): EndOffsets(1, 1)}
    assert connector.get_end_offsets([]) == {}
    assert connector.describe_topic(f"{topic}-missing") is None


@pytest.mark.kafka
def test_read_committed_only_skips_aborted_and_open_transactions(
    connector, cluster, assignment, name, topic
):
    aborted, tombstone, pending = (b"key", b"aborted"), (b"key", None), (b"key", b"pending")
    with closing(connector.create_producer(f"{name}-aborted", TIMEOUT_SECONDS)) as producer:
        producer.send_to_partition(topic, 1, [aborted])
        producer.flush()
    with closing(connector.create_producer(name, TIMEOUT_SECONDS)) as producer:
        producer.send_to_partition(topic, 1, [tombstone])
        producer.commit({}, assignment)
        wait_until(lambda: not cluster.has_open_transaction(topic))
        producer.send_to_partition(topic, 1, [pending])
        producer.flush()

        assert list(connector.read_partition(topic, 1, 0, committed_only=True)) == [tombstone]
        assert list(connector.read_partition(topic, 1, 0)) == [aborted, tombstone, pending]
        assert list(connector.read_partition(topic, 1, 4, committed_only=True)) == []
        assert list(connector.read_partition(topic, 0, 0, committed_only=True)) == []


@pytest.mark.kafka
def test_take_first_offsets_covers_every_send_method(cluster, producer, assignment, name, topic):
    output_topic = f"{name}-output"
    cluster.create_topic(output_topic, 3)
    cluster.send_messages(topic, [b"value"] * 4, partition=1)
    keys = [f"device-{index}".encode() for index in range(30)]
    producer.send(output_topic, keys, keys)
    producer.send_to_partition(topic, 1, [(b"key", b"value")] * 2)
    assert producer.send_and_wait(topic, 0, [(b"key", b"value")] * 2) == 0
    assert producer.send_and_wait(topic, 1, [(b"key", b"value")]) == 6
    producer.flush()
    expected = {(output_topic, index): 0 for index in range(3)} | {(topic, 0): 0, (topic, 1): 4}
    assert producer.take_first_offsets() == expected
    assert producer.take_first_offsets() == {}

    producer.commit({}, assignment)
    producer.send_to_partition(topic, 1, [(b"key", b"value")] * 2)
    producer.flush()
    assert producer.take_first_offsets() == {(topic, 1): 8}  # offset 7 is the commit marker


@pytest.mark.kafka
def test_fenced_commit_has_known_outcome(connector, cluster, producer, assignment, name, topic):
    producer.send_to_partition(topic, 0, [(b"key", b"value")])
    producer.flush()
    connector.create_producer(name, TIMEOUT_SECONDS).close()
    with pytest.raises(RetriableError) as raised:
        producer.commit({}, assignment)
    assert not isinstance(raised.value, UnknownOutcomeError)
    wait_until(lambda: not cluster.has_open_transaction(topic))
    assert cluster.read_records(topic) == []


@pytest.mark.kafka
def test_transaction_admin_reports_commit(connector, producer, assignment, name, topic):
    producer.send_to_partition(topic, 0, [(b"key", b"value")])
    producer.commit({1: CommittedOffset(7, "metadata")}, assignment)
    with closing(connector.open_transaction_admin()) as admin:
        wait_until(lambda: admin.is_committed(name))
        assert admin.get_group_offsets(name) == {(topic, 1): 7}


@pytest.mark.kafka
def test_consumer_end_is_last_stable_offset(cluster, consumer, producer, assignment, topic):
    def has_progress(expected):
        consumer.poll(0.05)
        return consumer.get_progress().get(0) == expected

    cluster.send_messages(topic, [b"value"] * 2, partition=0)
    producer.send_to_partition(topic, 0, [(b"key", b"value")] * 3)
    producer.flush()
    assert consumer.get_watermark_offsets(0) == (0, 2)
    consumer.seek_and_resume(0, 0)
    wait_until(lambda: has_progress(PartitionProgress(2, 2)), consumer.get_progress)

    cluster.send_messages(topic, [b"value"], partition=0)
    assert all(has_progress(PartitionProgress(2, 2)) for _ in range(20))
    producer.commit({}, assignment)
    wait_until(lambda: has_progress(PartitionProgress(7, 7)), consumer.get_progress)

    producer.send_to_partition(topic, 0, [(b"key", b"value")])
    producer.flush()
    assert all(has_progress(PartitionProgress(7, 7)) for _ in range(20))


@pytest.mark.kafka
def test_consumer_lag_excludes_open_transaction(client, cluster, producer, name, topic):
    record_count = 300
    cluster.create_topic(topic)
    cluster.send_messages(topic, [b"value"] * record_count)
    producer.send_to_partition(topic, 0, [(b"key", b"value")] * 3)
    producer.flush()
    connection = Connection([cluster.address], client_settings={"max_poll_records": 1})
    with (
        closing(load_connector_class(client)(connection)) as connector,
        closing(connector.create_consumer(name, topic, TIMEOUT_SECONDS)) as consumer,
    ):

        def has_last_stable_offset():
            consumer.poll(0.05)
            return consumer.get_progress()[0].end_offset == record_count

        wait_until(lambda: consumer.poll(0.05).assignment)
        consumer.seek_and_resume(0, 0)
        wait_until(has_last_stable_offset, consumer.get_progress)
        assert consumer.get_progress()[0].position < record_count


@pytest.mark.kafka
def test_consumer_completes_group_join_longer_than_poll_timeout(
    client, cluster, name, topic, monkeypatch
):
    monkeypatch.setattr("stream_tsc_connectors.kafka.client_settings.METADATA_MAX_AGE_MS", 100)
    cluster.create_topic(topic)
    with (
        closing(connect_plaintext(client, cluster.address)) as connector,
        closing(connector.create_consumer(name, topic, 15)) as consumer,
    ):

        def is_assigned(partition):
            results = (consumer.poll(0.001).assignment for _ in range(200))
            return any(result and partition in result.partitions for result in results)

        wait_until(lambda: is_assigned(0))
        for count in range(2, 7):
            cluster.add_partitions(topic, count)
            wait_until(lambda added_partition=count - 1: is_assigned(added_partition))
        cluster.send_messages(topic, [b"last"], partition=count - 1)
        consumer.seek_and_resume(count - 1, 0)
        wait_until(lambda: count - 1 in consumer.poll(0.1).messages)


@pytest.mark.parametrize("brokers", ["", "host", "host:port", "host:99999", "kafka://host:1"])
def test_connect_rejects_malformed_broker_address(brokers):
    with pytest.raises(InputError, match="HOST:PORT"):
        connect_plaintext("no-such-client", brokers)


def test_connect_rejects_unknown_client_and_lists_choices():
    with pytest.raises(InputError, match=r"choose from: .*kafka-python"):
        connect_plaintext("no-such-client", "127.0.0.1:1")
