"""`check` and `record` on a real broker."""

import json
import subprocess
from contextlib import closing
from signal import SIGINT, SIGTERM

import numpy as np
import polars as pl
import pytest
from kafka import KafkaProducer
from typer.testing import CliRunner

from stream_tsc.cli import app
from stream_tsc.kafka.protocols import RetriableError
from stream_tsc.models.model import load
from stream_tsc.tools import recorder, topic_reader
from tests.support.kafka.harness import COMMAND, TIMEOUT_SECONDS, suspend_broker, wait_until
from tests.support.kafka.samples import compute_window_ends, make_messages
from tests.support.labeled_data import make_tone_fleet_table

pytestmark = pytest.mark.kafka


@pytest.fixture
def invoke_command(broker, topic, monkeypatch):
    # Otherwise `record` would replace pytest's SIGINT handler.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    connection_flags = ["--brokers", broker.address, "--topic", topic]
    return lambda *arguments: CliRunner().invoke(app, [*map(str, arguments), *connection_flags])


@pytest.fixture
def run_check(invoke_command, model_path):
    def run_check(*flags):
        result = invoke_command("check", model_path, "--json", *flags)
        report = json.loads(result.stdout)
        assert result.exit_code == (not report["ok"])
        return report, {
            finding["kind"]: finding["text"] for finding in report["findings"] if finding["problem"]
        }

    return run_check


def test_check_reads_latest_messages_and_creates_no_group_or_topic(
    cluster, topic, model, run_check
):
    cluster.create_topic(topic, 3)
    cluster.send_messages(topic, [b"old", *make_messages(model, 0, 100, "a")], partition=0)
    cluster.send_messages(topic, make_messages(model, 0, 100, "b"), partition=2)

    def list_groups_and_topics():
        groups = {group["group_id"] for group in cluster.admin.list_groups()}
        return groups, set(cluster.admin.list_topics())

    # librdkafka's lookup of a group coordinator makes the broker create __consumer_offsets.
    wait_until(lambda: cluster.get_committed_total(topic) is not None)
    groups, topics = list_groups_and_topics()
    report, problems = run_check("--messages", 200)
    assert not problems
    assert (report["messages"], report["devices"], report["rate"]) == (200, 2, 50)
    assert report["windows"] == 2 * len(compute_window_ends(model, 0, 100))
    # Committed offsets are per group, so no new group implies no new offsets.
    assert list_groups_and_topics()[0] <= groups
    assert list_groups_and_topics()[1] <= topics


def test_check_and_record_do_not_create_missing_topic(
    cluster, topic, invoke_command, model_path, tmp_path
):
    for arguments in ("check", model_path), ("record", "-o", tmp_path / "a.parquet"):
        assert "does not exist" in str(invoke_command(*arguments).exception)
    assert topic not in cluster.admin.list_topics()
    assert not list(tmp_path.iterdir())


def test_check_reports_rejected_messages_and_devices_in_multiple_partitions(
    cluster, topic, model, run_check
):
    cluster.create_topic(topic, 2)
    assert list(run_check()[1]) == ["no_messages"]
    renamed = json.dumps({"device": "a", "ax": 1, "c1": 1, "c2": 1}).encode()
    cluster.send_messages(
        topic, [b"\x1b{", b"{", renamed, *make_messages(model, 0, 50)], partition=0
    )
    cluster.send_messages(topic, make_messages(model, 50, 100), partition=1)
    report, problems = run_check()
    assert report["rejected"] == {"malformed": 2, "missing_field": 1}
    assert set(problems) == {"malformed", "missing_field", "spread_devices"}
    assert r"offset 0: '\x1b{'" in problems["malformed"]
    assert "c0" in problems["missing_field"]
    assert "the message has 'device', 'ax'" in problems["missing_field"]
    assert "'pump'" in problems["spread_devices"]


def test_check_reads_timing_options_from_config_file(cluster, topic, model, run_check, tmp_path):
    cluster.create_topic(topic)
    messages = make_messages(model, 0, 200)
    cluster.send_messages(topic, [messages[n ^ 1] for n in range(200)])
    assert "--lateness 0.03" in run_check()[1]["disorder"]
    (tmp_path / "a.toml").write_text("lateness = 0.03")
    assert not run_check("--config", tmp_path / "a.toml")[1]


def test_check_reads_only_committed_messages(broker, cluster, name, topic, model, run_check):
    cluster.create_topic(topic)
    with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id=name)) as client:
        client.init_transactions()
        for values, end_transaction in (
            (make_messages(model, 0, 40), client.commit_transaction),
            ([b"aborted"], client.abort_transaction),
        ):
            client.begin_transaction()
            for value in values:
                client.send(topic, value)
            client.flush()
            end_transaction()
    wait_until(lambda: not cluster.has_open_transaction(topic))
    report, problems = run_check()
    assert (report["messages"], problems) == (40, {})


