"""A ring buffer of all devices' latest predictions, searchable by device and time interval.

Predictions have sequence numbers in arrival order. Each links to its device's previous prediction
and has a skip link: the k-th of a device links to k with its lowest set bit cleared, as in a
Fenwick tree. Finding an interval therefore takes a few dozen steps at any buffer size.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stream_tsc.core.batches import Int64Array
from stream_tsc.jit.decorators import compiled

NONE = -1
TIME, PREVIOUS, SKIP, CLASS = range(4)  # columns of the ring buffer
NEWEST, COUNT, NEWEST_TIME = range(3)  # columns of the device table
MIN_TIME = np.iinfo(np.int64).min
MIN_DEVICE_CAPACITY = 1024


class PredictionBuffer:
    """Stores the time and class index of the latest `capacity` predictions."""

    def __init__(self, capacity: int) -> None:
        self._ring = np.empty((capacity, 4), np.int64)
        self._added_count = 0
        self._reindex_devices([], np.empty((0, 3), np.int64), 0)

    def add_predictions(
        self, devices: Sequence[str], times: Int64Array, classes: Int64Array
    ) -> None:
        if len(self._indices) + len(devices) > len(self._table):
            self._compact_devices(len(devices))
        indices = np.fromiter(map(self._indices.__getitem__, devices), np.int64, len(devices))
        _append_predictions(self._ring, self._table, self._added_count, indices, times, classes)
        self._added_count += len(devices)

    def pop_predictions(
        self, devices: Sequence[str], starts: Int64Array, ends: Int64Array
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        """Remove the predictions of `devices` in the inclusive intervals from `starts` to `ends`.

        Returns each prediction's interval index and class, and for each interval the time of its
        device's newest prediction.
        """
        indices = np.fromiter(map(self._indices.get, devices, itertools.repeat(NONE)), np.int64)
        matches = _pop_intervals(self._ring, self._table, self._added_count, indices, starts, ends)
        return *matches, np.where(indices < 0, MIN_TIME, self._table[indices, NEWEST_TIME])

    def _compact_devices(self, extra_count: int) -> None:
        """Drop the devices without a buffered prediction, and reserve `extra_count` rows."""
        rows = self._table[: len(self._indices)]
        is_live = rows[:, NEWEST] >= self._added_count - len(self._ring)
        names = list(itertools.compress(self._indices, is_live))
        self._reindex_devices(names, rows[is_live], extra_count)

    def _reindex_devices(self, names: list[str], rows: Int64Array, extra_count: int) -> None:
        counter = itertools.count()
        self._indices = defaultdict(counter.__next__, zip(names, counter, strict=False))
        self._table = np.zeros((2 * (len(names) + extra_count) + MIN_DEVICE_CAPACITY, 3), np.int64)
        self._table[: len(rows)] = rows


@compiled
def _append_predictions(
    ring: Int64Array,
    table: Int64Array,
    added_count: int,
    devices: Int64Array,
    times: Int64Array,
    classes: Int64Array,
) -> None:
    size = len(ring)
    for index in range(len(devices)):
        device, sequence = devices[index], added_count + index
        previous, count = table[device, NEWEST], table[device, COUNT]
        # A decreasing timestamp starts a new linked list, because the search needs sorted times.
        if count == 0 or times[index] < table[device, NEWEST_TIME]:
            previous, count = NONE, 0
        skip, bits = previous, count + 1
        while bits & 1 == 0 and skip >= max(sequence - size, 0):
            skip, bits = ring[skip % size, SKIP], bits >> 1
        row = sequence % size
        ring[row, TIME], ring[row, CLASS] = times[index], classes[index]
        ring[row, PREVIOUS], ring[row, SKIP] = previous, skip
        table[device, NEWEST], table[device, COUNT] = sequence, count + 1
        table[device, NEWEST_TIME] = times[index]


@compiled
def _pop_intervals(
    ring: Int64Array,
    table: Int64Array,
    added_count: int,
    devices: Int64Array,
    starts: Int64Array,
    ends: Int64Array,
) -> tuple[Int64Array, Int64Array]:
    size = len(ring)
    oldest = max(added_count - size, 0)
    intervals, classes = [0][:0], [0][:0]
    for interval, device in enumerate(devices):
        sequence = NONE if device == NONE else table[device, NEWEST]
        while sequence >= oldest and ring[sequence % size, TIME] > ends[interval]:
            skip = ring[sequence % size, SKIP]
            can_skip = skip >= oldest and ring[skip % size, TIME] > ends[interval]
            sequence = skip if can_skip else ring[sequence % size, PREVIOUS]
        while sequence >= oldest and ring[sequence % size, TIME] >= starts[interval]:
            if ring[sequence % size, CLASS] != NONE:
                intervals.append(interval)
                classes.append(ring[sequence % size, CLASS])
                ring[sequence % size, CLASS] = NONE
            sequence = ring[sequence % size, PREVIOUS]
    return np.array(intervals, np.int64), np.array(classes, np.int64)
