"""Warm restarts, and the conditions that cause a cold start."""

from signal import SIGTERM

import pytest
from kafka import OffsetAndMetadata, TopicPartition

from tests.support.kafka.harness import TIMEOUT_SECONDS
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages
from tests.support.models import make_random_model

pytestmark = pytest.mark.kafka


@pytest.fixture
def checkpoint_at_offset_50(cluster, start_service, model, name, topic):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    service = start_service()
    service.wait_for_messages(50)
    service.stop(SIGTERM)
    cluster.send_messages(topic, make_messages(model, 50, 150))


@pytest.fixture
def process_remaining_input(cluster, start_service, name):
    """Processes the remaining input. Returns the window ends and the cold start reasons."""

    def process_remaining_input(*flags, **options):
        service = start_service(*flags, **options)
        service.wait_until(lambda: cluster.get_committed_total(name) == 150)
        cold_starts = [
            sample
            for sample in service.scrape_metrics()
            if sample.name.endswith("cold_starts_total") and sample.value
        ]
        assert ("cold start" in service.read_log()) == bool(cold_starts)
        window_ends = get_last_sample_indices(cluster.read_values(f"{name}.predictions"))
        return window_ends, [series.labels["reason"] for series in cold_starts]

    return process_remaining_input


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_restart_after_crash_predicts_every_window(
    cluster, start_service, model, name, topic, checkpoint_at_offset_50, guarantee
):
    """The second worker never snapshots, so the third must also replay."""
    flags = ("--guarantee", guarantee, "--session-seconds", 3)
    second = start_service(*flags)
    second.wait_until(lambda: cluster.get_committed_total(name) == 150)
    second.close()
    cluster.send_messages(topic, make_messages(model, 150, 160))
    third = start_service(*flags)
    third.wait_until(lambda: cluster.get_committed_total(name) == 160)
    assert "1 devices restored" in third.read_log()
    assert third.get_metric("messages_total") == 10
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 160)


def test_offset_reset_causes_cold_start(
    cluster, process_remaining_input, model, name, topic, checkpoint_at_offset_50
):
    cluster.admin.alter_group_offsets(name, {TopicPartition(topic, 0): OffsetAndMetadata(61)})
    expected = compute_window_ends(model, 0, 50) + compute_window_ends(model, 61, 150)
    assert process_remaining_input() == (expected, ["offsets_reset"])


def test_expired_input_causes_cold_start(
    cluster, process_remaining_input, model, topic, checkpoint_at_offset_50
):
    cluster.admin.delete_records({TopicPartition(topic, 0): 70})
    assert process_remaining_input() == (
        compute_window_ends(model, 0, 50) + compute_window_ends(model, 70, 150),
        ["retention"],
    )


def test_input_expired_after_snapshot_causes_cold_start(
    cluster, start_service, process_remaining_input, model, name, topic
):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    first = start_service("--session-seconds", 3)
    first.wait_until(lambda: cluster.get_committed_total(name) == 50)
    first.close()
    cluster.send_messages(topic, make_messages(model, 50, 150))
    cluster.admin.delete_records({TopicPartition(topic, 0): 40})
    assert process_remaining_input() == (
        compute_window_ends(model, 0, 50) + compute_window_ends(model, 50, 150),
        ["retention"],
    )


def test_deleted_state_topic_causes_cold_start(
    cluster, process_remaining_input, model, name, checkpoint_at_offset_50
):
    cluster.admin.delete_topics([f"{name}.state"])
    expected = compute_window_ends(model, 0, 50) + compute_window_ends(model, 50, 150)
    assert process_remaining_input() == (expected, ["unusable_snapshot"])


def test_changed_window_length_causes_cold_start(
    process_remaining_input, model, tmp_path, checkpoint_at_offset_50
):
    other_model = make_random_model(window=20)
    other_model.save(tmp_path / "other.stsc")
    expected = compute_window_ends(model, 0, 50) + compute_window_ends(other_model, 50, 150)
    assert process_remaining_input(path=tmp_path / "other.stsc") == (
        expected,
        ["unusable_snapshot"],
    )


def test_device_moved_to_added_partition_has_cold_start(cluster, start_service, model, name, topic):
    cluster.create_topic(topic)
    constants = {"stream_tsc_connectors.kafka.client_settings.METADATA_MAX_AGE_MS": 500}
    service = start_service("--start", "latest", constants=constants)
    service.wait_until_ready()
    cluster.send_messages(
        topic, make_messages(model, 0, 50, "moves") + make_messages(model, 0, 50, "stays")
    )
    service.wait_for_messages(100)
    cluster.add_partitions(topic, 2)
    cluster.send_messages(topic, make_messages(model, 50, 100, "moves"), partition=1)
    cluster.send_messages(topic, make_messages(model, 50, 100, "stays"), partition=0)
    service.wait_until(lambda: cluster.get_committed_total(name) == 200)

    predictions = cluster.read_values(f"{name}.predictions")
    moved_ends, unmoved_ends = (
        get_last_sample_indices([p for p in predictions if p["device"] == device])
        for device in ("moves", "stays")
    )
    assert moved_ends == compute_window_ends(model, 0, 50) + compute_window_ends(model, 50, 100)
    assert unmoved_ends == compute_window_ends(model, 0, 100)
    assert "grew from 1 partitions to 2: cold start" in service.read_log()
    assert service.get_metric("spread_devices_total") == 1


def test_uncompacted_state_topic_is_rejected(cluster, start_service, name, topic):
    cluster.create_topic(topic)
    cluster.create_topic(f"{name}.state")
    service = start_service()
    assert service.process.wait(TIMEOUT_SECONDS) == 1
    assert "set cleanup.policy=compact" in service.read_log()
