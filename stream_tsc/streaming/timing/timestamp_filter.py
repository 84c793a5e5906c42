"""Second alignment stage: drops stale timestamps, and detects gaps, clock resets and outliers.

A single timestamp far from the previous one may be an outlier, so its sample is kept pending. It
starts a new run only if the next samples are close to it. The new run has to fill a window anyway,
so this delays no prediction.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.streaming.timing.rows import (
    CLOCK_RESET,
    GAP,
    LATE,
    REPEATED,
    STRAY,
    GroupedRows,
    allocate_rows,
    copy_row,
    count_devices,
    is_complete,
    truncate_rows,
)

MAX_PENDING = 2  # one more sample confirms a timestamp jump
LATEST_ROW = MAX_PENDING  # in a device's stored values: its latest accepted sample

CLOCK_DTYPE = np.dtype(
    [
        ("is_running", "i8"),
        ("first_time", "i8"),  # since the last clock reset
        ("latest_time", "i8"),
        ("pending_count", "i8"),
        ("pending_times", "i8", (MAX_PENDING,)),
        ("late_count", "i8"),  # consecutive late samples with increasing timestamps
        ("late_time", "i8"),  # of the last of those
    ]
)


@inlined
def _rows_match(values: Float32Array, row: int, stored: Float32Array, stored_row: int) -> bool:
    """Compare two rows, ignoring channels that are NaN in either."""
    differences = 0
    for channel in range(values.shape[1]):
        differences += abs(values[row, channel] - stored[stored_row, channel]) > 0
    return differences == 0


@compiled
def filter_timestamps(
    rows: GroupedRows,
    clocks: NDArray[Any],
    stored: Float32Array,
    max_step_us: int,
    max_resend_us: int,
    arrival_order: bool,
    rule_counts: Int64Array,
) -> GroupedRows:
    """Drop repeated, late and outlier rows, and set `restart` after each gap or clock reset.

    `stored` has MAX_PENDING + 1 rows per device. With `arrival_order`, timestamps are used only to
    detect jumps.
    """
    devices, times, values, sources, _ = rows
    out = allocate_rows(len(devices) + MAX_PENDING * count_devices(devices), values.shape[1])
    out_device, out_time, out_values, out_source, out_restart = out
    count = 0
    for row, device in enumerate(devices):
        clock, time, base = clocks[device], times[row], device * (MAX_PENDING + 1)
        step = time - clock.latest_time
        restart = not clock.is_running
        is_duplicate = step == 0 and _rows_match(values, row, stored, base + LATEST_ROW)
        if restart:
            clock.is_running, clock.first_time = 1, time
        elif 0 < step <= max_step_us:
            rule_counts[STRAY] += clock.pending_count
            # Late samples that reached `latest_time` without duplicating its values were not a
            # resend but a clock reset. Dropping them caused a discontinuity.
            restart = clock.late_count > MAX_PENDING + 3 and time - clock.late_time <= 2.5 * step
            rule_counts[CLOCK_RESET] += restart
        elif -max_step_us <= step <= 0 and (arrival_order or not is_complete(values, row)):
            # The row may have channels that earlier rows lacked. The resampler drops repeated ones.
            clock.late_count = 0 if is_duplicate else clock.late_count
            out_device[count], out_time[count] = device, time
            out_source[count], out_restart[count] = sources[row], False
            copy_row(values, row, out_values, count)
            count += 1
            continue
        elif (
            not arrival_order
            and -max_resend_us <= step <= 0
            and time >= clock.first_time - max_step_us
        ):
            rule_counts[LATE if step else REPEATED] += 1
            clock.late_count = clock.late_count + 1 if time > clock.late_time else 1
            clock.late_time = time
            if is_duplicate:
                clock.late_count = 0
            continue
        else:
            if clock.pending_count:
                delta = time - clock.pending_times[clock.pending_count - 1]
                if -max_step_us <= delta <= 0 and not arrival_order and is_complete(values, row):
                    rule_counts[LATE if delta else REPEATED] += 1
                    continue
                if abs(delta) > max_step_us:
                    rule_counts[STRAY] += clock.pending_count
                    clock.pending_count = 0
            if clock.pending_count < MAX_PENDING:
                clock.pending_times[clock.pending_count] = time
                copy_row(values, row, stored, base + clock.pending_count)
                clock.pending_count += 1
                continue
            rule_counts[GAP if step > 0 else CLOCK_RESET] += 1
            if step < 0:
                clock.first_time = clock.pending_times[0]
            for index in range(MAX_PENDING):
                out_device[count], out_time[count] = device, clock.pending_times[index]
                out_source[count], out_restart[count] = sources[row], index == 0
                copy_row(stored, base + index, out_values, count)
                count += 1
        clock.latest_time, clock.pending_count, clock.late_count = time, 0, 0
        out_device[count], out_time[count] = device, time
        out_source[count], out_restart[count] = sources[row], restart
        copy_row(values, row, out_values, count)
        copy_row(values, row, stored, base + LATEST_ROW)
        count += 1
    return truncate_rows(out, count)
