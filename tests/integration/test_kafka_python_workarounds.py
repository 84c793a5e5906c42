"""Each defect of kafka-python, first on the unmodified library and then on the adapter.

If a `test_upstream_*` test fails after an upgrade, the defect is fixed: delete its workaround.
"""

import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import pytest
from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.scram import ScramClient
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaTCPTransport
from stream_tsc_connectors.kafka.kafka_python import producer as producer_module
from stream_tsc_connectors.kafka.kafka_python.config import KafkaPythonConfig
from stream_tsc_connectors.kafka.kafka_python.connector import KafkaPythonConnector
from stream_tsc_connectors.kafka.kafka_python.producer import KafkaPythonProducer
from stream_tsc_connectors.kafka.kafka_python.workarounds import TcpTransport

from deploy.kafka.broker import HOST
from stream_tsc.kafka.protocols import (
    CommittedOffset,
    Connection,
    ConnectorError,
    RetriableError,
    SaslConfig,
    TlsConfig,
    UnknownOutcomeError,
)
from tests.support.kafka.harness import TIMEOUT_SECONDS, suspend_broker, wait_until

pytestmark = pytest.mark.kafka

BOOTSTRAP_TIMEOUT = {"bootstrap_timeout_ms": 300}
DELIVERY_TIMEOUT = {"delivery_timeout_ms": 1_100, "request_timeout_ms": 1_000}


@pytest.fixture
def close_on_exit():
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
def connector(cluster, close_on_exit):
    connection = Connection([cluster.address], client_settings={"metadata_max_age_ms": 100})
    return close_on_exit(KafkaPythonConnector(connection))


@pytest.fixture
def create_upstream_admin(close_on_exit):
    def create_network_client(**config):
        return close_on_exit(KafkaNetClient(**config))  # a failed constructor does not close it

    return lambda *addresses, **config: KafkaAdminClient(
        bootstrap_servers=list(addresses),
        kafka_client=create_network_client,
        **BOOTSTRAP_TIMEOUT | config,
    )


@pytest.fixture
def create_upstream_producer(cluster, name, close_on_exit):
    def create_producer(**config):
        producer = KafkaProducer(bootstrap_servers=cluster.address, transactional_id=name, **config)
        close_on_exit(producer).init_transactions()
        producer.begin_transaction()
        return producer

    return create_producer


@pytest.fixture
def create_producer(cluster, name, close_on_exit):
    settings = KafkaPythonConfig(Connection([cluster.address])).get_settings(KafkaProducer)
    return lambda **config: close_on_exit(
        KafkaPythonProducer(settings | config, name, TIMEOUT_SECONDS)
    )


@pytest.fixture
def upstream_consumer(cluster, name, topic, close_on_exit):
    """A group member that is assigned the only partition of `topic`."""
    cluster.create_topic(topic)
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=cluster.address,
        group_id=name,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        fetch_max_wait_ms=10,
        heartbeat_interval_ms=100,
        isolation_level="read_committed",
        metadata_max_age_ms=100,
    )
    close_on_exit(consumer).partitions_for_topic(topic)
    wait_until(
        lambda: not consumer.poll(timeout_ms=200) and consumer.assignment(), interval_seconds=0
    )
    return consumer


@pytest.fixture
def consumer(cluster, connector, name, topic, close_on_exit):
    """The adapter's equivalent of `upstream_consumer`."""
    cluster.create_topic(topic)
    consumer = close_on_exit(connector.create_consumer(name, topic, 2))
    wait_for_assignment(consumer, 1)
    return consumer


def wait_for_assignment(consumer, partition_count):
    def is_assigned():
        assignment, messages = consumer.poll(0.1)
        assert not messages
        return assignment and len(assignment.partitions) == partition_count

    wait_until(is_assigned, interval_seconds=0)


def poll_offsets(consumer):
    """Return the offsets of the next non-empty batch."""
    batches = []
    wait_until(
        lambda: batches.extend(consumer.poll(0.1).messages.values()) or batches, interval_seconds=0
    )
    return batches[0].offsets.tolist()


