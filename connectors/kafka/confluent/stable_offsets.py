"""Last stable offsets from librdkafka's statistics, the only API that exposes the fetched value."""

import msgspec

STATISTICS_INTERVAL_MS = 500


class PartitionStatistics(msgspec.Struct):
    hi_offset: int
    ls_offset: int


class TopicStatistics(msgspec.Struct):
    partitions: dict[int, PartitionStatistics]


class ClientStatistics(msgspec.Struct):
    topics: dict[str, TopicStatistics]


class StableOffsets:
    def __init__(self, topic: str) -> None:
        self._topic = topic
        # By partition, the last stable offset if the last report had it below the high watermark.
        self.open_transaction_offsets: dict[int, int] = {}

    def record_statistics(self, report: str) -> None:
        # librdkafka does not escape client.id, which precedes "topics" in the report.
        topics_json = "{" + report[report.rindex('"topics":') :]
        topic = msgspec.json.decode(topics_json, type=ClientStatistics).topics.get(self._topic)
        self.open_transaction_offsets = {
            partition: offsets.ls_offset
            for partition, offsets in (topic.partitions if topic else {}).items()
            if 0 <= offsets.ls_offset < offsets.hi_offset
        }
