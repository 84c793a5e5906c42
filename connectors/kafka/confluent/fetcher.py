"""Fetching from explicit offsets, shared by the group consumer and the groupless reader.

Positions are tracked here, because librdkafka's can be stale after a seek, and a seek requires a
partition that is already being fetched. A paused partition is therefore unassigned, and each change
reassigns all partitions. End-of-partition events advance a position past transaction markers.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_tsc.serialization.bulk_operations import pack_numbers
from stream_tsc.serialization.messages import MessageBatch

from ..client_settings import CLOSE_TIMEOUT_SECONDS
from .config import ConfluentConfig
from .errors import translate_errors
from .metadata import REQUEST_TIMEOUT_SECONDS
from .timeouts import call_with_timeout

DEFAULT_SESSION_TIMEOUT_MS = 45_000
MAX_QUEUE_BYTES = 16 << 20
FETCH_RESPONSE_OVERHEAD_BYTES = 512


class ConfluentFetcher:
    ignored_error_codes: Collection[int]

    def __init__(
        self,
        config: ConfluentConfig,
        topic: str,
        defaults: dict[str, Any],
        required: dict[str, Any],
    ) -> None:
        self._topic, self._max_poll_records = topic, config.max_poll_records
        self._positions: dict[int, int] = {}
        # The partitions whose last fetch returned nothing and left no message in the queue.
        self._partitions_at_end: set[int] = set()
        self._needs_assign = False
        self._errors: deque[KafkaError] = deque(maxlen=100)
        common = {
            "check.crcs": True,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "error_cb": self._errors.append,
            # By default, fetching pauses for a second whenever the client's queue is full.
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": MAX_QUEUE_BYTES >> 10,
        }
        self._client = Consumer(
            _reconcile_settings(config.merge_with_defaults(defaults) | common | required)
        )

    def seek_and_resume(self, partition: int, offset: int) -> None:
        self._positions[partition], self._needs_assign = offset, True
        self._partitions_at_end.discard(partition)

    def get_watermark_offsets(self, partition: int) -> tuple[int, int]:
        with translate_errors(f"get the watermark offsets of {self._topic}"):
            source = TopicPartition(self._topic, partition)
            if offsets := self._client.get_watermark_offsets(source, REQUEST_TIMEOUT_SECONDS):
                return offsets
            raise TimeoutError(f"the broker did not respond within {REQUEST_TIMEOUT_SECONDS:g} s")

    def close(self) -> None:
        # If leaving a group fails, the session timeout removes the member.
        with suppress(KafkaException, TimeoutError):
            call_with_timeout(CLOSE_TIMEOUT_SECONDS, self._client.close)

    def _fetch_messages(self, timeout_seconds: float) -> dict[int, MessageBatch]:
        client, positions = self._client, self._positions
        if self._needs_assign:
            self._needs_assign = False
            client.assign(
                [TopicPartition(self._topic, *position) for position in positions.items()]
            )
        # `consume` blocks until its batch is full, so it only drains the queue after `poll`.
        first = client.poll(timeout_seconds)
        batch = [] if first is None else [first, *client.consume(self._max_poll_records - 1, 0)]
        while self._errors:
            if (error := self._errors.pop()).code() == KafkaError._AUTHENTICATION:
                raise KafkaException(error)
        is_queue_drained = len(batch) < self._max_poll_records
        events = list(filter(Message.error, batch))
        if events:
            batch = list(filterfalse(Message.error, batch))
        grouped = defaultdict[int, list[Message]](list)
        for partition, run in groupby(batch, _get_partition):
            grouped[partition] += run
        # A rebalance during this call clears `positions`, which discards the earlier messages.
        fetched = {
            partition: _convert_messages(grouped[partition])
            for partition in sorted(grouped.keys() & positions.keys())
        }
        positions.update(
            {partition: int(messages.offsets[-1]) + 1 for partition, messages in fetched.items()}
        )
        self._partitions_at_end -= fetched.keys()
        for event in events:
            self._handle_event(event)
        if not is_queue_drained:
            self._partitions_at_end.clear()
        return fetched

    def _handle_event(self, event: Any) -> None:
        error, partition = event.error(), event.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            if partition in self._positions and event.offset() >= self._positions[partition]:
                self._positions[partition] = event.offset()
                self._partitions_at_end.add(partition)
        elif error.code() not in self.ignored_error_codes:
            raise KafkaException(error)


def _reconcile_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Satisfy the constraints that librdkafka imposes between a consumer's settings."""
    fetch_bytes = settings.get("fetch.max.bytes", MAX_QUEUE_BYTES)
    if receive_bytes := settings.get("receive.message.max.bytes"):
        fetch_bytes = min(fetch_bytes, receive_bytes - FETCH_RESPONSE_OVERHEAD_BYTES)
    settings["fetch.max.bytes"] = fetch_bytes
    settings["message.max.bytes"] = min(fetch_bytes, 1 << 20)
    if poll_interval_ms := settings.get("max.poll.interval.ms"):
        session_ms = settings.get("session.timeout.ms", DEFAULT_SESSION_TIMEOUT_MS)
        settings["max.poll.interval.ms"] = max(poll_interval_ms, session_ms)
    return settings


_get_partition: Any = Message.partition
_get_offset: Any = Message.offset


def _convert_messages(batch: list[Message]) -> MessageBatch:
    offsets = np.arange(len(batch)) + _get_offset(batch[0])
    if offsets[-1] != _get_offset(batch[-1]):  # markers and compaction leave gaps
        offsets = pack_numbers(list(map(_get_offset, batch)), np.int64)
    return MessageBatch(
        list(map(Message.key, batch)),
        list(map(Message.value, batch)),
        offsets,
        pack_numbers(list(map(itemgetter(1), map(Message.timestamp, batch))), np.int64),
        _read_headers(batch),
    )


def _read_headers(batch: list[Message]) -> Any:
    """Drop a message's headers if a name is not UTF-8, so that it cannot block the partition.

    Call `Message.headers` only once per message: after an error, a second call returns a partially
    initialized list, whose use causes a segfault.
    """
    headers: list[Any] = []
    remaining = map(Message.headers, batch)
    while len(headers) < len(batch):
        try:
            headers.extend(remaining)
        except SystemError, UnicodeDecodeError:
            headers.append(None)
    return [header_list or () for header_list in headers] if any(headers) else ()
