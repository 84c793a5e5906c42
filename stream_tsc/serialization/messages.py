"""Batches of raw messages, and the decoder protocol that converts them to samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import length_hint
from typing import NamedTuple, Protocol

import numpy as np

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.records.messages import Unavailable

# Bounds the memory of one processing step, and the interval between commit opportunities.
MAX_BATCH_BYTES = 1 << 20


@dataclass(slots=True)
class MessageBatch:
    """Consecutive records of one partition."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    offsets: Int64Array
    timestamps: Int64Array  # record timestamps, in milliseconds since the Unix epoch
    headers: Sequence[Sequence[tuple[str, bytes | None]]] = ()  # empty if the source has none

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> MessageBatch:
        return MessageBatch(
            self.keys[rows],
            self.values[rows],
            self.offsets[rows],
            self.timestamps[rows],
            self.headers[rows],
        )

    def get_value_sizes(self) -> Int64Array:
        return np.fromiter(map(length_hint, self.values), np.int64, len(self))  # 0 for None


class Rejection(NamedTuple):
    message_index: int  # index in the batch
    reason: str  # a low-cardinality code, used as a metric label
    detail: str


class DecodedBatch(NamedTuple):
    samples: SampleBatch
    message_index: Int64Array  # for each sample, the index of its message
    rejections: list[Rejection]


class DecoderPendingError(Unavailable):
    """A condition that clears within a bounded time, so every command retries the batch."""


class Decoder(Protocol):
    def decode(self, messages: MessageBatch) -> DecodedBatch:
        """Decode `messages`. An invalid message is rejected without affecting the others."""


def split_into_batches(
    messages: MessageBatch, boundary_offsets: Sequence[int] = ()
) -> Iterator[MessageBatch]:
    """Yield batches of bounded size. Each of `boundary_offsets` starts a new batch."""
    batch_numbers = messages.get_value_sizes().cumsum() // MAX_BATCH_BYTES
    if not batch_numbers[-1] and max(boundary_offsets, default=0) <= messages.offsets[0]:
        yield messages
        return
    split_indices = {0, len(messages), *messages.offsets.searchsorted(boundary_offsets).tolist()}
    for start, end in pairwise(
        sorted(split_indices.union((np.flatnonzero(np.diff(batch_numbers)) + 1).tolist()))
    ):
        yield messages[start:end]
