"""Behavior that is specific to the confluent-kafka adapter."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from threading import Event

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from stream_tsc_connectors.kafka.client_settings import ALLOWED_SETTINGS, validate_client_settings
from stream_tsc_connectors.kafka.confluent.config import ConfluentConfig
from stream_tsc_connectors.kafka.confluent.connector import ConfluentConnector
from stream_tsc_connectors.kafka.confluent.consumer import ConfluentConsumer
from stream_tsc_connectors.kafka.confluent.producer import build_producer_settings
from stream_tsc_connectors.kafka.confluent.reader import ConfluentReader
from stream_tsc_connectors.kafka.confluent.timeouts import call_with_timeout

from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.protocols import (
    CommittedOffset,
    Connection,
    RetriableError,
    UnknownOutcomeError,
)
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from tests.support.kafka.harness import TIMEOUT_SECONDS, suspend_broker, wait_until
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages

MAX_INT32 = (1 << 31) - 1
TYPICAL_SETTINGS = {
    "batch_size": 16_384,
    "bootstrap_timeout_ms": 30_000,
    "client_dns_lookup": "use_all_dns_ips",
    "client_id": 'a "quoted" id',
    "client_rack": "eu-west-1a",
    "compression_type": "zstd",
    "connections_max_idle_ms": 540_000,
    "enable_incremental_fetch_sessions": False,
    "fetch_max_bytes": 52_428_800,
    "fetch_max_wait_ms": 100,
    "fetch_min_bytes": 1,
    "heartbeat_interval_ms": 3_000,
    "linger_ms": 5,
    "max_block_ms": 60_000,
    "max_partition_fetch_bytes": 1_048_576,
    "max_poll_interval_ms": 300_000,
    "max_poll_records": 500,
    "max_request_size": 1_048_576,
    "metadata_max_age_ms": 300_000,
    "receive_message_max_bytes": 1_048_576,
    "reconnect_backoff_max_ms": 30_000,
    "reconnect_backoff_ms": 50,
    "request_timeout_ms": 30_000,
    "retry_backoff_ms": 100,
}
# librdkafka would reject each of these, alone or in combination with the adapter's defaults.
CONFLICTING_SETTINGS = [
    {"fetch_max_bytes": 1},
    {"fetch_max_bytes": 1 << 20, "max_request_size": 8 << 20},
    {"receive_message_max_bytes": 1 << 20, "max_request_size": 8 << 20},
    {"max_poll_interval_ms": 1_000, "max_poll_records": MAX_INT32},
    {"reconnect_backoff_ms": 2_000},
    {"reconnect_backoff_max_ms": 20},
    {"request_timeout_ms": 305_000},
]


@contextmanager
def open_clients(address, group, topic, client_settings):
    """Yield a connector, a consumer with its assignment, and a transactional producer."""
    with (
        closing(
            ConfluentConnector(Connection([address], client_settings=client_settings))
        ) as connector,
        closing(connector.create_consumer(group, topic, TIMEOUT_SECONDS)) as consumer,
        closing(connector.create_producer(group, TIMEOUT_SECONDS)) as producer,
    ):
        wait_until(lambda: consumer.poll(0.05).assignment)
        yield connector, consumer, producer


@pytest.mark.kafka
def test_each_window_is_predicted_once_across_a_kill(cluster, start_service, model, name, topic):
    flags = "--client", "confluent", "--session-seconds", 2
    cluster.create_topic(topic)
    first = start_service(*flags)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    first.wait_until(lambda: cluster.get_committed_total(name) == 50)
    cluster.send_messages(topic, make_messages(model, 50, 100))
    first.wait_for_messages(100)
    first.close()
    cluster.send_messages(topic, make_messages(model, 100, 150))
    second = start_service(*flags)
    second.wait_until(lambda: cluster.get_committed_total(name) == 150)
    wait_until(lambda: not cluster.has_open_transaction(f"{name}.predictions"))

    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 150)
    # kafka-python must be able to read the metadata after a change of client.
    (committed,) = cluster.admin.list_group_offsets(name)[name].values()
    assert Checkpoint.decode(committed.metadata)
    assert all(line.startswith("{") for line in second.read_log().splitlines())


@pytest.mark.kafka
def test_evicted_member_cannot_commit_and_close_aborts(cluster, name, topic):
    cluster.create_topic(topic, 2)
    with open_clients(cluster.address, name, topic, {}) as (_, consumer, producer):
        assignment = consumer.poll(0).assignment
        producer.commit({0: CommittedOffset(0, "committed")}, assignment)
        cluster.evict_member(name)
        producer.send(topic, [b"pump"], [b"aborted"])
        with pytest.raises(RetriableError) as raised:
            producer.commit({0: CommittedOffset(1, "aborted")}, assignment)
        assert not isinstance(raised.value, UnknownOutcomeError)
    wait_until(lambda: not cluster.has_open_transaction(topic))
    assert not cluster.read_records(topic)
    assert cluster.get_committed_total(name) == 0


@pytest.mark.kafka
def test_commit_is_retried_after_request_timeout(broker, cluster, name, topic):
    cluster.create_topic(topic)
    settings = {"request_timeout_ms": 500}
    with (
        open_clients(cluster.address, name, topic, settings) as (_, consumer, producer),
        ThreadPoolExecutor(1) as executor,
    ):
        assignment = consumer.poll(0).assignment
        producer.send(topic, [b"pump"], [b"value"])
        producer.flush()
        with suspend_broker(broker):
            commit = executor.submit(producer.commit, {}, assignment)
            assert wait([commit], 2).not_done
        commit.result()
    wait_until(lambda: not cluster.has_open_transaction(topic))
    assert [record.value for record in cluster.read_records(topic)] == [b"value"]


@pytest.mark.kafka
def test_commit_without_response_has_unknown_outcome(broker, cluster, name, topic, monkeypatch):
    cluster.create_topic(topic)
    with open_clients(cluster.address, name, topic, {}) as (connector, consumer, producer):
        assignment = consumer.poll(0).assignment
        producer.send(topic, [b"pump"], [b"value"])
        producer.flush()
        monkeypatch.setattr(
            "stream_tsc_connectors.kafka.confluent.producer.DELIVERY_TIMEOUT_SECONDS", 0.5
        )
        with suspend_broker(broker):
            with pytest.raises(UnknownOutcomeError):
                producer.commit({}, assignment)
            assert connector.get_end_offsets([(topic, 0)]) == {}
    # The broker reads the commit request when it resumes, and `close` sent no abort.
    wait_until(lambda: not cluster.has_open_transaction(topic))
    assert [record.value for record in cluster.read_records(topic)] == [b"value"]


def test_typical_settings_cover_every_tunable_key():
    assert TYPICAL_SETTINGS.keys() == ALLOWED_SETTINGS.keys()


@pytest.mark.kafka
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(TYPICAL_SETTINGS, id="typical"),
        *({"compression_type": codec} for codec in ("gzip", "snappy", "lz4")),
        *CONFLICTING_SETTINGS,
    ],
    ids=lambda settings: ",".join(settings),
)
def test_record_round_trip_with_client_settings(cluster, name, topic, settings):
    cluster.create_topic(topic)
    value = b"value" * 10_000
    with open_clients(cluster.address, name, topic, settings) as (connector, consumer, producer):
        producer.send(topic, [b"pump"], [value])
        producer.commit({0: CommittedOffset(0, "")}, consumer.poll(0).assignment)
        consumer.seek_and_resume(0, 0)
        wait_until(lambda: consumer.poll(0.1).messages)
        assert list(connector.read_partition(topic, 0, 0, committed_only=True)) == [
            (b"pump", value)
        ]


@pytest.mark.parametrize("key", ALLOWED_SETTINGS)
def test_librdkafka_accepts_extreme_values(key):
    candidates = [0, 1, 1_000, 1 << 20, MAX_INT32, TYPICAL_SETTINGS[key]]
    candidates += ["resolve_canonical_bootstrap_servers_only", ""]
    accepted_count = 0
    for value in candidates:
        try:
            validate_client_settings({key: value}, ())
        except InputError:
            continue
        config = ConfluentConfig(Connection([], client_settings={key: value}))
        ConfluentConsumer(config, "group", "topic", 1).close()
        ConfluentReader(config, "topic", 1, 0.1).close()
        Producer(build_producer_settings(config, None, 0))
        Producer(build_producer_settings(config, "transactional-id", 1))
        AdminClient(config.merge_with_defaults({}))
        accepted_count += 1
    assert accepted_count


class InvalidUtf8Name(str):
    def encode(self, *_):
        return b"\xff"


@pytest.mark.kafka
def test_reader_returns_headers_and_skips_invalid_utf8_header_name(cluster, topic):
    cluster.create_topic(topic)
    for headers in [("device", b"pump")], [(InvalidUtf8Name(), b"pump")], []:
        cluster.producer.send(topic, b"sample", headers=headers).get(TIMEOUT_SECONDS)
    actual_headers = []
    with (
        closing(connect_plaintext("confluent", cluster.address)) as connector,
        closing(connector.create_reader(topic, 1)) as reader,
    ):

        def has_read_all_records():
            for batch in reader.poll(0.1).values():
                actual_headers.extend(batch.headers or [()] * len(batch))
            return reader.get_position(0) == 3

        reader.seek_and_resume(0, 0)
        wait_until(has_read_all_records)
    assert actual_headers == [[("device", b"pump")], (), ()]


def test_call_with_timeout_raises_on_timeout_and_propagates_errors():
    release = Event()
    with pytest.raises(TimeoutError, match="did not respond"):
        call_with_timeout(0.01, release.wait)
    release.set()
    with pytest.raises(ZeroDivisionError):
        call_with_timeout(TIMEOUT_SECONDS, lambda: 1 / 0)
