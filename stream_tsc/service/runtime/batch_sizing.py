"""Splits a decoded batch into steps, so that no step exceeds the transaction timeout.

A batch's size in bytes does not bound its cost: resampling with `hold` can expand one sample to
thousands, and model costs vary by a factor of 1,000. Outputs do not depend on the split points, so
the step size adapts to the measured CPU time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_tsc.serialization.messages import DecodedBatch, MessageBatch
from stream_tsc.service.checkpointing.partition_state import PartitionState

TARGET_STEP_SECONDS = 0.25
MIN_WINDOW_COUNT, INITIAL_WINDOW_COUNT, MAX_WINDOW_COUNT = 16, 1_024, 16_384


class BatchStep(NamedTuple):
    """The part of a batch that is processed between two opportunities to commit."""

    decoded: DecodedBatch  # its samples and rejections, with indices into the whole batch
    is_replay: bool
    message_count: int  # of the messages that this step completes
    last_message_index: int
    next_position: tuple[int, int]  # an offset, and the processed sample count of that message


class BatchSizer:
    """Adapts the number of windows per step to TARGET_STEP_SECONDS."""

    def __init__(self) -> None:
        self._window_count = INITIAL_WINDOW_COUNT

    def split_batch(
        self, partition: PartitionState, messages: MessageBatch, decoded: DecodedBatch
    ) -> Iterator[BatchStep]:
        """Yield the steps from the partition's position to the end of `messages`.

        A message is split only if it alone exceeds a step, or where a replay ends inside it.
        """
        samples, message_index, rejections = decoded
        stream, first_offset = partition.pipeline.stream, messages.offsets[0]
        first_row_count = int(message_index.searchsorted(1))
        start = min(partition.sample_index, first_row_count)
        replay_stop = 0
        if first_offset == partition.replay_end_offset:
            replay_stop = min(partition.replay_end_sample_index, first_row_count)
        cumulative_counts = np.concatenate(
            [[0], stream.estimate_resampled_counts(samples).cumsum()]
        )
        start_message = 0
        while start_message < len(messages):
            limit = cumulative_counts[start] + self._window_count * stream.hop
            stop = min(
                max(int(cumulative_counts.searchsorted(limit, "right")) - 1, start + 1),
                len(samples),
            )
            if start < replay_stop:
                stop = min(stop, replay_stop)
            if stop == len(samples):
                stop_message, position = len(messages), (int(messages.offsets[-1]) + 1, 0)
            else:
                stop_message = int(message_index[stop])
                message_start = int(message_index.searchsorted(stop_message))
                stop = message_start if message_start > start else stop
                position = int(messages.offsets[stop_message]), stop - message_start
            part = DecodedBatch(
                samples if stop - start == len(samples) else samples[start:stop],
                message_index[start:stop],
                [r for r in rejections if start_message <= r.message_index < stop_message],
            )
            is_replay = first_offset < partition.replay_end_offset or start < replay_stop
            message_count, last_index = stop_message - start_message, max(stop_message - 1, 0)
            yield BatchStep(part, bool(is_replay), message_count, last_index, position)
            start, start_message = stop, stop_message

    def record_step(self, prediction_count: int, seconds: float) -> None:
        """Update the step size from a step that took `seconds` of CPU time."""
        if not (prediction_count and seconds):
            return
        # Fixed costs make this a lower bound, so only a slow step reduces the size.
        estimate = int(prediction_count * TARGET_STEP_SECONDS / seconds)
        min_count = self._window_count // (4 if seconds > TARGET_STEP_SECONDS else 1)
        self._window_count = min(max(estimate, min_count, MIN_WINDOW_COUNT), MAX_WINDOW_COUNT)
