"""Failover on a three-node cluster, with one node down at a time. Run by `make failover`."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, pairwise
from math import inf
from operator import gt
from threading import Event
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from deploy.kafka import Broker, find_free_ports
from deploy.kafka.broker import HOST
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.protocols import CommittedOffset, RetriableError
from tests.support.kafka.harness import (
    CLIENT,
    SHORT_TIMEOUT_PROPERTIES,
    ClusterClient,
    suspend_broker,
    wait_until,
)

pytestmark = pytest.mark.kafka

NODE_COUNT = 3
PRODUCER_COUNT = 6
# Exceeds the timeout of wait_until, so that no transaction times out during a test.
TIMEOUT_SECONDS = 180
REPLICATION_PROPERTIES = {
    "default.replication.factor": NODE_COUNT,
    "min.insync.replicas": NODE_COUNT - 1,
    "offsets.topic.replication.factor": NODE_COUNT,
    "transaction.state.log.replication.factor": NODE_COUNT,
    "transaction.state.log.min.isr": NODE_COUNT - 1,
    # Distributes the transaction coordinators over the nodes.
    "transaction.state.log.num.partitions": NODE_COUNT,
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    ports, cluster_id = find_free_ports(2 * NODE_COUNT), uuid.uuid4().hex[:22]
    controllers = [f"{HOST}:{port}" for port in ports[NODE_COUNT:]]
    voters = ",".join(f"{node_id}@{address}" for node_id, address in enumerate(controllers))

    def create_node(node_id):
        node_properties = {
            "node.id": node_id,
            "listeners": f"PLAINTEXT://{HOST}:{ports[node_id]},CONTROLLER://{controllers[node_id]}",
            "controller.quorum.voters": voters,
        }
        directory = tmp_path_factory.mktemp("node")
        return Broker(
            directory,
            ports[node_id],
            SHORT_TIMEOUT_PROPERTIES | REPLICATION_PROPERTIES | node_properties,
            cluster_id,
        )

    nodes = list(map(create_node, range(NODE_COUNT)))
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)  # a graceful stop of the last node has no quorum
        with ThreadPoolExecutor(NODE_COUNT) as executor:
            list(executor.map(Broker.start, nodes))
        yield SimpleNamespace(nodes=nodes, address=",".join(node.address for node in nodes))


@pytest.fixture
def cluster(broker):
    """Function-scoped, because the admin client caches the controller's address."""
    with closing(ClusterClient(broker.address)) as clients:
        yield clients


class OutputMonitor:
    """Records when a read_committed consumer receives records from each partition of `topic`."""

    def __init__(self, cluster, topic):
        self._arrival_times = {source.partition: [] for source in cluster.get_partitions(topic)}
        # Short backoffs exclude the consumer's own failover from the measurement.
        self._consumer = Consumer(
            {
                "bootstrap.servers": cluster.address,
                "group.id": "output-monitor",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.error.backoff.ms": 50,
                "fetch.wait.max.ms": 50,
                "topic.metadata.refresh.interval.ms": 250,
                "socket.timeout.ms": 2_000,
                "log_level": 0,
            }
        )
        self._consumer.assign([TopicPartition(topic, index, 0) for index in self._arrival_times])
        self._stop_event, self._executor = Event(), ThreadPoolExecutor(1)
        self._future = self._executor.submit(self._record_arrivals)

    def get_longest_gaps(self, start_time, end_time):
        """Return the longest gap of the topic and of any one partition, in seconds.

        A gap that overlaps the interval counts in full.
        """

        def get_longest_gap(times):
            gaps = pairwise([*times, time.monotonic()])
            return max(
                (last - first for first, last in gaps if last > start_time and first < end_time),
                default=inf,
            )

        partitions = [list(times) for times in self._arrival_times.values()]
        return get_longest_gap(sorted(chain(*partitions))), max(map(get_longest_gap, partitions))

    def close(self):
        self._stop_event.set()
        self._executor.shutdown()
        self._consumer.close()
        self._future.result()

    def _record_arrivals(self):
        while not self._stop_event.is_set():
            message = self._consumer.poll(0.1)
            if message is not None and not message.error():
                self._arrival_times[message.partition()].append(time.monotonic())


def is_in_sync(cluster):
    topics = cluster.admin.describe_topics()
    partitions = [partition for topic in topics for partition in topic["partitions"]]
    return all(
        len(partition["isr_nodes"]) == len(partition["replica_nodes"]) for partition in partitions
    )


@contextmanager
def stop_node(node):
    node.stop()
    yield
    node.start()


@contextmanager
def kill_node(node):
    node.kill()
    yield
    node.start()


@pytest.fixture
def confluent_clients(broker, cluster, name, topic):
    """A connector, and the group assignment of its consumer."""
    if CLIENT != "confluent":
        pytest.skip("specific to confluent-kafka")
    cluster.create_topic(topic, NODE_COUNT)
    with (
        closing(connect_plaintext("confluent", broker.address)) as connector,
        closing(connector.create_consumer(name, topic, TIMEOUT_SECONDS)) as consumer,
    ):
        wait_until(lambda: consumer.poll(0.05).assignment)
        yield connector, consumer.poll(0).assignment


