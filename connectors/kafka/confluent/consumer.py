"""A consumer group member on librdkafka."""

import json
from collections.abc import Mapping

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from stream_tsc.kafka.protocols import (
    CommittedOffset,
    GroupAssignment,
    PartitionProgress,
    PollResult,
)

from ..client_settings import CONSUMER_DEFAULTS
from .config import ConfluentConfig
from .errors import OUTAGE_CODES, suppress_error_codes, translate_errors
from .fetcher import ConfluentFetcher
from .metadata import count_partitions
from .stable_offsets import STATISTICS_INTERVAL_MS, StableOffsets

# A late response is discarded, so each timeout extends the next one, up to this limit.
MAX_EXTRA_TIMEOUT_SECONDS = 1.0
REBALANCE_CODES = (
    KafkaError._ASSIGNMENT_LOST,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.UNKNOWN_MEMBER_ID,
)


def convert_commits(topic: str, commits: Mapping[int, CommittedOffset]) -> list[TopicPartition]:
    return [TopicPartition(topic, partition, *commit) for partition, commit in commits.items()]


def _read_metadata(committed: TopicPartition) -> str:
    """Return the committed JSON document, without the bytes that follow it in memory.

    confluent-kafka reads metadata up to a NUL byte, which other clients do not commit.
    """
    try:
        text = committed.metadata or ""
    except UnicodeDecodeError as error:
        text = error.object.decode(errors="replace")
    try:
        return text[: json.JSONDecoder().raw_decode(text)[1]]
    except ValueError:
        return ""


class ConfluentConsumer(ConfluentFetcher):
    """librdkafka exposes the group generation only inside opaque group metadata.

    An assignment's `member_id` is that metadata in hex, and its `generation` counts assignments.
    """

    ignored_error_codes = (*OUTAGE_CODES, KafkaError._MAX_POLL_EXCEEDED)

    def __init__(
        self, config: ConfluentConfig, group: str, topic: str, session_seconds: float
    ) -> None:
        session_ms = round(session_seconds * 1000)
        defaults = {
            "heartbeat.interval.ms": min(1_000, session_ms // 3),
            "max.poll.interval.ms": 300_000,
            **CONSUMER_DEFAULTS,
        }
        self._stable_offsets = StableOffsets(topic)
        required = {
            "group.id": group,
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "session.timeout.ms": session_ms,
            "statistics.interval.ms": STATISTICS_INTERVAL_MS,
            "stats_cb": self._stable_offsets.record_statistics,
        }
        super().__init__(config, topic, defaults, required)
        self._group, self._assignment_count, self._extra_timeout_seconds = group, 0, 0.0
        self._assignment: GroupAssignment | None = None
        self._client.subscribe([topic], self._handle_assignment, self._handle_revocation)

    def poll(self, timeout_seconds: float) -> PollResult:
        with translate_errors(f"read {self._topic}"):
            messages = self._fetch_messages(timeout_seconds)
            if self._assignment and not self._assignment.partition_count:
                with suppress_error_codes(*OUTAGE_CODES):
                    partition_count = count_partitions(self._client, self._topic)
                    self._assignment = self._assignment._replace(partition_count=partition_count)
        assignment = self._assignment
        return PollResult(
            assignment if assignment and assignment.partition_count else None, messages
        )

    def is_rebalance_pending(self) -> bool:
        return False  # librdkafka does not expose a pending rebalance

    def get_committed_offset(
        self, partition: int, timeout_seconds: float
    ) -> CommittedOffset | None:
        source = TopicPartition(self._topic, partition)
        transient_codes = *OUTAGE_CODES, KafkaError.UNSTABLE_OFFSET_COMMIT
        with (
            translate_errors(f"fetch the offsets of {self._topic}"),
            suppress_error_codes(*transient_codes),
        ):
            (committed,) = self._client.committed(
                [source], timeout_seconds + self._extra_timeout_seconds
            )
            if committed.error:
                raise KafkaException(committed.error)
            self._extra_timeout_seconds = 0.0
            return CommittedOffset(max(committed.offset, -1), _read_metadata(committed))
        self._extra_timeout_seconds = min(
            self._extra_timeout_seconds + timeout_seconds, MAX_EXTRA_TIMEOUT_SECONDS
        )
        return None

    def get_progress(self) -> dict[int, PartitionProgress]:
        with translate_errors(f"read {self._topic}"):
            return {
                partition: PartitionProgress(position, self._get_stable_offset(partition, position))
                for partition, position in self._positions.items()
            }

    def commit(self, offsets: Mapping[int, CommittedOffset]) -> bool:
        partitions = convert_commits(self._topic, offsets)
        with (
            translate_errors(f"commit offsets of {self._topic}"),
            suppress_error_codes(*OUTAGE_CODES, *REBALANCE_CODES),
        ):
            for result in self._client.commit(offsets=partitions, asynchronous=False):
                if result.error:
                    raise KafkaException(result.error)
            return True
        return False

    def _get_stable_offset(self, partition: int, position: int) -> int | None:
        """Return the last stable offset from past fetch responses, without a request.

        A transaction that opens while the partition lags counts until the next statistics report.
        """
        if partition in self._partitions_at_end:
            return position
        if (offset := self._stable_offsets.open_transaction_offsets.get(partition)) is not None:
            return max(offset, position)
        source = TopicPartition(self._topic, partition)
        _, high_watermark = self._client.get_watermark_offsets(source, cached=True)
        return high_watermark if high_watermark >= 0 else None

    def _handle_assignment(self, client: Consumer, assigned: list[TopicPartition]) -> None:
        # Read the metadata now, and require our member id in it: after an eviction it has no member
        # id, and the broker never fences its commits.
        group_metadata, member_id = client.consumer_group_metadata(), client.memberid()
        client.assign([])
        self._assignment_count += 1
        if member_id and member_id.encode() in group_metadata:
            partitions = frozenset(source.partition for source in assigned)
            self._assignment = GroupAssignment(
                self._group,
                self._assignment_count,
                group_metadata.hex(),
                self._topic,
                0,
                partitions,
            )

    def _handle_revocation(self, client: Consumer, revoked: list[TopicPartition]) -> None:
        """Also called when the partitions are lost."""
        self._assignment, self._needs_assign = None, False
        self._positions.clear()
