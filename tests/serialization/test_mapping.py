import json
import re
import tomllib
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import numpy as np
import pytest

from stream_tsc.config.loader import resolve_settings
from stream_tsc.config.settings import ServiceSettings, SourceSettings
from stream_tsc.errors import InputError
from stream_tsc.records.documents import DocumentDecoder
from stream_tsc.records.messages import Refused, Unavailable
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.decoding.json_decoder import REJECTION_REASONS
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import MessageBatch
from stream_tsc.service.runtime.processor import MessageProcessor
from tests.support.models import make_random_model

START_MS = 1_798_884_000_000  # 2027-01-02T10:00:00Z, in milliseconds
ENVELOPE = {"device": "a", "time": START_MS}
VALUES = {"x": 1, "y": 2}
NAN = None
LONG_FORMAT = 'channel_name = "n"; channel_value = "v"'
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "4"}}


def make_decoder(text):
    table = tomllib.loads(text.replace("; ", "\n"))
    return load_decoder(msgspec.convert(table, FieldMapping), ["x", "y"])


def make_batch(*documents, key=b"key"):
    bodies = [d if isinstance(d, bytes | None) else json.dumps(d).encode() for d in documents]
    index, headers = np.arange(len(bodies)), [("other", None), ("id", b"header")]
    keys = [key] * len(bodies)
    return MessageBatch(
        keys, bodies, index, np.full(len(bodies), START_MS + 500), [headers] * len(bodies)
    )


def get_rows(samples):
    """Return (device, milliseconds after START_MS, *values) for each sample."""
    values = np.where(np.isnan(samples.values), NAN, samples.values).tolist()
    columns = zip(samples.device, samples.time, values, strict=True)
    return [(samples.names[d], (t - START_MS * 1000) / 1000, *v) for d, t, v in columns]


def make_metric(device, **fields):
    return {
        "fields": fields,
        "name": "imu",
        "tags": {"device": device},
        "timestamp": START_MS // 1000,
    }


ONE_ROW, TWO_ROWS = [("a", 0, 1, 2)], [("a", 0, 1, 2), ("a", 20, 3, 4)]
MAPPING_CASES = [
    ("", ENVELOPE | {"x": "-1.5e1", "y": True}, [("a", 0, -15, 1)]),
    ("", [ENVELOPE | VALUES, {"note": 1}, VALUES | {"device": 0}], [*ONE_ROW, ("0", 500, 1, 2)]),
    (
        'device = "m.id"; time = ["m", "t.s"]; channels_in = "imu"; channels.x = "acc[2]"; '
        'channels.y = {field = ["a.y"], scale = 2, offset = -1}',
        {"m": {"id": "a", "t.s": str(START_MS)}, "imu": {"acc": ["?", {}, 1, 9], "a.y": 1.5}},
        ONE_ROW,
    ),
    ('channels.y = {field = "x", scale = 2}', ENVELOPE | {"x": 1}, ONE_ROW),
    ('device_from = "key"; time_from = "record"', ENVELOPE | VALUES, [("key", 500, 1, 2)]),
    ('device_from = "header"; device = "id"', ENVELOPE | VALUES, [("header", 0, 1, 2)]),
    ('root = "body"', {"body": [ENVELOPE | VALUES]}, ONE_ROW),
    (
        'samples = "s"',
        ENVELOPE | {"s": [VALUES | {"time": START_MS}, {"time": START_MS + 20, "x": 3, "y": 4}]},
        TWO_ROWS,
    ),
    (
        'samples = "s"; rate = 50',
        ENVELOPE | {"s": [VALUES, VALUES | {"device": "b"}, {"x": 3, "y": 4}]},
        [TWO_ROWS[0], ("b", 0, 1, 2), TWO_ROWS[1]],
    ),
    (
        'samples = "s"; rate = "hz"; channels = {x = "[0]", y = "[1]"}',
        ENVELOPE | {"hz": "50", "s": [[1, 2], [3, 4]]},
        TWO_ROWS,
    ),
    (
        'samples = ""; time = "[0]"; channels = {x = "[1]", y = "[2]"}',
        [[START_MS, 1, 2]],
        [("key", 0, 1, 2)],
    ),
    ("period = 0.02", ENVELOPE | {"x": [1, 3], "y": [2, "4"]}, TWO_ROWS),
    (
        'period = "dt"; period_unit = "ms"',
        ENVELOPE | {"dt": 20, "x": [1, 3], "y": [2, 4]},
        TWO_ROWS,
    ),
    ("partial = true", ENVELOPE | {"y": 2}, [("a", 0, NAN, 2)]),
    ("partial = true; rate = 50", ENVELOPE | {"x": [1, 3]}, [("a", 0, 1, NAN), ("a", 20, 3, NAN)]),
    (
        LONG_FORMAT + '; channels.y = {field = "Y.1", scale = 2}',
        ENVELOPE | {"n": "Y.1", "v": "1"},
        [("a", 0, NAN, 2)],
    ),
    (
        LONG_FORMAT + '; samples = "s"; rate = 50',
        ENVELOPE | {"s": [{"n": "x", "v": [1, 3]}, {"n": "state", "v": "ok"}, {"n": "y", "v": 2}]},
        [("a", 0, 1, NAN), ("a", 20, 3, NAN), ("a", 0, NAN, 2)],
    ),
    ('format = "telegraf"', make_metric("a", **VALUES, z="text"), ONE_ROW),
    ('format = "telegraf"; device = "name"', make_metric("a", **VALUES), [("imu", 0, 1, 2)]),
    (
        'format = "telegraf"',
        {
            "metrics": [
                make_metric("a", **VALUES),
                make_metric("", cpu=1),
                make_metric("a", **VALUES) | {"tags": {}},
            ]
        },
        [*ONE_ROW, ("key", 0, 1, 2)],
    ),
    (
        'format = "telegraf"; only.name = "imu"',
        {"metrics": [make_metric("b", x=7) | {"name": "gps"}, make_metric("a", **VALUES)]},
        ONE_ROW,
    ),
    ('format = "connect"', {"schema": {"type": "struct"}, "payload": ENVELOPE | VALUES}, ONE_ROW),
    (
        'format = "connect"; channels.y = "v[0]"',
        {
            "schema": {"fields": [DECIMAL | {"field": "x"}, {"field": "v", "items": DECIMAL}]},
            "payload": ENVELOPE | {"x": "D3J5", "v": ["1234"]},
        },
        [("a", 0, float(np.float32(101.2345)), float(np.float32(-265.8824)))],
    ),
]


