import msgspec

from stream_tsc.service.checkpointing.changelog import Changelog, encode_partition_record
from stream_tsc.service.checkpointing.checkpoint import OpenFleetAlarm
from tests.support.partitions import make_partition


def test_partition_record_round_trips_stored_keys():
    partition, changelog = make_partition(), Changelog()
    partition.update_checkpoint(topic_id="f", open_alarms=(OpenFleetAlarm("class_mix", None, 3),))
    ((key_suffix, value),) = encode_partition_record(partition).items()
    assert msgspec.msgpack.decode(value) == {"topic_id": "f", "episodes": [["class_mix", None, 3]]}
    changelog.add_record(key_suffix, value)
    assert changelog.partition.open_alarms == partition.checkpoint.open_alarms
