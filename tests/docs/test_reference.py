"""The reference tables match the settings, records and metrics of the code."""

import inspect
import json
import re
import sys

import msgspec
import numpy as np
import pytest

from stream_tsc.cli.commands.replay import replay_recording
from stream_tsc.config.settings import OUTPUT_TOPIC_SUFFIXES, ServiceSettings
from stream_tsc.core.batches import Predictions
from stream_tsc.core.events import DEVICE_KINDS, FLEET_KINDS, Alarm, EventBatch
from stream_tsc.kafka.config import SECRET_KEYS, get_environment_variable_name
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.encoding.dead_letters import encode_dead_letters
from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
from stream_tsc.serialization.encoding.predictions import encode_predictions
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import MessageBatch, Rejection
from stream_tsc.service.observability.health import Health
from stream_tsc.service.observability.metrics import (
    COLD_START_REASONS,
    DEAD_LETTER_REASONS,
    STAGES,
    Metrics,
)
from stream_tsc.service.observability.summary import IntervalSummary
from stream_tsc.service.runtime.server import create_metrics_registry
from tests.support.documentation import extract_code_spans, read_section, read_table
from tests.support.models import make_random_model


def read_service_table(heading):
    return read_table("reference/service.md", heading)


def make_message_batch(value):
    return MessageBatch([None], [value], np.array([0]), np.array([0]))


@pytest.fixture(scope="module")
def metrics():
    metrics = Metrics("har", make_random_model())
    metrics.lag, metrics.lag_seconds = {0: 0}, {0: 0.0}
    return metrics


@pytest.mark.skipif(sys.platform != "linux", reason="process metrics come from /proc")
def test_documented_metrics_match_exported_names_labels_and_types(metrics):
    exported = {}
    for family in create_metrics_registry(metrics, Health(180)).collect():
        name = family.name + "_total" * (family.type == "counter")
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        exported[name] = labels, family.type == "histogram"
    documented = {
        f"stream_tsc_{name}": (
            {"pipeline", *extract_code_spans(labels)},
            meaning.startswith("Histogram"),
        )
        for name, (labels, meaning) in read_service_table("Metrics").items()
    }
    assert documented == exported


def test_documented_topics_match_output_topics():
    assert set(read_service_table("Topics")) == {f"NAME.{kind}" for kind in OUTPUT_TOPIC_SUFFIXES}


@pytest.fixture(scope="module")
def records(metrics):
    text, zero = np.array(["a"], object), np.array([0])
    time, confidence = zero.astype("datetime64[us]"), np.ones(1, np.float32)
    predictions = Predictions(text, time, confidence[None], ["a"], zero, zero, zero.astype(bool))
    alarm = Alarm(None, 0, "error_rate", None, "raised", 0, {})
    encoded = {
        "Predictions": encode_predictions(predictions, "id", latency_ms=1.0),
        "Events": encode_events(EventBatch(text, time, time, text, text, confidence, zero), "id"),
        "Alarms": encode_alarms([alarm], "id", partition=0),
        "Summaries": [IntervalSummary(metrics).encode()],
        "Dead letters": encode_dead_letters(
            "t", 0, make_message_batch(b""), [Rejection(0, "empty", "")]
        ),
    }
    return {heading: json.loads(record) for heading, [record] in encoded.items()}


def test_documented_record_fields_match_encoded_records(records):
    linked = (
        re.fullmatch(r"\[(.+)\]\(#.+\)", contents)
        for _, contents in read_service_table("Topics").values()
    )
    assert {link[1] for link in linked if link} == set(records)
    for heading, record in records.items():
        assert set(read_service_table(heading)) == set(record), heading
        for example in re.findall(
            r"```json(.+?)```", read_section("reference/service.md", heading), re.DOTALL
        ):
            assert set(json.loads(example)) == set(record), heading


def parse_default(cell):
    """Return the default value in a table cell, or None if the cell is prose."""
    if match := re.fullmatch(r"([\d,]+)( MiB)?", cell):
        return int(match[1].replace(",", "")) << (20 if match[2] else 0)
    if match := re.fullmatch(r"`([^`]+)`", cell):
        return (
            json.loads(match[1]) if re.fullmatch(r"\d+(\.\d+)?|true|false", match[1]) else match[1]
        )
    return msgspec.NODEFAULT if cell == "required" else None


def get_defaults(struct_type):
    """Return each field's default, with None for an empty one."""
    fields = msgspec.structs.fields(struct_type)
    values = (f.default_factory() if callable(f.default_factory) else f.default for f in fields)
    return {
        field.name: None if value in ((), {}, FieldMapping()) else value
        for field, value in zip(fields, values, strict=True)
    }


def test_documented_settings_match_defaults():
    rows = read_service_table("Settings") | read_service_table("Limits")
    documented = {key: parse_default(row[0]) for key, row in rows.items() if not key.endswith("*")}
    documented |= dict.fromkeys([*read_table("guides/security.md", "Settings"), *SECRET_KEYS])
    assert documented == get_defaults(ServiceSettings) | {"format": FieldMapping().format}
    assert set(read_table("guides/security.md", "Secrets")) == set(
        map(get_environment_variable_name, SECRET_KEYS)
    )


def test_documented_mapping_keys_match_defaults():
    rows = read_table("reference/messages.md", "Mapping")
    documented = {key.removesuffix(".NAME"): parse_default(row[0]) for key, row in rows.items()}
    # Each format sets these defaults, so they are observable only by decoding a message.
    device, time, unit = (documented[key] for key in ("device", "time", "time_unit"))
    assert documented | dict.fromkeys(["device", "time", "time_unit"]) == get_defaults(FieldMapping)
    message = make_message_batch(json.dumps({device: "a", time: 1798884000, "x": 1}).encode())
    for mapping in FieldMapping(), FieldMapping(time_unit=unit):
        samples = load_decoder(mapping, ["x"]).decode(message)[0]
        assert (list(samples.names), samples.time.tolist()) == (["a"], [1798884000_000000])


def test_documented_replay_flags_match_defaults():
    parameters = inspect.signature(replay_recording).parameters
    for flag, (default, _) in read_table("reference/commands.md", "`replay`").items():
        actual = parameters[flag.removeprefix("--").replace("-", "_")].default
        assert str(parse_default(default)) == str(actual or None), flag


def test_documented_alarm_kinds_match_code():
    assert set(read_table("reference/alarms.md", "Device alarms")) == set(DEVICE_KINDS)
    assert set(read_table("reference/alarms.md", "Fleet alarms")) == set(FLEET_KINDS)


def test_documented_reasons_and_stages_match_metric_labels():
    rejected = read_section("reference/messages.md", "Rejected messages").rpartition("|")[2]
    limits = [
        name
        for _, reason, _ in read_service_table("Limits").values()
        for name in extract_code_spans(reason)
    ]
    dead = {
        *read_table("reference/messages.md", "Rejected messages"),
        *extract_code_spans(rejected),
        *limits,
    }
    assert dead == set(DEAD_LETTER_REASONS)
    assert set(read_table("design/guarantees.md", "Cold starts")) == set(COLD_START_REASONS)
    assert extract_code_spans(read_service_table("Metrics")["stage_seconds"][1]) == list(STAGES)
