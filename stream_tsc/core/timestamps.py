"""The valid timestamp range, epoch unit inference and RFC 3339 formatting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

MAX_TIMESTAMP_US = 7_258_118_400_000_000  # exclusive; the start of the year 2200
TIMESTAMP_RANGE_TEXT = "from 1970 to 2199"
NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# From September 2001 to MAX_TIMESTAMP_US, the epoch values of different units do not overlap.
MIN_INFERRED_EPOCH_SECONDS = 10**9

_UNIT_NANOSECONDS = np.array(list(NANOSECONDS_PER_UNIT.values()))
_UNIT_BOUNDS = np.outer(
    10**9 // _UNIT_NANOSECONDS, [MIN_INFERRED_EPOCH_SECONDS, MAX_TIMESTAMP_US // 10**6]
).ravel()


def infer_epoch_units(values: ArrayLike) -> tuple[Any, Any]:
    """Infer the unit (s, ms, us or ns) of each epoch value from its magnitude.

    Returns the nanoseconds per unit, and a mask that is 0 where a value is in no unit's range.
    """
    bound_index = _UNIT_BOUNDS.searchsorted(values, side="right")
    return _UNIT_NANOSECONDS.take(bound_index >> 1, mode="clip"), bound_index & 1


def format_rfc3339(microseconds: ArrayLike) -> Any:
    """Format one timestamp as a UTC string, or an array of timestamps as a list of strings."""
    times = np.asarray(microseconds).astype("datetime64[us]")
    return np.asarray(np.datetime_as_string(times, timezone="UTC")).tolist()
