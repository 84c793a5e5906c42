"""End-to-end tests of alarms and labels."""

import json
from dataclasses import replace
from signal import SIGTERM

import numpy as np
import polars as pl
import pytest

from stream_tsc import Stream
from tests.support.kafka.harness import run_stream_tsc
from tests.support.kafka.samples import EPOCH_MS, encode_message, make_messages

pytestmark = pytest.mark.kafka


def generate_noise(model, count, seed):
    return np.random.default_rng(seed).normal(size=(count, len(model.channels))).astype("f4")


def get_raised_and_cleared_alarm(cluster, name, kind):
    """Assert that one alarm of `kind` was raised and cleared, and return the raised record."""
    raised, cleared = (
        record for record in cluster.read_values(f"{name}.drift") if record["kind"] == kind
    )
    assert (raised["state"], cleared["state"]) == ("raised", "cleared")
    assert raised["time"] == raised["since"] == cleared["since"] < cleared["time"]
    return raised


def test_device_alarm_is_raised_and_cleared_once_across_a_crash(
    cluster, start_service, model, name, topic
):
    periods_ms = np.repeat([20, 10, 10, 20], 1_000)
    times = (EPOCH_MS + periods_ms.cumsum()).reshape(-1, 100)
    messages = [
        encode_message(model, "pump", time, generate_noise(model, 100, index))
        for index, time in enumerate(times)
    ]
    cluster.create_topic(topic)
    cluster.send_messages(topic, messages[:20])
    first = start_service("--session-seconds", 2)
    first.wait_until(lambda: cluster.get_committed_total(name) == 20)
    assert first.get_metric("alarms_total", kind="wrong_rate") == 1
    first.process.kill()

    second = start_service()
    second.wait_until(lambda: second.get_metric("open_alarms", kind="wrong_rate") == 1)
    second.wait_until_ready()
    assert second.get_metric("events_total") == second.get_metric("confidence_count") == 0
    cluster.send_messages(topic, messages[20:])
    second.wait_until(
        lambda: cluster.get_committed_total(name) == 40 and not second.get_metric("open_alarms")
    )
    assert second.get_metric("alarms_total") == 0 < second.get_metric("flagged_predictions_total")

    assert get_raised_and_cleared_alarm(cluster, name, "wrong_rate")["device"] == "pump"
    flags = [record["input_alarm"] for record in cluster.read_values(f"{name}.predictions")]
    assert not flags[0]
    assert np.count_nonzero(np.diff(flags)) == 2


def test_error_rate_alarm_is_cleared_by_the_next_worker(
    cluster, start_service, model, name, topic, tmp_path
):
    labels_topic, path = f"{name}-labels", tmp_path / "scored.stsc"
    flags = "--labels-topic", labels_topic, "--hop", model.window
    replace(model, training={"held_out_accuracy": 0.9}).save(path)

    def send_samples_and_labels(devices, labels_match):
        """Each label covers one prediction, so the accuracy is exactly 1 or 0."""
        for device in devices:
            time = EPOCH_MS + device * 3_600_000 + 20 * np.arange(64 * model.window)
            values = generate_noise(model, len(time), device)
            cluster.send_messages(topic, [encode_message(model, device, time, values)])
            predictions = Stream(model, model.window).push(
                [str(device)] * len(time), time.astype("M8[ms]"), values
            )
            label_indices = (predictions.class_index + (not labels_match)) % len(model.classes)
            bodies = [
                json.dumps(
                    {
                        "start": f"{timestamp}Z",
                        "end": f"{timestamp}Z",
                        "label": model.classes[index],
                    }
                ).encode()
                for timestamp, index in zip(predictions.time, label_indices, strict=True)
            ]
            cluster.send_messages(labels_topic, bodies, str(device).encode())

    cluster.create_topic(topic)
    cluster.create_topic(labels_topic, 2)
    cluster.send_messages(labels_topic, [b"not a label"])
    send_samples_and_labels(range(12), labels_match=False)
    first = start_service(*flags, "--session-seconds", 2, path=path)
    first.wait_until(lambda: first.get_metric("labelled_predictions_total") == 12 * 64)
    first.wait_until(
        lambda: cluster.read_values(f"{name}.drift") and cluster.read_values(f"{name}.dead")
    )
    assert (
        first.get_metric("correct_predictions_total") == first.get_metric("rolling_accuracy") == 0
    )
    assert first.get_metric("dead_letters_total", reason="bad_label") == 1
    first.process.kill()

    second = start_service(*flags, path=path)
    second.wait_until(lambda: second.get_metric("open_alarms", kind="error_rate") == 1)
    send_samples_and_labels(range(12, 24), labels_match=True)
    second.wait_until(lambda: second.get_metric("correct_predictions_total") == 12 * 64)
    second.wait_until(lambda: not second.get_metric("open_alarms", kind="error_rate"))
    assert second.get_metric("rolling_accuracy") == 1
    second.stop(SIGTERM)

    raised = get_raised_and_cleared_alarm(cluster, name, "error_rate")
    assert (raised["device"], raised["partition"]) == (None, 0)
    assert [dead_letter["payload"] for dead_letter in cluster.read_values(f"{name}.dead")] == [
        "not a label"
    ]
    summary = cluster.read_values(f"{name}.metrics")[-1]
    assert summary["accuracy"] == 1
    assert set(summary["recall"].values()) == {1}


def test_replayed_labels_are_joined_after_labels_topic_is_created(
    cluster, start_service, model, name, topic, tmp_path
):
    labels_topic, path = f"{name}-labels", tmp_path / "recording.parquet"
    table = pl.DataFrame(list(map(json.loads, make_messages(model, 0, 1_200))))
    table = table.with_columns(
        pl.col("time").cast(pl.Datetime("ms")), label=pl.lit(model.classes[0])
    )
    table.write_parquet(path)
    cluster.create_topic(topic)
    constants = {"stream_tsc.service.monitoring.label_consumer.RETRY_BACKOFF_SECONDS": 0.2}
    service = start_service("--labels-topic", labels_topic, constants=constants)
    service.wait_until(lambda: f"{labels_topic} does not exist" in service.read_log())

    connection_flags = [
        "--brokers",
        cluster.address,
        "--topic",
        topic,
        "--labels-topic",
        labels_topic,
    ]
    result = run_stream_tsc("replay", path, *connection_flags, "--speed", "max", "--pack", 50)
    assert result.returncode == 0, result.stderr
    service.wait_until(lambda: cluster.get_committed_total(name) == 24)
    predicted = [record["label"] for record in cluster.read_values(f"{name}.predictions")]
    service.wait_until(lambda: service.get_metric("labelled_predictions_total") == len(predicted))
    assert service.get_metric("correct_predictions_total") == predicted.count(model.classes[0])
    assert service.get_metric("labels_total") == 3
