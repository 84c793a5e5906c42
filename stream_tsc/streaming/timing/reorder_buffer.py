"""Optional first alignment stage: delays samples by `lateness` and emits them in time order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled
from stream_tsc.streaming.timing.rows import (
    REORDERED,
    GroupedRows,
    allocate_rows,
    copy_row,
    truncate_rows,
)

# A device's pending rows are in a ring buffer, sorted by time from `head`.
REORDER_DTYPE = np.dtype([("head", "i8"), ("length", "i8"), ("emitted_time", "i8")])


@compiled
def reorder_rows(
    rows: GroupedRows,
    states: NDArray[Any],
    ring_times: Int64Array,
    ring_values: Float32Array,
    lateness_us: int,
    max_resend_us: int,
    rule_counts: Int64Array,
) -> GroupedRows:
    """Emit a row once another arrives over `lateness_us` later, or when its buffer is full."""
    devices, times, values, sources, _ = rows
    capacity, pending_count = ring_times.shape[1], 0
    for row, device in enumerate(devices):
        pending_count += states[device].length if row == 0 or devices[row - 1] != device else 0
    out = allocate_rows(len(devices) + pending_count, values.shape[1])
    out_device, out_time, out_values, out_source, out_restart = out
    out_restart[:] = False
    count = 0
    for row, device in enumerate(devices):
        state, time, base = states[device], times[row], device * capacity
        # A large backward jump is an outlier or a clock reset. Flush for the next stage.
        newest = ring_times[device, (state.head + state.length - 1) % capacity]
        is_jump = state.length > 0 and newest - time > lateness_us + max_resend_us
        while state.length and (
            is_jump
            or state.length == capacity
            or ring_times[device, state.head] < time - lateness_us
        ):
            state.emitted_time = ring_times[device, state.head]
            out_device[count], out_time[count] = device, state.emitted_time
            out_source[count] = sources[row]
            copy_row(ring_values, base + state.head, out_values, count)
            state.head, state.length = (state.head + 1) % capacity, state.length - 1
            count += 1
        if 0 < state.emitted_time - time <= max_resend_us:
            out_device[count], out_time[count], out_source[count] = device, time, sources[row]
            copy_row(values, row, out_values, count)
            count += 1
            continue

        index = state.length
        while index and ring_times[device, (state.head + index - 1) % capacity] > time:
            index -= 1
        rule_counts[REORDERED] += index < state.length
        for moved in range(state.length, index, -1):
            target, source = (state.head + moved) % capacity, (state.head + moved - 1) % capacity
            ring_times[device, target] = ring_times[device, source]
            copy_row(ring_values, base + source, ring_values, base + target)
        ring_times[device, (state.head + index) % capacity] = time
        copy_row(values, row, ring_values, base + (state.head + index) % capacity)
        state.length += 1
    return truncate_rows(out, count)
