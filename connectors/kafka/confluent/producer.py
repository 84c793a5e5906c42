"""A producer on librdkafka that reports every delivery failure and bounds every wait."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from stream_tsc.kafka.protocols import (
    DELIVERY_TIMEOUT_SECONDS,
    CommittedOffset,
    GroupAssignment,
    PartitionId,
    Record,
    UnknownOutcomeError,
)

from ..client_settings import CLOSE_TIMEOUT_SECONDS, PRODUCER_DEFAULTS
from .config import ConfluentConfig
from .consumer import convert_commits
from .deliveries import DeliveryCallback, DeliveryReports
from .errors import suppress_error_codes, translate_errors
from .metadata import count_partitions
from .offset_sender import COORDINATOR_CACHE_SETTINGS, OffsetSender

INIT_TIMEOUT_SECONDS = 15
# librdkafka also reports unexpected EndTxn errors as abortable, although they may follow a commit.
COMMIT_REJECTION_CODES = (
    KafkaError._FENCED,
    KafkaError.INVALID_PRODUCER_ID_MAPPING,
    KafkaError.INVALID_TXN_STATE,
    KafkaError.PRODUCER_FENCED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_PRODUCER_ID,
)
PURGE_CODES = KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT
PARTITION_BY_KEY = -1


def build_producer_settings(
    config: ConfluentConfig, transactional_id: str | None, timeout_seconds: float
) -> dict[str, Any]:
    defaults = {
        **PRODUCER_DEFAULTS,
        "linger.ms": 1,
        "message.max.bytes": 1 << 20,
        # After a rebootstrap, librdkafka never finds the group coordinator again.
        "metadata.recovery.strategy": "none",
    }
    settings: dict[str, Any] = config.merge_with_defaults(defaults) | {
        "enable.idempotence": True,
        "message.timeout.ms": DELIVERY_TIMEOUT_SECONDS * 1000,
        "partitioner": "murmur2_random",
        "queue.buffering.max.messages": 0,  # no limit: callers bound the bytes
    }
    if transactional_id:
        # librdkafka requires these timeouts to be 100 ms below the transaction timeout.
        timeout_ms = round(timeout_seconds * 1000)
        settings |= {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
        for key in settings.keys() & {"message.timeout.ms", "socket.timeout.ms"}:
            settings[key] = min(settings[key], timeout_ms - 100)
        settings["linger.ms"] = min(settings["linger.ms"], settings["message.timeout.ms"] // 2)
        settings |= COORDINATOR_CACHE_SETTINGS
    return settings


class ConfluentProducer:
    def __init__(
        self, config: ConfluentConfig, transactional_id: str | None, timeout_seconds: float
    ) -> None:
        self._reports = DeliveryReports()
        settings = build_producer_settings(config, transactional_id, timeout_seconds)
        self._create_client = lambda: Producer(settings)
        self._client = self._create_client()
        self._is_transactional, self._is_in_transaction = transactional_id is not None, False
        self._is_outcome_unknown = False
        self._offset_sender = OffsetSender(min(timeout_seconds, DELIVERY_TIMEOUT_SECONDS))
        self._metadata_timeout_seconds = config.max_block_seconds or INIT_TIMEOUT_SECONDS
        self._known_topics: set[str] = set()
        if self._is_transactional:
            try:
                self._client.init_transactions(INIT_TIMEOUT_SECONDS)
            except BaseException:
                self.close()
                raise

    def send(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes]) -> None:
        with self._prepare_send(topic):
            callbacks = repeat(self._reports.get_callback(topic))
            arguments = repeat(topic), values, keys, repeat(PARTITION_BY_KEY), callbacks
            deque(map(self._client.produce, *arguments, strict=False), maxlen=0)

    def send_to_partition(self, topic: str, partition: int, records: Sequence[Record]) -> None:
        self._produce_records(topic, partition, records, self._reports.get_callback(topic))

    def send_and_wait(self, topic: str, partition: int, records: Sequence[Record]) -> int:
        offsets, record_delivery = [], self._reports.get_callback(topic)

        def record_offset(error: KafkaError | None, message: Any) -> None:
            record_delivery(error, message)
            offsets.append(message.offset())

        self._produce_records(topic, partition, records, record_offset)
        self.flush()
        return min(offsets)

    def flush(self) -> None:
        deadline = monotonic() + DELIVERY_TIMEOUT_SECONDS + 1
        with translate_errors("deliver messages"):
            try:
                while self._client.flush(0.1):
                    self._check_transaction()
                    if monotonic() > deadline:
                        raise TimeoutError(
                            f"the broker did not respond within {DELIVERY_TIMEOUT_SECONDS} s"
                        )
            finally:
                self._check_deliveries()

    def commit(self, offsets: Mapping[int, CommittedOffset], assignment: GroupAssignment) -> None:
        self.flush()
        with translate_errors("commit a transaction"):
            self._ensure_transaction()
            if offsets:
                partitions = convert_commits(assignment.topic, offsets)
                group_metadata = bytes.fromhex(assignment.member_id)
                self._offset_sender.send_offsets(lambda: self._client, partitions, group_metadata)
            self._commit_transaction()

    def take_first_offsets(self) -> dict[PartitionId, int]:
        return self._reports.take_first_offsets()

    def close(self) -> None:
        # An open transaction would block every read_committed consumer until it timed out.
        with suppress(KafkaException):
            if not self._is_in_transaction:
                self._client.flush(CLOSE_TIMEOUT_SECONDS)
            elif self._offset_sender.is_call_pending():
                # The blocked client rejects abort_transaction. Reusing its id aborts and fences.
                self._create_client().init_transactions(CLOSE_TIMEOUT_SECONDS)
            elif not self._is_outcome_unknown:
                self._client.abort_transaction(CLOSE_TIMEOUT_SECONDS)
        del self._client  # Producer.close waits with no timeout

    def _produce_records(
        self, topic: str, partition: int, records: Sequence[Record], callback: DeliveryCallback
    ) -> None:
        with self._prepare_send(topic):
            for key, value in records:
                self._client.produce(topic, value, key, partition, callback)

    def _commit_transaction(self) -> None:
        """librdkafka resends EndTxn after each timeout or disconnect, until the call times out."""
        self._check_transaction()  # a failure before EndTxn has a known outcome
        self._is_outcome_unknown = True
        try:
            self._client.commit_transaction(DELIVERY_TIMEOUT_SECONDS)
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() in COMMIT_REJECTION_CODES:
                self._is_outcome_unknown = False
                raise
            raise UnknownOutcomeError(
                f"cannot commit a transaction: its outcome is unknown: {error.str()}"
            ) from exception
        self._is_in_transaction = self._is_outcome_unknown = False

    @contextmanager
    def _prepare_send(self, topic: str) -> Iterator[None]:
        """Load the metadata of `topic` and begin a transaction. Raise any earlier send's error."""
        with translate_errors(f"deliver to {topic}"):
            try:
                if topic not in self._known_topics:
                    # Otherwise the first record can wait a second for the metadata refresh.
                    count_partitions(self._client, topic, self._metadata_timeout_seconds)
                    self._known_topics.add(topic)
                self._ensure_transaction()
                yield
            except KafkaException:
                self._check_transaction()
                raise
            finally:
                with suppress(KafkaException):  # a fatal error fails the next call too
                    self._client.poll(0)
                self._check_deliveries()

    def _check_deliveries(self) -> None:
        for error, topic in self._reports.errors.values():
            with translate_errors(f"deliver to {topic}"):
                if error.code() in PURGE_CODES:
                    self._check_transaction()
                raise KafkaException(error)

    def _check_transaction(self) -> None:
        """Raise a failed transaction's cause, which its delivery reports only show as purged."""
        if self._is_in_transaction:
            with suppress_error_codes(KafkaError._STATE):
                self._client.begin_transaction()

    def _ensure_transaction(self) -> None:
        if self._is_transactional and not self._is_in_transaction:
            self._client.begin_transaction()
            self._is_in_transaction = True
