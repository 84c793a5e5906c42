"""The topics that a worker creates, and an input topic that is deleted and created again."""

import subprocess
from contextlib import closing
from signal import SIGCONT, SIGSTOP, SIGTERM

import pytest
from kafka import OffsetAndMetadata, TopicPartition

from deploy.kafka import Broker
from deploy.kafka.jars import fetch_jars
from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.service.runtime.topic_setup import prepare_topics
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages

pytestmark = pytest.mark.kafka

POLICY_SOURCE = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class NoSegmentSettings implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (!request.topic().startsWith("__") && request.configs().containsKey("segment.bytes")) {
            throw new PolicyViolationException("segment.bytes is managed by the cluster");
        }
    }
    public void configure(Map<String, ?> configs) {}
    public void close() {}
}
"""


@pytest.fixture(scope="module")
def managed_broker(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("managed")
    source = directory / "NoSegmentSettings.java"
    source.write_text(POLICY_SOURCE)
    subprocess.run(["javac", "-cp", fetch_jars() / "*", source], check=True)
    policy = {"create.topic.policy.class.name": source.stem}
    with Broker(directory, properties=policy) as node:
        yield node


def test_state_topic_falls_back_to_cleanup_policy_alone(
    managed_broker, client, name, topic, caplog
):
    settings = ServiceSettings(
        brokers=managed_broker.address, topic=topic, model="unused", name=name
    )
    with closing(connect_plaintext(client, managed_broker.address)) as connector:
        connector.create_topic(topic, 3)
        prepare_topics(connector, settings, is_restart=False)
        assert connector.get_partition_count(f"{name}.state") == 3
        assert connector.get_topic_config(f"{name}.state", "cleanup.policy") == "compact"
    assert "segment.bytes is managed by the cluster" in caplog.text


@pytest.mark.parametrize("worker_state", ["running", "stopped", "stopped with stale offsets"])
def test_recreated_input_topic_is_read_from_its_start(
    cluster, start_service, model, name, topic, worker_state
):
    """The new topic is longer than the old one before the worker can notice the change."""
    cluster.create_topic(topic)
    service = start_service("--start", "latest")
    service.wait_until_ready()
    cluster.send_messages(topic, make_messages(model, 0, 60))
    service.wait_until(lambda: cluster.get_committed_total(name) == 60)
    if worker_state == "running":
        service.process.send_signal(SIGSTOP)
    else:
        service.stop(SIGTERM)
    source = TopicPartition(topic, 0)
    offset, metadata, *_ = cluster.admin.list_group_offsets(name)[name][source]
    cluster.recreate_topic(topic)
    cluster.send_messages(topic, make_messages(model, 1_000, 1_120))
    if worker_state == "stopped with stale offsets":
        cluster.admin.alter_group_offsets(name, {source: OffsetAndMetadata(offset, metadata)})
    if worker_state == "running":
        service.process.send_signal(SIGCONT)
    else:
        service = start_service("--start", "latest")

    service.wait_until(lambda: cluster.get_committed_total(name) == 120)
    service.wait_until(lambda: not cluster.has_open_transaction(f"{name}.predictions"))
    expected = compute_window_ends(model, 0, 60) + compute_window_ends(model, 1_000, 1_120)
    assert get_last_sample_indices(cluster.read_values(f"{name}.predictions")) == expected
    assert service.get_metric("cold_starts_total", reason="topic_recreated") == 1
    assert "the input topic was deleted and created again" in service.read_log()
