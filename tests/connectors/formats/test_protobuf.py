import pytest
from google.protobuf import timestamp_pb2, wrappers_pb2
from stream_tsc_connectors.formats.schema_registry import client, missing_schemas

from stream_tsc.records.messages import Unavailable
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.mapping import FieldMapping
from tests.support.schema_registry import (
    RECORD_TIMESTAMP_MS,
    MockRegistry,
    assert_corrupt_messages_are_isolated,
    build_proto_class,
    decode_to_rows,
    format_proto_fields,
    get_rejection,
    make_avro_record,
    parse_proto_file,
)

TIMESTAMP_MS = 1_700_000_000_123
BASE_FIELDS = format_proto_fields("string device", "int64 time", "float x", "optional double y")
ROW = "pump", TIMESTAMP_MS * 1000, 1.5, 2
VALUE = {"device": "pump", "time": TIMESTAMP_MS, "x": 1.5, "y": 2}


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server


def make_decoder(registry, **settings):
    mapping = FieldMapping(format="protobuf", registry_url=registry.url, **settings)
    return load_decoder(mapping, ["x", "y"])


def make_proto_file(types, *imports, name="sample.proto"):
    paths = "".join(f'dependency: "{path}" ' for path in imports)
    return parse_proto_file(f'name: "{name}" package: "p" syntax: "proto3" {paths} {types}')


def make_encoder(registry, fields, *imports, other_types=""):
    file = make_proto_file(f'message_type {{ name: "Sample" {fields} }} {other_types}', *imports)
    prefix, message_class = registry.register(file), build_proto_class("p.Sample", file)
    return lambda **values: prefix + b"\0" + message_class(**values).SerializeToString()


def format_map_entry(value):
    fields = format_proto_fields("string key", f"{value} value")
    return f'nested_type {{ name: "CellsEntry" {fields} options {{ map_entry: true }} }}'


def test_unset_optional_field_is_missing_and_zero_is_not(registry):
    encode = make_encoder(registry, BASE_FIELDS)
    bodies = [
        encode(**VALUE),
        encode(device="a", time=TIMESTAMP_MS),
        encode(device="b", time=TIMESTAMP_MS, x=0, y=0),
    ]
    rows = [ROW, ("a", TIMESTAMP_MS * 1000, 0, None), ("b", TIMESTAMP_MS * 1000, 0, 0)]
    assert decode_to_rows(make_decoder(registry), bodies) == (rows, {})


def test_decoder_fetches_new_schema_mid_stream(registry):
    decoder, old = make_decoder(registry), make_encoder(registry, BASE_FIELDS)(**VALUE)
    assert decode_to_rows(decoder, [old]) == ([ROW], {})
    fields = format_proto_fields(
        "sint32 y", "double x", "bytes extra", "string device", "uint64 time"
    )
    new = make_encoder(registry, fields)(**VALUE | {"y": -3, "extra": b"\xff"})
    assert decode_to_rows(decoder, [old, new, old]) == ([ROW, (*ROW[:3], -3), ROW], {})
    assert registry.requests == [f"/schemas/ids/{n}?format=serialized" for n in (1, 2)]


def test_well_known_types_are_converted(registry):
    time, number = ".google.protobuf.Timestamp time", ".google.protobuf.FloatValue"
    imports = timestamp_pb2.DESCRIPTOR.name, wrappers_pb2.DESCRIPTOR.name
    encode = make_encoder(
        registry, format_proto_fields(time, f"{number} x", f"{number} y"), *imports
    )
    bodies = [
        encode(time={"seconds": 1_700_000_000, "nanos": 123_456_000}, x={"value": 1.5}, y={}),
        encode(time={"seconds": 1 << 60}),
        encode(x={"value": 2}),
    ]
    rows = [("key", 1_700_000_000_123_456, 1.5, 0), ("key", RECORD_TIMESTAMP_MS * 1000, 2, None)]
    assert decode_to_rows(make_decoder(registry), bodies) == (rows, {1: "bad_time"})


def test_repeated_fields_maps_and_enums_are_decoded(registry):
    encode_arrays = make_encoder(
        registry, format_proto_fields("repeated int64 time", "repeated float x", "repeated float y")
    )
    body = encode_arrays(time=[TIMESTAMP_MS, TIMESTAMP_MS + 1], x=[1, 2], y=[3, 4])
    rows = [("key", TIMESTAMP_MS * 1000, 1, 3), ("key", TIMESTAMP_MS * 1000 + 1000, 2, 4)]
    assert decode_to_rows(make_decoder(registry), [body]) == (rows, {})

    inner = f'message_type {{ name: "Row" {BASE_FIELDS} }}'
    encode_rows = make_encoder(
        registry, format_proto_fields("repeated .p.Row rows"), other_types=inner
    )
    bodies = [encode_rows(rows=[VALUE] * 2), encode_rows(rows=[VALUE | {"x": 0}])]
    rows = [ROW, ROW, (*ROW[:2], 0, 2)]
    assert decode_to_rows(make_decoder(registry, samples="rows"), bodies) == (rows, {})

    fields = format_proto_fields(
        ".p.Site device", "int64 time", "repeated .p.Sample.CellsEntry cells"
    )
    sites = 'enum_type { name: "Site" value { name: "pump" number: 0 } }'
    encode_map = make_encoder(registry, fields + format_map_entry("float"), other_types=sites)
    body = encode_map(time=TIMESTAMP_MS, cells={"y": 2, "x": 1.5})
    assert decode_to_rows(make_decoder(registry, channels_in="cells"), [body]) == ([ROW], {})


