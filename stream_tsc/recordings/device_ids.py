"""Assignment of device IDs that are unique within a file and across files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Int64Array, SampleBatch
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.recordings.readers.table_chunk import TableChunk
from stream_tsc.recordings.recording import UNLABELED


def encode_categories(column: pl.Series, names: Sequence[str]) -> Int64Array:
    """Return the index in `names` of each value of `column`, or UNLABELED for null."""
    codes = column.cast(pl.Enum(names)).to_physical().cast(pl.Int64)
    return codes.fill_null(UNLABELED).to_numpy(writable=True)


class DeviceIdResolver:
    """Per-file device state that persists across the chunks of the file."""

    def __init__(self, path: Path, end_times: dict[str, float], rate: float | None) -> None:
        self._path, self._period_us = path, MICROSECONDS_PER_SECOND / (rate or 1)
        self._end_times = end_times  # last timestamp by device ID, shared by all files
        self._row_counts: dict[str, int] = {}
        self._indices: dict[str, int] = {}  # keyed by the device name in the file
        self._device_ids, self._last_times = np.zeros(0, object), np.zeros(0)

    def build_batch(self, chunk: TableChunk) -> SampleBatch:
        """Convert `chunk` to a batch.

        Without timestamps, each device starts at the Unix epoch and advances at the sample rate, or
        at 1 Hz if the rate is unknown.
        """
        names = chunk.device.unique(maintain_order=True).to_list()
        device = encode_categories(chunk.device, names)
        time = chunk.time
        if time is None:
            row_offsets = np.array([self._row_counts.get(name, 0) for name in names])
            row_indices = pl.DataFrame({"device": device}).select(
                pl.int_range(pl.len()).over("device")
            )
            sample_indices = row_offsets[device] + row_indices.to_series().to_numpy()
            time = np.rint(sample_indices * self._period_us).astype(np.int64)
            self._row_counts.update(
                zip(names, (row_offsets + np.bincount(device)).tolist(), strict=True)
            )
        return SampleBatch(names, device, time, chunk.values)

    def resolve_ids(self, samples: SampleBatch, has_timestamps: bool) -> SampleBatch:
        """Replace the file's device names with IDs that are unique in the recording.

        A device keeps its ID from an earlier file only if its timestamps continue after that
        file's. Otherwise its rows would be dropped as duplicates, so it gets a new ID.
        """
        local_names = samples.names
        indices = np.fromiter(
            map(self._indices.get, local_names, repeat(-1)), np.int64, len(local_names)
        )
        if len(unseen := np.flatnonzero(indices < 0)):
            indices[unseen] = len(self._indices) + np.arange(len(unseen))
            self._device_ids = ensure_row_capacity(self._device_ids, indices.max() + 1)
            self._last_times = ensure_row_capacity(self._last_times, indices.max() + 1)
            first_times = samples.time[np.unique(samples.device, return_index=True)[1][unseen]]
            for index, time in zip(unseen.tolist(), first_times.tolist(), strict=True):
                self._register_device(local_names[index], time if has_timestamps else -math.inf)
        times = samples.time.astype(np.float64) if has_timestamps else math.inf
        np.maximum.at(self._last_times, indices[samples.device], times)
        return replace(samples, names=self._device_ids[indices].tolist())

    def publish_end_times(self) -> None:
        """Publish the last timestamp of each device for subsequent files."""
        count = len(self._indices)
        self._end_times.update(
            zip(self._device_ids[:count], self._last_times[:count].tolist(), strict=True)
        )

    def _register_device(self, local_name: str, first_time: float) -> None:
        device_id = local_name
        while device_id in self._end_times and not first_time > self._end_times[device_id]:
            device_id = f"{device_id} ({self._path})"
        self._end_times[device_id] = math.inf  # reserves the ID for this device
        self._device_ids[self._indices.setdefault(local_name, len(self._indices))] = device_id
