"""Incremental classification of samples from many devices."""

import math
import operator
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_tsc.core.batches import (
    MICROSECONDS_PER_SECOND,
    Float32Array,
    Int64Array,
    Predictions,
    SampleBatch,
)
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model, compute_softmax
from stream_tsc.streaming.input_validation import to_sample_batch
from stream_tsc.streaming.timing.rows import OVERFLOW, TIMING_RULES
from stream_tsc.streaming.windower import BlockBatch, Windower

# A large push is processed in chunks of this many values, which bounds the working memory.
CHUNK_VALUE_COUNT = 1 << 19


class Stream:
    """Buffers each device's recent samples, and classifies each window as soon as it is complete.

    A device's first prediction is made when its window fills, then one every hop. Each equals
    `model.predict_proba` of that window, however the samples were split into pushes. A stream is
    not thread-safe.

    Parameters
    ----------
    model
        The classifier.
    hop
        The number of samples between a device's predictions. Defaults to `model.hop`.
    timing
        How sample timestamps are interpreted. Defaults to `TimingRules()`.
    """

    def __init__(
        self, model: Model, hop: int | None = None, timing: TimingRules | None = None
    ) -> None:
        self.model, self.timing = model, timing or TimingRules()
        self._windower = Windower(model.channels, model.window, model.hop, model.rate, self.timing)
        self.state, self._aligner = self._windower.state, self._windower.aligner
        # One sample of a held signal can be resampled to many rows.
        expansion = max(1, int(self._aligner.max_step_periods) // 8)
        self._chunk_length = max(1, CHUNK_VALUE_COUNT // len(model.channels) // expansion)
        self.use(model, hop)

    def use(self, model: Model, hop: int | None = None) -> None:
        """Switch models, keeping every device's buffered samples.

        Parameters
        ----------
        model
            A classifier with the same channels, window and rate as the current one.
        hop
            The number of samples between a device's predictions. Defaults to `model.hop`.
        """
        spec = model.spec
        spec.validate_compatible_with(self.model.spec)
        if hop is not None:
            spec = msgspec.structs.replace(spec, hop=operator.index(hop))
        self._engine = model.scorer.create_engine(spec.hop)
        self.model, self.hop = model, spec.hop
        self._windower.hop = spec.hop
        self._windower.invalidate_cache()

    def forget(self, devices: Sequence[str]) -> None:
        """Delete the state of devices. If one sends again, it starts with an empty window.

        Parameters
        ----------
        devices
            Device names. Unknown names are ignored.
        """
        if isinstance(devices, str):
            raise InputError(f"devices must be a list of names, not the string {devices!r}")
        indices = np.unique(self.state.find_indices(devices))
        self.state.remove_devices(indices[indices >= 0])

    def push(
        self, device: Sequence[str] | ArrayLike, time: ArrayLike, values: ArrayLike
    ) -> Predictions:
        """Add n samples from any devices, and classify the windows that they complete.

        Parameters
        ----------
        device
            n device names.
        time
            n datetime64 timestamps, in UTC.
        values
            Shape (n, channels), in the order of `model.channels`. NaN where a value is missing.

        Returns
        -------
        Predictions
            One row per completed window, in order of time within each device.
        """
        return self.push_samples(to_sample_batch(device, time, values, len(self.model.channels)))

    def push_samples(self, samples: SampleBatch) -> Predictions:
        """Like `push`, for `samples` that a reader or a decoder has already validated."""
        indices, results = self.state.register_devices(samples.names)[samples.device], []
        for chunk in self.split_into_chunks(len(samples)):
            result, _ = self.push_chunk(indices[chunk], samples.time[chunk], samples.values[chunk])
            if chunk.start:
                result.row += chunk.start
            results.append(result)
        return Predictions.from_batches(results)

    def split_into_chunks(self, row_count: int) -> list[slice]:
        """Split `row_count` rows into one or more slices that are small enough for `push_chunk`."""
        length = self._chunk_length
        return [slice(start, start + length) for start in range(0, max(row_count, 1), length)]

    def push_chunk(
        self,
        device_indices: Int64Array,
        time: Int64Array,
        values: Float32Array,
        block_length: int = 0,
    ) -> tuple[Predictions, BlockBatch | None]:
        """Add samples of registered devices. Return the predictions, and any completed blocks.

        `block_length` is at most the window length; 0 disables blocks. Row numbers in the results
        are relative to this chunk.
        """
        completed = self._windower.find_completed_windows(
            device_indices, time, values, block_length
        )
        windows, blocks = self._windower.buffer_samples(completed, block_length)
        rows, end_rows, cache_miss, _ = completed
        indices, classes = rows.device_index[end_rows], self.model.spec.classes
        if len(end_rows):
            probabilities = compute_softmax(
                self._engine.compute_logits(windows, indices, cache_miss)
            )
            # Extreme values can overflow a network. Such windows get no prediction.
            if (has_overflowed := np.isnan(probabilities[:, 0])).any():
                self._aligner.rule_counts[OVERFLOW] += has_overflowed.sum()
                end_rows, probabilities = end_rows[~has_overflowed], probabilities[~has_overflowed]
                indices = rows.device_index[end_rows]
        else:
            probabilities = np.empty((0, len(classes)), np.float32)
        return Predictions(
            self.state.names[indices],
            rows.time[end_rows].view("M8[us]"),
            probabilities,
            classes,
            rows.source_row[end_rows],
            indices,
            np.zeros(len(indices), np.bool_),
        ), blocks

    def estimate_resampled_counts(self, samples: SampleBatch) -> Int64Array:
        """Estimate how many rows at the model's rate each of `samples` would produce."""
        return self._aligner.estimate_resampled_counts(samples)

    def warm_up(self) -> None:
        """Compile or load every kernel now, so that the first push has no start-up latency."""
        Stream(self.model, self.hop, self.timing).push_samples(make_warm_up_samples(self))

    @property
    def device_count(self) -> int:
        """The number of devices that have state."""
        return len(self.state)

    @property
    def bytes_per_device(self) -> int:
        """The size of one device's state tables and engine cache."""
        return self.state.bytes_per_device + self._engine.bytes_per_device

    @property
    def timing_counts(self) -> dict[str, int]:
        """The number of times that each timing rule has applied."""
        return dict(zip(TIMING_RULES, self._aligner.rule_counts.tolist(), strict=True))


def make_warm_up_samples(stream: Stream) -> SampleBatch:
    """Return enough zero samples of one device to complete a window despite `timing.lateness`."""
    model, rate = stream.model, stream.model.rate or 1
    count = model.window + 1 + math.ceil(stream.timing.lateness * rate)
    time = (np.arange(count) * (MICROSECONDS_PER_SECOND / rate)).astype(np.int64)
    values = np.zeros((count, len(model.channels)), np.float32)
    return SampleBatch([""], np.zeros_like(time), time, values)