@pytest.mark.parametrize(
    ("text", "document", "expected"), MAPPING_CASES, ids=range(len(MAPPING_CASES))
)
def test_mapping_decodes_valid_messages_and_rejects_invalid_ones(text, document, expected):
    samples, message_index, rejections = make_decoder(text).decode(
        make_batch(document, b"?", None, document)
    )
    assert [item[:2] for item in rejections] == [(1, "malformed"), (2, "empty")]
    assert get_rows(samples) == expected * 2
    assert message_index.tolist() == [0] * len(expected) + [3] * len(expected)
    assert make_decoder(text).decode(make_batch()).samples.values.shape == (0, 2)


def mutate_document(value, rng):
    replacements = [
        None,
        [],
        {},
        [1],
        [[START_MS]],
        [1, 2, 3],
        "",
        "nan",
        "x",
        0,
        -1,
        1e308,
        10**30,
        START_MS,
        True,
    ]
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return replacements[rng.integers(len(replacements))]
    copy = value.copy()
    keys = list(copy) if isinstance(copy, dict) else range(len(copy))
    key = keys[rng.integers(len(keys))]
    copy[key] = mutate_document(copy[key], rng)
    if rng.random() < 0.15:
        del copy[key]
    return copy


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "document"), [case[:2] for case in MAPPING_CASES], ids=range(len(MAPPING_CASES))
)
def test_mutated_document_result_is_independent_of_batch(text, document):
    rng, decode = np.random.default_rng(0), make_decoder(text).decode
    documents = [mutate_document(document, rng) for _ in range(150)]
    batched, individual = (
        decode(make_batch(*documents)),
        [decode(make_batch(item)) for item in documents],
    )
    assert get_rows(batched.samples) == [
        row for item in individual for row in get_rows(item.samples)
    ]
    assert batched.rejections == [
        (n, *r[1:]) for n, d in enumerate(individual) for r in d.rejections
    ]
    assert all(bool(item.rejections) != bool(len(item.samples)) for item in individual)
    assert {item.reason for item in batched.rejections} <= set(REJECTION_REASONS)


@pytest.mark.parametrize(
    ("text", "document", "reason"),
    [
        ('channels.y = "v[1]"', ENVELOPE | {"x": 1, "v": [2]}, "missing_field"),
        ("", [ENVELOPE | VALUES, ENVELOPE | {"x": 1}], "missing_field"),
        ('time = "ts"', ENVELOPE | VALUES, "missing_field"),
        ('time = "m.ts"', VALUES | {"m": {"ts": "noon"}}, "bad_time"),
        ('device = "serial"', ENVELOPE | VALUES, "no_device"),
        ('device_from = "header"; device = "other"', ENVELOPE | VALUES, "no_device"),
        ("", ENVELOPE | {"x": "1,5", "y": 2}, "wrong_type"),
        ("", ENVELOPE | {"x": [1, 3], "y": [2, 4]}, "missing_field"),
        ('rate = "hz"', ENVELOPE | {"hz": 0, "x": [1, 3], "y": [2, 4]}, "missing_field"),
        ('samples = "s"', ENVELOPE | {"s": [VALUES, VALUES]}, "missing_field"),
        ("partial = true", ENVELOPE | {"z": 1}, "no_channels"),
        (LONG_FORMAT, ENVELOPE | {"n": "z", "v": 1}, "no_channels"),
        (LONG_FORMAT, ENVELOPE | {"n": "x"}, "missing_field"),
        (LONG_FORMAT, ENVELOPE | {"n": "x", "v": "high"}, "wrong_type"),
        ('format = "connect"', ENVELOPE | VALUES, "missing_field"),
    ],
)
def test_message_that_violates_mapping_yields_no_samples(text, document, reason):
    samples, _, rejections = make_decoder(text).decode(make_batch(document))
    assert (len(samples), [item.reason for item in rejections]) == (0, [reason])