def test_record_writes_files_that_train_accepts(invoke_command, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_PART_BYTES", 1)
    table, paths = make_tone_fleet_table(3).drop_nulls(), []
    table.write_parquet(tmp_path / "all.parquet")
    assert not invoke_command(
        "replay", tmp_path / "all.parquet", "--speed", "max", "--pack", 25
    ).exit_code
    result = invoke_command("record", "-o", tmp_path / "recorded.parquet")
    assert "Channels: x, y\n" in result.output
    recorded = pl.read_parquet(tmp_path / "recorded.parquet").sort("device", maintain_order=True)
    assert recorded["device"].equals(table["device"])
    assert recorded["time"].dt.epoch().equals(table["time"].dt.epoch())
    assert np.array_equal(recorded["x", "y"], table["x", "y"].cast(pl.Float32))

    for label, scale in ("quiet", 1), ("loud", 5):
        paths.append(tmp_path / f"{label}.parquet")
        (tmp_path / "a.toml").write_text(f'[input.channels]\nv = {{field = "x", scale = {scale}}}')
        result = invoke_command(
            "record", "-o", paths[-1], "--label", label, "--config", tmp_path / "a.toml"
        )
        assert result.exit_code == 0, result.exception
        assert "Channels: v, y\n" in result.output
    assert np.allclose(pl.read_parquet(paths[1])["v"], 5 * pl.read_parquet(paths[0])["v"])
    flags = ["-o", tmp_path / "m.stsc", "--window", 32, "--features", 84]
    assert CliRunner().invoke(app, ["train", *map(str, [*paths, *flags])]).exit_code == 0
    trained = load(tmp_path / "m.stsc")
    assert (trained.classes, trained.rate) == (["loud", "quiet"], 50)


def test_record_applies_limits_reports_rejections_and_requires_overwrite(
    cluster, topic, model, model_path, invoke_command, tmp_path
):
    cluster.create_topic(topic)
    cluster.send_messages(topic, [b"{", *make_messages(model, 0, 50)])
    path = tmp_path / "a[1].parquet"
    record = "record", "-o", path, "--model", model_path
    assert "1 message is rejected as malformed" in invoke_command(*record, "--samples", 20).output
    assert "--overwrite" in str(invoke_command(*record).exception)
    empty_result = invoke_command(*record, "--overwrite", "--follow", "--seconds", 0.2)
    assert "no samples" in str(empty_result.exception)
    assert len(pl.read_parquet(path, glob=False)) == 20
    assert invoke_command(*record, "--overwrite").exit_code == 0
    assert len(pl.read_parquet(path, glob=False)) == 50
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("signal_number", [SIGINT, SIGTERM])
def test_record_writes_valid_file_on_signal(broker, cluster, topic, model, tmp_path, signal_number):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 10, "before"))
    flags = [
        "--brokers",
        broker.address,
        "--topic",
        topic,
        "--follow",
        "-o",
        tmp_path / "a.parquet",
    ]
    with subprocess.Popen(
        [COMMAND, "record", *flags], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline().startswith("Recording")
            cluster.send_messages(topic, make_messages(model, 0, 1))
            assert process.stdout.readline() == "Channels: c0, c1, c2\n"
            process.send_signal(signal_number)
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()
    assert pl.read_parquet(tmp_path / "a.parquet")["device"].to_list() == ["pump"]


def test_record_writes_valid_file_when_broker_is_unresponsive(
    broker, cluster, topic, model, invoke_command, tmp_path, monkeypatch
):
    cluster.create_topic(topic)
    cluster.send_messages(topic, make_messages(model, 0, 1))
    record = recorder.Recorder.record_messages

    def record_with_suspended_broker(*arguments):
        monkeypatch.setattr(topic_reader, "BROKER_CHECK_INTERVAL_SECONDS", 0.2)
        monkeypatch.setattr(
            "stream_tsc_connectors.kafka.kafka_python.fetcher.REQUEST_TIMEOUT_MS", 300
        )
        with suspend_broker(broker):
            record(*arguments)

    monkeypatch.setattr(recorder.Recorder, "record_messages", record_with_suspended_broker)
    result = invoke_command(
        "record", "-o", tmp_path / "a.parquet", "--follow", "--start", "earliest"
    )
    assert isinstance(result.exception, RetriableError)
    assert "Samples: 1; devices: 1" in result.output
    assert len(pl.read_parquet(tmp_path / "a.parquet")) == 1