def read_committed_values(cluster, topic):
    wait_until(lambda: not cluster.has_open_transaction(topic))
    return [record.value for record in cluster.read_records(topic)]


# Connections


def test_upstream_does_not_escape_scram_username():
    assert b"n=cn=a,ou=b,r=" in ScramClient("cn=a,ou=b", "", "SCRAM-SHA-256").first_message()


def test_adapter_escapes_scram_username():
    connection = Connection([f"{HOST}:1"], sasl=SaslConfig("SCRAM-SHA-256", "cn=a,ou=b"))
    username = KafkaPythonConfig(connection).get_settings(KafkaProducer)["sasl_plain_username"]
    assert b"n=cn=3Da=2Cou=3Db,r=" in ScramClient(username, "", "SCRAM-SHA-256").first_message()


def receive_response_with_eof(transport_class):
    """Return the bytes that the transport delivers if the peer responds and closes at once."""
    local, peer = socket.socketpair()
    local.setblocking(False)
    with peer:
        peer.sendall(b"response")
    protocol = Mock()
    with closing(NetworkSelector()) as selector:
        transport = transport_class(selector, local)
        transport.set_protocol(protocol)
        transport.resume_reading()
        wait_until(
            lambda: selector.poll(timeout_ms=10) or protocol.connection_lost.called,
            interval_seconds=0,
        )
    return b"".join(call.args[0] for call in protocol.data_received.call_args_list)


def test_upstream_discards_response_read_with_eof():
    assert receive_response_with_eof(KafkaTCPTransport) == b""


def test_adapter_delivers_response_read_with_eof():
    assert receive_response_with_eof(TcpTransport) == b"response"


def test_upstream_tls_handshake_ignores_bootstrap_timeout(create_upstream_admin, executor):
    with socket.create_server((HOST, 0)) as server:
        address = f"{HOST}:{server.getsockname()[1]}"
        future = executor.submit(create_upstream_admin, address, security_protocol="SSL")
        with server.accept()[0]:
            assert wait([future], timeout=1).not_done
    assert isinstance(future.exception(), errors.KafkaTimeoutError)


def test_adapter_tls_handshake_times_out(unresponsive_address):
    with pytest.raises(RetriableError, match="no Kafka broker answered"):
        KafkaPythonConnector(
            Connection([unresponsive_address], TlsConfig(), client_settings=BOOTSTRAP_TIMEOUT)
        )


def test_upstream_leaks_thread_after_failed_bootstrap(create_upstream_admin, closed_address):
    initial_threads = set(threading.enumerate())
    with pytest.raises(errors.KafkaTimeoutError):
        create_upstream_admin(closed_address)
    assert set(threading.enumerate()) - initial_threads


def test_adapter_stops_thread_after_failed_bootstrap(closed_address):
    initial_threads = set(threading.enumerate())
    with pytest.raises(RetriableError):
        KafkaPythonConnector(Connection([closed_address], client_settings=BOOTSTRAP_TIMEOUT))
    assert set(threading.enumerate()) <= initial_threads


@pytest.fixture(params=["connect", "handshake"])
def failing_tls_address(request, broker, closed_address):
    return closed_address if request.param == "connect" else broker.address


@pytest.fixture
def count_new_tcp_sockets():
    """Disables the garbage collector, which may not run during a whole outage."""

    def get_open_sockets():
        sockets = (item for item in gc.get_objects() if issubclass(type(item), socket.socket))
        return {sock for sock in sockets if sock.fileno() >= 0 and sock.family == socket.AF_INET}

    gc.disable()
    initial_sockets = get_open_sockets()
    yield lambda: len(get_open_sockets() - initial_sockets)
    gc.enable()


def test_upstream_leaks_sockets_of_failed_connections(
    create_upstream_admin, failing_tls_address, count_new_tcp_sockets
):
    with pytest.raises(errors.KafkaTimeoutError):
        create_upstream_admin(failing_tls_address, security_protocol="SSL")
    assert count_new_tcp_sockets() > 0


