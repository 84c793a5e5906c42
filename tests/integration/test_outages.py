"""During an outage, a worker reports that it is not ready, bounds its memory and leaks nothing."""

import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition

from stream_tsc.kafka.admin import connect_plaintext, load_connector_class
from stream_tsc.kafka.protocols import Connection, RetriableError, TlsConfig
from stream_tsc.service.output.transactional_writer import MAX_UNDELIVERED_BYTES
from tests.support.kafka.harness import TIMEOUT_SECONDS, ClusterClient, suspend_broker, wait_until
from tests.support.kafka.samples import (
    EPOCH_MS,
    compute_window_ends,
    get_last_sample_indices,
    make_messages,
)

pytestmark = pytest.mark.kafka
requires_proc = pytest.mark.skipif(
    not os.path.isdir("/proc"), reason="counts threads and sockets in /proc"
)


def send_compressed_batch(cluster, model, topic, message_count, samples_per_message, device="pump"):
    """Send the messages in one compressed batch, so that a single fetch returns them all."""
    settings = {"batch_size": 64 << 20, "max_request_size": 64 << 20, "linger_ms": 10_000}
    with KafkaProducer(
        bootstrap_servers=cluster.address, compression_type="gzip", **settings
    ) as producer:
        futures = []
        for first in range(0, message_count * samples_per_message, samples_per_message):
            times = [EPOCH_MS + 20 * n for n in range(first, first + samples_per_message)]
            message = {"device": device, "time": times} | dict.fromkeys(
                model.channels, [0] * samples_per_message
            )
            futures.append(producer.send(topic, json.dumps(message).encode()))
        producer.flush()
        assert all(future.succeeded() for future in futures)


def test_suspended_broker_applies_backpressure_to_the_consumer(
    broker, cluster, start_service, model, name, topic
):
    """The fetched input yields ten times the output buffer limit, and no commit is due."""
    device, samples_per_message = "x" * 500, 10
    count = 10 * MAX_UNDELIVERED_BYTES // (2 * len(device)) // samples_per_message
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, model.window, "first"))
    service = start_service(
        *("--hop", 1, "--commit-seconds", 60, "--session-seconds", 120),
        constants={"stream_tsc.service.observability.health.READINESS_TIMEOUT_SECONDS": 2},
    )
    service.wait_for_messages(model.window)
    send_compressed_batch(cluster, model, topic, count, samples_per_message, device)
    service.wait_until(lambda: service.get_metric("predictions_total") > 1, interval_seconds=0)
    with suspend_broker(broker):
        initial_count = service.get_metric("predictions_total")
        service.wait_until(lambda: service.http_get("/readyz")[0] == 503)
        buffered_count = service.get_metric("predictions_total") - initial_count
        assert buffered_count * len(device) < 1.5 * MAX_UNDELIVERED_BYTES
        consumed_count = service.get_metric("messages_total")
        assert consumed_count < count / 2
    service.wait_until(lambda: service.get_metric("messages_total") > consumed_count)
    assert service.get_metric("interruptions_total") == 0


