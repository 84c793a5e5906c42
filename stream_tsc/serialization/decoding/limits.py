"""Format-independent limits on the size of a message."""

from dataclasses import replace

import numpy as np

from stream_tsc.serialization.messages import DecodedBatch, Decoder, MessageBatch, Rejection

REJECTION_REASONS = ("too_large", "too_many_samples", "long_name")


class LimitedDecoder:
    """Wraps `decoder`, and rejects messages with too many bytes or samples, or a long device id."""

    def __init__(
        self, decoder: Decoder, max_bytes: int, max_samples: int, max_name_length: int
    ) -> None:
        self._decoder = decoder
        self._max_bytes, self._max_samples = max_bytes, max_samples
        self._max_name_length = max_name_length

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        rejected: dict[int, Rejection] = {}

        def reject_messages(indices: np.ndarray, reason: str, detail: str) -> None:
            rejected.update({index: Rejection(index, reason, detail) for index in indices.tolist()})

        oversized = np.flatnonzero(messages.get_value_sizes() > self._max_bytes)
        if len(oversized):
            reject_messages(
                oversized, "too_large", f"exceeds max_message_bytes of {self._max_bytes:,}"
            )
            bodies = [
                None if index in rejected else body for index, body in enumerate(messages.values)
            ]
            messages = replace(messages, values=bodies)
        decoded = samples, message_index, rejections = self._decoder.decode(messages)
        if len(samples) > self._max_samples:
            oversized = np.flatnonzero(np.bincount(message_index) > self._max_samples)
            reject_messages(
                oversized,
                "too_many_samples",
                f"exceeds max_message_samples of {self._max_samples:,}",
            )
        if max(map(len, samples.names), default=0) > self._max_name_length:
            is_too_long = np.array([len(name) > self._max_name_length for name in samples.names])
            reject_messages(
                np.unique(message_index[is_too_long[samples.device]]),
                "long_name",
                f"the device id exceeds max_name_length of {self._max_name_length:,}",
            )
        if not rejected:
            return decoded
        is_accepted = ~np.isin(message_index, list(rejected))
        merged = {rejection.message_index: rejection for rejection in rejections} | rejected
        return DecodedBatch(
            samples[is_accepted], message_index[is_accepted], sorted(merged.values())
        )
