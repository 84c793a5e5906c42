from stream_tsc.service.checkpointing.checkpoint import Checkpoint, OpenFleetAlarm

METADATA = (
    '{"format":1,"offset":5,"snapshot":{"id":"MTIzNDU2Nzg=","side":1,"partition":0,"offset":7,'
    '"chunks":2,"crc32":99},"partition_count":4,"first_partition_count":2,'
    '"episodes":[["channel_drift","x",3]],"bad_labels":{"0":[8,9]},"topic_id":"f",'
    '"sample_index":1,"committed_sample_index":2,"refused_offset":4,"device_limits":[[0,10]],'
    '"has_changelog":true}'
)


def test_checkpoint_round_trips_stored_keys():
    checkpoint = Checkpoint.decode(METADATA)
    assert checkpoint.open_alarms == (OpenFleetAlarm("channel_drift", "x", 3),)
    assert checkpoint.encode() == METADATA
