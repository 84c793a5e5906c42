"""A producer on kafka-python that reports every delivery failure and bounds every wait."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from kafka import errors
from kafka.structs import ConsumerGroupMetadata

from stream_tsc.kafka.protocols import (
    DELIVERY_TIMEOUT_SECONDS,
    CommittedOffset,
    ConnectorError,
    GroupAssignment,
    PartitionId,
    Record,
    UnknownOutcomeError,
)

from ..client_settings import CLOSE_TIMEOUT_SECONDS, PRODUCER_DEFAULTS
from .consumer import convert_commits
from .errors import translate_errors
from .workarounds import CommitOutcomeError, ProducerClient, create_client

MAX_BLOCK_MS = 15_000


class KafkaPythonProducer:
    def __init__(
        self, config: Mapping[str, Any], transactional_id: str | None, timeout_seconds: float
    ) -> None:
        settings = {
            "delivery_timeout_ms": DELIVERY_TIMEOUT_SECONDS * 1000,
            "max_block_ms": MAX_BLOCK_MS,
            **PRODUCER_DEFAULTS,
            **config,
            "enable_idempotence": True,
            "transactional_id": transactional_id,
            "transaction_timeout_ms": round(timeout_seconds * 1000),
        }
        self._client = create_client(ProducerClient, settings)
        self._is_transactional = transactional_id is not None
        self._is_in_transaction = self._is_outcome_unknown = False
        self._futures_by_topic: dict[str, list[Any]] = defaultdict(list)  # since the last flush
        self._first_offsets: dict[PartitionId, int] = {}
        if self._is_transactional:
            try:
                self._client.init_transactions()
            except BaseException:
                self.close()
                raise

    def send(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes]) -> None:
        with self._prepare_send(topic) as futures:
            for key, value in zip(keys, values, strict=True):
                futures.append(self._client.send(topic, value, key))

    def send_to_partition(self, topic: str, partition: int, records: Sequence[Record]) -> None:
        with self._prepare_send(topic) as futures:
            for key, value in records:
                futures.append(self._client.send(topic, value, key, partition=partition))

    def send_and_wait(self, topic: str, partition: int, records: Sequence[Record]) -> int:
        send = self._client.send
        with self._prepare_send(topic):
            futures = [send(topic, value, key, partition=partition) for key, value in records]
            return min(map(self._wait_for_offset, futures))

    def flush(self) -> None:
        # The library's flush and commit can succeed after a failed send, so check every future.
        for topic, futures in self._futures_by_topic.items():
            with translate_errors(f"deliver to {topic}"):
                for future in futures:
                    self._wait_for_offset(future)
        self._futures_by_topic.clear()

    def commit(self, offsets: Mapping[int, CommittedOffset], assignment: GroupAssignment) -> None:
        self.flush()
        with translate_errors("commit a transaction"):
            self._ensure_transaction()
            if offsets:
                group = ConsumerGroupMetadata(
                    assignment.group, assignment.generation, assignment.member_id
                )
                converted = convert_commits(assignment.topic, offsets)
                self._client.send_offsets_with_timeout(converted, group, DELIVERY_TIMEOUT_SECONDS)
            try:
                self._client.commit_with_timeout(DELIVERY_TIMEOUT_SECONDS)
            except CommitOutcomeError as error:
                self._is_outcome_unknown = True
                raise UnknownOutcomeError(
                    f"cannot commit a transaction, and its outcome is unknown: {error.__cause__}"
                ) from error
            self._is_in_transaction = False

    def take_first_offsets(self) -> dict[PartitionId, int]:
        first_offsets, self._first_offsets = self._first_offsets, {}
        return first_offsets

    def close(self) -> None:
        timeout_seconds = 0 if self._is_outcome_unknown else CLOSE_TIMEOUT_SECONDS
        # An open transaction would block every read_committed consumer until it timed out.
        if self._is_in_transaction and not self._is_outcome_unknown:
            self._is_in_transaction = False
            with suppress(errors.KafkaError):
                self._client.abort_with_timeout(timeout_seconds)
        with suppress(errors.KafkaError):
            self._client.close(timeout=timeout_seconds)

    @contextmanager
    def _prepare_send(self, topic: str) -> Iterator[list[Any]]:
        """Yield the pending futures of `topic`. If an earlier send failed, raise its error."""
        try:
            with translate_errors(f"deliver to {topic}"):
                self._ensure_transaction()
                yield self._futures_by_topic[topic]
        except ConnectorError:
            for pending_topic, futures in self._futures_by_topic.items():
                if failed := next((future for future in futures if future.failed()), None):
                    with translate_errors(f"deliver to {pending_topic}"):
                        failed.get()
            raise

    def _ensure_transaction(self) -> None:
        if self._is_transactional and not self._is_in_transaction:
            self._client.begin_transaction()
            self._is_in_transaction = True

    def _wait_for_offset(self, future: Any) -> int:
        metadata = (
            future.value if future.succeeded() else future.get(timeout=DELIVERY_TIMEOUT_SECONDS)
        )
        offset, partition = metadata.offset, (metadata.topic, metadata.partition)
        if offset >= 0 and offset <= self._first_offsets.get(partition, offset):
            self._first_offsets[partition] = offset
        return offset
