"""Admission of devices up to a limit, and eviction of idle devices.

Time here is *stream time*: the maximum record timestamp so far. Idle devices are evicted when it
enters a new period, so the set of devices depends on the input log but not on its batching.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.streaming.state_store import DeviceStateStore

NOT_SEEN = -1  # for a device added before the first timestamp; its idle time counts from that one


class AdmittedBatch(NamedTuple):
    """The admitted samples of one period of stream time."""

    samples: SampleBatch
    device_indices: Int64Array  # by sample
    rows: Int64Array  # each sample's row in the input batch
    first_row: int  # of the period, whether admitted or not
    ended_period_ms: int | None  # the start of the period that ended before `first_row`, if any
    added_devices: list[str]
    evicted_devices: list[str]  # evicted before `first_row`


class DeviceRegistry:
    """Limits `state` to `max_devices`, and evicts a device after `idle_seconds` without samples."""

    def __init__(
        self, state: DeviceStateStore, max_devices: int, idle_seconds: float, period_seconds: float
    ) -> None:
        self._state, self.max_devices, self._idle_ms = state, max_devices, idle_seconds * 1000
        self._period_ms = max(1, round(period_seconds * 1000))
        self.stream_time_ms = 0  # rounded down to the start of its period
        self._last_seen_ms = state.add_table("heard", np.int64)

    def admit_samples(
        self, samples: SampleBatch, timestamps: Int64Array
    ) -> Iterator[AdmittedBatch]:
        """Split `samples` by period, omitting devices over the limit.

        Process each batch before requesting the next, which may evict its devices.
        """
        periods = np.maximum.accumulate(
            np.maximum(timestamps // self._period_ms * self._period_ms, self.stream_time_ms)
        )
        boundaries = [0, *(np.flatnonzero(np.diff(periods)) + 1).tolist(), len(samples)]
        for start, end in pairwise(boundaries):
            is_new_period = start < end and periods[start] != self.stream_time_ms
            ended_ms = self.stream_time_ms if is_new_period else None
            evicted = self._start_period(int(periods[start])) if is_new_period else []
            rows = np.arange(start, end)
            batch = samples if len(boundaries) == 2 else samples[start:end]
            indices, added = self._state.find_indices(batch.names)[batch.device], []
            if indices.min(initial=0) < 0:
                unregistered = batch.device[indices < 0].tolist()
                added = list(dict.fromkeys(map(batch.names.__getitem__, unregistered)))
                del added[max(0, self.max_devices - len(self._state)) :]
                self._state.register_devices(added)
                indices = self._state.find_indices(batch.names)[batch.device]
                if not (admitted := indices >= 0).all():
                    batch, rows, indices = (batch[admitted], rows[admitted], indices[admitted])
            self._last_seen_ms.rows[indices] = self.stream_time_ms
            yield AdmittedBatch(batch, indices, rows, start, ended_ms, added, evicted)

    def add_devices(self, devices: Sequence[str]) -> None:
        """Register the new ones of `devices` at the current stream time, ignoring `max_devices`."""
        missing = list(compress(devices, self._state.find_indices(devices) < 0))
        indices = self._state.register_devices(missing)
        self._last_seen_ms.rows[indices] = self.stream_time_ms or NOT_SEEN

    def _start_period(self, start_ms: int) -> list[str]:
        """Advance stream time to `start_ms`, evict idle devices and return their names."""
        indices, last_seen_ms = self._state.get_active_indices(), self._last_seen_ms.rows
        last_seen_ms[last_seen_ms == NOT_SEEN] = start_ms
        # Use the previous period, so that one far-future timestamp evicts no active device.
        idle = indices[self.stream_time_ms - last_seen_ms[indices] >= self._idle_ms]
        self.stream_time_ms = start_ms
        names = self._state.names[idle].tolist()
        self._state.remove_devices(idle)
        return names
