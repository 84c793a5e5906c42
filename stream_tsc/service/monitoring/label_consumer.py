"""Consumes the labels topic on a background thread, with its own Kafka clients.

Predictions never block on labels, and errors in this thread do not affect them.
"""

import logging
from contextlib import closing, suppress
from queue import Full, Queue
from threading import Event, Thread
from time import monotonic
from typing import NamedTuple

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.core.batches import Int64Array
from stream_tsc.core.events import LabelInterval
from stream_tsc.kafka.admin import create_connector
from stream_tsc.kafka.protocols import Connector, ConnectorError, Reader
from stream_tsc.serialization.encoding.dead_letters import encode_dead_letters
from stream_tsc.serialization.labels import decode_labels
from stream_tsc.serialization.messages import MessageBatch

log = logging.getLogger(__name__)

POLL_TIMEOUT_SECONDS = 2.0
RETRY_BACKOFF_SECONDS = 5.0
METADATA_REFRESH_SECONDS = 30.0
MAX_QUEUED_BATCH_COUNT = 4
# Limits how many records written before the consumer's start are read.
MAX_BACKLOG_RECORD_COUNT = 1_000_000


class LabelDeadLetter(NamedTuple):
    """An encoded dead letter, with the position of the rejected label record."""

    partition: int
    offset: int
    timestamp_ms: int
    value: bytes


class LabelBatch(NamedTuple):
    """The decoded records of one poll of one partition."""

    partition: int
    labels: list[LabelInterval]
    timestamps_ms: Int64Array  # the Kafka timestamp of each label's record
    dead_letters: list[LabelDeadLetter]


class LabelConsumer:
    """Reads every partition of `topic` without a consumer group, into a bounded queue."""

    def __init__(self, settings: ServiceSettings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._batches: Queue[LabelBatch] = Queue(MAX_QUEUED_BATCH_COUNT)
        self._positions: dict[int, int] = {}
        self._closed = Event()
        self.is_started = False

    def start(self, start_timestamp_ms: int) -> None:
        """Start the thread at the first records with a timestamp of at least this value."""
        self._start_timestamp_ms, self.is_started = max(start_timestamp_ms, 0), True
        Thread(target=self._run_consumer, name="labels", daemon=True).start()

    def poll_batch(self) -> LabelBatch | None:
        return None if self._batches.empty() else self._batches.get()

    def close(self) -> None:
        self._closed.set()

    def _run_consumer(self) -> None:
        while not self._closed.is_set():
            try:
                with closing(create_connector(self._settings)) as connector:
                    self._consume_topic(connector)
            except Exception as error:
                is_unexpected = not isinstance(error, ConnectorError)
                log.warning("cannot read the labels topic: %s", error, exc_info=is_unexpected)
                self._closed.wait(RETRY_BACKOFF_SECONDS)

    def _consume_topic(self, connector: Connector) -> None:
        while not self._closed.is_set():
            count = connector.get_partition_count(self._topic)
            if not count:
                log.warning("the labels topic %s does not exist; waiting for it", self._topic)
                self._positions.clear()
                self._closed.wait(RETRY_BACKOFF_SECONDS)
                continue
            reader = connector.create_reader(self._topic, count, POLL_TIMEOUT_SECONDS)
            with closing(reader):
                self._seek_partitions(reader)
                log.info("reading labels from %d partitions of %s", count, self._topic)
                while (
                    not self._closed.is_set()
                    and connector.get_partition_count(self._topic) == count
                ):
                    self._read_until(reader, monotonic() + METADATA_REFRESH_SECONDS)

    def _seek_partitions(self, reader: Reader) -> None:
        watermarks = reader.list_watermark_offsets()
        start_offsets = reader.get_offsets_for_time(self._start_timestamp_ms)
        for number, ((_, end), offset) in enumerate(zip(watermarks, start_offsets, strict=True)):
            if number not in self._positions:
                earliest = end - MAX_BACKLOG_RECORD_COUNT // len(watermarks)
                self._positions[number] = end if offset is None else max(offset, earliest)
            reader.seek_and_resume(number, self._positions[number])

    def _read_until(self, reader: Reader, deadline: float) -> None:
        while not self._closed.is_set() and monotonic() < deadline:
            for number, messages in reader.poll(POLL_TIMEOUT_SECONDS).items():
                self._enqueue_batch(self._decode_batch(number, messages))
                self._positions[number] = int(messages.offsets[-1]) + 1

    def _decode_batch(self, number: int, messages: MessageBatch) -> LabelBatch:
        labels, message_index, rejections = decode_labels(
            messages, self._settings.input.time_unit, self._settings.max_name_length
        )
        values = encode_dead_letters(self._topic, number, messages, rejections)
        offsets, timestamps_ms = messages.offsets, messages.timestamps
        dead_letters = [
            LabelDeadLetter(number, int(offsets[index]), int(timestamps_ms[index]), value)
            for (index, _, _), value in zip(rejections, values, strict=True)
        ]
        return LabelBatch(number, labels, timestamps_ms[message_index], dead_letters)

    def _enqueue_batch(self, batch: LabelBatch) -> None:
        while not self._closed.is_set():
            with suppress(Full):
                return self._batches.put(batch, timeout=POLL_TIMEOUT_SECONDS)