def test_references_and_nested_types_are_resolved(registry):
    pair = format_proto_fields("float x", "float y")
    imported = make_proto_file(f'message_type {{ name: "Pair" {pair} }}', name="lib/pair.proto")
    fields = format_proto_fields("string device", "int64 time", ".p.Pair pair")
    padding = "".join(f'message_type {{ name: "Other{n}" }}' for n in range(70))
    outer = f'message_type {{ name: "Outer" nested_type {{ name: "Sample" {fields} }} }}'
    file = make_proto_file(padding + outer, "lib/pair.proto")
    message_class = build_proto_class("p.Outer.Sample", imported, file)
    value = message_class(
        device="pump", time=TIMESTAMP_MS, pair={"x": 1.5, "y": 2}
    ).SerializeToString()
    imported.name = "default"
    registry.register(imported, subject="lib/pair.proto")
    file.dependency.append("confluent/meta.proto")
    prefix = registry.register(file, ["lib/pair.proto"])
    bodies = [prefix + indices + value for indices in (b"\x04\x8c\x01\x00", b"\x04\x8c\x01\x02")]
    assert decode_to_rows(make_decoder(registry, channels_in="pair"), bodies) == (
        [ROW],
        {1: "malformed"},
    )


def test_ambiguous_message_indices_are_rejected(registry):
    nested = "".join(f'nested_type {{ name: "{name}" {BASE_FIELDS} }}' for name in "AB")
    cells = format_proto_fields("repeated .p.Outer.CellsEntry cells")
    file = make_proto_file(
        f'message_type {{ name: "Outer" {cells} {format_map_entry("float")} {nested} }}'
    )
    value = build_proto_class("p.Outer.A", file)(**VALUE).SerializeToString()
    prefix = registry.register(file)
    bodies = [prefix + bytes([4, 0, 2 * index]) + value for index in range(3)]
    assert decode_to_rows(make_decoder(registry), bodies) == ([ROW, ROW], {1: "malformed"})


def test_malformed_messages_are_rejected(registry):
    valid_body = make_encoder(registry, BASE_FIELDS)(**VALUE)
    prefix, value = valid_body[:5], valid_body[6:]
    chain = make_encoder(registry, format_proto_fields(".p.Sample x"))()
    deep = b""
    for _ in range(300):
        deep = b"\x0a" + bytes([len(deep) & 0x7F | 0x80, len(deep) >> 7]) + deep
    bodies = [
        *(valid_body[:end] for end in (3, 5, 9, -1)),
        *(valid_body + tail for tail in (b"\0", b"\xff")),
        b"\1" + valid_body[1:],
        *(prefix + indices + value for indices in (b"\1", b"\2\2", b"\xfe\xff\xff\xff\x0f")),
        prefix + b"\x80" * 1_000_000,
        prefix + b"\0\x0a\xff\xff\xff\xff\x07",
        chain + deep,
        registry.register(make_avro_record()) + valid_body[5:],
    ]
    rows, reasons = decode_to_rows(make_decoder(registry), [*bodies, valid_body])
    assert (rows, reasons) == ([ROW], dict.fromkeys(range(len(bodies)), "malformed"))


def test_registry_without_serialized_format_raises_unavailable(registry):
    body = make_encoder(registry, BASE_FIELDS)(**VALUE)
    registry.schemas["1"]["schema"] = 'syntax = "proto3";'
    with pytest.raises(Unavailable, match="format=serialized"):
        decode_to_rows(make_decoder(registry), [body])


