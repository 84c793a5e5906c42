"""The changelog: a partition's published events and alarms, as records on the state topic.

A replay with a different model or settings can compute events and alarms that differ from those
published. Each change is therefore written to the changelog in the same transaction as its outputs,
and overrides the result of a replay. The topic is compacted to one record per device.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from stream_tsc.core.events import PublishedState
from stream_tsc.service.checkpointing.checkpoint import OpenFleetAlarm
from stream_tsc.service.checkpointing.partition_state import PartitionState

DEVICE_PREFIX, PARTITION_KEY = b"device/", b"partition"


class DeviceRecord(msgspec.Struct, array_like=True, gc=False):
    """The changelog record of one device."""

    input_offset: int  # the partition's position when the record was written
    state: PublishedState


class PartitionRecord(msgspec.Struct, rename={"open_alarms": "episodes"}):
    """The part of a checkpoint that must survive a reset or deletion of the group's offsets."""

    topic_id: str
    open_alarms: tuple[OpenFleetAlarm, ...]


_DEVICE_DECODER = msgspec.msgpack.Decoder(DeviceRecord)


@dataclass(slots=True)
class Changelog:
    """The latest record for each key. None represents a tombstone."""

    devices: dict[str, DeviceRecord | None] = field(default_factory=dict)
    partition: PartitionRecord | None = None

    def add_record(self, key_suffix: bytes, value: bytes | None) -> None:
        """Apply one record of the state topic. Raise ValueError if it cannot be decoded."""
        if key_suffix.startswith(DEVICE_PREFIX):
            device = key_suffix.removeprefix(DEVICE_PREFIX).decode()
            self.devices[device] = _DEVICE_DECODER.decode(value) if value else None
        elif key_suffix == PARTITION_KEY and value:
            self.partition = msgspec.msgpack.decode(value, type=PartitionRecord)


def encode_device_records(
    partition: PartitionState, devices: Iterable[str]
) -> dict[bytes, bytes | None]:
    """Encode the published state of `devices` by key suffix. A device with none is a tombstone."""
    names, encode = list(dict.fromkeys(devices)), msgspec.msgpack.encode
    states = partition.pipeline.get_published_states(names)
    return {
        DEVICE_PREFIX + name.encode(): (
            encode(DeviceRecord(partition.position, states[name])) if name in states else None
        )
        for name in names
    }


def encode_partition_record(partition: PartitionState) -> dict[bytes, bytes]:
    """Encode the PartitionRecord of the partition's current checkpoint, by key suffix."""
    record = PartitionRecord(partition.checkpoint.topic_id, partition.checkpoint.open_alarms)
    return {PARTITION_KEY: msgspec.msgpack.encode(record)}