def test_adapter_closes_sockets_of_failed_connections(failing_tls_address, count_new_tcp_sockets):
    with pytest.raises(RetriableError):
        KafkaPythonConnector(
            Connection([failing_tls_address], TlsConfig(), client_settings=BOOTSTRAP_TIMEOUT)
        )
    assert count_new_tcp_sockets() == 0


@pytest.fixture
def choose_unresponsive_address_first(unresponsive_address, monkeypatch):
    def sort_nodes(nodes, _count=None):
        return sorted(nodes, key=lambda node: f"{node.host}:{node.port}" != unresponsive_address)

    monkeypatch.setattr("random.choice", lambda nodes: sort_nodes(nodes)[0])
    monkeypatch.setattr("random.sample", lambda nodes, _count: sort_nodes(nodes)[::-1])


@pytest.mark.usefixtures("choose_unresponsive_address_first")
def test_upstream_bootstrap_times_out_on_one_unresponsive_address(
    broker, create_upstream_admin, unresponsive_address
):
    with pytest.raises(errors.KafkaTimeoutError):
        create_upstream_admin(unresponsive_address, broker.address, bootstrap_timeout_ms=1_000)


@pytest.mark.usefixtures("choose_unresponsive_address_first")
def test_adapter_bootstrap_skips_unresponsive_address(broker, unresponsive_address, topic):
    with closing(
        KafkaPythonConnector(Connection([unresponsive_address, broker.address]))
    ) as connector:
        assert connector.describe_topic(topic) is None


def test_upstream_reports_sasl_failure_as_timeout(broker, create_upstream_admin):
    with pytest.raises(errors.KafkaTimeoutError, match="Unable to bootstrap"):
        create_upstream_admin(
            broker.address,
            security_protocol="SASL_PLAINTEXT",
            sasl_mechanism="PLAIN",
            sasl_plain_username="user",
            sasl_plain_password="password",
        )


def test_adapter_reports_cause_of_sasl_failure(broker):
    with pytest.raises(ConnectorError, match="does not use SASL"):
        KafkaPythonConnector(
            Connection([broker.address], sasl=SaslConfig("PLAIN", "user", "password"))
        )


# Metadata


def test_upstream_ignores_allow_auto_create_topics(cluster, close_on_exit, topic):
    config = {"bootstrap_servers": cluster.address, "allow_auto_create_topics": False}
    consumer = close_on_exit(KafkaConsumer(topic, **config))
    wait_until(lambda: not consumer.poll(100) and topic in cluster.admin.list_topics())


def test_adapter_does_not_create_missing_topic(cluster, connector, close_on_exit, name, topic):
    wait_for_assignment(close_on_exit(connector.create_consumer(name, topic, 2)), 0)
    assert topic not in cluster.admin.list_topics()


def test_upstream_describe_configs_ignores_error_code(cluster, topic):
    resource = ConfigResource("TOPIC", topic, ["cleanup.policy"])
    assert cluster.admin.describe_configs([resource], config_filter="all") == {"topic": {topic: {}}}


def test_adapter_raises_describe_configs_error(connector, topic):
    with pytest.raises(RetriableError, match="UnknownTopicOrPartition"):
        connector.get_topic_config(topic, "cleanup.policy")


def test_upstream_describe_topics_has_only_the_global_request_timeout(
    broker, cluster, executor, topic
):
    with suspend_broker(broker):
        future = executor.submit(cluster.admin.describe_topics, [topic])
        assert wait([future], timeout=0.5).not_done
    future.result()


def test_adapter_describe_topic_times_out(broker, connector, topic):
    with suspend_broker(broker), pytest.raises(RetriableError, match="no broker responded to"):
        connector.describe_topic(topic, timeout_seconds=0.1)


# Producers


