import json
from collections import Counter
from signal import SIGINT, SIGTERM

import numpy as np
import polars as pl
import pytest
from kafka import KafkaProducer

from stream_tsc import Stream
from tests.support.kafka.harness import TIMEOUT_SECONDS, run_stream_tsc
from tests.support.kafka.samples import (
    EPOCH_MS,
    compute_window_ends,
    get_last_sample_indices,
    make_messages,
)

pytestmark = pytest.mark.kafka


@pytest.mark.parametrize(("samples_per_message", "hop"), [(1, 4), (7, 5)])
def test_service_predictions_match_offline_stream(
    cluster, start_service, model, name, topic, tmp_path, samples_per_message, hop
):
    devices, length = ["a", "b", "c", "d", "é"], 210
    device = np.repeat(devices, length)
    time = np.tile(EPOCH_MS + 20 * np.arange(length), len(devices)).astype("datetime64[ms]")
    values = (
        np.random.default_rng(samples_per_message).normal(size=(len(time), 3)).astype(np.float32)
    )
    columns = {"device": device, "time": time} | dict(zip(model.channels, values.T, strict=True))
    pl.DataFrame(columns).write_parquet(tmp_path / "recording.parquet")
    expected = Stream(model, hop).push(device, time, values)

    connection_flags = ["--brokers", cluster.address, "--topic", topic, "--partitions", 3]
    result = run_stream_tsc(
        "replay",
        tmp_path / "recording.parquet",
        *connection_flags,
        "--speed",
        "max",
        "--pack",
        samples_per_message,
    )
    assert result.returncode == 0, result.stderr
    service = start_service("--hop", hop, "--summary-seconds", 0.2)
    service.wait_until_ready()
    service.wait_until(
        lambda: cluster.get_committed_total(name) == len(time) // samples_per_message
    )

    assert service.get_metric("samples_total", pipeline=name) == len(time)
    for label, count in Counter(expected.label).items():
        assert service.get_metric("predictions_total", **{"class": label}) == count
    assert service.get_metric("latency_seconds_count") == len(expected) > 0
    assert service.get_metric("stage_seconds_count", stage="classify") > 0
    service.wait_until(lambda: service.get_metric("active_devices") == len(devices))
    assert service.get_metric("model_info", model=model.id) == 1
    service.wait_until(lambda: service.get_metric("consumer_lag_messages") == 0)
    lags = [
        sample.value
        for sample in service.scrape_metrics()
        if sample.name == "stream_tsc_consumer_lag_seconds"
    ]
    assert set(lags) == {0}
    assert all(series.name.startswith("stream_tsc_") for series in service.scrape_metrics())
    assert [service.http_get(path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
    service.stop(SIGTERM)

    records = cluster.read_records(f"{name}.predictions")
    assert len(records) == len(expected)
    for device_id in devices:
        actual = [
            json.loads(record.value) for record in records if record.key == device_id.encode()
        ]
        rows = expected.device == device_id
        assert [np.datetime64(p["time"][:-1]) for p in actual] == list(expected.time[rows])
        assert [p["label"] for p in actual] == list(expected.label[rows])
        probabilities = [[p["probabilities"][label] for label in model.classes] for p in actual]
        np.testing.assert_allclose(probabilities, expected.probabilities[rows], atol=1e-4)
        assert all(p["model"] == model.id and p["latency_ms"] > 0 for p in actual)

    summaries = cluster.read_values(f"{name}.metrics")
    assert sum(summary["samples"] for summary in summaries) == len(time)
    assert sum(summary["predictions"] for summary in summaries) == len(expected)
    latency = next(summary["latency_ms"] for summary in summaries if summary["predictions"])
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"]


def test_malformed_messages_become_dead_letters_without_affecting_predictions(
    cluster, start_service, model, name, topic
):
    malformed_messages = [b"not json", b"\xff" * 900_000, b"[]"]
    duplicate = make_messages(model, 19, 20)
    cluster.create_topic(topic)
    cluster.send_messages(
        topic,
        make_messages(model, 0, 20) + malformed_messages + duplicate + make_messages(model, 20, 40),
        b"pump",
    )
    service = start_service()
    service.wait_until(lambda: cluster.get_committed_total(name) == 44)

    assert service.get_metric("dead_letters_total") == 3
    assert service.get_metric("dropped_samples_total") == 1
    dead_letters = cluster.read_values(f"{name}.dead")
    sources = [
        (dead_letter["topic"], dead_letter["partition"], dead_letter["offset"])
        for dead_letter in dead_letters
    ]
    assert sources == [(topic, 0, 20), (topic, 0, 21), (topic, 0, 22)]
    assert all(dead_letter["reason"] and dead_letter["detail"] for dead_letter in dead_letters)
    assert dead_letters[0]["payload"] == "not json"
    assert dead_letters[1]["payload_bytes"] == 900_000
    assert len(dead_letters[1]["payload"]) < 5_000
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 40)


def test_restarted_worker_resumes_from_committed_offset(cluster, start_service, model, name, topic):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    first = start_service("--start", "latest", "--commit-seconds", 60, "--session-seconds", 120)
    first.wait_until_ready()
    assert cluster.get_committed_total(name) == 50
    cluster.send_messages(topic, make_messages(model, 50, 100))
    first.wait_for_messages(50)
    first.stop(SIGTERM)
    assert cluster.get_committed_total(name) == 100

    cluster.send_messages(topic, make_messages(model, 100, 150))
    second = start_service("--start", "latest")
    second.wait_for_messages(50)
    second.stop(SIGINT)
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 50, 150)


