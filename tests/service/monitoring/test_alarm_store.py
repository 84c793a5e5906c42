from stream_tsc.core.events import FLEET_KINDS
from stream_tsc.monitoring.fleet.alarm_transitions import DriftStatus
from stream_tsc.service.checkpointing.checkpoint import Checkpoint, SnapshotLocation
from stream_tsc.service.monitoring.alarm_store import (
    MAX_CHANNEL_ALARM_COUNT,
    MAX_CHANNEL_NAME_BYTES,
    FleetAlarmStore,
)
from stream_tsc.service.monitoring.label_coordinator import MAX_TRACKED_PARTITION_COUNT
from stream_tsc.service.runtime.memory_budget import MAX_LIMIT_CHANGE_COUNT
from tests.support.partitions import make_partition

MAX_INT64 = 2**63 - 1


def apply_status(store, partitions, keys, is_drifting, timestamp_us=7):
    """Return the partition number, channel and state of each resulting alarm."""
    statuses = dict.fromkeys(keys, DriftStatus(is_drifting, timestamp_us, {}))
    return [
        (partition.number, alarm.channel, alarm.state)
        for partition, alarms in store.update_alarms(partitions, statuses)
        for alarm in alarms
    ]


def test_open_alarm_moves_with_partition_across_assignments():
    store, keys = FleetAlarmStore(["x"]), [("class_mix", None)]
    partitions = [make_partition(number) for number in range(4)]
    assert apply_status(store, partitions[2:], keys, True) == [(2, None, "raised")]
    assert apply_status(store, partitions[1:], keys, True) == []
    assert apply_status(store, partitions[:2], keys, True) == [(0, None, "raised")]
    assert apply_status(store, partitions, [], False) == []
    expected = [(0, None, "cleared"), (2, None, "cleared")]
    assert apply_status(store, partitions, keys, False) == expected


def test_largest_checkpoint_fits_metadata_limit_and_round_trips_long_channel_names():
    channels = [f"{n}".ljust(MAX_CHANNEL_NAME_BYTES - 2, "x") for n in range(1_023)] + ['"é' * 500]
    keys = [("channel_drift", name) for name in reversed(channels)]
    keys += [(kind, None) for kind in FLEET_KINDS if kind != "channel_drift"]
    partition = make_partition()
    raised = apply_status(FleetAlarmStore(channels), [partition], keys, True, MAX_INT64)
    assert len(raised) == MAX_CHANNEL_ALARM_COUNT + 3
    partition.update_checkpoint(
        offset=MAX_INT64,
        snapshot=SnapshotLocation(b"12345678", 1, 10**6, MAX_INT64, 10**6, 2**32),
        last_rejected_labels={
            10**6 + n: (MAX_INT64, MAX_INT64) for n in range(MAX_TRACKED_PARTITION_COUNT)
        },
        topic_id="f" * 32,
        sample_index=10**6,
        last_rejected_offset=MAX_INT64,
        device_limits=((MAX_INT64, 10**6),) * MAX_LIMIT_CHANGE_COUNT,
    )
    metadata = partition.build_commit().metadata
    assert len(metadata.encode()) <= 4_096

    partition.checkpoint = Checkpoint.decode(metadata)
    cleared = apply_status(FleetAlarmStore(channels), [partition], keys, False)
    assert cleared == [(0, channel, "cleared") for _, channel, _ in raised]
    assert (0, channels[-1], "cleared") in cleared
