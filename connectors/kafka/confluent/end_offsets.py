"""Lists last stable offsets and high watermarks, tolerating unavailable partitions."""

from collections.abc import Collection, Iterable
from concurrent.futures import Future
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from stream_tsc.kafka.protocols import EndOffsets, PartitionId

from .errors import ACL_RESOURCE_TYPES

BATCH_TIMEOUT_SECONDS = 0.3
PARTITION_TIMEOUT_SECONDS = 1.0


def get_end_offsets(
    admin: AdminClient, partitions: Collection[PartitionId]
) -> dict[PartitionId, EndOffsets]:
    """One unavailable partition fails a whole call, so the retry makes one call per partition."""
    if not partitions:
        return {}
    offsets = _list_end_offsets(admin, [set(partitions)], BATCH_TIMEOUT_SECONDS)
    retries = [[partition] for partition in set(partitions) - offsets.keys()]
    return offsets | _list_end_offsets(admin, retries, PARTITION_TIMEOUT_SECONDS)


def _list_end_offsets(
    admin: AdminClient, batches: Iterable[Collection[PartitionId]], timeout_seconds: float
) -> dict[PartitionId, EndOffsets]:
    stable_futures: dict[TopicPartition, Future[Any]] = {}
    high_futures: dict[TopicPartition, Future[Any]] = {}
    for batch in batches:
        request = {TopicPartition(*partition): OffsetSpec.latest() for partition in batch}
        stable_futures |= admin.list_offsets(
            request, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=timeout_seconds
        )
        high_futures |= admin.list_offsets(
            request,
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=timeout_seconds,
        )
    offsets = {}
    for partition, stable_future in stable_futures.items():
        try:
            stable, high = stable_future.result().offset, high_futures[partition].result().offset
        except KafkaException as exception:
            if exception.args[0].code() in ACL_RESOURCE_TYPES:
                raise
            continue
        if min(stable, high) >= 0:
            # The two requests are concurrent, so the high watermark may be the older value.
            offsets[partition.topic, partition.partition] = EndOffsets(stable, max(stable, high))
    return offsets
