"""Stores open fleet alarms in partition checkpoints, since workers have no stable identity.

A checkpoint is committed in the same transaction as the record that raises or clears its alarm.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec

from stream_tsc.core.events import Alarm
from stream_tsc.monitoring.fleet.alarm_transitions import (
    DriftStatus,
    FleetAlarmKey,
    update_fleet_alarms,
)
from stream_tsc.service.checkpointing.checkpoint import OpenFleetAlarm
from stream_tsc.service.checkpointing.partition_state import PartitionState

# A checkpoint is limited to 4,096 bytes. Further channel alarms are deferred until one clears.
MAX_CHANNEL_ALARM_COUNT = 16
MAX_CHANNEL_NAME_BYTES = 64


class FleetAlarmStore:
    """Maps alarms to checkpoint entries. Long names in `channels` are stored as hashes."""

    def __init__(self, channels: Sequence[str]) -> None:
        self._stored_names = {name: _shorten_name(name) for name in channels}
        self._full_names = {stored: name for name, stored in self._stored_names.items()}

    def update_alarms(
        self, partitions: Collection[PartitionState], statuses: Mapping[FleetAlarmKey, DriftStatus]
    ) -> Iterator[tuple[PartitionState, list[Alarm]]]:
        """Apply `statuses` to the checkpoints, and yield the alarms to publish before any commit.

        A new alarm is stored in the lowest-numbered of `partitions`.
        """
        lowest_number = min(partition.number for partition in partitions)
        owners = [p for p in partitions if p.number == lowest_number or p.checkpoint.open_alarms]
        open_keys = {key for partition in owners for key in self._get_open_alarms(partition)}
        new_keys = [key for key in statuses if statuses[key].is_drifting and key not in open_keys]
        for partition in owners:
            open_alarms = self._get_open_alarms(partition)
            keys = [key for key in open_alarms if key in statuses]
            if partition.number == lowest_number:
                keys += _limit_to_capacity(new_keys, open_alarms)
            own_statuses = {key: statuses[key] for key in keys}
            if alarms := update_fleet_alarms(open_alarms, own_statuses, self._stored_names):
                entries = (
                    OpenFleetAlarm(kind, channel and self._stored_names[channel], since)
                    for (kind, channel), since in open_alarms.items()
                )
                partition.update_checkpoint(open_alarms=tuple(entries))
                yield partition, alarms

    def _get_open_alarms(self, partition: PartitionState) -> dict[FleetAlarmKey, int]:
        return {
            (kind, channel and self._full_names.get(channel, channel)): since
            for kind, channel, since in partition.checkpoint.open_alarms
        }


def _limit_to_capacity(
    new_keys: list[FleetAlarmKey], open_keys: Collection[FleetAlarmKey]
) -> list[FleetAlarmKey]:
    capacity = MAX_CHANNEL_ALARM_COUNT - sum(channel is not None for _, channel in open_keys)
    channel_keys = [key for key in new_keys if key[1] is not None]
    return [key for key in new_keys if key[1] is None] + channel_keys[: max(capacity, 0)]


def _shorten_name(name: str) -> str:
    if len(msgspec.json.encode(name)) <= MAX_CHANNEL_NAME_BYTES:
        return name
    return f"sha256:{hashlib.sha256(name.encode()).hexdigest()[:16]}"