def encode_field(number, payload):
    """Encode a length-delimited field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def encode_with_extra_field(registry, declaration, payload, *imports, nested="", syntax="proto3"):
    """Return `VALUE` and a fifth field, under a schema that has no references."""
    declarations = "string device", "int64 time", "float x", "double y"
    file = make_proto_file(
        f'message_type {{ name: "Sample" {format_proto_fields(*declarations)} }}'
    )
    value = build_proto_class("p.Sample", file)(**VALUE).SerializeToString()
    fields = format_proto_fields(*declarations, declaration)
    file = make_proto_file(f'message_type {{ name: "Sample" {fields} {nested} }}', *imports)
    file.syntax = syntax
    return registry.register(file) + b"\0" + encode_field(5, payload) + value


DECIMAL = ".confluent.type.Decimal extra"
DECIMAL_PATH = "confluent/type/decimal.proto"


@pytest.mark.parametrize(
    ("declaration", "path"),
    [
        (".google.type.Date extra", "google/type/date.proto"),
        (".google.type.DateTime extra", "google/type/datetime.proto"),
        (DECIMAL, DECIMAL_PATH),
        (".confluent.type.Variant extra", "confluent/type/variant.proto"),
        (".confluent.Meta extra", "confluent/meta.proto"),
        (".vendor.Unknown extra", "vendor/unknown.proto"),
        (".google.type.Unknown extra", "google/type/unknown.proto"),
        ("repeated float extra", "confluent/meta.proto"),
        ("optional string extra", "confluent/meta.proto"),
    ],
)
@pytest.mark.parametrize("payload", [b"", b"\xff"])
def test_unused_field_is_skipped(registry, declaration, path, payload):
    body = encode_with_extra_field(registry, declaration, payload, path)
    assert decode_to_rows(make_decoder(registry), [body]) == ([ROW], {})


def test_unused_map_of_an_undefined_type_is_skipped(registry):
    declaration = "repeated .p.Sample.CellsEntry cells"
    body = encode_with_extra_field(
        registry, declaration, b"", nested=format_map_entry(".vendor.Unknown")
    )
    assert decode_to_rows(make_decoder(registry), [body]) == ([ROW], {})


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_invalid_utf8_in_an_unused_map_entry_is_ignored(registry, syntax):
    declaration = "repeated .p.Sample.CellsEntry cells"
    first, *other_types = (
        encode_field(1, key) + encode_field(2, value)
        for key, value in [(b"id", b"fan"), (b"note", b"\xff"), (b"\xff", b"text")]
    )
    body = encode_with_extra_field(
        registry, declaration, first, nested=format_map_entry("string"), syntax=syntax
    )
    body += b"".join(encode_field(5, payload) for payload in other_types)
    assert decode_to_rows(make_decoder(registry, device="cells.id"), [body]) == (
        [("fan", *ROW[1:])],
        {},
    )


@pytest.mark.parametrize(
    ("declaration", "path", "payload", "field_path", "expected"),
    [
        (DECIMAL, DECIMAL_PATH, b"\x0a\x02\x00\x96\x10\x03\x18\x02", "extra", 1.5),
        (DECIMAL, DECIMAL_PATH, b"\x0a\x01\x83\x18\x02", "extra", -1.25),
        (DECIMAL, DECIMAL_PATH, b"\x0a\x01\x07\x18\xfe" + b"\xff" * 8 + b"\1", "extra", 700),
        (DECIMAL, DECIMAL_PATH, b"", "extra", 0),
        (DECIMAL, "confluent/types/decimal.proto", b"\x0a\x01\x07", "extra", 7),
        (".google.type.Decimal extra", "google/type/decimal.proto", b"\x0a\x03.25", "extra", 0.25),
        (".google.type.Date extra", "google/type/date.proto", b"\x18\x09", "extra.day", 9),
    ],
)
def test_builtin_type_is_read(registry, declaration, path, payload, field_path, expected):
    body = encode_with_extra_field(registry, declaration, payload, path, "confluent/meta.proto")
    decoder = make_decoder(registry, channels={"x": field_path})
    assert decode_to_rows(decoder, [body]) == ([(*ROW[:2], expected, 2)], {})


@pytest.mark.parametrize(
    ("declaration", "path", "payload", "detail"),
    [
        ("string extra", DECIMAL_PATH, b"\xff", "UTF-8"),
        (
            ".google.protobuf.StringValue extra",
            "google/protobuf/wrappers.proto",
            b"\n\1\xff",
            "UTF-8",
        ),
        (DECIMAL, DECIMAL_PATH, encode_field(1, b"\x7f" * 100), "100 bytes"),
        (".google.type.Decimal extra", "google/type/decimal.proto", b"\n\3one", "'one'"),
        (
            ".google.protobuf.Timestamp extra",
            "google/protobuf/timestamp.proto",
            b"\x08" + b"\xff" * 8 + b"\x7f",
            "9223372036854775807 s is out of range",
        ),
    ],
)
def test_invalid_value_is_rejected_only_in_a_used_field(
    registry, declaration, path, payload, detail
):
    body = encode_with_extra_field(registry, declaration, payload, path)
    assert decode_to_rows(make_decoder(registry), [body]) == ([ROW], {})
    for settings in {"channels": {"x": "extra"}}, {"device": "extra"}:
        reason, actual_detail = get_rejection(make_decoder(registry, **settings), body)
        assert reason == "wrong_type"
        assert actual_detail.startswith("extra: ")
        assert detail in actual_detail


def test_corrupt_message_does_not_affect_batch(registry, monkeypatch):
    monkeypatch.setattr(client, "UNKNOWN_ID_BURST_SIZE", 10_000)
    monkeypatch.setattr(missing_schemas, "GRACE_PERIOD_SECONDS", 0)
    assert_corrupt_messages_are_isolated(
        make_decoder(registry), make_encoder(registry, BASE_FIELDS)(**VALUE)
    )
