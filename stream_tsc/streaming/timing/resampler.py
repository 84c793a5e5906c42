"""Last alignment stage: emits one finite row for each point of a grid at the model's rate.

A grid point is emitted when every channel has its final value there. The grid tracks the device's
phase slowly, like a first-order phase-locked loop, so jitter and clock drift change no value.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.streaming.timing.interpolation import (
    NO_TIMESTAMP,
    RATE_TOLERANCE,
    interpolate_row,
    update_spacing,
)
from stream_tsc.streaming.timing.rows import (
    GAP,
    INCOMPLETE,
    GroupedRows,
    allocate_rows,
    copy_row,
    is_complete,
    truncate_rows,
)

PHASE_GAIN = 1 / 32  # the fraction of each sample's phase error by which the grid moves
SYNTHETIC_PERIOD_US = 1_000.0  # the spacing assigned to samples that are taken in arrival order
FLOAT32_MAX = float(np.finfo(np.float32).max)

GRID_DTYPE = np.dtype(
    [
        ("is_running", "i8"),
        # Enables the fast path: the last row was complete and has been emitted. The device's
        # CHANNEL_DTYPE rows are stale while this is set.
        ("is_locked", "i8"),
        ("arrival_count", "i8"),
        ("time", "i8"),
        ("position", "f8"),  # of `time`
        ("spacing", "f8"),
    ]
)


class ResamplerState(NamedTuple):
    """The resampler's tables. The first axis of each is the device index."""

    grids: NDArray[Any]
    channels: NDArray[Any]  # (devices, channels)
    latest: Float32Array  # (devices, channels)
    timestamps: Int64Array  # (devices, points): of the sample assigned to each pending grid point
    sums: Float64Array  # (devices, points, channels, 2): of weighted values, and of weights


@compiled
def resample_rows(
    rows: GroupedRows,
    state: ResamplerState,
    period: float,
    max_step_us: int,
    arrival_order: bool,
    is_held: BoolArray,
    rule_counts: Int64Array,
) -> GroupedRows:
    """Resample `rows` to one every `period` microseconds. A step over `max_step_us` is a gap."""
    devices, times, values, sources, restarts = rows
    grids, latest, all_held = state.grids, state.latest, bool(is_held.all())
    capacity = len(devices) + len(devices) // 16 + 2
    for row, device in enumerate(devices):
        is_same_device = row > 0 and devices[row - 1] == device
        step = times[row] - (times[row - 1] if is_same_device else grids[device].time)
        if step > period and not arrival_order and not restarts[row]:
            capacity += int(min(step, max_step_us) / period) + 1
        if not (is_same_device or grids[device].is_locked):
            capacity += state.timestamps.shape[1]
    out = allocate_rows(capacity, values.shape[1])
    out_device, out_time, out_values, out_source, out_restart = out

    count = 0
    for row, device in enumerate(devices):
        grid, time = grids[device], times[row]
        if arrival_order:
            grid.arrival_count += 1
            time = int(grid.arrival_count * period)
        if grid.is_locked and not restarts[row] and is_complete(values, row):
            step = (time - grid.time) / period
            error, spacing = grid.position + step, update_spacing(grid.spacing, step)
            if -0.5 <= error < 0.5 and abs(spacing - 1) <= RATE_TOLERANCE:
                grid.time, grid.spacing, grid.position = time, spacing, error * (1 - PHASE_GAIN) - 1
                out_device[count], out_time[count] = device, times[row]
                out_source[count], out_restart[count] = sources[row], False
                copy_row(values, row, out_values, count)
                copy_row(values, row, latest, device)
                count += 1
                continue
        count = _resample_row(
            rows,
            row,
            time,
            state,
            period,
            max_step_us,
            arrival_order,
            is_held,
            all_held,
            rule_counts,
            out,
            count,
        )
    return truncate_rows(out, count)


