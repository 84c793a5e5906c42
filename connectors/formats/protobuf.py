"""Protobuf messages whose schemas are in a Schema Registry."""

import base64
from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_tsc.records.messages import Refused
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import DecodedBatch, MessageBatch

from .invalid_values import InvalidValueDecoder
from .protobuf_documents import DocumentConverter
from .protobuf_imports import load_builtin_file
from .protobuf_pruning import collect_field_names, prune_file
from .schema_registry.client import RegistryClient, Schema
from .schema_registry.wire_format import PREFIX_BYTES, ReaderCache

MAX_INDEX_BYTES = 64
CHUNK_SIZE = 250  # each parsed message has an arena; larger chunks exceed the CPU cache


class _SchemaFile:
    """One schema's message types."""

    def __init__(
        self,
        schema: FileDescriptorProto,
        imports: dict[str, FileDescriptorProto],
        field_names: Set[str],
    ) -> None:
        self._field_names = field_names
        self._pool, self._added_paths = DescriptorPool(), set[str]()
        schema.name = "(root schema)"
        self._add_file(schema, imports)
        self._schema, self.converter = schema, DocumentConverter()

    def _add_file(self, file: FileDescriptorProto, imports: dict[str, FileDescriptorProto]) -> None:
        for path in file.dependency:
            if path not in self._added_paths:
                self._added_paths.add(path)
                imported = imports.get(path) or load_builtin_file(path)
                imported.name = path
                self._add_file(imported, imports)
        self._pool.Add(prune_file(file, self._field_names))

    def find_message_type(self, indices: list[int]) -> Any:
        # Some serializers count the hidden entry types of map fields, and some do not.
        names = {self._resolve_type_name(indices, flag) for flag in (False, True)} - {None}
        if len(names) != 1:
            reason = (
                "is ambiguous: declare map fields after nested types" if names else "does not exist"
            )
            raise Refused("malformed", f"the schema's message type at {indices} {reason}")
        return self._pool.FindMessageTypeByName(names.pop())

    def _resolve_type_name(self, indices: list[int], count_maps: bool) -> str | None:
        names, nested = [self._schema.package], self._schema.message_type
        for index in indices:
            candidates = [child for child in nested if count_maps or not child.options.map_entry]
            if index >= len(candidates) or candidates[index].options.map_entry:
                return None
            names.append(candidates[index].name)
            nested = candidates[index].nested_type
        return ".".join(filter(None, names))


class _ProtobufDecoder(InvalidValueDecoder):
    """Converts messages in batches by type, which is several times faster than individually."""

    def __init__(self, mapping: FieldMapping, channels: Sequence[str]) -> None:
        self._registry = RegistryClient(mapping, serialized=True)
        self._field_names = collect_field_names(mapping, channels)
        self._files = ReaderCache(self._registry, "PROTOBUF", self._build_schema_file)
        super().__init__(mapping, channels, self._parse_body)
        self._documents: dict[bytes, Any] = {}  # by body, for the current batch

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        groups: dict[bytes, list[bytes]] = defaultdict(list)
        for body in filter(None, messages.values):
            # Assume one byte per index. `_parse_body` handles a message with longer indices.
            count = body[PREFIX_BYTES] // 2 if len(body) > PREFIX_BYTES else 0
            groups[body[: PREFIX_BYTES + 1 + count]].append(body)
        try:
            for header, bodies in groups.items():
                with suppress(Refused):
                    for start in range(0, len(bodies), CHUNK_SIZE):
                        self._parse_chunk(header, bodies[start : start + CHUNK_SIZE])
            return super().decode(messages)
        finally:
            self._documents.clear()

    def _parse_chunk(self, header: bytes, bodies: list[bytes]) -> None:
        """Skip malformed bodies, for which `_parse_body` reports the error."""
        converter, descriptor, value_offset = self._read_header(header)
        parse, parsed = GetMessageClass(descriptor).FromString, {}
        for body in bodies:
            try:  # noqa: SIM105, as `suppress` would cost as much as parsing
                parsed[body] = parse(body[value_offset:])
            except DecodeError:
                pass
        documents = converter.convert_messages(descriptor, list(parsed.values()))
        self._documents.update(zip(parsed, documents, strict=True))

    def _parse_body(self, body: bytes) -> Any:
        if (document := self._documents.get(body)) is not None:
            return document
        converter, descriptor, value_offset = self._read_header(body)
        try:
            message = GetMessageClass(descriptor).FromString(body[value_offset:])
            return converter.convert_messages(descriptor, [message])[0]
        except DecodeError as error:
            raise Refused("malformed", str(error)[:200]) from None

    def _read_header(self, body: bytes) -> tuple[DocumentConverter, Any, int]:
        """Return the schema's converter, the message descriptor and the offset of the value."""
        file = self._files.get_reader(body)
        indices, value_offset = _read_indices(body)
        return file.converter, file.find_message_type(indices), value_offset

    def _build_schema_file(self, schema: Schema) -> _SchemaFile:
        imports = {
            reference.name: self._parse_descriptor(imported)
            for reference, imported in self._registry.fetch_references(schema).items()
        }
        return _SchemaFile(self._parse_descriptor(schema), imports, self._field_names)

    def _parse_descriptor(self, schema: Schema) -> FileDescriptorProto:
        try:
            return FileDescriptorProto.FromString(base64.b64decode(schema.text, validate=True))
        except ValueError, DecodeError:
            reason = "the schema registry must support ?format=serialized for Protobuf schemas"
            raise self._registry.start_backoff(reason) from None


create_decoder = _ProtobufDecoder  # the entry point of the format


def _read_indices(body: bytes) -> tuple[list[int], int]:
    """Return the index path of the message type in the schema, and the offset of the value.

    The encoding is a count followed by the indices, as zigzag varints. A count of 0 means [0].
    """
    numbers: list[int] = []
    number = shift = 0
    for byte_count, byte in enumerate(body[PREFIX_BYTES : PREFIX_BYTES + MAX_INDEX_BYTES], 1):
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            if number % 2:  # negative
                break
            numbers.append(number // 2)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return numbers[1:] or [0], PREFIX_BYTES + byte_count
    raise Refused("malformed", "expected the message type's indices after the schema id")