def test_timestamp_formats_preserve_microseconds():
    for timestamp_us in np.random.default_rng(0).integers(10**15, 7 * 10**15, 50).tolist():
        text = f"{np.datetime64(timestamp_us, 'us')}Z"
        timestamps = [
            text,
            timestamp_us / 1e6,
            timestamp_us / 1e3,
            timestamp_us,
            timestamp_us * 1000 + 999,
            str(timestamp_us * 1000),
        ]
        decoded = make_decoder("").decode(
            make_batch(*(VALUES | {"time": item} for item in timestamps))
        )
        assert decoded.samples.time.tolist() == [timestamp_us] * len(timestamps)


def test_small_epoch_value_requires_time_unit():
    uptime = make_batch(VALUES | {"time": 1500})
    assert "set time_unit" in make_decoder("").decode(uptime).rejections[0].detail
    assert make_decoder('time_unit = "ms"').decode(uptime).samples.time.tolist() == [1_500_000]


@pytest.mark.parametrize("key", [b"7", b'{"schema":{"type":"int32"},"payload":7}'])
def test_connect_key_sets_device_id(key):
    decoded = make_decoder('format = "connect"').decode(make_batch({"payload": VALUES}, key=key))
    assert get_rows(decoded.samples) == [("7", 500, 1, 2)]


def test_document_decoder_applies_mapping_and_propagates_errors():
    def parse_body(body):
        if body == b"unavailable":
            raise Unavailable("injected schema registry outage")
        if body == b"bad":
            raise Refused("malformed", "unknown header")
        time = datetime.fromtimestamp(START_MS / 1000, UTC)
        return [{"device": d, "time": time, "f": {"x": Decimal("1.0"), "y": 2}} for d in "ab"]

    decode = DocumentDecoder(FieldMapping().with_defaults(channels_in="f"), "xy", parse_body).decode
    samples, message_index, rejections = decode(make_batch(b"bad", b"good", None))
    assert (get_rows(samples), message_index.tolist()) == ([*ONE_ROW, ("b", 0, 1, 2)], [1, 1])
    assert [rejections[0], rejections[1][:2]] == [(0, "malformed", "unknown header"), (2, "empty")]
    with pytest.raises(Unavailable):
        decode(make_batch(b"good", b"unavailable"))


def load_source_settings(directory, text, **flags):
    (directory / "run.toml").write_text(text.replace("; ", "\n"), encoding="utf-8-sig")
    flags |= {"config": directory / "run.toml", "brokers": "127.0.0.1:0", "topic": "t"}
    return resolve_settings(SourceSettings, flags, {})


def test_format_flag_overrides_file_and_paths_are_relative_to_config(tmp_path):
    text = '[input]; format = "avro"; registry_ca_file = "ca.pem"; rate = 50'
    expected = FieldMapping(format="connect", registry_ca_file=str(tmp_path / "ca.pem"), rate=50)
    assert load_source_settings(tmp_path, text, format="connect").input == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('[input]; time_units = "s"', "unknown setting 'time_units'; did you mean time_unit?"),
        ("[input]; hop = 3", "move it above the [input] line"),
        ("[input]; channels.x.factor = 2", "unknown field `factor`"),
        ("[input]; channels.x.scale = 0", "scale must be finite and nonzero"),
        ('[input]; channels.z = "z"', "names 'z', but the channels are x, y"),
        ('[input]; channels.x = "a..b"', "'a..b' is not a path"),
        ('[input]; channels.x = "a[10000]"', "indices 0 to 9,999"),
        ('[input]; channels.x = "time.x"', "conflicts with"),
        ('[input]; channels = {x = "a[0]", y = "a.y"}', "conflicts with"),
        ('[input]; format = "xml"', "unknown format 'xml'"),
        ('[input]; rate = "50"', "without quotes"),
        ('[input]; registry_url = "https://me:hunter2@localhost"', "no user, password"),
        ('[input]; registry_password = "hunter2"', "registry_password_file"),
        (f'order = "arrival"; [input]; {LONG_FORMAT}', "cannot be combined with order=arrival"),
    ],
)
def test_invalid_mapping_raises_input_error(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)) as caught:
        load_source_settings(tmp_path, text).create_decoder(["x", "y"])
    assert "hunter2" not in str(caught.value)


def test_partial_mapping_requires_model_sample_rate():
    settings = ServiceSettings(
        model="m", name="n", brokers="b", topic="t", input=FieldMapping(partial=True)
    )
    with pytest.raises(InputError, match="a model with a rate"):
        MessageProcessor(settings, make_random_model(rate=None), None)
