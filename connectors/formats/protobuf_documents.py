"""Converts parsed Protobuf messages to documents, one field of a whole batch at a time.

An unset field is None if it has explicit presence, and its zero value otherwise.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from itertools import chain, compress, islice, repeat
from operator import add, attrgetter
from typing import Any

import msgspec
from google.protobuf.message_factory import GetMessageClass

from .invalid_values import convert_decimal, create_invalid_value, decode_utf8, parse_decimal


def _convert_timestamps(messages: list[Any]) -> list[Any]:
    try:
        seconds = map(datetime.fromtimestamp, map(attrgetter("seconds"), messages), repeat(UTC))
        micros = [round(message.nanos / 1000) for message in messages]
        return list(map(add, seconds, map(timedelta, repeat(0), repeat(0), micros), strict=False))
    except ValueError, OverflowError, OSError:
        if len(messages) > 1:
            return [_convert_timestamps([message])[0] for message in messages]
        return [create_invalid_value(f"Timestamp of {messages[0].seconds} s is out of range")]


def _convert_confluent_decimals(messages: list[Any]) -> list[Any]:
    return [convert_decimal(message.value, message.scale) for message in messages]


def _convert_google_decimals(messages: list[Any]) -> list[Any]:
    return [parse_decimal(message.value or "0") for message in messages]


def _unwrap_values(messages: list[Any]) -> list[Any]:
    return list(map(attrgetter("value"), messages))


def _unwrap_strings(messages: list[Any]) -> list[Any]:
    return _validate_strings(_unwrap_values(messages))


def _validate_strings(values: list[Any]) -> list[Any]:
    """The protobuf runtime returns a string that is not valid UTF-8 as bytes."""
    if bytes not in set(map(type, values)):
        return values
    return [decode_utf8(value) if type(value) is bytes else value for value in values]


# The message types that are read as a single value.
SCALAR_CONVERTERS: dict[str, Callable[[list[Any]], list[Any]]] = {
    "confluent.type.Decimal": _convert_confluent_decimals,
    "google.type.Decimal": _convert_google_decimals,
    "google.protobuf.Timestamp": _convert_timestamps,
    "google.protobuf.StringValue": _unwrap_strings,
    **{
        f"google.protobuf.{name}Value": _unwrap_values
        for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "Bytes")
    },
}


class DocumentConverter:
    def __init__(self) -> None:
        self._structs: dict[str, Any] = {}

    def convert_messages(self, descriptor: Any, messages: list[Any]) -> list[Any]:
        """Convert `messages`, which all have the type `descriptor`."""
        if not messages:  # also terminates the recursion of a self-referential type
            return []
        if convert := SCALAR_CONVERTERS.get(descriptor.full_name):
            return convert(messages)
        if not descriptor.fields:
            return [{}] * len(messages)
        columns = [self._convert_field(field, messages) for field in descriptor.fields]
        return list(map(self._get_struct(descriptor), *columns, strict=False))

    def _get_struct(self, descriptor: Any) -> Any:
        """Return a struct type, which encodes like a dict and is much faster to construct."""
        if descriptor.full_name not in self._structs:
            names = {f"field_{field.number}": field.name for field in descriptor.fields}
            self._structs[descriptor.full_name] = msgspec.defstruct(
                "Document", names, rename=names, gc=False
            )
        return self._structs[descriptor.full_name]

    def _convert_field(self, field: Any, messages: list[Any]) -> Iterable[Any]:
        get_value = attrgetter(field.name)
        if field.is_repeated:
            return self._convert_collections(field, list(map(get_value, messages)))
        if field.has_presence:
            has_field = GetMessageClass(field.containing_type).HasField
            if not all(present := list(map(has_field, messages, repeat(field.name)))):
                values = iter(
                    self._convert_values(field, map(get_value, compress(messages, present)))
                )
                return [next(values) if is_present else None for is_present in present]
        return self._convert_values(field, map(get_value, messages))

    def _convert_collections(self, field: Any, collections: list[Any]) -> Iterable[Any]:
        message_type = field.message_type
        if message_type is None and field.enum_type is None and field.type != field.TYPE_STRING:
            return map(list, collections)
        if message_type is not None and message_type.GetOptions().map_entry:
            # No path matches a key that is not valid UTF-8.
            keys = [[key for key in entries if type(key) is not bytes] for entries in collections]
            raw_values = (
                entries[key]
                for entries, valid_keys in zip(collections, keys, strict=True)
                for key in valid_keys
            )
            values = iter(self._convert_values(message_type.fields_by_name["value"], raw_values))
            return [{str(key): next(values) for key in valid_keys} for valid_keys in keys]
        values = iter(self._convert_values(field, chain.from_iterable(collections)))
        return map(list, map(islice, repeat(values), map(len, collections)))

    def _convert_values(self, field: Any, values: Iterable[Any]) -> Iterable[Any]:
        if field.message_type is not None:
            return self.convert_messages(field.message_type, list(values))
        if field.enum_type is not None:
            names = {value.number: value.name for value in field.enum_type.values}
            return [names.get(number, number) for number in values]
        return _validate_strings(list(values)) if field.type == field.TYPE_STRING else values
