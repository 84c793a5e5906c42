from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from stream_tsc_connectors.formats.schema_registry import client, missing_schemas

from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.mapping import FieldMapping
from tests.support.schema_registry import (
    MockRegistry,
    assert_corrupt_messages_are_isolated,
    decode_to_rows,
    encode_avro,
    get_rejection,
    make_avro_record,
    parse_proto_file,
)

TIMESTAMP_MS = 1_700_000_000_123
BASE_SCHEMA = make_avro_record(device="string", time="long", x="float", y=["null", "double"])
VALUE = {"device": "pump", "time": TIMESTAMP_MS, "x": 1.5, "y": 2.0}
ROW = "pump", TIMESTAMP_MS * 1000, 1.5, 2
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


def make_decoder(registry, **settings):
    return load_decoder(
        FieldMapping(format="avro", registry_url=registry.url, **settings), ["x", "y"]
    )


def encode_message(registry, schema, value):
    return registry.register(schema) + encode_avro(schema, value)


def encode_long(number):
    return encode_avro("long", number)


def test_decoder_fetches_new_schema_mid_stream(registry):
    decoder, old = make_decoder(registry), encode_message(registry, BASE_SCHEMA, VALUE)
    assert decode_to_rows(decoder, [old]) == ([ROW], {})
    evolved_schema = make_avro_record(
        y=["int", "null"], extra="bytes", x="double", time="long", device="string"
    )
    new = encode_message(registry, evolved_schema, VALUE | {"y": None, "extra": b"\xff"})
    assert decode_to_rows(decoder, [old, new, old]) == ([ROW, (*ROW[:3], None), ROW], {})
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


@pytest.mark.parametrize(
    ("unit", "time", "microseconds"),
    [
        ("millis", datetime.fromtimestamp(TIMESTAMP_MS / 1000, UTC), TIMESTAMP_MS * 1000),
        ("micros", TIMESTAMP_MS * 1000 + 457, TIMESTAMP_MS * 1000 + 457),
        ("nanos", TIMESTAMP_MS * 10**6 + 457_000, TIMESTAMP_MS * 1000 + 457),
    ],
)
def test_logical_types_are_converted(registry, unit, time, microseconds):
    schema = make_avro_record(
        device={"type": "string", "logicalType": "uuid"},
        time=["null", {"type": "long", "logicalType": f"timestamp-{unit}"}],
        x=DECIMAL,
        y=DECIMAL | {"type": "fixed", "name": "Four", "size": 4},
        day={"type": "int", "logicalType": "date"},
    )
    name = str(UUID(int=7))
    value = {"device": name, "time": time, "x": Decimal("-1.25"), "y": Decimal("2.50"), "day": 9}
    body = encode_message(registry, schema, value)
    assert decode_to_rows(make_decoder(registry), [body]) == (
        [(name, microseconds, -1.25, 2.5)],
        {},
    )


def test_local_timestamp_is_rejected(registry):
    local = {"type": "long", "logicalType": "local-timestamp-millis"}
    body = encode_message(
        registry, make_avro_record(device="string", time=local, x="float", y="float"), VALUE
    )
    assert decode_to_rows(make_decoder(registry), [body]) == ([], {0: "bad_time"})


def test_schema_references_are_resolved(registry):
    registry.register(make_avro_record("a.Axis", value=DECIMAL), subject="a/axis")
    registry.register(make_avro_record("a.Pair", x="a.Axis", y="a.Axis"), ["a/axis"], "pair")
    schema = make_avro_record(device="string", time="long", pair="a.Pair")
    prefix = registry.register(schema, ["pair", "a/axis"])
    cells = encode_avro(DECIMAL, Decimal("1.5")) + encode_avro(DECIMAL, Decimal(2))
    body = prefix + encode_avro("string", "pump") + encode_long(TIMESTAMP_MS) + cells
    decoder = make_decoder(registry, channels={"x": "pair.x.value", "y": "pair.y.value"})
    assert decode_to_rows(decoder, [body]) == ([ROW], {})


