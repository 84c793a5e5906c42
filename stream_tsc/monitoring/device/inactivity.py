"""Detects devices that stop sending while their source's stream time continues to advance."""

from collections.abc import Mapping

import numpy as np

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.events import Alarm
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.models.spec import ModelSpec
from stream_tsc.monitoring.alarms import AlarmTracker
from stream_tsc.monitoring.device.base import DetectorInput, DetectorOutput, DeviceDetector
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.timing.aligner import DEFAULT_HOLD_WINDOWS

CHECK_ID = "silence"  # stored with open alarms
DEFAULT_TIMEOUT_SECONDS, DEFAULT_TIMEOUT_SAMPLES, NO_RATE_TIMEOUT_SECONDS = 60.0, 10, 3_600.0
# For a device that sends in bursts, the timeout is at least this multiple of `pause_ms`.
PAUSE_MULTIPLIER = 2
PAUSE_DECAY = 0.9

# `pause_ms` is an exponentially decaying maximum of the intervals between a device's records.
ACTIVITY_DTYPE = np.dtype([("last_seen_ms", "i8"), ("pause_ms", "f4"), ("is_raised", "i4")])


def get_default_timeout_seconds(spec: ModelSpec, timing: TimingRules) -> float:
    """Return the inactivity timeout that applies if `silent_seconds` is not set."""
    if not spec.rate:
        return NO_RATE_TIMEOUT_SECONDS
    if set(spec.channels) <= set(timing.hold):
        hold_seconds = timing.hold_seconds or DEFAULT_HOLD_WINDOWS * spec.window / spec.rate
        return max(DEFAULT_TIMEOUT_SECONDS, hold_seconds)
    return max(DEFAULT_TIMEOUT_SECONDS, DEFAULT_TIMEOUT_SAMPLES / spec.rate)


class InactivityDetector(DeviceDetector):
    """Raises `silent` after `timeout_seconds` without a sample, and clears it at the next one."""

    def __init__(
        self, state: DeviceStateStore, tracker: AlarmTracker, timeout_seconds: float
    ) -> None:
        self._tracker, self._timeout_ms = tracker, timeout_seconds * 1000
        self._activity = state.add_table("silence", ACTIVITY_DTYPE)

    def sync_with_alarms(self, open_indices: Mapping[str, Int64Array]) -> None:
        flags = self._activity.rows["is_raised"]
        flags[:] = self._tracker.compute_raised_flags(flags, open_indices.get(CHECK_ID), "silent")

    def check_timeouts(self, ended_period_ms: int, now_ms: int) -> list[Alarm]:
        table, alarms = self._activity.rows, []
        last_seen_ms = table["last_seen_ms"]
        timeout_ms = np.maximum(self._timeout_ms, PAUSE_MULTIPLIER * table["pause_ms"])
        is_expired = (ended_period_ms - last_seen_ms >= timeout_ms) & (last_seen_ms > 0)
        for index in np.flatnonzero(is_expired & (table["is_raised"] == 0)).tolist():
            table["is_raised"][index] = 1
            seconds = (now_ms - int(last_seen_ms[index])) / 1000
            alarms += self._tracker.raise_alarm(
                index, CHECK_ID, "silent", None, now_ms * 1000, 0, seconds=seconds
            )
        return alarms

    def detect_alarms(self, inputs: DetectorInput) -> DetectorOutput:
        table, now_ms, alarms = self._activity.rows, inputs.stream_time_ms, []
        rows = np.flatnonzero(table["last_seen_ms"][inputs.device_index] != now_ms)
        if not len(rows):
            return DetectorOutput()
        devices, first = np.unique(inputs.device_index[rows], return_index=True)
        previous = table[devices]
        pause_ms = np.where(previous["last_seen_ms"] > 0, now_ms - previous["last_seen_ms"], 0)
        table["pause_ms"][devices] = np.maximum(pause_ms, previous["pause_ms"] * PAUSE_DECAY)
        table["last_seen_ms"][devices], table["is_raised"][devices] = now_ms, 0
        for index in np.flatnonzero(previous["is_raised"]):
            row, seconds = int(rows[first[index]]), int(pause_ms[index]) / 1000
            alarms += self._tracker.clear_alarms(
                devices[index], CHECK_ID, now_ms * 1000, row, seconds=seconds
            )
        return DetectorOutput(alarms)
