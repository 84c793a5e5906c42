"""An output partition with no leader, in which Kafka then skips transaction markers."""

import os
from contextlib import closing, suppress
from signal import SIGTERM
from types import SimpleNamespace

import pytest
from kafka.errors import KafkaError

from deploy.kafka import Broker, describe_missing_tools, find_free_ports
from deploy.kafka.broker import HOST
from stream_tsc.config.settings import OUTPUT_TOPIC_SUFFIXES, ServiceSettings
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.kafka.protocols import RetriableError, UnknownOutcomeError
from stream_tsc.service.output import marker_repair
from stream_tsc.service.runtime.topic_setup import prepare_topics
from tests.support.deployment import skip_or_fail_in_ci
from tests.support.kafka.blocked_commit import assert_predicted_exactly_once, block_first_commit
from tests.support.kafka.chaos import PARTITION_COUNT, SEED, ChaosHarness
from tests.support.kafka.harness import CLIENT, SHORT_TIMEOUT_PROPERTIES, ClusterClient, wait_until
from tests.support.kafka.load_generator import LoadGenerator
from tests.support.kafka.samples import make_messages

pytestmark = pytest.mark.kafka

OUTAGE_COUNT = 1 + int(os.environ.get("CHAOS_KILLS", "0")) // 10
MAIN_NODE_ID, OUTPUT_NODE_ID = 1, 2


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """The controller, which also leads every topic but the predictions."""
    if missing_tools_message := describe_missing_tools():
        skip_or_fail_in_ci(missing_tools_message)
    directory = tmp_path_factory.mktemp("main")
    with Broker(directory, properties=SHORT_TIMEOUT_PROPERTIES) as node:
        yield node


@pytest.fixture
def cluster(broker, output_node):
    """New for each test, since the admin client caches the list of brokers."""
    with closing(ClusterClient(broker.address)) as clients:
        yield clients


@pytest.fixture(scope="module")
def output_node(broker, tmp_path_factory):
    # Create the internal topics first, so that this node gets none of their partitions.
    with closing(connect_plaintext(CLIENT, broker.address)) as connector:
        connector.create_producer("first", 10).close()
    with closing(ClusterClient(broker.address)) as clients:
        wait_until(lambda: clients.get_committed_total("first") is not None)
    (port,) = find_free_ports(1)
    properties = SHORT_TIMEOUT_PROPERTIES | {
        "process.roles": "broker",
        "node.id": OUTPUT_NODE_ID,
        "listeners": f"PLAINTEXT://{HOST}:{port}",
        "controller.quorum.voters": broker.properties["controller.quorum.voters"],
    }
    directory = tmp_path_factory.mktemp("output")
    with Broker(directory, port, properties, broker.cluster_id) as node:
        yield node


@pytest.fixture
def outage(broker, cluster, output_node, name, topic, request):
    """Creates the topics. Only the predictions, and no input, are on the node that stops."""
    input_partition_count = getattr(request, "param", 1)
    node_ids = {f"{name}.{kind}": MAIN_NODE_ID for kind in ("events", "drift", "metrics", "dead")}
    node_ids |= {f"{name}.state": MAIN_NODE_ID, f"{name}.predictions": OUTPUT_NODE_ID}
    topics = {output: {"assignments": {0: [node_id]}} for output, node_id in node_ids.items()}
    topics[f"{name}.state"]["configs"] = {"cleanup.policy": "compact"}
    topics[topic] = {"assignments": dict.fromkeys(range(input_partition_count), (MAIN_NODE_ID,))}
    cluster.admin.create_topics(topics, wait_for_metadata=True)

    def get_leader_id():
        # The request may go to the node that has just been killed.
        with suppress(KafkaError), closing(ClusterClient(broker.address)) as clients:
            (description,) = clients.admin.describe_topics([f"{name}.predictions"])
            return description["partitions"][0]["leader_id"]

    def stop_leader(kill=False):
        output_node.kill() if kill else output_node.stop()
        wait_until(lambda: get_leader_id() == -1)

    def start_leader():
        output_node.start()
        wait_until(lambda: get_leader_id() == OUTPUT_NODE_ID)

    return SimpleNamespace(stop_leader=stop_leader, start_leader=start_leader)


@pytest.fixture
def blocked_commit(cluster, outage, model, model_path, name, topic, monkeypatch):
    """The first predictions are acknowledged, and their partition has lost its leader since."""
    monkeypatch.setattr(marker_repair, "CHECK_INTERVAL_SECONDS", 0.5)
    arguments = cluster, model, model_path, name, topic, monkeypatch
    with block_first_commit(*arguments, session_seconds=8, summary_seconds=1) as blocked_commit:
        outage.stop_leader()
        yield blocked_commit