@contextmanager
def open_transactions(connector, assignment):
    """Yield producers that have cached the group coordinator, each with an uncommitted record.

    Their transaction coordinators differ. One that moves with the group's can unblock its producer.
    """
    with ExitStack() as stack:
        producers = [
            stack.enter_context(
                closing(connector.create_producer(uuid.uuid4().hex, TIMEOUT_SECONDS))
            )
            for _ in range(PRODUCER_COUNT)
        ]
        for _ in range(2):  # the first round is slow enough for the cache entries to expire
            for producer in producers:
                producer.commit({0: CommittedOffset(0, "")}, assignment)
        for producer in producers:
            producer.send_to_partition(assignment.topic, 0, [(b"key", b"value")])
        for producer in producers:
            producer.flush()
        yield producers


def commit_concurrently(producers, assignment):
    """Return each producer's exception, or None if it committed."""
    with ThreadPoolExecutor(len(producers)) as executor:
        futures = [
            executor.submit(producer.commit, {0: CommittedOffset(1, "")}, assignment)
            for producer in producers
        ]
    return [future.exception() for future in futures]


def test_confluent_commit_survives_coordinator_shutdown(broker, cluster, confluent_clients, topic):
    connector, assignment = confluent_clients
    assert connector.get_default_replication_factor() == NODE_COUNT
    assert connector.describe_topic(topic).replication_factor == NODE_COUNT

    def wait_until_unregistered(node_id, observer):
        def is_unregistered():
            with suppress(KafkaException):
                return node_id not in observer.list_topics(topic, 0.2).brokers

        wait_until(is_unregistered)

    for node_id, node in enumerate(broker.nodes):
        other_address = broker.nodes[node_id - 1].address
        observer = AdminClient({"bootstrap.servers": other_address, "log_level": 0})
        with (
            open_transactions(connector, assignment) as producers,
            ThreadPoolExecutor(1) as executor,
        ):
            shutdown = executor.submit(node.stop)
            try:
                wait_until_unregistered(node_id, observer)
                assert commit_concurrently(producers, assignment) == [None] * PRODUCER_COUNT
                assert connector.describe_topic(topic).partition_count == NODE_COUNT
            finally:
                shutdown.result()
                node.start()
        wait_until(lambda: is_in_sync(cluster))
    assert len(cluster.read_records(topic)) == NODE_COUNT * PRODUCER_COUNT


def test_confluent_commit_ends_after_coordinator_crash(broker, cluster, confluent_clients, topic):
    """A commit that the crash blocks must fail with a known outcome, and `close` must abort it."""
    connector, assignment = confluent_clients
    committed_count = 0
    for node in broker.nodes:
        with open_transactions(connector, assignment) as producers:
            node.kill()
            errors = commit_concurrently(producers, assignment)
        node.start()
        assert {type(error) for error in errors if error} <= {RetriableError}
        committed_count += errors.count(None)
        wait_until(lambda: is_in_sync(cluster))
        wait_until(lambda: not cluster.has_open_transaction(topic))
    assert len(cluster.read_records(topic)) == committed_count


@pytest.mark.parametrize("inject_outage", [stop_node, kill_node, suspend_broker])
def test_output_continues_during_each_node_outage(
    chaos, broker, cluster, model, name, inject_outage
):
    """Leaders and coordinators move, and the workers must catch up before the node is back."""
    chaos.start_worker(session_seconds=15), chaos.start_worker(session_seconds=15)
    chaos.wait_for_progress()
    with closing(OutputMonitor(cluster, f"{name}.predictions")) as monitor:
        for node_id, node in enumerate(broker.nodes):
            chaos.wait_for_progress()
            outage_time = time.monotonic()
            with inject_outage(node):
                chaos.wait_for_progress()
                restart_time = time.monotonic()
            chaos.wait_until(lambda: is_in_sync(cluster))
            chaos.wait_for_progress()
            intervals = {
                inject_outage.__name__: (outage_time, restart_time),
                "restarted": (restart_time, time.monotonic()),
            }
            for phase, interval in intervals.items():
                topic_gap, partition_gap = monitor.get_longest_gaps(*interval)
                print(
                    f"\nnode {node_id} {phase}: longest gap in committed output {topic_gap:.1f} s, "
                    f"in one partition {partition_gap:.1f} s",
                    end="",
                )
    chaos.verify_outputs(model)


def test_outputs_survive_leaderless_output_partitions(chaos, broker, cluster, model, name):
    """Each node has the only replica of one predictions partition."""
    assignments = {node_id: [node_id] for node_id in range(NODE_COUNT)}
    topic = {"assignments": assignments, "configs": {"min.insync.replicas": "1"}}
    cluster.admin.create_topics({f"{name}.predictions": topic}, wait_for_metadata=True)
    workers = chaos.start_worker(session_seconds=15), chaos.start_worker(session_seconds=15)

    def count_interruptions():
        return [worker.get_metric("interruptions_total") for worker in workers]

    for node, inject_outage in zip(broker.nodes, [stop_node, kill_node, stop_node], strict=True):
        chaos.wait_for_progress()
        counts = count_interruptions()
        with inject_outage(node):
            chaos.wait_until(
                lambda counts=counts: all(map(gt, count_interruptions(), counts, strict=True))
            )
        chaos.wait_until(lambda: is_in_sync(cluster))
    chaos.verify_outputs(model)
