"""The row format that the alignment stages exchange, and the timing rules that they count."""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined

DROP_RULES = ("repeated", "late", "stray", "surplus", "incomplete", "overflow")
TIMING_RULES = (*DROP_RULES, "filled", "resampled", "reordered", "gap", "clock_reset")
REPEATED, LATE, STRAY, SURPLUS, INCOMPLETE, OVERFLOW = range(len(DROP_RULES))
FILLED, RESAMPLED, REORDERED, GAP, CLOCK_RESET = range(len(DROP_RULES), len(TIMING_RULES))


class GroupedRows(NamedTuple):
    """Samples in which each device's rows are adjacent."""

    device_index: Int64Array
    time: Int64Array
    values: Float32Array
    source_row: Int64Array  # the input row whose arrival released this one
    restart: BoolArray  # starts a run: no window may contain both this row and the previous one


@inlined
def allocate_rows(count: int, channel_count: int) -> GroupedRows:
    return GroupedRows(
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty((count, channel_count), np.float32),
        np.empty(count, np.int64),
        np.empty(count, np.bool_),
    )


@inlined
def truncate_rows(rows: GroupedRows, count: int) -> GroupedRows:
    return GroupedRows(
        rows.device_index[:count],
        rows.time[:count],
        rows.values[:count],
        rows.source_row[:count],
        rows.restart[:count],
    )


@inlined
def copy_row(source: Float32Array, source_row: int, target: Float32Array, target_row: int) -> None:
    for channel in range(source.shape[1]):
        target[target_row, channel] = source[source_row, channel]


@inlined
def is_complete(values: Float32Array, row: int) -> bool:
    """Return whether every channel of `values[row]` is finite."""
    complete = True
    for channel in range(values.shape[1]):
        complete &= np.isfinite(values[row, channel])
    return complete


@inlined
def count_devices(devices: Int64Array) -> int:
    count = 0
    for row in range(len(devices)):
        count += row == 0 or devices[row] != devices[row - 1]
    return count


@compiled
def group_by_device(
    devices: Int64Array, time: Int64Array, values: Float32Array, counters: Int64Array
) -> GroupedRows:
    """Group rows with a stable counting sort whose cost is independent of absent devices.

    `counters` is scratch space by device index. It is zero on entry and on return.
    """
    present = np.empty(len(devices), np.int64)
    count = 0
    for device in devices:
        if counters[device] == 0:
            present[count] = device
            count += 1
        counters[device] += 1
    offset = 0
    for device in present[:count]:
        counters[device], offset = offset, offset + counters[device]
    out = allocate_rows(len(devices), values.shape[1])
    out_device, out_time, out_values, out_source, out_restart = out
    for row, device in enumerate(devices):
        index = counters[device]
        counters[device] += 1
        out_device[index], out_time[index] = device, time[row]
        out_source[index], out_restart[index] = row, False
        copy_row(values, row, out_values, index)
    for device in present[:count]:
        counters[device] = 0
    return out