def test_upstream_commits_after_failed_send(broker, cluster, create_upstream_producer, topic):
    cluster.create_topic(topic)
    producer = create_upstream_producer(**DELIVERY_TIMEOUT)
    producer.send(topic, b"delivered").get(TIMEOUT_SECONDS)
    with suspend_broker(broker):
        wait_until(producer.send(topic, b"unacknowledged").failed)
        wait_until(producer.send(topic, b"lost").failed)
    producer.commit_transaction()
    assert set(read_committed_values(cluster, topic)) - {b"unacknowledged"} == {b"delivered"}


def test_adapter_does_not_commit_after_failed_send(broker, cluster, create_producer, topic):
    cluster.create_topic(topic)
    producer = create_producer(**DELIVERY_TIMEOUT)
    producer.send_and_wait(topic, 0, [(None, b"delivered")])
    with suspend_broker(broker):
        producer.send(topic, [None], [b"unacknowledged"])
        wait_until(producer._futures_by_topic[topic][0].failed)
    with pytest.raises(RetriableError, match=f"cannot deliver to {topic}"):
        producer.commit({}, None)
    create_producer()  # aborts the open transaction
    assert read_committed_values(cluster, topic) == []


def redirect_coordinator(producer, address):
    """Make the next connection to the transaction coordinator go to `address`."""
    manager = producer._sender._client._manager
    node_id = producer._transaction_manager._transaction_coordinator
    manager.cluster.broker_metadata(node_id).port = int(address.rpartition(":")[2])
    manager.call_soon(manager.close, node_id)
    wait_until(lambda: node_id not in manager._conns)


def test_upstream_drops_commit_request_if_coordinator_is_unreachable(
    cluster, create_upstream_producer, closed_address, topic
):
    cluster.create_topic(topic)
    producer = create_upstream_producer()
    producer.send(topic, b"value").get(TIMEOUT_SECONDS)
    redirect_coordinator(producer, closed_address)
    result = producer._transaction_manager.begin_commit()  # commit_transaction would never return
    producer._sender.wakeup()
    wait_until(lambda: not producer._transaction_manager._pending_requests)
    assert not result.wait(timeout_ms=1_000)
    assert not producer._transaction_manager._pending_requests
    assert cluster.has_open_transaction(topic)


def test_adapter_retries_commit_if_coordinator_is_unreachable(
    cluster, create_producer, closed_address, topic
):
    cluster.create_topic(topic)
    producer = create_producer()
    producer.send_and_wait(topic, 0, [(None, b"value")])
    redirect_coordinator(producer._client, closed_address)
    producer.commit({}, None)
    assert read_committed_values(cluster, topic) == [b"value"]


def test_upstream_does_not_retry_commit_after_request_timeout(
    broker, cluster, create_upstream_producer, topic
):
    cluster.create_topic(topic)
    producer = create_upstream_producer(request_timeout_ms=1_000)
    producer.send(topic, b"value").get(TIMEOUT_SECONDS)
    with suspend_broker(broker), pytest.raises(errors.KafkaError, match="RequestTimedOut"):
        producer.commit_transaction()


def test_adapter_retries_commit_after_request_timeout(
    broker, cluster, create_producer, executor, topic
):
    cluster.create_topic(topic)
    producer = create_producer(request_timeout_ms=1_000)
    producer.send_and_wait(topic, 0, [(None, b"value")])
    client = producer._client
    coordinator_id = client._transaction_manager._transaction_coordinator
    connection = client._sender._client._manager._conns[coordinator_id]
    with suspend_broker(broker):
        future = executor.submit(producer.commit, {}, None)
        wait_until(lambda: connection.closed)
    future.result()
    assert client._sender._client.end_transaction_request_count > 1
    assert read_committed_values(cluster, topic) == [b"value"]


def test_upstream_commit_ignores_max_block_ms(
    broker, cluster, create_upstream_producer, executor, topic
):
    cluster.create_topic(topic)
    producer = create_upstream_producer()
    producer.send(topic, b"value").get(TIMEOUT_SECONDS)
    producer.config["max_block_ms"] = 10
    with suspend_broker(broker):
        future = executor.submit(producer.commit_transaction)
        assert wait([future], timeout=0.5).not_done
    future.result()


