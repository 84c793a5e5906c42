"""The checkpoint: the JSON metadata that is committed with each input partition's offset."""

import sys
from typing import NamedTuple

import msgspec

CHECKPOINT_FORMAT = 1


class SnapshotLocation(msgspec.Struct, frozen=True, rename={"chunk_count": "chunks"}):
    """Identifies the chunks of one snapshot on the state topic."""

    id: bytes  # random prefix of every chunk's value
    side: int  # 0 or 1: which of the two alternating key sets the chunks use
    partition: int  # of the state topic
    offset: int  # of the first chunk
    chunk_count: int
    crc32: int


class OpenFleetAlarm(NamedTuple):
    """A fleet alarm that has been raised and not yet cleared."""

    kind: str
    channel: str | None
    since: int  # the timestamp at which it was raised, in microseconds


_STORED_KEYS = {
    "open_alarms": "episodes",
    "last_rejected_labels": "bad_labels",
    "last_rejected_offset": "refused_offset",
}


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True, rename=_STORED_KEYS):
    """The recovery metadata of one input partition. Kafka limits its encoding to 4,096 bytes.

    `snapshot` holds the device state at input `offset`. Without a snapshot, that state is empty.
    """

    format: int = CHECKPOINT_FORMAT
    offset: int
    snapshot: SnapshotLocation | None = None
    partition_count: int
    # The partition count at the group's creation. Partitions added later are read from their start.
    first_partition_count: int
    open_alarms: tuple[OpenFleetAlarm, ...] = ()
    # For each partition of the labels topic, the offset and timestamp of the last rejected record.
    last_rejected_labels: dict[int, tuple[int, int]] = msgspec.field(default_factory=dict)
    topic_id: str = ""  # of the input topic; empty if unknown
    # An expensive message can span several commits. These fields count the processed samples of
    # the message at `offset` and of the message at the committed offset.
    sample_index: int = 0
    committed_sample_index: int = 0
    last_rejected_offset: int = -1  # prevents a second too_many_devices dead letter for a message
    device_limits: tuple[tuple[int, int], ...] = ()  # (start offset, device limit), ascending
    has_changelog: bool = False  # whether the state topic has every device's published state

    def get_device_limit(self, offset: int) -> int:
        """Return the device limit in effect at input `offset`."""
        limits = (limit for start, limit in reversed(self.device_limits) if start <= offset)
        return next(limits, sys.maxsize)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, metadata: str) -> Checkpoint | None:
        """Return None if `metadata` is not a checkpoint of CHECKPOINT_FORMAT."""
        try:
            # confluent-kafka commits the string with its NUL terminator.
            checkpoint = msgspec.json.decode(metadata.removesuffix("\0"), type=cls)
        except msgspec.DecodeError:
            return None
        return checkpoint if checkpoint.format == CHECKPOINT_FORMAT else None
