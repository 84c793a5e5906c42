"""Validation of the arguments of `Stream.push`, and their conversion to a `SampleBatch`."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.errors import InputError
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.model import to_float32_array

_TIMESTAMP_DTYPE = np.dtype("datetime64[us]")
_NOT_A_TIME = np.iinfo(np.int64).min


def to_sample_batch(
    device: Sequence[str] | ArrayLike, time: ArrayLike, values: ArrayLike, channel_count: int
) -> SampleBatch:
    """Convert the arguments of `Stream.push`, or raise InputError."""
    values, time_us = to_float32_array(values, "values"), _to_microseconds(time)
    names, codes = _factorize_names(device)
    if values.shape != (len(codes), channel_count) or time_us.shape != codes.shape:
        raise InputError(
            f"device has {len(codes):,} names, so time must have shape {codes.shape} and values "
            f"shape ({len(codes)}, {channel_count}), not {time_us.shape} and {values.shape}"
        )
    return SampleBatch(names, codes, time_us, values)


def _to_microseconds(time: ArrayLike) -> Int64Array:
    times = np.asarray(time)
    if times.size and times.dtype.kind != "M" and _is_numeric(times.flat[0]):
        raise InputError(
            f"time must be datetime64, not {times.dtype}, because a number has no unit; "
            "convert with, for example, time.astype('datetime64[ms]')"
        )
    try:
        microseconds = np.ascontiguousarray(times, _TIMESTAMP_DTYPE).view(np.int64)
    except (TypeError, ValueError) as error:
        raise InputError(f"time must be datetime64: {error}") from error
    if microseconds.min(initial=0) == _NOT_A_TIME:
        raise InputError("time must not contain NaT")
    return microseconds


def _is_numeric(time: object) -> bool:
    """A string of digits counts as numeric, because NumPy would parse it as a year."""
    return isinstance(time, Number | np.bool_) or str(time).replace(".", "", 1).isdigit()


def _factorize_names(device: Any) -> tuple[Sequence[str], Int64Array]:
    """Return a list of names, which may have duplicates, and each row's index into it."""
    if isinstance(device, list | tuple):
        return device, np.arange(len(device))
    names = np.asarray(device)
    if names.ndim != 1:
        raise InputError(f"device must have one name for each sample, not shape {names.shape}")
    if names.dtype.kind != "U" or len(names) < 64:
        return names.tolist(), np.arange(len(names))
    # Creating a Python string for every row would cost more than classifying it.
    code_points = np.ascontiguousarray(names).view(np.uint32).reshape(len(names), -1)
    first_rows, codes = _factorize_rows(code_points)
    return names[first_rows].tolist(), codes


@compiled
def _factorize_rows(code_points: NDArray[np.uint32]) -> tuple[Int64Array, Int64Array]:
    """Return the first occurrence of each distinct row, and each row's index among those.

    Uses Fibonacci hashing with linear probing.
    """
    count, width = code_points.shape
    bits = int(np.log2(count)) + 2
    table = np.full(1 << bits, -1, np.int32)
    first_rows, codes = np.empty(count, np.int64), np.empty(count, np.int64)
    distinct_count = 0
    for row in range(count):
        digest = np.uint64(0)
        for column in range(width):
            digest = (digest + code_points[row, column]) * np.uint64(0x9E3779B97F4A7C15)
        bucket = np.int64(digest >> np.uint64(64 - bits))
        while table[bucket] >= 0:
            candidate, differences = first_rows[table[bucket]], 0
            for column in range(width):
                differences |= code_points[candidate, column] ^ code_points[row, column]
            if not differences:
                break
            bucket = (bucket + 1) & (len(table) - 1)
        if table[bucket] < 0:
            table[bucket], first_rows[distinct_count] = distinct_count, row
            distinct_count += 1
        codes[row] = table[bucket]
    return first_rows[:distinct_count], codes
