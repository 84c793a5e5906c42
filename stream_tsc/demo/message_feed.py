"""Encodes a recording as JSON messages, and decodes and classifies them as the service does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stream_tsc.core.batches import Predictions, SampleBatch
from stream_tsc.models.model import Model
from stream_tsc.pipeline import Pipeline
from stream_tsc.recordings.recording import Recording
from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.encoding.predictions import encode_predictions
from stream_tsc.serialization.encoding.samples import encode_samples
from stream_tsc.serialization.messages import MessageBatch


@dataclass(slots=True)
class BatchResult:
    """The input and output of one batch of messages."""

    samples: SampleBatch
    predictions: Predictions
    encoded_predictions: list[bytes]
    true_labels: list[str]  # one per prediction

    @property
    def correct_count(self) -> int:
        return int((self.predictions.label == np.array(self.true_labels, dtype=object)).sum())


class MessageFeed:
    """One message per sample of `recording`, in timestamp order. Every sample must be labeled."""

    def __init__(self, recording: Recording) -> None:
        samples = recording.samples
        # Sort before encoding, so that message indices equal row indices.
        order = np.argsort(samples.time, kind="stable")
        devices, self._bodies, self.times = encode_samples(samples[order], recording.channels)
        self._keys = [device.encode() for device in devices]
        self._true_labels = np.array(recording.classes, dtype=object)[recording.label[order]]
        self.devices = sorted(samples.names)

    def __len__(self) -> int:
        return len(self.times)

    def classify_batches(self, model: Model, batch_size: int) -> Iterator[BatchResult]:
        """Decode, classify and encode all messages, `batch_size` at a time."""
        decoder, pipeline = JsonDecoder(model.channels), Pipeline(model)
        offsets, timestamps_ms = np.arange(len(self)), self.times // 1000
        for start in range(0, len(self), batch_size):
            rows = slice(start, start + batch_size)
            decoded = decoder.decode(
                MessageBatch(
                    self._keys[rows], self._bodies[rows], offsets[rows], timestamps_ms[rows]
                )
            )
            predictions = pipeline.process_batch(decoded.samples).predictions
            true_labels = self._true_labels[start + decoded.message_index[predictions.row]].tolist()
            encoded = encode_predictions(predictions, model.id)
            yield BatchResult(decoded.samples, predictions, encoded, true_labels)
