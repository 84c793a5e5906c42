"""Array type aliases and columnar batches of samples, windows and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Int64Array = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

MICROSECONDS_PER_SECOND = 1_000_000


@dataclass(slots=True)
class SampleBatch:
    """Samples from any number of devices, in arrival order."""

    names: Sequence[str]  # device IDs; may contain duplicates
    device: Int64Array  # index into names
    time: Int64Array  # microseconds since the Unix epoch
    values: Float32Array  # (rows, channels), C order; NaN where a value is missing

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Int64Array | BoolArray) -> SampleBatch:
        """Select `rows`, dropping the device names that they do not reference."""
        used_devices, device = np.unique(self.device[rows], return_inverse=True)
        names = list(map(self.names.__getitem__, used_devices.tolist()))
        return SampleBatch(names, device, self.time[rows], self.values[rows])


@dataclass(slots=True)
class WindowBatch:
    """Equal-length windows stored as offsets into one array, so overlap needs no extra memory."""

    samples: Float32Array  # (rows, channels), C order, finite
    start: Int64Array  # row offset of each window in samples
    length: int

    @classmethod
    def from_stack(cls, stack: NDArray[np.floating]) -> WindowBatch:
        """Build a batch from an array of shape (windows, channels, length)."""
        count, channels, length = stack.shape
        samples = np.ascontiguousarray(stack.transpose(0, 2, 1), dtype=np.float32)
        return cls(samples.reshape(-1, channels), np.arange(count) * length, length)

    def to_stack(self) -> Float32Array:
        """Copy the windows into an array of shape (windows, channels, length)."""
        rows = self.start[:, None] + np.arange(self.length)
        return np.ascontiguousarray(self.samples[rows].transpose(0, 2, 1))

    @property
    def channels(self) -> int:
        return self.samples.shape[1]

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, indices: slice | Int64Array | BoolArray) -> WindowBatch:
        return WindowBatch(self.samples, np.ascontiguousarray(self.start[indices]), self.length)


@dataclass(slots=True)
class Predictions:
    """One row per classified window, in time order within each device.

    Attributes
    ----------
    device
        Device ID of each prediction.
    time
        Timestamp of the window's last sample, with microsecond resolution.
    probabilities
        Array of shape (predictions, classes).
    classes
        Class names, in the column order of `probabilities`.
    row
        Index of the pushed row that completed the window.
    device_index
        Index of the device in the stream's state tables.
    input_alarm
        Whether the device had an open alarm. Only a `Pipeline` sets it.
    """

    device: NDArray[np.object_]
    time: NDArray[np.datetime64]
    probabilities: Float32Array
    classes: Sequence[str]
    row: Int64Array
    device_index: Int64Array
    input_alarm: BoolArray

    @classmethod
    def from_batches(cls, batches: Sequence[Predictions]) -> Predictions:
        """Concatenate `batches`, which must have the same classes."""
        if len(batches) == 1:
            return batches[0]
        columns = {
            name: np.concatenate([getattr(batch, name) for batch in batches]) for name in _COLUMNS
        }
        return cls(classes=batches[0].classes, **columns)

    def __getitem__(self, rows: slice | Int64Array | BoolArray) -> Predictions:
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @property
    def class_index(self) -> Int64Array:
        """Index into `classes` of the most probable class of each prediction."""
        return self.probabilities.argmax(axis=1)

    @property
    def label(self) -> NDArray[np.object_]:
        """Name of the most probable class of each prediction."""
        return np.array(self.classes, dtype=object)[self.class_index]

    @property
    def confidence(self) -> Float32Array:
        """Probability of the most probable class of each prediction."""
        return self.probabilities.max(axis=1)

    def __len__(self) -> int:
        return len(self.time)


_COLUMNS = [name for name in Predictions.__slots__ if name != "classes"]