def wait_for_interruption(caplog):
    wait_until(lambda: "going back to the last commit" in caplog.text)


def test_committed_outputs_survive_the_next_transactions_abort(
    cluster, outage, blocked_commit, model, name, topic, caplog
):
    blocked_commit.release.set()
    wait_until(lambda: cluster.get_committed_total(name) == 50)
    cluster.send_messages(topic, make_messages(model, 50, 100))
    wait_for_interruption(caplog)
    outage.start_leader()
    assert_predicted_exactly_once(cluster, model, name, 100)


def test_committed_outputs_become_readable_with_no_further_input(
    cluster, outage, blocked_commit, model, name
):
    blocked_commit.release.set()
    wait_until(lambda: cluster.get_committed_total(name) == 50)
    outage.start_leader()
    assert_predicted_exactly_once(cluster, model, name, 50)


@pytest.mark.parametrize("is_committed", [False, True])
def test_commit_with_unknown_outcome_is_neither_lost_nor_repeated(
    cluster, outage, blocked_commit, model, name, topic, caplog, is_committed
):
    def lose_commit_response(producer):
        commit = producer.commit

        def commit_without_response(*arguments):
            if is_committed:
                commit(*arguments)
            raise UnknownOutcomeError("injected coordinator timeout")

        producer.commit = commit_without_response

    blocked_commit.before_commit = lose_commit_response
    blocked_commit.release.set()
    wait_for_interruption(caplog)
    outage.start_leader()
    cluster.send_messages(topic, make_messages(model, 50, 100))
    assert_predicted_exactly_once(cluster, model, name, 100)


def test_liveness_holds_while_a_repair_waits_and_shutdown_completes_it(
    cluster, outage, start_service, model, name, topic
):
    # kafka-python retries a write for 60 s, which would exceed this liveness timeout by itself.
    service = start_service("--client", "confluent", "--session-seconds", 2, "--stuck-seconds", 8)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    service.wait_until(lambda: cluster.get_committed_total(name) == 50)
    outage.stop_leader()
    cluster.send_messages(topic, make_messages(model, 50, 100))
    service.wait_until(lambda: service.get_metric("interruptions_total") >= 4)
    assert service.http_get("/healthz")[0] == 200
    outage.start_leader()
    service.wait_until(lambda: cluster.get_committed_total(name) == 100)
    service.stop(SIGTERM)
    assert_predicted_exactly_once(cluster, model, name, 100)


def test_aborted_outputs_stay_invisible(cluster, outage, blocked_commit, model, name, caplog):
    def fail_commit(_):
        raise RetriableError("injected commit failure")

    blocked_commit.before_commit = fail_commit
    blocked_commit.release.set()
    wait_for_interruption(caplog)
    outage.start_leader()
    assert_predicted_exactly_once(cluster, model, name, 50)


@pytest.mark.parametrize("outage", [PARTITION_COUNT], indirect=True)
def test_outputs_under_load_equal_a_fault_free_run(
    cluster, outage, start_service, model, name, topic
):
    with closing(LoadGenerator(cluster.address, topic, model.channels, SEED)) as load_generator:
        chaos = ChaosHarness(cluster, name, load_generator, start_service)
        workers = chaos.start_worker(session_seconds=6), chaos.start_worker(session_seconds=6)

        def count_interruptions():
            return sum(worker.get_metric("interruptions_total") for worker in workers)

        for index in range(OUTAGE_COUNT):
            chaos.wait_for_progress()
            count = count_interruptions()
            outage.stop_leader(kill=index % 2 == 0)
            chaos.wait_until(lambda count=count: count_interruptions() >= count + len(workers))
            outage.start_leader()
        chaos.verify_outputs(model)


def test_output_topics_get_the_input_topics_replication_factor(
    broker, cluster, output_node, client, name, topic
):
    settings = ServiceSettings(brokers=broker.address, topic=topic, model="unused", name=name)
    with closing(connect_plaintext(client, broker.address)) as connector:
        assert connector.get_default_replication_factor() == 1
        connector.create_topic(topic, 2, replication_factor=2)
        prepare_topics(connector, settings, is_restart=False)
    outputs = cluster.admin.describe_topics(
        [settings.get_output_topic(kind) for kind in OUTPUT_TOPIC_SUFFIXES]
    )
    replica_counts = [
        {len(partition["replica_nodes"]) for partition in output["partitions"]}
        for output in outputs
    ]
    assert replica_counts == [{2}] * len(OUTPUT_TOPIC_SUFFIXES)
