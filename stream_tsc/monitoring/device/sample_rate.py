"""Detects devices that send at the wrong rate or omit a channel, from their sample timestamps.

It reads the samples before alignment, because resampling would mask both faults.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Float32Array, Int64Array
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.spec import ModelSpec
from stream_tsc.monitoring.alarms import AlarmTracker, round_measurement
from stream_tsc.monitoring.device.base import DetectorInput, DetectorOutput, DeviceDetector
from stream_tsc.streaming.state_store import DeviceStateStore

CHECK_ID = "cadence"  # stored with open alarms
SPAN_PERIODS = 64  # rates are measured over spans of this many sample periods
MIN_COARSE_SPAN_US = 10 * MICROSECONDS_PER_SECOND  # if timestamps may be whole seconds
MIN_SPAN_COUNT, MIN_SECONDS = 3, 10  # of consecutive spans, to raise or to clear an alarm
RAISE_RATIO, CLEAR_RATIO = 1.25, 1.15  # hysteresis, on the ratio to the model's rate or its inverse
GAP_CONFIRMATION_STEPS = 8  # normal steps that confirm a long step as a gap, not an outlier
RAISED, CLEARED, RESUMED = range(3)
ALL_CHANNELS = -1

RATE_STATE_DTYPE = np.dtype(
    [
        ("time", "i8"),
        ("elapsed_us", "i8"),  # in this span, with each step clipped to the span length
        ("clipped_us", "i8"),  # the time that clipping removed
        ("gap_start", "i8"),  # the timestamp before a long step
        ("streak", "i4"),  # consecutive spans that contradict `is_raised`
        ("countdown", "i2"),  # of GAP_CONFIRMATION_STEPS
        ("is_raised", "i1"),
        ("is_started", "i1"),
    ]
)
COUNTER_DTYPE = np.dtype([("time", "i8"), ("count", "i8")])


class SampleRateDetector(DeviceDetector):
    """Raises `wrong_rate`, or `silent` for a channel with no values. Ignores held channels.

    Without stream time, it also reports each gap of `timeout_seconds` once the device resumes.
    """

    def __init__(
        self,
        state: DeviceStateStore,
        tracker: AlarmTracker,
        spec: ModelSpec,
        timing: TimingRules,
        timeout_seconds: float,
    ) -> None:
        self._tracker, self._spec = tracker, spec
        is_periodic = [name not in timing.hold and bool(spec.rate) for name in spec.channels]
        self._channels, self._is_coarse = np.flatnonzero(is_periodic), timing.order == "arrival"
        self._period_us = MICROSECONDS_PER_SECOND / (spec.rate or 1)
        self._span_us = max(
            round(SPAN_PERIODS * self._period_us), self._is_coarse * MIN_COARSE_SPAN_US
        )
        self._min_streak = max(
            MIN_SPAN_COUNT, math.ceil(MIN_SECONDS * MICROSECONDS_PER_SECOND / self._span_us)
        )
        self._timeout_us = round(timeout_seconds * MICROSECONDS_PER_SECOND)
        self._states = state.add_table("cadence", RATE_STATE_DTYPE)
        self._counters = state.add_table("cadence_tally", COUNTER_DTYPE, len(self._channels))

    def sync_with_alarms(self, open_indices: Mapping[str, Int64Array]) -> None:
        table = self._states.rows
        is_raised = self._tracker.compute_raised_flags(
            table["is_raised"], open_indices.get(CHECK_ID), "wrong_rate", "silent"
        )
        table["streak"][is_raised != table["is_raised"]] = 0
        table["is_raised"] = is_raised

    def detect_alarms(self, inputs: DetectorInput) -> DetectorOutput:
        if not len(self._channels):
            return DetectorOutput()
        changes = _measure_rates(
            inputs.device_index,
            inputs.time,
            inputs.values,
            self._states.rows,
            self._counters.rows,
            self._channels,
            self._is_coarse,
            self._period_us,
            self._span_us,
            self._min_streak,
            2**62 if inputs.has_stream_time else self._timeout_us,
        )
        tracker, alarms = self._tracker, []
        for change, row, channel, value in changes:
            device, time = inputs.device_index[row], int(inputs.time[row])
            if change == RESUMED:
                since = time - int(value) + self._timeout_us
                gap = {"seconds": round_measurement(value / MICROSECONDS_PER_SECOND)}
                alarms += tracker.raise_alarm(device, "gap", "silent", None, since, row, **gap)
                alarms += tracker.clear_alarms(device, "gap", time, row, **gap)
                continue
            rate = round_measurement(value * MICROSECONDS_PER_SECOND)
            rates = {"rate": rate, "model_rate": self._spec.rate}
            if change == CLEARED:
                alarms += tracker.clear_alarms(device, CHECK_ID, time, row, **rates)
                continue
            name = None if channel == ALL_CHANNELS else self._spec.channels[channel]
            kind = "wrong_rate" if value else "silent"
            alarms += tracker.raise_alarm(device, CHECK_ID, kind, name, time, row, **rates)
        return DetectorOutput(alarms)


@compiled
def _measure_rates(
    devices: Int64Array,
    times: Int64Array,
    values: Float32Array,
    states: NDArray[Any],
    counters: NDArray[Any],
    channels: Int64Array,
    is_coarse: bool,
    period_us: float,
    span_us: int,
    min_streak: int,
    timeout_us: int,
) -> list[tuple[int, int, int, float]]:
    """Return (change, row, channel, value) tuples.

    The value is the gap's length in microseconds for RESUMED, and else samples per microsecond.
    """
    changes = [(0, 0, 0, 0.0) for _ in range(0)]
    for row, device in enumerate(devices):
        state, time = states[device], times[row]
        step = time - state.time if state.is_started else 0
        state.time, state.is_started = time, 1
        clipped_step = min(max(step, -span_us), span_us)
        state.elapsed_us = max(state.elapsed_us + clipped_step, -span_us)
        state.clipped_us += step - clipped_step
        if abs(step) >= min(span_us, timeout_us):
            state.gap_start = state.gap_start if state.countdown else time - step
            state.countdown = GAP_CONFIRMATION_STEPS
        elif state.countdown and step:
            state.countdown -= 1
            if not state.countdown and time - state.gap_start >= timeout_us:
                changes.append((RESUMED, row, ALL_CHANNELS, float(time - state.gap_start)))
        for index, channel in enumerate(channels):
            counter = counters[device, index]
            if np.isfinite(values[row, channel]) and (is_coarse or time != counter.time):
                counter.time = time
                counter.count += 1
        if state.elapsed_us < span_us:
            continue

        duration_us = state.elapsed_us + max(state.clipped_us, 0)
        max_ratio = CLEAR_RATIO if state.is_raised else RAISE_RATIO
        faulty_count, worst_channel, worst_ratio, worst_rate = 0, 0, 0.0, 0.0
        for index, channel in enumerate(channels):
            rate = counters[device, index].count / duration_us
            ratio = max(rate * period_us, 1 / (rate * period_us))
            faulty_count += ratio > max_ratio
            if ratio > worst_ratio:
                worst_channel, worst_ratio, worst_rate = channel, ratio, rate
            counters[device, index].count = 0
        state.elapsed_us = state.clipped_us = 0
        state.streak = state.streak + 1 if (faulty_count > 0) != state.is_raised else 0
        if state.streak >= min_streak:
            state.streak, state.is_raised = 0, faulty_count > 0
            worst_channel = ALL_CHANNELS if faulty_count == len(channels) else worst_channel
            changes.append((RAISED if faulty_count else CLEARED, row, worst_channel, worst_rate))
    return changes
