"""Input that could exceed the transaction timeout, the memory limit or the liveness timeout."""

import json
import re
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaProducer

from stream_tsc import Stream, TimingRules
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from tests.support.kafka.samples import (
    EPOCH_MS,
    compute_window_ends,
    get_last_sample_indices,
    make_messages,
)

pytestmark = pytest.mark.kafka


def get_checkpoint(cluster, name):
    (committed,) = cluster.admin.list_group_offsets(name)[name].values()
    return Checkpoint.decode(committed.metadata)


@pytest.mark.parametrize("snapshot_seconds", [0, 3], ids=["snapshot inside", "replay inside"])
def test_message_that_expands_spans_commits_and_survives_a_crash(
    cluster, start_service, model, name, topic, snapshot_seconds
):
    times = EPOCH_MS + 6_000 * np.arange(150)
    values = np.random.default_rng(0).normal(size=(len(times), 3)).astype(np.float32)
    columns = dict(zip(model.channels, values.T.tolist(), strict=True))
    body = json.dumps({"device": "valve", "time": times.tolist()} | columns).encode()
    cluster.create_topic(topic)
    cluster.send_messages(topic, [b"bad", body, b"bad"])
    flags = ("--hold", ",".join(model.channels), "--session-seconds", 3, "--commit-seconds", 1e-4)
    constants = {
        "stream_tsc.service.runtime.batch_sizing.INITIAL_WINDOW_COUNT": 16,
        "stream_tsc.service.runtime.batch_sizing.MAX_WINDOW_COUNT": 16,
        "stream_tsc.service.checkpointing.snapshot_scheduler.SOFT_REPLAY_SECONDS": snapshot_seconds,
        "stream_tsc.service.runtime.worker.MAX_PROCESSING_SECONDS": 0.1,
    }
    first = start_service(*flags, constants=constants)
    first.wait_until(
        lambda: (
            cluster.get_committed_total(name)
            and get_checkpoint(cluster, name).committed_sample_index > 9
        ),
        interval_seconds=0.005,
    )
    first.close()
    assert cluster.get_committed_total(name) == 1
    assert (get_checkpoint(cluster, name).sample_index > 0) == (snapshot_seconds == 0)

    second = start_service(*flags)
    second.wait_until(lambda: cluster.get_committed_total(name) == 3)
    second.wait_until(lambda: not cluster.has_open_transaction(f"{name}.predictions"))
    stream = Stream(model, timing=TimingRules(hold=model.channels))
    expected = stream.push(["valve"] * len(times), times.astype("M8[ms]"), values)
    actual = cluster.read_values(f"{name}.predictions")
    assert len(expected) > 10_000
    assert (
        get_last_sample_indices(actual)
        == ((expected.time.astype("M8[ms]").view(int) - EPOCH_MS) // 20).tolist()
    )
    probabilities = [list(prediction["probabilities"].values()) for prediction in actual]
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)
    assert [dead_letter["offset"] for dead_letter in cluster.read_values(f"{name}.dead")] == [0, 2]


def test_replay_with_more_memory_rejects_the_same_devices(
    cluster, start_service, model, name, topic
):
    """A replay that admitted the last device would give it a window of rejected samples."""
    cluster.create_topic(topic)
    fillers = [make_messages(model, 0, 1, f"filler{index}")[0] for index in range(300)]
    cluster.send_messages(topic, fillers + make_messages(model, 0, 30, "last"))
    constants = {"stream_tsc.service.runtime.memory_budget.MIN_DEVICE_STATE_BYTES": 1 << 20}
    first = start_service("--max-memory-mib", 1, "--session-seconds", 2, constants=constants)
    first.wait_until(lambda: cluster.get_committed_total(name) == 330)
    first.close()
    dead_letters = cluster.read_values(f"{name}.dead")
    limit = int(re.search(r"is (\d+) with max_memory_mib=1", dead_letters[0]["detail"])[1])
    assert {dead_letter["reason"] for dead_letter in dead_letters} == {"too_many_devices"}
    assert [dead_letter["offset"] for dead_letter in dead_letters] == list(range(limit, 330))

    cluster.send_messages(topic, make_messages(model, 30, 80, "last"))
    second = start_service()
    second.wait_until(lambda: cluster.get_committed_total(name) == 380)
    second.wait_until(lambda: second.get_metric("active_devices") == limit + 1)
    second.wait_until(lambda: not cluster.has_open_transaction(f"{name}.predictions"))
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 30, 80)


def test_input_waits_for_a_snapshot_once_the_replay_bound_is_reached(
    cluster, start_service, model, name, topic
):
    """No other rule would take a snapshot."""
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    constants = {
        "stream_tsc.service.checkpointing.snapshot_scheduler.REPLAY_COST_RATIO": 1e9,
        "stream_tsc.service.checkpointing.snapshot_scheduler.IDLE_INTERVAL_SECONDS": 1e9,
        "stream_tsc.service.checkpointing.snapshot_scheduler.HARD_REPLAY_SECONDS": 0,
    }
    service = start_service(constants=constants)
    service.wait_until(
        lambda: cluster.get_committed_total(name) and get_checkpoint(cluster, name).offset == 50
    )
    assert service.get_metric("snapshots_total") >= 1


def test_open_upstream_transaction_is_not_lag(cluster, start_service, client, model, name, topic):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 40))
    producer = KafkaProducer(bootstrap_servers=cluster.address, transactional_id=f"up-{name}")
    with closing(producer):
        producer.init_transactions()
        producer.begin_transaction()
        for body in make_messages(model, 40, 60):
            producer.send(topic, body)
        producer.flush()
        flags = ("--client", client, "--stuck-seconds", 2, "--summary-seconds", 1)
        service = start_service(*flags)
        service.wait_for_messages(40)
        summary_count = len(cluster.read_values(f"{name}.metrics"))
        service.wait_until(lambda: len(cluster.read_values(f"{name}.metrics")) >= summary_count + 4)
        assert service.get_metric("consumer_lag_messages") == 0
        assert service.http_get("/healthz")[0] == 200
        producer.commit_transaction()
    service.wait_for_messages(60)
