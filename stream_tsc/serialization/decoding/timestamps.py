"""Conversion of message timestamps to microseconds since the Unix epoch."""

from datetime import datetime
from itertools import compress
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.timestamps import (
    MAX_TIMESTAMP_US,
    NANOSECONDS_PER_UNIT,
    TIMESTAMP_RANGE_TEXT,
    infer_epoch_units,
)
from stream_tsc.serialization.bulk_operations import mask_identical, pack_numbers, try_pack_numbers

type RawTimestamp = (
    Annotated[datetime, Meta(tz=True)] | Annotated[int, Meta(ge=0, le=2**63 - 1)] | float
)

INVALID_TIMESTAMP = -1


def describe_expected_timestamp(unit: str | None) -> str:
    if unit in NANOSECONDS_PER_UNIT:
        return f"expected RFC 3339 or epoch {unit}, {TIMESTAMP_RANGE_TEXT}"
    return (
        f"expected RFC 3339 {TIMESTAMP_RANGE_TEXT}, or epoch s, ms, us or ns "
        "from September 2001 on; for a smaller number, set time_unit in [input]"
    )


def convert_to_microseconds(timestamps: list[Any], unit: str | None) -> Int64Array:
    """Convert `timestamps`, inferring an unspecified `unit`. Invalid values become negative."""
    if (integers := try_pack_numbers(timestamps, np.int64)) is not None:
        return _convert_epoch_values(integers, unit)
    types = list(map(type, timestamps))
    if len(unique_types := set(types)) == 1:
        return _convert_homogeneous(timestamps, types[0], unit)
    result = np.empty(len(timestamps), np.int64)
    for value_type in unique_types:
        mask = mask_identical(types, value_type)
        result[mask] = _convert_homogeneous(
            list(compress(timestamps, mask.tolist())), value_type, unit
        )
    return result


def _convert_homogeneous(timestamps: list[Any], value_type: type, unit: str | None) -> Int64Array:
    if value_type is datetime:
        timestamps, value_type, unit = list(map(datetime.timestamp, timestamps)), float, "s"
    if value_type not in (int, float):
        return np.full(len(timestamps), INVALID_TIMESTAMP)
    return _convert_epoch_values(
        pack_numbers(timestamps, np.int64 if value_type is int else np.float64), unit
    )


def _convert_epoch_values(values: NDArray[Any], unit: str | None) -> Int64Array:
    unit_ns: Any
    if unit in NANOSECONDS_PER_UNIT:
        unit_ns = NANOSECONDS_PER_UNIT[unit]
        is_valid = (values >= 0) & (values < MAX_TIMESTAMP_US * 1000 // unit_ns)
    else:
        unit_ns, is_valid = infer_epoch_units(values)
    if not is_valid.all():
        result = _scale_to_microseconds(np.where(is_valid, values, 0), unit_ns)
        return np.where(is_valid, result, INVALID_TIMESTAMP)
    return _scale_to_microseconds(values, unit_ns)


def _scale_to_microseconds(values: Any, unit_ns: Any) -> Int64Array:
    if values.dtype == np.int64:
        return values * unit_ns // 1000
    # Scaling the fraction separately preserves microsecond precision for float seconds.
    fraction, integers = np.modf(values)
    fraction_us = np.rint(fraction * unit_ns / 1000).astype(np.int64)
    return integers.astype(np.int64) * unit_ns // 1000 + fraction_us
