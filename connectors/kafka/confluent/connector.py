"""The Connector protocol on confluent-kafka, which wraps librdkafka."""

from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from time import monotonic, sleep

from confluent_kafka import KafkaError
from confluent_kafka.admin import ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from stream_tsc.kafka.protocols import (
    DELIVERY_TIMEOUT_SECONDS,
    Connection,
    EndOffsets,
    PartitionId,
    Record,
    TopicDescription,
    TransactionAdmin,
)

from .bootstrap import open_admin
from .config import ConfluentConfig
from .consumer import ConfluentConsumer
from .end_offsets import get_end_offsets
from .errors import suppress_error_codes, translate_errors
from .metadata import REQUEST_TIMEOUT_SECONDS, count_partitions, describe_topic, wait_for_controller
from .producer import ConfluentProducer
from .reader import ConfluentReader

CREATE_TOPIC_TIMEOUT_SECONDS = 30
CONFIG_UNAVAILABLE_CODES = (
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_REQUEST,
    KafkaError.POLICY_VIOLATION,
    KafkaError.UNSUPPORTED_VERSION,
)


class ConfluentConnector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._config = ConfluentConfig(connection)
        with translate_errors(f"connect to Kafka at {','.join(connection.brokers)}"):
            self._admin = open_admin(connection, self._config)

    def get_partition_count(self, topic: str) -> int | None:
        with (
            translate_errors(f"look up the topic {topic}"),
            suppress_error_codes(KafkaError.UNKNOWN_TOPIC_OR_PART),
        ):
            self._admin.poll(0)  # drains queued connection errors
            return count_partitions(self._admin, topic)
        return None

    def describe_topic(
        self, topic: str, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS
    ) -> TopicDescription | None:
        with (
            translate_errors(f"look up the topic {topic}"),
            suppress_error_codes(KafkaError.UNKNOWN_TOPIC_OR_PART),
        ):
            self._admin.poll(0)
            return describe_topic(self._admin, topic, timeout_seconds)
        return None

    def get_end_offsets(self, partitions: Collection[PartitionId]) -> dict[PartitionId, EndOffsets]:
        with translate_errors("list end offsets"):
            return get_end_offsets(self._admin, partitions)

    def get_default_replication_factor(self) -> int | None:
        with (
            translate_errors("read the brokers' default.replication.factor"),
            suppress_error_codes(*CONFIG_UNAVAILABLE_CODES),
        ):
            broker_id = self._admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS).controller_id
            resource = ConfigResource(ResourceType.BROKER, str(broker_id))
            futures = self._admin.describe_configs(
                [resource], request_timeout=REQUEST_TIMEOUT_SECONDS
            )
            entry = futures[resource].result().get("default.replication.factor")
            return int(entry.value) if entry and entry.value else None
        return None

    def get_topic_config(self, topic: str, name: str) -> str:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with translate_errors(f"read the settings of {topic}"):
            futures = self._admin.describe_configs(
                [resource], request_timeout=REQUEST_TIMEOUT_SECONDS
            )
            return wait_for_controller(self._admin, topic, futures[resource])[name].value

    def create_topic(
        self,
        topic: str,
        partition_count: int | None,
        settings: Mapping[str, str] | None = None,
        replication_factor: int | None = None,
    ) -> None:
        new_topic = NewTopic(
            topic, partition_count or -1, replication_factor or -1, config=dict(settings or {})
        )
        deadline = monotonic() + CREATE_TOPIC_TIMEOUT_SECONDS
        with translate_errors(f"create the topic {topic}"):
            with suppress_error_codes(KafkaError.TOPIC_ALREADY_EXISTS):
                futures = self._admin.create_topics(
                    [new_topic], request_timeout=CREATE_TOPIC_TIMEOUT_SECONDS
                )
                wait_for_controller(self._admin, topic, futures[topic])
            while not self.get_partition_count(topic):
                if monotonic() > deadline:
                    raise TimeoutError(f"no metadata within {CREATE_TOPIC_TIMEOUT_SECONDS} s")
                sleep(0.05)

    def open_transaction_admin(self) -> TransactionAdmin:
        """librdkafka has no API to describe a transaction or to add partitions to one."""
        from ..kafka_python.transaction_admin import KafkaPythonTransactionAdmin

        return KafkaPythonTransactionAdmin(self._connection)

    def create_consumer(self, group: str, topic: str, session_seconds: float) -> ConfluentConsumer:
        with translate_errors(f"join the group {group}"):
            return ConfluentConsumer(self._config, group, topic, session_seconds)

    def create_reader(
        self, topic: str, partition_count: int, idle_seconds: float = 0.1
    ) -> ConfluentReader:
        with translate_errors(f"read {topic}"):
            return ConfluentReader(self._config, topic, partition_count, idle_seconds)

    def create_producer(
        self, transactional_id: str | None = None, timeout_seconds: float = 0
    ) -> ConfluentProducer:
        with translate_errors("start transactions" if transactional_id else "start a producer"):
            return ConfluentProducer(self._config, transactional_id, timeout_seconds)

    def read_partition(
        self, topic: str, partition: int, offset: int, committed_only: bool = False
    ) -> Generator[Record]:
        isolation = "read_committed" if committed_only else "read_uncommitted"
        with (
            translate_errors(f"read {topic}"),
            closing(ConfluentReader(self._config, topic, 0, 0.01, isolation)) as reader,
        ):
            start_offset, end_offset = reader.get_watermark_offsets(partition)
            reader.seek_and_resume(partition, max(start_offset, offset))
            last_message_time = monotonic()
            while (reader.get_position(partition) or 0) < end_offset:
                for messages in reader.poll(0.1).values():
                    yield from zip(messages.keys, messages.values, strict=True)
                    last_message_time = monotonic()
                if monotonic() > last_message_time + DELIVERY_TIMEOUT_SECONDS:
                    raise TimeoutError(f"no messages within {DELIVERY_TIMEOUT_SECONDS} s")

    def close(self) -> None:
        del self._admin  # AdminClient has no close method; its threads stop when it is freed
