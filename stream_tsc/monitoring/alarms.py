"""The open alarms of one source's devices. Each alarm is raised once and cleared once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Int64Array, Predictions
from stream_tsc.core.events import Alarm, OpenAlarm
from stream_tsc.streaming.state_store import DeviceStateStore


class AlarmTracker:
    """Tracks open alarms. The methods that raise or clear them return the transitions to publish.

    `index` is a device index, `time` is in microseconds, and `row` is the triggering input row.
    """

    def __init__(self, state: DeviceStateStore, muted_kinds: Collection[str]) -> None:
        self._state, self._muted_kinds = state, muted_kinds
        self._open_alarms: dict[str, list[OpenAlarm]] = {}
        self.counts_by_kind = Counter[str]()
        self._open_counts = state.add_table("open_alarms", np.int32, durable=False)

    def raise_alarm(
        self,
        index: int,
        check: str,
        kind: str,
        channel: str | None,
        time: int,
        row: int,
        **evidence: Any,
    ) -> list[Alarm]:
        """Open an alarm on behalf of `check`, unless `kind` is muted."""
        if kind in self._muted_kinds:
            return []
        device = self._state.names[index]
        self._add_alarm(OpenAlarm(device, check, kind, channel, time), index)
        return [Alarm(device, time, kind, channel, "raised", time, evidence, row)]

    def clear_alarms(
        self, index: int, check: str, time: int, row: int, **evidence: Any
    ) -> list[Alarm]:
        """Clear all of the device's alarms that `check` raised."""
        device = self._state.names[index]
        alarms = self._open_alarms.pop(device, [])
        if remaining := [alarm for alarm in alarms if alarm.check != check]:
            self._open_alarms[device] = remaining
        self._open_counts.rows[index] = len(remaining)
        return self._close_alarms([a for a in alarms if a.check == check], time, row, evidence)

    def clear_evicted_alarms(self, devices: Iterable[str], time: int) -> list[Alarm]:
        """Clear all alarms of the evicted `devices`, which no detector could clear later."""
        alarms = [alarm for device in devices for alarm in self._open_alarms.pop(device, [])]
        return self._close_alarms(alarms, time, 0, {"evicted": True})

    def has_open_alarms(self, indices: Int64Array) -> BoolArray:
        return self._open_counts.rows[indices] > 0

    def compute_input_alarm_flags(
        self, predictions: Predictions, transitions: Sequence[Alarm]
    ) -> BoolArray:
        """Return whether each prediction's device had an open alarm as of the prediction's row.

        `transitions` are those from the same rows as `predictions`, and are already applied.
        """
        indices = predictions.device_index
        if not (transitions and len(predictions)):
            return self.has_open_alarms(indices)
        # Sort by (device index, row), and subtract the transitions that follow each prediction.
        devices = self._state.find_indices([alarm.device or "" for alarm in transitions])
        keys = (devices << 32) + [alarm.row for alarm in transitions]
        order = keys.argsort()
        deltas = np.array([1 if alarm.state == "raised" else -1 for alarm in transitions])
        totals = np.r_[0, deltas[order].cumsum()]
        start = keys[order].searchsorted((indices << 32) + predictions.row, "right")
        end = keys[order].searchsorted((indices + 1) << 32)
        return self._open_counts.rows[indices] > totals[end] - totals[start]

    def list_open_alarms(self) -> list[OpenAlarm]:
        return [alarm for alarms in self._open_alarms.values() for alarm in alarms]

    def get_open_alarms(self, device: str) -> tuple[OpenAlarm, ...]:
        return tuple(self._open_alarms.get(device, ()))

    def find_indices_by_check(self) -> dict[str, Int64Array]:
        """Return the indices of the devices for which each check has an open alarm."""
        devices = defaultdict[str, list[str]](list)
        for alarm in self.list_open_alarms():
            devices[alarm.check].append(alarm.device)
        return {check: self._state.find_indices(names) for check, names in devices.items()}

    def compute_raised_flags(
        self, current: NDArray[Any], open_indices: Int64Array | None, *kinds: str
    ) -> BoolArray:
        """Return, by device index, whether a detector of `kinds` must be in its raised state.

        A muted alarm has no entry in `open_indices`, so its `current` flag is preserved.
        """
        is_raised = (current != 0) & any(kind in self._muted_kinds for kind in kinds)
        if open_indices is not None:
            is_raised[open_indices] = True
        return is_raised

    def restore_alarms(self, alarms: Sequence[OpenAlarm]) -> None:
        """Replace all open alarms with `alarms`."""
        self._open_alarms.clear()
        self.counts_by_kind.clear()
        self._open_counts.rows[:] = 0
        indices = self._state.find_indices([alarm.device for alarm in alarms]).tolist()
        for alarm, index in zip(alarms, indices, strict=True):
            if index < 0:
                raise ValueError(f"an open alarm refers to the unknown device {alarm.device!r}")
            self._add_alarm(alarm, index)

    def _add_alarm(self, alarm: OpenAlarm, index: int) -> None:
        self._open_alarms.setdefault(alarm.device, []).append(alarm)
        self._open_counts.rows[index] += 1
        self.counts_by_kind[alarm.kind] += 1

    def _close_alarms(
        self, alarms: list[OpenAlarm], time: int, row: int, evidence: dict[str, Any]
    ) -> list[Alarm]:
        self.counts_by_kind.subtract(alarm.kind for alarm in alarms)
        return [
            Alarm(device, time, kind, channel, "cleared", since, evidence, row)
            for device, _, kind, channel, since in alarms
        ]


def round_measurement(value: float) -> float:
    """Round `value` to four significant digits, for an alarm's evidence."""
    return float(f"{value:.4g}")