def test_union_and_array_root_schemas_are_decoded(registry):
    registry.register(BASE_SCHEMA, subject="plain")
    union = (
        registry.register(["null", "Sample"], ["plain"])
        + encode_long(1)
        + encode_avro(BASE_SCHEMA, VALUE)
    )
    array = encode_message(registry, {"type": "array", "items": BASE_SCHEMA}, [VALUE, VALUE])
    assert decode_to_rows(make_decoder(registry), [union, array]) == ([ROW] * 3, {})


def test_malformed_messages_are_rejected(registry):
    valid_body = encode_message(registry, BASE_SCHEMA, VALUE)

    def register_field(field_type):
        return registry.register(make_avro_record(cell=field_type))

    bodies = [
        *(valid_body[:end] for end in range(1, len(valid_body))),
        valid_body + b"\0",
        b"\1" + valid_body[1:],
        *(
            register_field(field_type) + encode_long(size)
            for field_type in ("string", "bytes")
            for size in (1 << 62, -1)
        ),
        *(
            register_field({"type": "array", "items": item_type}) + encode_long(1 << 62)
            for item_type in ("float", "null")
        ),
        register_field({"type": "array", "items": make_avro_record("Empty")})
        + encode_long(1 << 62),
        register_field({"type": "map", "values": "null"})
        + encode_long(-(1 << 62))
        + encode_long(1 << 62),
        register_field(["null", "Sample"]) + encode_long(1) * 1_000_000 + encode_long(0),
        register_field(["null", "int"]) + encode_long(7),
        register_field("Undefined"),
        registry.register(parse_proto_file("")) + valid_body[5:],
    ]
    rows, reasons = decode_to_rows(make_decoder(registry), [*bodies, valid_body])
    assert (rows, reasons) == ([ROW], dict.fromkeys(range(len(bodies)), "malformed"))


def create_logical_type(base_type, name, /, **properties):
    return {"type": base_type, "logicalType": name, **properties}


def create_doubling_record(level_count):
    """Return a zero-byte record that expands to 2 ** `level_count` values."""
    record = make_avro_record("N0", a="null")
    for level in range(level_count):
        record = make_avro_record(f"N{level + 1}", a=record, b=f"N{level}")
    return record


def encode_with_extra_field(registry, field, encoded):
    """Return `VALUE` after a field `extra`, so that skipping the wrong length corrupts `VALUE`."""
    schema = BASE_SCHEMA | {"fields": [{"name": "extra"} | field, *BASE_SCHEMA["fields"]]}
    return registry.register(schema) + encoded + encode_avro(BASE_SCHEMA, VALUE)


LONG_MAX = 2**63 - 1
INVALID_UTF8 = encode_avro("bytes", b"a\xff")
ENUM = {"type": "enum", "name": "State", "symbols": ["on", "off"]}
INVALID_VALUES = [
    *(
        (create_logical_type("long", name), encode_long(LONG_MAX), name)
        for name in (
            *("timestamp-millis", "timestamp-micros", "time-micros"),
            *("local-timestamp-millis", "local-timestamp-micros"),
        )
    ),
    (create_logical_type("long", "timestamp-millis"), encode_long(-LONG_MAX - 1), "out of range"),
    (create_logical_type("int", "date"), encode_long(2**31 - 1), "not a valid date"),
    (create_logical_type("int", "time-millis"), encode_long(2**31 - 1), "not a valid time-millis"),
    (create_logical_type("fixed", "uuid", name="Id", size=2), b"ab", "not a valid uuid"),
    (DECIMAL, encode_avro("bytes", b"\x7f" * 100_000), "100000 bytes"),
    (DECIMAL | {"scale": "two"}, encode_avro("bytes", b"\1"), "scale 'two'"),
    (DECIMAL | {"scale": -400}, encode_avro("bytes", b"\1"), "not a finite"),
    ("string", INVALID_UTF8, "UTF-8"),
    (ENUM, encode_long(2), "enum index 2"),
    (ENUM, encode_long(-1), "enum index -1"),
]