def test_input_is_not_committed_when_prediction_delivery_fails(
    cluster, start_service, model, name, topic
):
    cluster.create_topic(topic)
    cluster.create_topic(f"{name}.predictions", configs={"max.message.bytes": "64"})
    service = start_service()
    service.wait_until_ready()
    cluster.send_messages(topic, make_messages(model, 0, model.window - 1))
    service.wait_until(lambda: cluster.get_committed_total(name) == model.window - 1)
    cluster.send_messages(topic, make_messages(model, model.window - 1, 100))

    assert service.process.wait(TIMEOUT_SECONDS) == 1
    assert f"error: cannot deliver to {name}.predictions" in service.read_log()
    assert "Traceback" not in service.read_log()
    assert cluster.get_committed_total(name) == model.window - 1


def test_partitions_keep_their_windows_through_a_rebalance(
    cluster, start_service, model, name, topic
):
    cluster.create_topic(topic, partitions=2)

    def send_and_wait(first, end):
        for partition in (0, 1):
            cluster.send_messages(
                topic, make_messages(model, first, end, f"d{partition}"), partition=partition
            )
        first_worker.wait_until(lambda: cluster.get_committed_total(name) == 2 * end)

    first_worker = start_service()
    send_and_wait(0, 50)
    second_worker = start_service()
    for service in (first_worker, second_worker):
        service.wait_until(lambda sample=service: sample.get_metric("assigned_partitions") == 1)
    send_and_wait(50, 100)

    predictions = cluster.read_values(f"{name}.predictions")
    actual_ends = [
        get_last_sample_indices([p for p in predictions if p["device"] == device_id])
        for device_id in ("d0", "d1")
    ]
    assert actual_ends == [compute_window_ends(model, 0, 100)] * 2


def test_aborted_input_is_not_read(cluster, start_service, model, name, topic):
    cluster.create_topic(topic)
    with KafkaProducer(bootstrap_servers=cluster.address, transactional_id=name) as producer:
        producer.init_transactions()
        transaction_endings = {
            "aborted": producer.abort_transaction,
            "committed": producer.commit_transaction,
        }
        for device, end_transaction in transaction_endings.items():
            producer.begin_transaction()
            for message in make_messages(model, 0, 40, device):
                producer.send(topic, message)
            producer.flush()
            end_transaction()
    service = start_service()
    service.wait_until(
        lambda: cluster.get_committed_total(name) == 82
    )  # each marker takes an offset

    assert {p["device"] for p in cluster.read_values(f"{name}.predictions")} == {"committed"}
    service.wait_until(lambda: service.get_metric("consumer_lag_messages") == 0)


def test_worker_recovers_from_broker_crash(broker, cluster, start_service, model, name, topic):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    service = start_service()
    service.wait_until(lambda: cluster.get_committed_total(name) == 50)
    broker.kill()
    broker.start()
    cluster.send_messages(topic, make_messages(model, 50, 100))
    service.wait_until(lambda: cluster.get_committed_total(name) == 100)

    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 100)