def test_worker_is_not_ready_until_restore_completes(cluster, start_service, model, name, topic):
    """The worker must wait for an open transaction to end, and then replay all input."""
    count = 2_000
    cluster.create_topic(topic)
    send_compressed_batch(cluster, model, topic, count, 10)
    no_snapshots = {"stream_tsc.service.checkpointing.snapshot_scheduler.REPLAY_COST_RATIO": 1e9}
    first = start_service("--session-seconds", 2, "--hop", 1_000, constants=no_snapshots)
    first.wait_until(lambda: cluster.get_committed_total(name) == count)
    first.close()
    with KafkaProducer(bootstrap_servers=cluster.address, transactional_id=name) as open_producer:
        open_producer.init_transactions()
        open_producer.begin_transaction()
        open_producer.send_offsets_to_transaction(
            {TopicPartition(topic, 0): OffsetAndMetadata(0)}, name
        )
        second = start_service(constants={"stream_tsc.serialization.messages.MAX_BATCH_BYTES": 256})
        second.wait_until(lambda: second.get_metric("stage_seconds_count", stage="restore") > 2)
        assert [second.http_get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
        open_producer.abort_transaction()

    second.wait_until(lambda: second.http_get("/readyz")[0] == 200, interval_seconds=0)
    replay_batch_count = second.get_metric("stage_seconds_count", stage="replay")
    cluster.send_messages(topic, make_messages(model, 0, 1, "later"))
    second.wait_for_messages(1)
    assert (
        second.get_metric("stage_seconds_count", stage="replay") == replay_batch_count > count / 2
    )


@requires_proc
@pytest.mark.parametrize(
    "inject_fault", [ClusterClient.evict_member, ClusterClient.fence_producers]
)
def test_interruptions_leak_no_threads_or_sockets(
    cluster, start_service, model, name, topic, inject_fault
):
    """An eviction may recreate only the producers. Fencing recreates every client."""
    cluster.create_topic(topic)
    # Short intervals make the marker check connect before the baseline resource count.
    intervals = {"CHECK_INTERVAL_SECONDS": 0, "REPAIR_INTERVAL_SECONDS": 0.05}
    constants = {
        f"stream_tsc.service.output.marker_repair.{key}": seconds
        for key, seconds in intervals.items()
    }
    service, sent_count = start_service(constants=constants), 0

    def process_messages():
        nonlocal sent_count
        cluster.send_messages(
            topic, make_messages(model, sent_count, sent_count := sent_count + 50)
        )
        service.wait_until(lambda: cluster.get_committed_total(name) == sent_count)
        return [len(os.listdir(f"/proc/{service.process.pid}/{kind}")) for kind in ("task", "fd")]

    def inject_fault_and_process():
        inject_fault(cluster, name)
        process_messages()
        return service.get_metric("interruptions_total") >= 3

    def has_released_resources():
        thread_count, file_count = process_messages()
        # A scrape's thread and socket may still be closing, and clients connect on demand.
        return thread_count - initial_thread_count < 3 and file_count - initial_file_count < 3

    process_messages()
    initial_thread_count, initial_file_count = process_messages()
    service.wait_until(inject_fault_and_process)
    service.wait_until(has_released_resources)  # marker repair briefly opens another client
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, sent_count)


@requires_proc
@pytest.mark.parametrize("failure_stage", ["connection", "handshake"])
def test_failed_connections_close_their_sockets(broker, client, closed_address, failure_stage):
    """The garbage collector may not run during an outage, and file descriptors would run out."""
    address = closed_address if failure_stage == "connection" else broker.address
    with ExitStack() as stack:
        connection = Connection(
            [address], TlsConfig(), client_settings={"bootstrap_timeout_ms": 1_000}
        )
        gc.collect()
        gc.disable()
        stack.callback(gc.enable)
        initial_descriptors = set(os.listdir("/proc/self/fd"))
        with pytest.raises(RetriableError):
            load_connector_class(client)(connection)
        assert len(set(os.listdir("/proc/self/fd")) - initial_descriptors) < 2


def test_bootstrap_skips_unresponsive_and_closed_addresses(
    cluster, client, topic, unresponsive_address, closed_address
):
    """A worker opens many clients, and each must skip these addresses."""
    cluster.create_topic(topic)
    brokers = ",".join([unresponsive_address, closed_address, cluster.address])
    for _ in range(3):
        with (
            closing(connect_plaintext(client, brokers)) as connector,
            closing(connector.create_producer()) as producer,
        ):
            offset = producer.send_and_wait(topic, 0, [(None, b"value")])
            assert list(connector.read_partition(topic, 0, offset)) == [(None, b"value")]


def test_kafka_python_commit_succeeds_after_broker_restart(broker, cluster, name, topic):
    cluster.create_topic(topic)
    with (
        closing(connect_plaintext("kafka-python", cluster.address)) as connector,
        closing(connector.create_producer(name, TIMEOUT_SECONDS)) as producer,
        ThreadPoolExecutor(1) as executor,
    ):
        producer.send_and_wait(topic, 0, [(None, b"before")])
        broker.kill()
        wait_until(lambda: not producer._client._sender._client._manager._conns)
        commit_future = executor.submit(producer.commit, {}, None)
        broker.start()
        commit_future.result()
    wait_until(
        lambda: cluster.get_committed_total(name) is not None
    )  # wait for the test's clients to reconnect
    wait_until(lambda: [record.value for record in cluster.read_records(topic)] == [b"before"])
