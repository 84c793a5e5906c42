"""Rewrites a registered Avro schema as one that fastavro accepts and can read any bytes with.

Only what determines the encoding is kept, so invalid defaults, aliases and names have no effect.
fastavro's compiled reader trusts the data, so recursive types are unrolled to `MAX_RECORD_DEPTH`,
and the number of values that consume no input is bounded.
"""

import json
from typing import Any, NamedTuple

import fastavro

from .avro_logical_types import ItemCounter, convert_logical_type, create_logical_type

MAX_RECORD_DEPTH = 64
MAX_SCHEMA_NODES = 200_000  # after unrolling
MAX_ZERO_BYTE_RECORD_VALUES = 100
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED_TYPES = ("record", "error", "enum", "fixed")


class CompiledSchema(NamedTuple):
    schema: Any
    is_wrapped: bool  # in a record, as its only field `value`
    item_counter: ItemCounter  # the caller resets it for each message


class _ConvertedType(NamedTuple):
    schema: Any
    zero_byte_value_count: int = 0  # 0 if the type consumes input


_NULL = _ConvertedType("null", 1)


def compile_schema(schema_texts: list[str], *, lenient: bool) -> CompiledSchema:
    """Compile the last of `schema_texts`; the others define the names that it references.

    With `lenient`, strings that are not UTF-8 become placeholders, which is slower.
    """
    converter = _SchemaConverter(lenient)
    schemas = [json.loads(text, strict=False) for text in schema_texts]  # a default may be NaN
    for schema in schemas:
        converter.collect_definitions(schema, "")
    root = converter.convert_type(schemas[-1], "", 0).schema
    # Only a record schema includes its named types; fastavro parses any other schema on each use.
    if is_wrapped := not (isinstance(root, dict) and root["type"] == "record"):
        root = {"type": "record", "name": "Wrapper", "fields": [{"name": "value", "type": root}]}
    return CompiledSchema(fastavro.parse_schema(root), is_wrapped, converter.item_counter)


class _SchemaConverter:
    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._definitions: dict[str, tuple[Any, str]] = {}  # with their namespaces, by full name
        self._converted: dict[tuple[int, int], _ConvertedType] = {}  # by identity and depth
        self._node_count = 0
        self.item_counter = ItemCounter()

    def collect_definitions(self, schema: Any, namespace: str) -> None:
        children = schema if isinstance(schema, list) else []
        if isinstance(schema, dict):
            if schema["type"] in _NAMED_TYPES:
                full_name = _get_full_name(schema, namespace)
                self._definitions.setdefault(full_name, (schema, namespace))
                namespace = full_name.rpartition(".")[0]
            match schema["type"]:
                case "record" | "error":
                    children = [field["type"] for field in schema.get("fields", ())]
                case "array":
                    children = [schema["items"]]
                case "map":
                    children = [schema["values"]]
                case inner_type:
                    children = [inner_type]
        for child in children:
            self.collect_definitions(child, namespace)

    def convert_type(self, schema: Any, namespace: str, depth: int) -> _ConvertedType:
        self._node_count += 1
        if self._node_count > MAX_SCHEMA_NODES:
            raise ValueError(f"the schema expands to more than {MAX_SCHEMA_NODES:,} types")
        if isinstance(schema, list):
            return _ConvertedType(
                [self.convert_type(branch, namespace, depth).schema for branch in schema]
            )
        if not isinstance(schema, dict):
            return self._convert_name(schema, namespace, depth)
        match schema["type"]:
            case "record" | "error" | "enum" | "fixed":
                return self._convert_definition(schema, namespace, depth)
            case "array":
                items, zero_byte_value_count = self.convert_type(schema["items"], namespace, depth)
                if zero_byte_value_count:
                    items = create_logical_type("null", "item", counter=self.item_counter)
                return _ConvertedType({"type": "array", "items": items})
            case "map":
                values = self.convert_type(schema["values"], namespace, depth).schema
                return _ConvertedType({"type": "map", "values": values})
            case inner_type:
                if logical_type := convert_logical_type(schema):
                    return _ConvertedType(logical_type)
                return self.convert_type(inner_type, namespace, depth)

    def _convert_name(self, name: str, namespace: str, depth: int) -> _ConvertedType:
        if name == "null":
            return _NULL
        if name == "string" and self._lenient:
            return _ConvertedType(create_logical_type("bytes", "string"))
        if name in _PRIMITIVES:
            return _ConvertedType(name)
        for full_name in _get_full_name({"name": name}, namespace), name:
            if full_name in self._definitions:
                schema, enclosing_namespace = self._definitions[full_name]
                return self._convert_definition(schema, enclosing_namespace, depth)
        return _create_unreadable_type(f"type {name!r} is not defined")

    def _convert_definition(self, schema: Any, namespace: str, depth: int) -> _ConvertedType:
        if (key := (id(schema), depth)) in self._converted:
            return self._converted[key]
        name = f"Type{self._node_count}"
        if schema["type"] == "enum":
            # fastavro rejects invalid symbols, and reads a negative index from the end.
            enum = create_logical_type("long", "enum", labels=list(schema["symbols"]))
            converted = _ConvertedType(enum)
        elif schema["type"] == "fixed":
            fixed = {"type": "fixed", "name": name, "size": int(schema["size"])}
            fixed |= convert_logical_type(schema) or {}
            converted = _ConvertedType(fixed) if fixed["size"] else _NULL
        else:
            converted = self._convert_record(schema, name, namespace, depth)
        if converted.zero_byte_value_count:
            # An enclosing type may discard it, so it cannot be referenced by name.
            self._converted[key] = _NULL
        else:
            is_named = "name" in converted.schema
            self._converted[key] = _ConvertedType(name) if is_named else converted
        return converted

    def _convert_record(self, schema: Any, name: str, namespace: str, depth: int) -> _ConvertedType:
        if depth == MAX_RECORD_DEPTH:
            return _create_unreadable_type(f"records are nested more than {depth} levels deep")
        namespace = _get_full_name(schema, namespace).rpartition(".")[0]
        fields, value_counts = [], []
        for field in schema.get("fields", ()):
            field_type, value_count = self.convert_type(field["type"], namespace, depth + 1)
            fields.append({"name": field["name"], "type": field_type})
            value_counts.append(value_count)
        zero_byte_value_count = 1 + sum(value_counts) if all(value_counts) else 0
        if zero_byte_value_count > MAX_ZERO_BYTE_RECORD_VALUES:
            return _NULL
        record = {"type": "record", "name": name, "fields": fields}
        return _ConvertedType(record, zero_byte_value_count)


def _get_full_name(schema: Any, enclosing_namespace: str) -> str:
    name, namespace = schema.get("name", ""), schema.get("namespace")
    if namespace is None:
        namespace = enclosing_namespace
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _create_unreadable_type(error: str) -> _ConvertedType:
    """Return a type that rejects only the messages that contain a value of it."""
    return _ConvertedType(create_logical_type("null", "error", error=error))
