"""Model reloading, multiple workers and input limits."""

import json
import os
import re
import shutil
from signal import SIGHUP, SIGKILL, SIGTERM

import pytest

from tests.support.kafka.samples import (
    EPOCH_MS,
    compute_window_ends,
    get_last_sample_indices,
    make_messages,
)
from tests.support.models import make_random_model
from tests.support.onnx_graphs import make_random_causal_model

pytestmark = pytest.mark.kafka


def test_model_reload_applies_valid_files_and_rejects_invalid_files(
    cluster, start_service, model, model_path, name, topic, tmp_path
):
    path, new_model = tmp_path / "live.stsc", make_random_causal_model(classes=5)
    shutil.copy(model_path, path)
    cluster.create_topic(topic)
    service = start_service(path=path)

    def process_messages(first, end):
        cluster.send_messages(topic, make_messages(model, first, end))
        service.wait_until(lambda: cluster.get_committed_total(name) == end)

    def wait_for_counter(counter, count):
        service.wait_until(lambda: service.get_metric(f"{counter}_total") == count)

    process_messages(0, 40)
    new_model.save(path)
    wait_for_counter("model_swaps", 1)
    assert service.get_metric("model_info", model=new_model.id) == 1
    process_messages(40, 60)
    path.write_bytes(path.read_bytes()[:500])
    wait_for_counter("refused_models", 1)
    make_random_model(channels=2).save(path)
    wait_for_counter("refused_models", 2)
    service.process.send_signal(SIGHUP)
    wait_for_counter("refused_models", 3)
    process_messages(60, 80)
    shutil.copy(model_path, path)
    wait_for_counter("model_swaps", 2)
    process_messages(80, 100)

    predictions = cluster.read_values(f"{name}.predictions")
    assert get_last_sample_indices(predictions) == compute_window_ends(model, 0, 100)
    assert [p["model"] for p in predictions] == [model.id] * 3 + [new_model.id] * 10 + [
        model.id
    ] * 5
    errors = [
        entry
        for entry in map(json.loads, service.read_log().splitlines())
        if entry["level"] == "error"
    ]
    assert "damaged" in errors[0]["message"]
    assert "differs in its channels" in errors[1]["message"]


def test_supervisor_replaces_killed_worker_with_more_workers_than_partitions(
    cluster, start_service, model, name, topic
):
    cluster.create_topic(topic)
    service = start_service("--workers", 2, "--metrics-port", 0, "--session-seconds", 3)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    service.wait_until(
        lambda: cluster.get_committed_total(name) == 50 and "partitions []" in service.read_log()
    )
    owner_pid = re.findall(
        r'"process":(\d+),"message":"assigned partitions \[0\]', service.read_log()
    )[-1]
    os.kill(int(owner_pid), SIGKILL)
    cluster.send_messages(topic, make_messages(model, 50, 100))
    service.wait_until(lambda: cluster.get_committed_total(name) == 100)
    service.wait_until(lambda: service.read_log().count("serving model") == 3)
    service.stop(SIGTERM)
    assert service.read_log().count("stopped after") == 2
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 100)


def test_input_exceeding_a_limit_becomes_a_dead_letter(cluster, start_service, model, name, topic):
    oversized_message = {"device": "pump", "time": [EPOCH_MS] * 11} | dict.fromkeys(
        model.channels, [0] * 11
    )
    rejected_messages = [
        b" " * 2_001,
        json.dumps(oversized_message).encode(),
        *make_messages(model, 0, 1, "x" * 513),
        *make_messages(model, 0, 1, "second"),
    ]
    cluster.create_topic(topic)
    cluster.send_messages(
        topic, make_messages(model, 0, 20) + rejected_messages + make_messages(model, 20, 40)
    )
    limits = ("--max-message-bytes", 2_000, "--max-message-samples", 10, "--max-devices", 1)
    service = start_service(*limits)
    service.wait_until(lambda: cluster.get_committed_total(name) == 44)

    dead_letters = [
        (dead_letter["offset"], dead_letter["reason"])
        for dead_letter in cluster.read_values(f"{name}.dead")
    ]
    reasons = ["too_large", "too_many_samples", "long_name", "too_many_devices"]
    assert dead_letters == list(enumerate(reasons, 20))
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 40)


def test_neural_model_is_served_without_pytorch(
    cluster, start_service, model, name, topic, tmp_path, monkeypatch
):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    make_random_causal_model().save(tmp_path / "net.stsc")
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 50))
    service = start_service(path=tmp_path / "net.stsc")
    service.wait_until(lambda: cluster.get_committed_total(name) == 50)
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 50)
