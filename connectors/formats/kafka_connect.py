"""Kafka Connect's JsonConverter with `schemas.enable=true`: `{"schema": ..., "payload": ...}`.

The payload is decoded like a plain JSON message, and the mapping's paths are relative to it. A key
envelope with a string or integer payload is also unwrapped. A Timestamp is epoch milliseconds, and
needs no setting. Both `decimal.format` values are supported, but a schema with a Decimal decodes
several times slower. JSON embedded in a string or bytes payload is rejected: configure that
connector with StringConverter or ByteArrayConverter and use the `json` format, as with
`schemas.enable=false`.
"""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_tsc.records.documents import DocumentDecoder
from stream_tsc.records.messages import Refused
from stream_tsc.serialization.bulk_operations import parse_batch, replace_masked
from stream_tsc.serialization.mapping import FieldMapping, parse_field_path
from stream_tsc.serialization.messages import DecodedBatch, Decoder, MessageBatch

DECIMAL_SCHEMA_NAME = "org.apache.kafka.connect.data.Decimal"
MAX_DECIMAL_LENGTH = 256  # characters of base64


class _Key(msgspec.Struct, gc=False):
    payload: str | int | None


class _Schema(msgspec.Struct):
    name: str | None = None
    field: str | None = None
    parameters: dict[str, str] | None = None
    fields: list[_Schema] | None = None
    items: _Schema | None = None
    values: _Schema | None = None


class _Envelope(msgspec.Struct):
    schema: msgspec.Raw = msgspec.Raw(b"{}")
    payload: Any = None


_parse_key = msgspec.json.Decoder(_Key).decode
_parse_envelope = msgspec.json.Decoder(_Envelope).decode
_parse_schema = msgspec.json.Decoder(_Schema).decode
_parse_cached_schema = lru_cache(maxsize=32)(_parse_schema)


def create_decoder(mapping: FieldMapping, channels: Sequence[str]) -> Decoder:
    root = ("payload", *parse_field_path(mapping.root or ()))
    payload_mapping = msgspec.structs.replace(mapping, root=root)
    return _ConnectDecoder(
        payload_mapping, channels, _parse_with_decimals, shortcut=_select_decimal_free_bodies
    )


class _ConnectDecoder(DocumentDecoder):
    def decode(self, messages: MessageBatch) -> DecodedBatch:
        return super().decode(replace(messages, keys=_unwrap_keys(messages.keys)))


def _unwrap_keys(keys: Sequence[bytes | None]) -> Sequence[bytes | None]:
    if b'"payload"' not in b"".join(filter(None, keys)):
        return keys
    envelopes, key_indices, _ = parse_batch(_parse_key, keys)
    wrapped = np.zeros(len(keys), bool)
    wrapped[key_indices] = True
    payloads = list(map(attrgetter("payload"), envelopes))
    texts = map(str, map({None: ""}.get, payloads, payloads, strict=False))
    return replace_masked(list(keys), wrapped, map(str.encode, texts))


def _select_decimal_free_bodies(bodies: Sequence[bytes | None]) -> list[bytes | None]:
    """Omit bodies with a Decimal, whose base64 can be all digits and parse as a quoted number."""
    marker = DECIMAL_SCHEMA_NAME.encode()
    if marker not in b"".join(filter(None, bodies)):
        return list(bodies)
    return [None if body and marker in body else body for body in bodies]


def _parse_with_decimals(body: bytes) -> dict[str, Any]:
    try:
        envelope = _parse_envelope(body)
        schema = bytes(envelope.schema)
        parse = _parse_cached_schema if len(schema) < 100_000 else _parse_schema
        return {"payload": _convert_decimals(envelope.payload, parse(schema))}
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError) as error:
        raise Refused("malformed", str(error)[:200]) from None


def _convert_decimals(value: Any, schema: _Schema | None) -> Any:
    if schema is None:
        return value
    if schema.name == DECIMAL_SCHEMA_NAME and isinstance(value, str):
        if len(value) > MAX_DECIMAL_LENGTH or "scale" not in (schema.parameters or {}):
            raise ValueError(
                f"a Decimal requires a scale and at most {MAX_DECIMAL_LENGTH} characters"
            )
        unscaled = int.from_bytes(b64decode(value, validate=True), signed=True)
        return Decimal(unscaled).scaleb(-int((schema.parameters or {})["scale"]))
    if isinstance(value, list):
        return [_convert_decimals(item, schema.items) for item in value]
    if isinstance(value, dict):
        fields = {field.field: field for field in schema.fields or ()}
        return {
            key: _convert_decimals(item, fields.get(key, schema.values))
            for key, item in value.items()
        }
    return value
