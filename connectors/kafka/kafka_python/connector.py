"""The Connector protocol on kafka-python 3."""

from collections.abc import Collection, Generator, Mapping
from contextlib import closing, suppress
from time import monotonic

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from stream_tsc.kafka.protocols import (
    DELIVERY_TIMEOUT_SECONDS,
    Connection,
    EndOffsets,
    PartitionId,
    Record,
    TopicDescription,
)

from . import metadata
from .bootstrap import open_admin
from .config import KafkaPythonConfig
from .consumer import KafkaPythonConsumer
from .errors import translate_errors
from .producer import KafkaPythonProducer
from .reader import KafkaPythonReader
from .transaction_admin import KafkaPythonTransactionAdmin
from .workarounds import ConsumerClient, ProducerClient, create_client

ADMIN_TIMEOUT_SECONDS = 15.0


class KafkaPythonConnector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._config = KafkaPythonConfig(connection)
        self._admin = open_admin(connection)

    def get_partition_count(self, topic: str) -> int | None:
        description = self.describe_topic(topic, ADMIN_TIMEOUT_SECONDS)
        return description.partition_count if description else None

    def describe_topic(self, topic: str, timeout_seconds: float = 5.0) -> TopicDescription | None:
        with translate_errors(f"look up the topic {topic}"):
            return metadata.describe_topic(self._admin, topic, timeout_seconds)

    def get_end_offsets(self, partitions: Collection[PartitionId]) -> dict[PartitionId, EndOffsets]:
        with translate_errors("list end offsets"):
            return metadata.get_end_offsets(self._admin, partitions)

    def get_default_replication_factor(self) -> int | None:
        name = "default.replication.factor"
        with translate_errors(f"read {name}"):
            brokers = self._admin.describe_cluster()["brokers"]
            broker_id = next(
                str(broker["broker_id"]) for broker in brokers if not broker.get("is_fenced")
            )
            resource = ConfigResource(ConfigResourceType.BROKER, broker_id, [name])
            configs = self._admin.describe_configs([resource], config_filter="all")
            # The result is empty without DescribeConfigs on the cluster.
            value = configs["broker"][broker_id].get(name, {}).get("value")
            return int(value) if value else None

    def get_topic_config(self, topic: str, name: str) -> str:
        with translate_errors(f"read the settings of {topic}"):
            return self._admin.get_topic_config(topic, name, monotonic() + ADMIN_TIMEOUT_SECONDS)

    def create_topic(
        self,
        topic: str,
        partition_count: int | None,
        settings: Mapping[str, str] | None = None,
        replication_factor: int | None = None,
    ) -> None:
        options = {
            "num_partitions": partition_count or -1,
            "replication_factor": replication_factor or -1,
            "configs": dict(settings or {}),
        }
        with translate_errors(f"create the topic {topic}"):
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({topic: options})
            self._admin.wait_for_topics([topic])

    def open_transaction_admin(self) -> KafkaPythonTransactionAdmin:
        return KafkaPythonTransactionAdmin(self._connection)

    def create_consumer(
        self, group: str, topic: str, session_seconds: float
    ) -> KafkaPythonConsumer:
        config = self._config.get_settings(ConsumerClient)
        with translate_errors(f"join the group {group}"):
            return KafkaPythonConsumer(config, group, topic, session_seconds)

    def create_reader(
        self, topic: str, partition_count: int, idle_seconds: float = 0.1
    ) -> KafkaPythonReader:
        config = self._config.get_settings(ConsumerClient)
        with translate_errors(f"read {topic}"):
            return KafkaPythonReader(config, topic, partition_count, idle_seconds)

    def create_producer(
        self, transactional_id: str | None = None, timeout_seconds: float = 0
    ) -> KafkaPythonProducer:
        config = self._config.get_settings(ProducerClient)
        with translate_errors("start transactions" if transactional_id else "start a producer"):
            return KafkaPythonProducer(config, transactional_id, timeout_seconds)

    def read_partition(
        self, topic: str, partition: int, offset: int, committed_only: bool = False
    ) -> Generator[Record]:
        source = TopicPartition(topic, partition)
        config = self._config.get_settings(ConsumerClient) | {
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 10,
            "isolation_level": "read_committed" if committed_only else "read_uncommitted",
            "max_partition_fetch_bytes": 8 << 20,
        }
        with (
            translate_errors(f"read {topic}"),
            closing(create_client(ConsumerClient, config)) as client,
        ):
            client.assign([source])
            position = max(offset, client.beginning_offsets([source])[source])
            client.seek(source, position)
            end_offset = client.end_offsets([source])[source]
            deadline = monotonic() + DELIVERY_TIMEOUT_SECONDS
            # Markers and aborted records have offsets too, so compare the position with the end.
            while position < end_offset:
                for record in client.poll(timeout_ms=100).get(source, ()):
                    if record.offset < end_offset:
                        yield record.key, record.value
                if (next_position := client.position(source, timeout_ms=1_000) or 0) > position:
                    position, deadline = next_position, monotonic() + DELIVERY_TIMEOUT_SECONDS
                elif monotonic() > deadline:
                    raise errors.KafkaTimeoutError(
                        f"no progress from offset {position} within {DELIVERY_TIMEOUT_SECONDS} s"
                    )

    def close(self) -> None:
        self._admin.close()
