"""Interpolation of one row's values onto the pending grid points.

The method is chosen per channel, from the mean spacing of its recent values: nearest neighbor at
the model's rate, linear interpolation for a slower channel or a short dropout, a Lanczos low-pass
filter for a faster one, and zero-order hold for a held one. Positions and spacings are in sample
periods, and position 0 is the first pending grid point.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array
from stream_tsc.jit.decorators import inlined
from stream_tsc.streaming.timing.rows import FILLED, LATE, REPEATED, RESAMPLED, SURPLUS

RATE_TOLERANCE = 0.06  # a spacing within this of 1 is treated as the model's rate
MAX_EARLY_PERIODS = 0.85  # a sample up to this early is still assigned to the next grid point
FILTER_RADIUS = 3  # of the Lanczos kernel, in sample periods
NO_TIMESTAMP = np.iinfo(np.int64).min
_ACCEPTED = -1  # the outcome of a row that no timing rule counts

_TABLE_RESOLUTION = 256  # entries of _LANCZOS per sample period
_OFFSETS = np.arange(FILTER_RADIUS * _TABLE_RESOLUTION + 1) / _TABLE_RESOLUTION
_LANCZOS = np.sinc(_OFFSETS) * np.sinc(_OFFSETS / FILTER_RADIUS)

# `ready` is the number of pending grid points that have their final value.
CHANNEL_DTYPE = np.dtype([("time", "i8"), ("spacing", "f8"), ("ready", "i4"), ("has_value", "i4")])


@inlined
def update_spacing(spacing: float, step: float) -> float:
    """Exponential moving average. `step` is clipped, so that dropouts do not imply a lower rate."""
    return spacing + (min(step, 1.5) - spacing) / 16


@inlined
def interpolate_row(
    values: Float32Array,
    time: int,
    timestamp: int,
    position: float,
    period: float,
    arrival_order: bool,
    channels: NDArray[Any],
    latest: Float32Array,
    timestamps: Int64Array,
    sums: Float64Array,
    is_held: BoolArray,
    rule_counts: Int64Array,
) -> float:
    """Accumulate `values` into `sums`. Return the phase error if a grid point was assigned, or 0.

    `time` differs from the row's `timestamp` only with `arrival_order`, where it is synthetic.
    """
    nearest = min(math.floor(position + 0.5), len(timestamps) - 1)
    # Rounded timestamps are often early. Dropping such a sample would force an interpolation.
    nearest = max(nearest, 0) if position > -MAX_EARLY_PERIODS else nearest
    outcome, is_snapped = REPEATED, False
    for index in range(len(channels)):
        channel = channels[index]
        value, previous = np.float64(values[index]), np.float64(latest[index])
        if not np.isfinite(value) or time <= channel.time:
            if outcome == REPEATED and np.isfinite(value) and time < channel.time:
                outcome = LATE
            continue
        step = (time - channel.time) / period
        channel.time, channel.spacing = time, update_spacing(channel.spacing, step)
        latest[index], ready = value, channel.ready
        if is_held[index]:
            for point in range(ready, nearest):
                sums[point, index, 0], sums[point, index, 1] = previous, 1
            channel.ready, outcome = max(ready, nearest), _ACCEPTED
        elif channel.spacing < 1 - RATE_TOLERANCE:
            _apply_lowpass(sums, index, ready, position, step, previous, value, channel.spacing)
            channel.ready = max(
                ready, min(math.floor(position) - FILTER_RADIUS + 1, len(timestamps))
            )
            outcome = RESAMPLED
        elif channel.spacing > 1 + RATE_TOLERANCE:
            channel.ready = max(ready, min(math.floor(position + 1e-6) + 1, len(timestamps)))
            for point in range(ready, channel.ready):
                lag = min(max(position - point, 0) / step, 1)
                sums[point, index, 0], sums[point, index, 1] = value + (previous - value) * lag, 1
            outcome = RESAMPLED
        elif nearest >= ready:
            for point in range(ready, nearest + 1):
                lag = (nearest - point) / (nearest - ready + 1)
                sums[point, index, 0], sums[point, index, 1] = value + (previous - value) * lag, 1
            channel.ready, outcome, is_snapped = nearest + 1, _ACCEPTED, True
            rule_counts[FILLED] += nearest - ready
        elif outcome in (REPEATED, LATE):
            outcome = SURPLUS
    if outcome != _ACCEPTED and np.isfinite(values).any():
        rule_counts[outcome] += 1
    if (is_snapped or arrival_order) and nearest >= 0 and timestamps[nearest] == NO_TIMESTAMP:
        timestamps[nearest] = timestamp
        return position - nearest
    return 0.0


@inlined
def _apply_lowpass(
    sums: Float64Array,
    channel: int,
    ready: int,
    position: float,
    step: float,
    previous: float,
    value: float,
    spacing: float,
) -> None:
    """Missing samples are linearly interpolated first, or the kernel weights could sum to zero."""
    count = max(1, round(step / max(spacing, 1 / 16)))
    for index in range(count):
        center = position - step * index / count
        level = value + (previous - value) * index / count
        end = min(math.floor(center + FILTER_RADIUS) + 1, len(sums))
        for point in range(max(ready, math.ceil(center - FILTER_RADIUS)), end):
            weight = _LANCZOS[int(abs(point - center) * _TABLE_RESOLUTION + 0.5)] * step / count
            sums[point, channel, 0] += weight * level
            sums[point, channel, 1] += weight
