"""Fetching from explicit offsets, shared by the group consumer and the groupless reader."""

from collections.abc import Mapping
from contextlib import suppress
from time import sleep
from typing import Any

import numpy as np
from kafka import TopicPartition, errors

from stream_tsc.serialization.messages import MessageBatch

from ..client_settings import CLOSE_TIMEOUT_SECONDS, DEFAULT_MAX_POLL_RECORDS
from .errors import translate_errors
from .workarounds import ConsumerClient, create_client

REQUEST_TIMEOUT_MS = 5_000


class KafkaPythonFetcher:
    """A read_committed client of `topic` that never commits offsets automatically."""

    def __init__(self, topic: str, settings: Mapping[str, Any]) -> None:
        self._topic, self._action = topic, f"read {topic}"
        required = {"enable_auto_commit": False, "isolation_level": "read_committed"}
        self._client = create_client(
            ConsumerClient, {"max_poll_records": DEFAULT_MAX_POLL_RECORDS, **settings, **required}
        )

    def seek_and_resume(self, partition: int, offset: int) -> None:
        source = TopicPartition(self._topic, partition)
        with translate_errors(self._action):
            self._client.seek(source, offset)
            self._client.resume(source)

    def close(self) -> None:
        # If leaving a group fails, the session timeout removes the member.
        with suppress(errors.KafkaError):
            self._client.close(autocommit=False, timeout_ms=CLOSE_TIMEOUT_SECONDS * 1000)

    def _fetch_watermark_offsets(self, sources: list[TopicPartition]) -> list[tuple[int, int]]:
        with translate_errors(f"get the watermark offsets of {self._topic}"):
            starts = self._client.beginning_offsets(sources, timeout_ms=REQUEST_TIMEOUT_MS)
            ends = self._client.end_offsets(sources, timeout_ms=REQUEST_TIMEOUT_MS)
            return [(starts[source], ends[source]) for source in sources]

    def _fetch_messages(self, timeout_seconds: float) -> dict[int, MessageBatch]:
        # While a broker is down, poll raises the error of a failed metadata request.
        with translate_errors(self._action), suppress(errors.RetriableError):
            return {
                source.partition: MessageBatch(
                    [record.key for record in records],
                    [record.value for record in records],
                    np.array([record.offset for record in records], np.int64),
                    np.array([record.timestamp for record in records], np.int64),
                    [record.headers for record in records],
                )
                for source, records in self._client.poll(timeout_ms=timeout_seconds * 1000).items()
            }
        sleep(timeout_seconds)
        return {}