def test_adapter_commit_times_out_with_unknown_outcome(
    broker, cluster, connector, create_producer, close_on_exit, monkeypatch, name, topic
):
    cluster.create_topic(topic)
    producer = create_producer()
    producer.send_and_wait(topic, 0, [(None, b"value")])
    monkeypatch.setattr(producer_module, "DELIVERY_TIMEOUT_SECONDS", 0.5)
    with suspend_broker(broker):
        with pytest.raises(UnknownOutcomeError):
            producer.commit({}, None)
        producer.close()
    assert read_committed_values(cluster, topic) == [b"value"]
    admin = close_on_exit(connector.open_transaction_admin())
    wait_until(lambda: admin.is_committed(name))


def test_upstream_close_leaves_sender_running_after_timeout(
    broker, cluster, create_upstream_producer, topic
):
    cluster.create_topic(topic)
    producer = create_upstream_producer()
    producer.send(topic, b"delivered").get(TIMEOUT_SECONDS)
    with suspend_broker(broker):
        producer.send(topic, b"unacknowledged")
        with pytest.raises(errors.KafkaTimeoutError):
            producer.close(timeout=0.1)
        assert producer._sender._running


def test_adapter_close_stops_sender_after_timeout(
    broker, cluster, create_producer, monkeypatch, topic
):
    cluster.create_topic(topic)
    monkeypatch.setattr(producer_module, "CLOSE_TIMEOUT_SECONDS", 0.1)
    producer = create_producer()
    producer.send_and_wait(topic, 0, [(None, b"delivered")])
    with suspend_broker(broker):
        producer.send(topic, [None], [b"unacknowledged"])
        producer.close()
        wait_until(lambda: not producer._client._sender.is_alive())


# Consumers


def test_upstream_evicted_member_commits_without_fencing(
    cluster, upstream_consumer, create_upstream_producer, name, topic
):
    producer = create_upstream_producer()
    cluster.evict_member(name)
    wait_until(lambda: upstream_consumer.group_metadata().generation_id == -1)
    offsets = {TopicPartition(topic, 0): OffsetAndMetadata(7)}
    producer.send_offsets_to_transaction(offsets, upstream_consumer.group_metadata())
    producer.commit_transaction()
    wait_until(lambda: cluster.get_committed_total(name) == 7)


def test_adapter_evicted_member_is_fenced(cluster, consumer, create_producer, name):
    assignment = consumer.poll(0).assignment
    cluster.evict_member(name)
    wait_until(consumer.is_rebalance_pending)
    with pytest.raises(RetriableError, match="UnknownMemberId"):
        create_producer().commit({0: CommittedOffset(7, "")}, assignment)
    assert cluster.get_committed_total(name) == 0


