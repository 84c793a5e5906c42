"""Collects a producer's delivery reports: the errors, and each partition's first offset."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError

from stream_tsc.kafka.protocols import PartitionId

type DeliveryCallback = Callable[[KafkaError | None, Any], None]


class DeliveryReports:
    def __init__(self) -> None:
        self.errors: dict[int, tuple[KafkaError, str]] = {}  # by error code, with the topic
        self._first_offsets: dict[str, dict[int, int]] = {}  # by topic and partition

    def get_callback(self, topic: str) -> DeliveryCallback:
        """Return the callback for `topic`, which runs once per record, in partition order."""
        errors, first_offsets = self.errors, self._first_offsets.setdefault(topic, {})

        def record_delivery(error: KafkaError | None, message: Any) -> None:
            if error is not None:
                errors.setdefault(error.code(), (error, topic))
            elif message.partition() not in first_offsets and message.offset() is not None:
                first_offsets[message.partition()] = message.offset()

        return record_delivery

    def take_first_offsets(self) -> dict[PartitionId, int]:
        result: dict[PartitionId, int] = {}
        for topic, first_offsets in self._first_offsets.items():
            result |= {(topic, partition): offset for partition, offset in first_offsets.items()}
            first_offsets.clear()
        return result
