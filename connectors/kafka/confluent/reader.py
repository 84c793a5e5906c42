"""A reader on librdkafka that joins no group and commits nothing."""

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from stream_tsc.serialization.messages import MessageBatch

from .config import ConfluentConfig
from .errors import OUTAGE_CODES, translate_errors
from .fetcher import ConfluentFetcher
from .metadata import REQUEST_TIMEOUT_SECONDS


class ConfluentReader(ConfluentFetcher):
    # librdkafka requires a group id and looks up its coordinator, although the reader never joins.
    ignored_error_codes = (*OUTAGE_CODES, KafkaError.GROUP_AUTHORIZATION_FAILED)

    def __init__(
        self,
        config: ConfluentConfig,
        topic: str,
        partition_count: int,
        idle_seconds: float,
        isolation: str = "read_committed",
    ) -> None:
        required = {
            "group.id": "stream-tsc-reader",
            "auto.offset.reset": "earliest",
            "isolation.level": isolation,
        }
        super().__init__(config, topic, {"fetch.wait.max.ms": round(idle_seconds * 1000)}, required)
        self._partitions = range(partition_count)

    def list_watermark_offsets(self) -> list[tuple[int, int]]:
        return list(map(self.get_watermark_offsets, self._partitions))

    def get_offsets_for_time(self, timestamp_ms: int) -> list[int | None]:
        queries = [
            TopicPartition(self._topic, partition, timestamp_ms) for partition in self._partitions
        ]
        with translate_errors(f"read {self._topic}"):
            results = self._client.offsets_for_times(queries, REQUEST_TIMEOUT_SECONDS)
            for error in filter(None, (result.error for result in results)):
                raise KafkaException(error)
        return [result.offset if result.offset >= 0 else None for result in results]

    def pause(self, partition: int) -> None:
        self._needs_assign |= self._positions.pop(partition, None) is not None

    def poll(self, timeout_seconds: float) -> dict[int, MessageBatch]:
        with translate_errors(f"read {self._topic}"):
            return self._fetch_messages(timeout_seconds)

    def get_position(self, partition: int) -> int | None:
        return self._positions.get(partition)
