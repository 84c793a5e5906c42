"""fastavro logical readers that return a placeholder for an invalid value instead of raising."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fastavro.read import LOGICAL_READERS

from .invalid_values import convert_decimal, create_invalid_value, decode_utf8

MAX_ZERO_BYTE_ITEMS = 10_000  # in all arrays of one message
_TICKS_PER_SECOND = {"timestamp-millis": 10**3, "timestamp-micros": 10**6, "timestamp-nanos": 10**9}


@dataclass(slots=True)
class ItemCounter:
    count: int = 0


def create_logical_type(base_type: str, name: str, **properties: Any) -> dict[str, Any]:
    """Return a schema that is read by the reader registered for `base_type` and `name`."""
    return {"type": base_type, "logicalType": f"stream-tsc-{name}", **properties}


def convert_logical_type(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Return the replacement for a primitive or fixed `schema`, or None to read its base type."""
    base_type, name = schema["type"], str(schema.get("logicalType"))
    if base_type == "long" and name in _TICKS_PER_SECOND:
        return create_logical_type(base_type, "timestamp", original=name)
    if base_type in ("bytes", "fixed") and name == "decimal":
        return create_logical_type(base_type, "decimal", scale=schema.get("scale", 0))
    if base_type in ("int", "long", "fixed") and f"{base_type}-{name}" in LOGICAL_READERS:
        return create_logical_type(base_type, "builtin", original=name)
    return None


def _read_timestamp(ticks: int, schema: Any, _: object) -> Any:
    try:
        return datetime.fromtimestamp(ticks / _TICKS_PER_SECOND[schema["original"]], UTC)
    except ValueError, OverflowError, OSError:
        return create_invalid_value(f"{schema['original']} {ticks} is out of range")


def _read_builtin(value: Any, schema: Any, _: object) -> Any:
    try:
        return LOGICAL_READERS[f"{schema['type']}-{schema['original']}"](value, schema, None)
    except Exception:  # each of fastavro's readers raises different types
        return create_invalid_value(f"{value!r:.60} is not a valid {schema['original']}")


def _read_decimal(unscaled: bytes, schema: Any, _: object) -> Any:
    return convert_decimal(unscaled, schema["scale"])


def _read_string(data: bytes, *_: object) -> Any:
    return decode_utf8(data)


def _read_enum(index: int, schema: Any, _: object) -> Any:
    if 0 <= index < len(schema["labels"]):
        return schema["labels"][index]
    return create_invalid_value(f"enum index {index} is out of range")


def _count_zero_byte_item(_value: None, schema: Any, _: object) -> None:
    schema["counter"].count += 1
    if schema["counter"].count > MAX_ZERO_BYTE_ITEMS:
        raise ValueError(f"arrays have more than {MAX_ZERO_BYTE_ITEMS:,} zero-byte items")


def _raise_error(_value: None, schema: Any, _: object) -> None:
    raise ValueError(schema["error"])


# The names are prefixed so that other users of fastavro in the process are unaffected.
LOGICAL_READERS.update(
    {
        "long-stream-tsc-timestamp": _read_timestamp,
        "int-stream-tsc-builtin": _read_builtin,
        "long-stream-tsc-builtin": _read_builtin,
        "fixed-stream-tsc-builtin": _read_builtin,
        "bytes-stream-tsc-decimal": _read_decimal,
        "fixed-stream-tsc-decimal": _read_decimal,
        "bytes-stream-tsc-string": _read_string,
        "long-stream-tsc-enum": _read_enum,
        "null-stream-tsc-item": _count_zero_byte_item,
        "null-stream-tsc-error": _raise_error,
    }
)