@compiled
def _resample_row(
    rows: GroupedRows,
    row: int,
    time: int,
    state: ResamplerState,
    period: float,
    max_step_us: int,
    arrival_order: bool,
    is_held: BoolArray,
    all_held: bool,
    rule_counts: Int64Array,
    out: GroupedRows,
    count: int,
) -> int:
    """Slow path: append the grid points that `row` completes to `out`, and return the new count."""
    device, values, timestamp = rows.device_index[row], rows.values[row], rows.time[row]
    grid, channels, latest = state.grids[device], state.channels[device], state.latest[device]
    timestamps, sums = state.timestamps[device], state.sums[device]
    for index in range(len(channels)):
        channel = channels[index]
        if grid.is_locked:
            channel.time, channel.spacing = grid.time, grid.spacing
        is_stale = time - channel.time > max_step_us and not is_held[index]
        if is_stale or rows.restart[row]:
            if grid.is_running:
                rule_counts[GAP] += not rows.restart[row]
                rule_counts[INCOMPLETE] += max([other.ready for other in channels])
            grid.is_running, channel.time = 0, time - max_step_us - 1
            channel.has_value = channel.has_value and is_held[index]
    grid.is_locked = 0
    restart = not grid.is_running
    grid.position = 0 if restart else grid.position + (time - grid.time) / period
    grid.time = time

    if restart:
        ready = int(_try_start_run(values, time, channels, latest, timestamps, sums))
        rule_counts[INCOMPLETE] += 1 - ready
        grid.is_running, timestamps[0] = ready, timestamp
    elif all_held and not arrival_order:
        ready = max(0, math.ceil(grid.position - 1e-6))
    else:
        grid.position -= PHASE_GAIN * interpolate_row(
            values,
            time,
            timestamp,
            grid.position,
            period,
            arrival_order,
            channels,
            latest,
            timestamps,
            sums,
            is_held,
            rule_counts,
        )
        ready = 1 if all_held else len(timestamps)
        for index in range(len(channels)):
            ready = ready if is_held[index] else min(ready, channels[index].ready)

    if count + ready + len(rows.time) - row - 1 > len(out.time):
        raise RuntimeError("resampled row count exceeds the capacity computed from the timestamps")
    for point in range(ready):
        out.device_index[count], out.restart[count] = device, restart
        out.source_row[count] = rows.source_row[row]
        out.time[count] = time + round((point - grid.position) * period)
        is_pending = point < len(timestamps)
        if is_pending and timestamps[point] != NO_TIMESTAMP:
            out.time[count] = timestamps[point]
        for index in range(len(channels)):
            value = float(latest[index])
            if is_pending and sums[point, index, 1] > 0.25:
                value = sums[point, index, 0] / sums[point, index, 1]
                value = min(max(value, -FLOAT32_MAX), FLOAT32_MAX)
            out.values[count, index] = value
        count += 1
    if ready:
        grid.position -= ready
        _discard_points(ready, channels, timestamps, sums)

    is_locked = grid.is_running and not all_held
    for index in range(len(channels)):
        channel = channels[index]
        if all_held and np.isfinite(values[index]) and time >= channel.time:
            channel.time, latest[index] = time, values[index]
        is_same_rate = abs(channel.spacing - 1) <= RATE_TOLERANCE
        is_locked = is_locked and channel.time == time and channel.ready == 0 and is_same_rate
    if is_locked:
        grid.is_locked, grid.spacing = 1, channels[0].spacing
        sums[:] = 0
    return count


@inlined
def _try_start_run(
    values: Float32Array,
    time: int,
    channels: NDArray[Any],
    latest: Float32Array,
    timestamps: Int64Array,
    sums: Float64Array,
) -> bool:
    """Reset the pending grid points, and return whether every channel has a recent value."""
    can_start = True
    for index in range(len(channels)):
        channel = channels[index]
        if np.isfinite(values[index]):
            channel.has_value, channel.time, latest[index] = 1, time, values[index]
        channel.spacing, channel.ready = 1, 0
        can_start = can_start and channel.has_value != 0
    timestamps[:], sums[:] = NO_TIMESTAMP, 0
    return can_start


@inlined
def _discard_points(
    count: int, channels: NDArray[Any], timestamps: Int64Array, sums: Float64Array
) -> None:
    """Remove the first `count` pending grid points, and shift the rest to the front."""
    for point in range(len(timestamps)):
        in_range = point + count < len(timestamps)
        timestamps[point] = timestamps[point + count] if in_range else NO_TIMESTAMP
        for index in range(len(channels)):
            for term in range(2):
                sums[point, index, term] = sums[point + count, index, term] if in_range else 0
    for index in range(len(channels)):
        channels[index].ready = max(channels[index].ready - count, 0)
