import json
from signal import SIGTERM

import polars as pl
import pytest
from stream_tsc_connectors.formats.schema_registry import missing_schemas
from typer.testing import CliRunner

from stream_tsc.cli import app
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages
from tests.support.schema_registry import MockRegistry, encode_avro, make_avro_record

pytestmark = pytest.mark.kafka


def test_worker_blocks_during_registry_outage_and_resumes_without_loss(
    cluster, start_service, model, name, topic, tmp_path
):
    schema = make_avro_record(
        device="string", time="long", **dict.fromkeys(model.channels, "float")
    )
    values = [encode_avro(schema, json.loads(message)) for message in make_messages(model, 0, 200)]
    cluster.create_topic(topic)
    with MockRegistry() as registry:
        cached_prefix, uncached_prefix = registry.register(schema), registry.register(schema)
        config = tmp_path / "settings.toml"
        config.write_text(f'[input]\nformat = "avro"\nregistry_url = "{registry.url}"')
        service = start_service("--config", config)
        cluster.send_messages(topic, [cached_prefix + value for value in values[:70]])
        service.wait_for_messages(70)
        service.wait_until_ready()

        registry.fault = 503, {"error_code": 50003}
        cluster.send_messages(topic, [uncached_prefix + value for value in values[70:140]])
        cluster.send_messages(topic, [cached_prefix + value for value in values[140:]])
        service.wait_until(lambda: len(registry.requests) >= 4)
        assert [service.http_get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
        assert "waits at offset 70" in service.read_log()
        service.wait_until(lambda: cluster.get_committed_total(name) == 70)

        registry.fault = None
        service.wait_until(lambda: cluster.get_committed_total(name) == 200)
        service.wait_until_ready()
        assert service.get_metric("messages_total") == 200
        assert service.get_metric("dead_letters_total") == 0
        service.stop(SIGTERM)
    assert service.read_log().count("assigned partitions") == 1
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 200)


def test_worker_retries_a_stale_not_found_response_and_rejects_nonexistent_ids(
    cluster, start_service, model, name, topic, tmp_path
):
    schema = make_avro_record(
        device="string", time="long", **dict.fromkeys(model.channels, "float")
    )
    values = [encode_avro(schema, json.loads(message)) for message in make_messages(model, 0, 200)]
    cluster.create_topic(topic)
    with MockRegistry() as registry:
        prefix = registry.register(schema)
        config = tmp_path / "settings.toml"
        config.write_text(f'[input]\nformat = "avro"\nregistry_url = "{registry.url}"')
        service = start_service("--config", config)
        service.wait_until_ready()

        registry.fault = 404, {"error_code": 40403}
        cluster.send_messages(topic, [prefix + value for value in values[:100]])
        service.wait_until(lambda: registry.requests)
        service.wait_until(
            lambda: "40403" in service.read_log() or cluster.get_committed_total(name)
        )
        registry.fault = None
        service.wait_until(lambda: cluster.get_committed_total(name) == 100)
        assert service.get_metric("dead_letters_total") == 0

        unknown_ids = range(1_000, 1_120)
        cluster.send_messages(topic, [b"\0" + schema_id.to_bytes(4) for schema_id in unknown_ids])
        cluster.send_messages(topic, [prefix + value for value in values[100:]])
        service.wait_until(lambda: cluster.get_committed_total(name) == 320)
        assert service.get_metric("dead_letters_total", reason="unknown_schema") == 120
        # Only the first id is retried.
        assert registry.requests.count("/schemas/ids/1000") > 1
        assert registry.requests.count("/schemas/ids/1119") == 1
        service.stop(SIGTERM)
    assert get_last_sample_indices(
        cluster.read_values(f"{name}.predictions")
    ) == compute_window_ends(model, 0, 200)


def test_check_and_record_report_unknown_ids_and_fail_on_an_outage(
    cluster, model, model_path, topic, tmp_path, monkeypatch
):
    monkeypatch.setattr(missing_schemas, "GRACE_PERIOD_SECONDS", 1)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `record` installs a SIGINT handler
    schema = make_avro_record(
        device="string", time="long", **dict.fromkeys(model.channels, "float")
    )
    values = [encode_avro(schema, json.loads(message)) for message in make_messages(model, 0, 100)]
    cluster.create_topic(topic)
    with MockRegistry() as registry:
        prefix = registry.register(schema)
        cluster.send_messages(
            topic, [b"\0" + schema_id.to_bytes(4) for schema_id in range(100, 160)]
        )
        cluster.send_messages(topic, [prefix + value for value in values])
        config, output_path = tmp_path / "settings.toml", tmp_path / "recording.parquet"
        config.write_text(f'[input]\nformat = "avro"\nregistry_url = "{registry.url}"')

        def invoke_command(*arguments):
            flags = "--brokers", cluster.address, "--topic", topic, "--config", config
            return CliRunner().invoke(app, list(map(str, (*arguments, *flags))))

        report = json.loads(invoke_command("check", model_path, "--json").stdout)
        assert report["rejected"] == {"unknown_schema": 60}
        invoke_command("record", "-o", output_path, "--model", model_path)
        assert len(pl.read_parquet(output_path)) == 100

        registry.fault = 503, {"error_code": 50003}
        assert "HTTP 503" in str(invoke_command("check", model_path).exception)
