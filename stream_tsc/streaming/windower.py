"""Conversion of samples to windows. Training and serving both use it, so their windows match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, SampleBatch, WindowBatch
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.streaming.ring_buffer import append_rows, find_block_ends, find_window_ends
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.timing.aligner import SampleAligner
from stream_tsc.streaming.timing.rows import GroupedRows


class CompletedWindows(NamedTuple):
    """Aligned samples, and the indices of those that end a window or a block."""

    rows: GroupedRows
    window_end_rows: Int64Array
    cache_miss: BoolArray  # by window: the engine has no valid cache for its device
    block_end_rows: Int64Array


class BlockBatch(NamedTuple):
    """Non-overlapping segments of samples, independent of the hop, in order within each device."""

    windows: WindowBatch
    device_index: Int64Array
    time: Int64Array  # of the block's last sample
    row: Int64Array  # the input row that completed the block


class Windower:
    """Aligns samples to `rate`, and emits a window of `window` samples every `hop` samples."""

    def __init__(
        self, channels: Sequence[str], window: int, hop: int, rate: float | None, rules: TimingRules
    ) -> None:
        self.window, self.hop = window, hop
        self.state = state = DeviceStateStore()
        self.aligner = SampleAligner(state, channels, window, rate, rules)
        self._run_lengths = state.add_table("seen", np.int64, bounds={None: (0, 2**62)})
        self._is_cached = state.add_table("cached", np.bool_, durable=False)
        self._heads = state.add_table("ring_head", np.int64, bounds={None: (0, window - 1)})
        self._buffers = state.add_table("ring", np.float32, window, len(channels))

    def find_completed_windows(
        self,
        device_indices: Int64Array,
        time: Int64Array,
        values: Float32Array,
        block_length: int = 0,
    ) -> CompletedWindows:
        """Align the samples and find the windows that they complete, and blocks if requested."""
        rows = self.aligner.align_samples(device_indices, time, values)
        runs = rows.device_index, rows.restart, self._run_lengths.rows, self.window
        block_ends = find_block_ends(*runs, block_length) if block_length else device_indices[:0]
        window_ends, cache_miss = find_window_ends(*runs, self.hop, self._is_cached.rows)
        return CompletedWindows(rows, window_ends, cache_miss, block_ends)

    def buffer_samples(
        self, completed: CompletedWindows, block_length: int
    ) -> tuple[WindowBatch, BlockBatch | None]:
        """Append `completed.rows` to the ring buffers, and return the windows and any blocks.

        Call this once after each `find_completed_windows`, with the same `block_length`.
        """
        rows, window_ends, _, block_ends = completed
        buffers = self._buffers.rows, self._heads.rows
        if not len(block_ends):
            return WindowBatch(
                *append_rows(rows.device_index, rows.values, window_ends, *buffers), self.window
            ), None
        ends = np.sort(np.concatenate([window_ends, block_ends]), kind="stable")
        samples, starts = append_rows(rows.device_index, rows.values, ends, *buffers)
        block_starts = starts[ends.searchsorted(block_ends)] + (self.window - block_length)
        blocks = BlockBatch(
            WindowBatch(samples, block_starts, block_length),
            rows.device_index[block_ends],
            rows.time[block_ends],
            rows.source_row[block_ends],
        )
        return WindowBatch(samples, starts[ends.searchsorted(window_ends)], self.window), blocks

    def invalidate_cache(self) -> None:
        """Mark every device's next window as a cache miss, after the engine has been replaced."""
        self._is_cached.rows[:] = False


class RecordingWindows(NamedTuple):
    """A recording's windows, grouped by device and in order of time."""

    windows: WindowBatch
    device: Int64Array  # index into `names`
    names: list[str]
    time: Int64Array  # of each window's last sample
    source_row: Int64Array  # for each row of `windows.samples`, the input row that it came from


def extract_windows(
    samples: SampleBatch,
    channels: Sequence[str],
    window: int,
    hop: int,
    rate: float | None,
    rules: TimingRules,
) -> RecordingWindows:
    """Return the windows that a new stream would classify if `samples` were pushed to it."""
    windower = Windower(channels, window, hop, rate, rules)
    indices = windower.state.register_devices(samples.names)[samples.device]
    rows, ends, *_ = windower.find_completed_windows(indices, samples.time, samples.values)
    return RecordingWindows(
        WindowBatch(rows.values, ends - window + 1, window),
        rows.device_index[ends],
        windower.state.names[: len(windower.state)].tolist(),
        rows.time[ends],
        _find_origin_rows(rows, indices, samples.time),
    )


def _find_origin_rows(rows: GroupedRows, devices: Int64Array, time: Int64Array) -> Int64Array:
    """Map each of `rows` to its device's last input row at or before its time (an as-of join).

    For a delayed row, `source_row` is instead the later input row that released it.
    """
    origins = rows.source_row.copy()
    delayed = np.flatnonzero(time[origins] != rows.time)
    if len(delayed):
        order = np.lexsort(
            (np.r_[time, rows.time[delayed]], np.r_[devices, rows.device_index[delayed]])
        )
        is_input = order < len(time)
        preceding = order[np.maximum.accumulate(np.where(is_input, np.arange(len(order)), 0))]
        queries, matches = delayed[order[~is_input] - len(time)], preceding[~is_input]
        # After a clock reset, a sample that arrives later may have the same timestamp.
        is_valid = (matches <= origins[queries]) & (
            devices[matches.clip(max=len(devices) - 1)] == rows.device_index[queries]
        )
        origins[queries[is_valid]] = matches[is_valid]
    return origins
