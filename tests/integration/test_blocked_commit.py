"""An in-process worker continues processing while one of its commits is blocked."""

from contextlib import closing

import pytest
from stream_tsc_connectors.kafka.kafka_python.consumer import KafkaPythonConsumer

from stream_tsc.kafka.protocols import RetriableError
from tests.support.kafka.blocked_commit import assert_predicted_exactly_once, block_first_commit
from tests.support.kafka.harness import wait_until
from tests.support.kafka.samples import compute_window_ends, make_messages

pytestmark = pytest.mark.kafka


@pytest.fixture
def blocked_commit(cluster, model, model_path, name, topic, monkeypatch):
    cluster.create_topic(topic)
    with block_first_commit(cluster, model, model_path, name, topic, monkeypatch) as blocked_commit:
        yield blocked_commit


@pytest.mark.parametrize("commit_fails", [False, True])
def test_outputs_are_produced_but_not_committed_while_commit_is_blocked(
    cluster, blocked_commit, model, name, topic, commit_fails
):
    def fail_commit(_):
        raise RetriableError("injected commit failure")

    def count_produced_predictions():
        return sum(
            len(list(blocked_commit.connector.read_partition(source.topic, source.partition, 0)))
            for source in cluster.get_partitions(f"{name}.predictions")
        )

    cluster.send_messages(topic, make_messages(model, 50, 100))
    wait_until(lambda: count_produced_predictions() == len(compute_window_ends(model, 0, 100)))
    assert cluster.get_committed_total(name) < 50

    if commit_fails:
        blocked_commit.before_commit = fail_commit
    blocked_commit.release.set()
    assert_predicted_exactly_once(cluster, model, name, 100)
    assert (count_produced_predictions() > len(compute_window_ends(model, 0, 100))) == commit_fails
    assert len(blocked_commit.workers) == 1  # an interrupted worker is garbage collected


def test_worker_keeps_group_membership_when_rebalance_precedes_commit(
    cluster, blocked_commit, model, name, topic, monkeypatch
):
    monkeypatch.setattr(KafkaPythonConsumer, "is_rebalance_pending", lambda _: False)
    initial_members = cluster.get_member_ids(name)
    with closing(blocked_commit.connector.create_consumer(name, topic, 15)) as other_consumer:
        wait_until(lambda: other_consumer.poll(0.1).assignment, interval_seconds=0)
    blocked_commit.release.set()
    cluster.send_messages(topic, make_messages(model, 50, 100))
    assert_predicted_exactly_once(cluster, model, name, 100)
    assert cluster.get_member_ids(name) == initial_members
