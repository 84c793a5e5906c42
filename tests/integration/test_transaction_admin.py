"""KafkaPythonTransactionAdmin, which both clients use."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product

import pytest
from stream_tsc_connectors.kafka.kafka_python import transaction_admin
from stream_tsc_connectors.kafka.kafka_python.transaction_admin import KafkaPythonTransactionAdmin

from deploy.kafka import Broker
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.protocols import CommittedOffset, Connection, RetriableError
from tests.support.kafka.harness import (
    CLIENTS,
    SHORT_TIMEOUT_PROPERTIES,
    TIMEOUT_SECONDS,
    ClusterClient,
    suspend_broker,
    wait_until,
)

pytestmark = pytest.mark.kafka


@pytest.fixture
def admin(cluster):
    with closing(KafkaPythonTransactionAdmin(Connection([cluster.address]))) as admin:
        yield admin


@pytest.fixture
def connector(cluster):
    with closing(connect_plaintext("kafka-python", cluster.address)) as connector:
        yield connector


def get_end_offsets(connector, topic):
    return connector.get_end_offsets([(topic, 0)]).get((topic, 0))


@pytest.mark.parametrize("commit", [True, False])
def test_write_markers_appends_one_marker_and_no_record(
    cluster, client, admin, connector, name, topic, commit
):
    cluster.create_topic(topic)
    assert admin.is_committed(name) is False
    with (
        closing(connect_plaintext(client, cluster.address)) as writer,
        closing(writer.create_producer(name, TIMEOUT_SECONDS)) as producer,
        closing(writer.create_consumer(name, topic, 10)) as consumer,
    ):
        wait_until(lambda: consumer.poll(0.1).assignment, interval_seconds=0)
        producer.send_and_wait(topic, 0, [(b"key", b"committed")])
        assert admin.is_committed(name) is None
        producer.commit({0: CommittedOffset(7, "")}, consumer.poll(0).assignment)
    wait_until(lambda: admin.is_committed(name))

    admin.write_markers(name, [(topic, 0)], name, commit)

    assert admin.is_committed(name) is commit
    assert get_end_offsets(connector, topic) == (3, 3)
    assert list(connector.read_partition(topic, 0, 0, committed_only=True)) == [
        (b"key", b"committed")
    ]
    assert admin.get_group_offsets(name) == {(topic, 0): 7}


def test_write_markers_aborts_an_open_transaction_first(cluster, admin, connector, name, topic):
    cluster.create_topic(topic)
    with closing(connector.create_producer(name, TIMEOUT_SECONDS)) as producer:
        producer.send_and_wait(topic, 0, [(b"key", b"open")])
        assert get_end_offsets(connector, topic) == (0, 1)
        admin.write_markers(name, [(topic, 0)], None, commit=True)
    assert get_end_offsets(connector, topic) == (3, 3)
    assert list(connector.read_partition(topic, 0, 0, committed_only=True)) == []
    assert list(connector.read_partition(topic, 0, 0)) == [(b"key", b"open")]


def test_requests_to_an_unresponsive_broker_time_out(
    broker, cluster, admin, connector, name, topic, monkeypatch
):
    cluster.create_topic(topic)
    monkeypatch.setattr(transaction_admin, "TIMEOUT_SECONDS", 0.3)
    with suspend_broker(broker):
        with pytest.raises(RetriableError):
            admin.is_committed(name)
        with pytest.raises(RetriableError):
            admin.get_group_offsets(name)
        with pytest.raises(RetriableError):
            admin.write_markers(name, [(topic, 0)], name, commit=True)
        with pytest.raises(RetriableError):
            connector.describe_topic(topic, 0.3)
        assert connector.get_end_offsets([(topic, 0)]) == {}


@pytest.fixture
def two_brokers(tmp_path):
    """Node 1 is the controller and the transaction coordinator. Node 2 is only a broker."""
    cluster_id = uuid.uuid4().hex[:22]
    coordinator = Broker(tmp_path / "1", properties=SHORT_TIMEOUT_PROPERTIES, cluster_id=cluster_id)
    leader = Broker(tmp_path / "2", properties=SHORT_TIMEOUT_PROPERTIES, cluster_id=cluster_id)
    leader.properties |= {
        "node.id": 2,
        "process.roles": "broker",
        "listeners": f"PLAINTEXT://{leader.address}",
        "controller.quorum.voters": coordinator.properties["controller.quorum.voters"],
    }
    with ExitStack() as stack:
        stack.callback(coordinator.kill)
        stack.callback(leader.kill)
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(Broker.start, [coordinator, leader]))
        yield coordinator, leader


def test_write_markers_repairs_markers_skipped_for_a_leaderless_partition(two_brokers, monkeypatch):
    """Kafka 4.3.1 and 4.3.2 skip these markers (KAFKA-20734)."""
    coordinator, leader = two_brokers
    cases = {
        f"{client}-{commit}": (client, commit) for client, commit in product(CLIENTS, (True, False))
    }
    partitions, record = [(topic, 0) for topic in cases], (b"key", b"value")
    with ExitStack() as stack:

        def close_on_exit(resource):
            return stack.enter_context(closing(resource))

        cluster = close_on_exit(ClusterClient(coordinator.address))
        topics = {"__transaction_state": {"assignments": {0: [1]}}}
        topics |= {topic: {"assignments": {0: [2]}} for topic in cases}
        cluster.admin.create_topics(topics, wait_for_metadata=True)
        connectors = {
            name: close_on_exit(connect_plaintext(name, coordinator.address)) for name in CLIENTS
        }
        connector = connectors["kafka-python"]
        producers = {}
        for topic, (client, _) in cases.items():  # each topic's name is also its transactional id
            producers[topic] = close_on_exit(
                connectors[client].create_producer(topic, TIMEOUT_SECONDS)
            )
            producers[topic].send_and_wait(topic, 0, [record])

        leader.stop()
        assert connector.get_end_offsets(partitions) == {}
        admin = close_on_exit(connector.open_transaction_admin())
        for topic, (_, commit) in cases.items():
            if commit:
                producers[topic].commit({}, None)
            else:
                admin.write_markers(topic, [], None, commit=False)
        expected_outcomes = [commit for _, commit in cases.values()]
        wait_until(lambda: list(map(admin.is_committed, cases)) == expected_outcomes)
        leader.start()
        stuck_offsets = dict.fromkeys(partitions, (0, 1))
        wait_until(lambda: connector.get_end_offsets(partitions) == stuck_offsets)

        for topic, (_, commit) in cases.items():
            # An interrupted repair leaves its transaction open. A retry must not abort that.
            with monkeypatch.context() as patch:
                patch.setattr(admin, "_end_transaction", lambda *_: None)
                admin.write_markers(topic, [(topic, 0)], None, commit)
            admin.write_markers(topic, [(topic, 0)], None, commit)
            assert get_end_offsets(connector, topic) == (3, 3)
            assert (
                list(connector.read_partition(topic, 0, 0, committed_only=True))
                == [record] * commit
            )
