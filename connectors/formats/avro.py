"""Avro messages whose schemas are in a Schema Registry."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader

from stream_tsc.records.messages import Refused
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import Decoder

from .avro_schemas import compile_schema
from .invalid_values import InvalidValueDecoder
from .schema_registry.client import RegistryClient, Schema
from .schema_registry.wire_format import PREFIX_BYTES, ReaderCache

_READ_ERRORS = (EOFError, LookupError, ValueError, OverflowError, OSError)


def create_decoder(mapping: FieldMapping, channels: Sequence[str]) -> Decoder:
    registry = RegistryClient(mapping)

    def build_reader(schema: Schema) -> _Reader:
        schemas = *registry.fetch_references(schema).values(), schema
        return _Reader([schema.text for schema in schemas])

    get_reader = ReaderCache(registry, "AVRO", build_reader).get_reader
    return InvalidValueDecoder(mapping, channels, lambda body: get_reader(body).read_value(body))


class _Reader:
    def __init__(self, schema_texts: list[str]) -> None:
        self._strict_schema = compile_schema(schema_texts, lenient=False)
        self._lenient_schema = compile_schema(schema_texts, lenient=True)

    def read_value(self, body: bytes) -> Any:
        schema, is_wrapped, item_counter = self._strict_schema
        source, item_counter.count = BytesIO(body[PREFIX_BYTES:]), 0
        try:
            value: Any = schemaless_reader(source, schema)
        except _READ_ERRORS:
            source.seek(0)
            value = self._read_leniently(source)
        if source.read(1):
            raise Refused("malformed", "trailing bytes after the Avro value")
        return value["value"] if is_wrapped else value

    def _read_leniently(self, source: BytesIO) -> Any:
        schema, _, item_counter = self._lenient_schema
        item_counter.count = 0
        try:
            # The error handler applies only to map keys: other strings are read as bytes.
            return schemaless_reader(source, schema, handle_unicode_errors="replace")
        except _READ_ERRORS as error:
            cause = "it is truncated" if isinstance(error, EOFError) else str(error)[:200]
            raise Refused("malformed", f"the value does not match its schema: {cause}") from None