@pytest.mark.parametrize(
    ("field_type", "encoded", "detail"), INVALID_VALUES, ids=[case[2] for case in INVALID_VALUES]
)
def test_invalid_value_is_rejected_only_in_a_used_field(registry, field_type, encoded, detail):
    body = encode_with_extra_field(registry, {"type": field_type}, encoded)
    assert decode_to_rows(make_decoder(registry), [body]) == ([ROW], {})
    for settings, expected_reason in [
        ({"channels": {"x": "extra"}}, "wrong_type"),
        ({"device": "extra"}, "wrong_type"),
        ({"time": "extra"}, "bad_time"),
    ]:
        reason, actual_detail = get_rejection(make_decoder(registry, **settings), body)
        assert reason == expected_reason
        assert actual_detail.startswith("extra: ")
        assert detail in actual_detail


@pytest.mark.parametrize(
    ("field", "encoded"),
    [
        ({"type": "string", "default": None}, encode_long(0)),
        ({"type": ["null", "int"], "default": "null"}, encode_long(0)),
        ({"type": "double", "default": float("nan")}, bytes(8)),
        ({"type": "int", "name": "1 invalid-name", "aliases": "old"}, encode_long(1)),
        ({"type": make_avro_record("in-valid.1", a="int")}, encode_long(1)),
        ({"type": make_avro_record("Sample", a="int")}, encode_long(1)),
        ({"type": ENUM | {"symbols": ["a-b", "1", "1"], "default": "absent"}}, encode_long(1)),
        ({"type": create_logical_type("bytes", "decimal")}, encode_long(0)),
        ({"type": DECIMAL | {"type": "fixed", "name": "One", "size": 1}}, b"\1"),
        ({"type": create_logical_type("string", "uuid")}, encode_avro("string", "invalid")),
        ({"type": create_logical_type("fixed", "duration", name="D", size=12)}, b"\xff" * 12),
        ({"type": create_logical_type("fixed", "duration", name="D", size=1)}, b"\1"),
        ({"type": create_logical_type("int", ["date"])}, encode_long(1)),
        ({"type": {"type": "fixed", "name": "Empty", "size": 0}}, b""),
        (
            {"type": {"type": "map", "values": "string"}},
            encode_long(1) + INVALID_UTF8 * 2 + encode_long(0),
        ),
        ({"type": {"type": "array", "items": "null"}}, encode_long(3) + encode_long(0)),
        (
            {"type": make_avro_record("Node", next=["null", "Node"])},
            encode_long(1) * 50 + encode_long(0),
        ),
        ({"type": make_avro_record("Tree", a=["null", "Tree"], b=["null", "Tree"])}, b"\2\0\0\0"),
        ({"type": ["null", "Undefined"]}, encode_long(0)),
        ({"type": create_doubling_record(40)}, b""),
    ],
)
def test_unused_field_is_skipped(registry, field, encoded):
    body = encode_with_extra_field(registry, field, encoded)
    assert decode_to_rows(make_decoder(registry), [body]) == ([ROW], {})


def test_zero_byte_item_limit_applies_to_each_message(registry):
    field = {"type": {"type": "array", "items": "null"}}
    body = encode_with_extra_field(registry, field, encode_long(9_000) + encode_long(0))
    assert decode_to_rows(make_decoder(registry), [body] * 2) == ([ROW] * 2, {})


def test_enum_is_read_as_its_symbol(registry):
    body = encode_with_extra_field(registry, {"type": ENUM}, encode_long(1))
    assert decode_to_rows(make_decoder(registry, device="extra"), [body]) == (
        [("off", *ROW[1:])],
        {},
    )


def test_decimal_without_precision_is_read(registry):
    field = {"type": create_logical_type("bytes", "decimal", scale=2)}
    body = encode_with_extra_field(registry, field, encode_avro("bytes", b"\0\x96"))
    assert decode_to_rows(make_decoder(registry, channels={"x": "extra"}), [body]) == ([ROW], {})


def test_corrupt_message_does_not_affect_batch(registry, monkeypatch):
    monkeypatch.setattr(client, "UNKNOWN_ID_BURST_SIZE", 10_000)
    monkeypatch.setattr(missing_schemas, "GRACE_PERIOD_SECONDS", 0)
    assert_corrupt_messages_are_isolated(
        make_decoder(registry), encode_message(registry, BASE_SCHEMA, VALUE)
    )
