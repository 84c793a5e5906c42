"""A reader on kafka-python that joins no group, and commits no offsets."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kafka import TopicPartition, errors

from stream_tsc.serialization.messages import MessageBatch

from .errors import translate_errors
from .fetcher import REQUEST_TIMEOUT_MS, KafkaPythonFetcher


class KafkaPythonReader(KafkaPythonFetcher):
    def __init__(
        self, config: Mapping[str, Any], topic: str, partition_count: int, idle_seconds: float
    ) -> None:
        self._sources = [TopicPartition(topic, index) for index in range(partition_count)]
        defaults = {"fetch_max_wait_ms": round(idle_seconds * 1000)}
        super().__init__(topic, {**defaults, **config, "auto_offset_reset": "earliest"})
        self._client.assign(self._sources)
        self._client.pause(*self._sources)

    def list_watermark_offsets(self) -> list[tuple[int, int]]:
        return self._fetch_watermark_offsets(self._sources)

    def get_offsets_for_time(self, timestamp_ms: int) -> list[int | None]:
        with translate_errors(self._action):
            timestamps = dict.fromkeys(self._sources, timestamp_ms)
            results = self._client.offsets_for_times(timestamps, timeout_ms=REQUEST_TIMEOUT_MS)
            return [result.offset if result else None for result in map(results.get, self._sources)]

    def pause(self, partition: int) -> None:
        self._client.pause(self._sources[partition])

    def poll(self, timeout_seconds: float) -> dict[int, MessageBatch]:
        return self._fetch_messages(timeout_seconds)

    def get_position(self, partition: int) -> int | None:
        with translate_errors(self._action), suppress(errors.RetriableError):
            return self._client.position(self._sources[partition], timeout_ms=0)
        return None
