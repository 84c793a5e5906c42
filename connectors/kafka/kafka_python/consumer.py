"""A consumer group member on kafka-python."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from stream_tsc.kafka.protocols import (
    CommittedOffset,
    GroupAssignment,
    PartitionProgress,
    PollResult,
)

from ..client_settings import CONSUMER_DEFAULTS
from .errors import translate_errors
from .fetcher import REQUEST_TIMEOUT_MS, KafkaPythonFetcher
from .workarounds import ConsumerClient


def convert_commits(
    topic: str, commits: Mapping[int, CommittedOffset]
) -> dict[TopicPartition, Any]:
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(*commit)
        for partition, commit in commits.items()
    }


class _RebalanceListener(ConsumerRebalanceListener):
    """Runs on the library's I/O thread, so it must not block."""

    def __init__(self, client: ConsumerClient, topic: str) -> None:
        self._client, self._topic = client, topic
        self.assignment: GroupAssignment | None = None

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.assignment = None
        self._client.request_rejoin()

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self.assignment = None

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        client, sources = self._client, list(assigned)
        client.pause(*sources)
        for source in sources:
            client.seek(source, 0)  # any position prevents a lookup of the committed offset
        client.discard_offset_fetches()
        # Read eagerly: after an eviction the generation is -1, which the broker never fences.
        group = client.group_metadata()
        if group.generation_id > 0:
            self.assignment = GroupAssignment(
                group.group_id,
                group.generation_id,
                group.member_id,
                self._topic,
                client.get_cached_partition_count(self._topic),
                frozenset(source.partition for source in sources),
            )


class KafkaPythonConsumer(KafkaPythonFetcher):
    def __init__(
        self, config: Mapping[str, Any], group: str, topic: str, session_seconds: float
    ) -> None:
        settings = {
            "heartbeat_interval_ms": min(1_000, round(session_seconds * 1000 / 3)),
            **CONSUMER_DEFAULTS,
            **config,
            "group_id": group,
            "auto_offset_reset": "none",
            "session_timeout_ms": round(session_seconds * 1000),
        }
        super().__init__(topic, settings)
        self._listener = _RebalanceListener(self._client, topic)
        self._client.subscribe([topic], listener=self._listener)
        try:
            self._client.partitions_for_topic(topic)  # otherwise the first assignment can be empty
        except BaseException:
            self.close()
            raise

    def poll(self, timeout_seconds: float) -> PollResult:
        messages = self._fetch_messages(timeout_seconds)  # may change the assignment
        return PollResult(self._listener.assignment, messages)

    def is_rebalance_pending(self) -> bool:
        return self._client.is_rejoin_needed()

    def get_committed_offset(
        self, partition: int, timeout_seconds: float
    ) -> CommittedOffset | None:
        source = TopicPartition(self._topic, partition)
        with (
            translate_errors(f"fetch the offsets of {self._topic}"),
            suppress(errors.RetriableError),
        ):
            commit = self._client.committed(
                source, metadata=True, timeout_ms=timeout_seconds * 1000
            )
            return (
                CommittedOffset(commit.offset, commit.metadata or "")
                if commit
                else CommittedOffset(-1, "")
            )
        return None

    def get_watermark_offsets(self, partition: int) -> tuple[int, int]:
        return self._fetch_watermark_offsets([TopicPartition(self._topic, partition)])[0]

    def get_progress(self) -> dict[int, PartitionProgress]:
        progress = {}
        # A position lookup can time out while the position is being validated.
        with translate_errors(self._action), suppress(errors.RetriableError):
            for source in self._client.assignment() - self._client.paused():
                if (position := self._client.position(source, timeout_ms=0)) is not None:
                    last_stable_offset = self._client.highwater(source)
                    progress[source.partition] = PartitionProgress(position, last_stable_offset)
        return progress

    def commit(self, offsets: Mapping[int, CommittedOffset]) -> bool:
        transient_errors = (
            errors.CommitFailedError,
            errors.RebalanceInProgressError,
            errors.RetriableError,
        )
        with translate_errors(f"commit offsets of {self._topic}"), suppress(*transient_errors):
            self._client.commit(
                convert_commits(self._topic, offsets), timeout_ms=REQUEST_TIMEOUT_MS
            )
            return True
        return False
