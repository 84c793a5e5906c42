import socket

import pytest

from tests.support.kafka.harness import run_stream_tsc


def assert_single_error_line(result, *expected_texts):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert all(text in line for text in expected_texts), line


def run_service(model_path, brokers, topic="samples", port=0):
    flags = ["--name", "failing", "--brokers", brokers, "--topic", topic, "--metrics-port", port]
    return run_stream_tsc("run", model_path, *flags)


def test_run_reports_unreachable_broker(model_path, closed_address):
    assert_single_error_line(
        run_service(model_path, closed_address), "no Kafka broker answered", closed_address
    )


def test_run_reports_metrics_port_in_use(model_path, closed_address):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert_single_error_line(
            run_service(model_path, closed_address, port=port), str(port), "--metrics-port"
        )


@pytest.mark.kafka
def test_run_reports_missing_topic_and_creates_no_topics(cluster, model_path, topic):
    initial_topics = set(cluster.admin.list_topics())
    assert_single_error_line(
        run_service(model_path, cluster.address, topic), topic, "does not exist"
    )
    assert set(cluster.admin.list_topics()) == initial_topics


@pytest.mark.kafka
def test_replay_reports_delivery_failure(cluster, topic, tmp_path):
    cluster.create_topic(topic, configs={"max.message.bytes": "64"})
    recording = tmp_path / "recording.csv"
    recording.write_text("x\n1\n2\n3\n")
    connection_flags = ["--brokers", cluster.address, "--topic", topic]
    result = run_stream_tsc("replay", recording, *connection_flags, "--rate", 50, "--speed", "max")
    assert_single_error_line(result, f"cannot deliver to {topic}")