def test_upstream_raises_and_adapter_skips_compacted_control_batch(
    cluster, connector, create_upstream_producer, close_on_exit, topic
):
    """One test covers both, because compaction takes several seconds."""
    configs = {"segment.ms": "10", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    cluster.create_topic(topic, configs={"cleanup.policy": "compact"} | configs)
    create_upstream_producer().send(topic, b"aborted", b"key").get(TIMEOUT_SECONDS)
    create_upstream_producer()  # aborts the first producer's transaction
    config = {"isolation_level": "read_committed", "fetch_max_wait_ms": 10}

    def upstream_poll_raises():
        cluster.send_messages(topic, [b"filler"], b"key")
        with KafkaConsumer(bootstrap_servers=cluster.address, **config) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            consumer.seek(TopicPartition(topic, 0), 0)
            try:
                consumer.poll(timeout_ms=1_000)
            except RuntimeError as error:
                return "StopIteration" in str(error)
        return False

    wait_until(upstream_poll_raises)
    assert set(connector.read_partition(topic, 0, 0, committed_only=True)) == {(b"key", b"filler")}


def complete_join_between_polls(cluster, client, topic):
    """Start a rebalance by adding a partition, and let its JoinGroup outlast the poll."""
    coordinator, join_started = client._coordinator, False
    send_join = coordinator._do_join_and_sync_async

    async def send_delayed_join():
        nonlocal join_started
        join_started = True
        await client._net.sleep(0.2)
        return await send_join()

    coordinator._do_join_and_sync_async = send_delayed_join
    cluster.add_partitions(topic, 2)
    wait_until(lambda: client.poll(timeout_ms=10) or join_started, interval_seconds=0)
    wait_until(coordinator._join_task.succeeded)
    del coordinator._do_join_and_sync_async


def test_upstream_abandons_join_after_poll_timeout(cluster, upstream_consumer, topic):
    complete_join_between_polls(cluster, upstream_consumer, topic)
    cluster.send_messages(topic, [b"value"], partition=1)
    assert not upstream_consumer.poll(timeout_ms=1_000)
    assert TopicPartition(topic, 1) not in upstream_consumer.assignment()
    assert not upstream_consumer._coordinator.need_rejoin()


def test_adapter_completes_join_after_poll_timeout(cluster, consumer, topic):
    complete_join_between_polls(cluster, consumer._client, topic)
    wait_for_assignment(consumer, 2)


def test_adapter_pauses_and_rewinds_reassigned_partition(cluster, consumer, topic):
    cluster.send_messages(topic, [b"a", b"b", b"c"], partition=0)
    consumer.seek_and_resume(0, 2)
    assert poll_offsets(consumer) == [2]
    cluster.add_partitions(topic, 2)
    wait_for_assignment(consumer, 2)
    assert consumer.get_progress() == {}
    consumer.seek_and_resume(0, 0)
    assert poll_offsets(consumer) == [0, 1, 2]


def time_out_offset_fetch(client, topic):
    futures = client._coordinator._offset_fetch_futures

    def has_timed_out():
        with suppress(errors.KafkaTimeoutError):
            client.committed(TopicPartition(topic, 0), timeout_ms=0)
        return futures

    wait_until(has_timed_out)
    (future,) = futures.values()
    wait_until(future.succeeded)


def test_upstream_returns_stale_committed_offset(upstream_consumer, topic):
    time_out_offset_fetch(upstream_consumer, topic)
    upstream_consumer.commit({TopicPartition(topic, 0): OffsetAndMetadata(7)})
    assert upstream_consumer.committed(TopicPartition(topic, 0)) is None


def test_adapter_discards_stale_committed_offset_on_assignment(cluster, consumer, topic):
    time_out_offset_fetch(consumer._client, topic)
    assert consumer.commit({0: CommittedOffset(7, "")})
    cluster.add_partitions(topic, 2)
    wait_for_assignment(consumer, 2)
    assert consumer.get_committed_offset(0, TIMEOUT_SECONDS) == CommittedOffset(7, "")


def write_record_and_open_transaction(cluster, producer, topic):
    cluster.send_messages(topic, [b"committed"])
    producer.send(topic, b"open").get(TIMEOUT_SECONDS)


def test_upstream_highwater_includes_open_transaction(
    cluster, upstream_consumer, create_upstream_producer, topic
):
    write_record_and_open_transaction(cluster, create_upstream_producer(), topic)
    source = TopicPartition(topic, 0)
    wait_until(lambda: not upstream_consumer.poll(50) and upstream_consumer.highwater(source) == 2)
    assert upstream_consumer.position(source) == 1


def test_adapter_reports_last_stable_offset(cluster, consumer, create_upstream_producer, topic):
    producer = create_upstream_producer()
    write_record_and_open_transaction(cluster, producer, topic)
    consumer.seek_and_resume(0, 0)
    assert poll_offsets(consumer) == [0]
    assert consumer.get_progress() == {0: (1, 1)}
    assert consumer.get_watermark_offsets(0) == (0, 1)
    producer.commit_transaction()
    assert poll_offsets(consumer) == [1]
    assert consumer.get_progress()[0].end_offset == 3
