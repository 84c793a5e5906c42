"""Events and alarms continue from what was published, whatever a replay would have produced."""

import json
from signal import SIGTERM

import numpy as np
import pytest
from kafka import OffsetAndMetadata, TopicPartition

from tests.support.kafka.samples import EPOCH_MS
from tests.support.models import make_random_model

pytestmark = pytest.mark.kafka

DEVICE_COUNT, MESSAGE_SAMPLE_COUNT = 12, 100
FLAGS = ("--session-seconds", 2, "--debounce", 0.2)


@pytest.fixture
def send_round(cluster, model, topic):
    """Sends one message for each device, and returns the total number sent."""
    cluster.create_topic(topic)
    rng, clock_ms, message_count = np.random.default_rng(0), EPOCH_MS, 0

    def send_round(period_ms=20, repeat_count=1):
        nonlocal clock_ms, message_count
        for _ in range(repeat_count):
            times = clock_ms + period_ms * np.arange(1, MESSAGE_SAMPLE_COUNT + 1)
            clock_ms, bodies = times[-1], []
            for device in range(DEVICE_COUNT):
                values = rng.normal(size=(len(model.channels), len(times))).round(2).tolist()
                columns = dict(zip(model.channels, values, strict=True))
                fields = {"device": f"d{device}", "time": times.tolist()} | columns
                bodies.append(json.dumps(fields).encode())
            cluster.send_messages(topic, bodies)
            message_count += len(bodies)
        return message_count

    return send_round


@pytest.fixture
def run_worker(cluster, start_service, name):
    def run_worker(message_count, *flags, crash=True, **options):
        worker = start_service(*FLAGS, *flags, **options)
        worker.wait_until_ready()
        worker.wait_until(lambda: cluster.get_committed_total(name) == message_count)
        worker.close() if crash else worker.stop(SIGTERM)

    return run_worker


def get_alarm_states(cluster, name, kind):
    states = {f"d{device}": [] for device in range(DEVICE_COUNT)}
    for alarm in cluster.read_values(f"{name}.drift"):
        if alarm["kind"] == kind:
            states[alarm["device"]].append(alarm["state"])
    return list(states.values())


def assert_events_are_chained(events):
    last_labels = {}
    for event in events:
        assert event["previous"] == last_labels.get(event["device"]) != event["label"]
        last_labels[event["device"]] = event["label"]


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_events_stay_chained_across_crashes_with_other_models(
    cluster, send_round, run_worker, name, tmp_path, guarantee
):
    models = [make_random_model(seed=seed, classes=3 + seed) for seed in range(3)]
    for index, model in enumerate(models):
        model.save(path := tmp_path / f"{index}.stsc")
        # The first worker writes a snapshot, so the third combines it with the changelog.
        run_worker(send_round(), "--guarantee", guarantee, path=path, crash=index > 0)
    events = cluster.read_values(f"{name}.events")
    assert {event["model"] for event in events} == {model.id for model in models}
    assert_events_are_chained(events)


def test_alarm_is_cleared_when_the_replay_does_not_raise_it(cluster, send_round, run_worker, name):
    run_worker(send_round(period_ms=10, repeat_count=15))
    assert get_alarm_states(cluster, name, "wrong_rate") == [["raised"]] * DEVICE_COUNT
    run_worker(send_round(repeat_count=8), "--mute", "wrong_rate")
    assert get_alarm_states(cluster, name, "wrong_rate") == [["raised", "cleared"]] * DEVICE_COUNT


def test_alarm_is_raised_when_only_the_replay_has_raised_it(cluster, send_round, run_worker, name):
    run_worker(send_round(period_ms=10, repeat_count=15), "--mute", "wrong_rate")
    send_round(period_ms=10, repeat_count=15)
    run_worker(send_round(repeat_count=8))
    assert get_alarm_states(cluster, name, "wrong_rate") == [["raised", "cleared"]] * DEVICE_COUNT


@pytest.mark.parametrize("reason", ["unusable_snapshot", "offsets_reset"])
def test_cold_start_clears_open_alarms(cluster, send_round, run_worker, name, topic, reason):
    message_count, flags = send_round(period_ms=10, repeat_count=15), ()
    run_worker(message_count, crash=False)
    if reason == "offsets_reset":
        offsets = {TopicPartition(topic, 0): OffsetAndMetadata(message_count)}
        cluster.admin.alter_group_offsets(name, offsets)
    else:
        flags = ("--lateness", 0.1)
    run_worker(send_round(), *flags)
    assert get_alarm_states(cluster, name, "wrong_rate") == [["raised", "cleared"]] * DEVICE_COUNT
    assert cluster.read_values(f"{name}.drift")[-1]["evidence"] == {"cold_start": True}
    if reason == "unusable_snapshot":
        assert_events_are_chained(cluster.read_values(f"{name}.events"))
