"""Topic metadata and end offsets, each requested from the brokers with a deadline."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from time import monotonic
from typing import Any

from kafka import errors
from kafka.protocol.consumer import IsolationLevel, ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from stream_tsc.kafka.protocols import EndOffsets, PartitionId, TopicDescription

from .workarounds import AdminClient

END_OFFSETS_TIMEOUT_SECONDS = 1.0  # for the metadata, and again for the leaders' responses
LATEST_TIMESTAMP = -1
CONSUMER_REPLICA_ID = -1


def describe_topic(
    admin: AdminClient, topic: str, timeout_seconds: float
) -> TopicDescription | None:
    (metadata,) = _fetch_topic_metadata(admin, [topic], timeout_seconds)
    if metadata.error_code == errors.UnknownTopicOrPartitionError.errno:
        return None
    if metadata.error_code:
        raise errors.for_code(metadata.error_code)(topic)
    topic_id = metadata.topic_id
    return TopicDescription(
        topic_id.hex if topic_id and topic_id.int else "",
        len(metadata.partitions),
        min(len(partition.replica_nodes) for partition in metadata.partitions),
    )


def get_end_offsets(
    admin: AdminClient, partitions: Collection[PartitionId]
) -> dict[PartitionId, EndOffsets]:
    # Responses are in request order, so the last stable offset cannot exceed the high watermark.
    isolation_levels = IsolationLevel.READ_COMMITTED, IsolationLevel.READ_UNCOMMITTED
    futures_by_leader = [
        [
            admin.submit_request(_build_list_offsets_request(indexes_by_topic, level), leader_id)
            for level in isolation_levels
        ]
        for leader_id, indexes_by_topic in _group_by_leader(admin, set(partitions)).items()
    ]
    deadline = monotonic() + END_OFFSETS_TIMEOUT_SECONDS
    end_offsets = {}
    for futures in futures_by_leader:
        stable_offsets, high_watermarks = (_wait_for_offsets(f, deadline) for f in futures)
        for partition in stable_offsets.keys() & high_watermarks.keys():
            end_offsets[partition] = EndOffsets(
                stable_offsets[partition], high_watermarks[partition]
            )
    return end_offsets


def _fetch_topic_metadata(
    admin: AdminClient, topics: Iterable[str], timeout_seconds: float
) -> list[Any]:
    request = MetadataRequest(
        topics=[MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics],
        allow_auto_topic_creation=False,
    )
    return admin.request_any_broker(request, monotonic() + timeout_seconds).topics


def _group_by_leader(
    admin: AdminClient, partitions: set[PartitionId]
) -> dict[int, dict[str, list[int]]]:
    """Omit partitions without a leader, or all of them if no broker answers."""
    if not partitions:
        return {}
    topics = {topic for topic, _ in partitions}
    try:
        topic_metadata = _fetch_topic_metadata(admin, topics, END_OFFSETS_TIMEOUT_SECONDS)
    except errors.RetriableError:
        return {}
    by_leader: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for topic in topic_metadata:
        if topic.error_code == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(topic.name)
        for partition in topic.partitions:
            if (topic.name, partition.partition_index) in partitions and partition.leader_id >= 0:
                by_leader[partition.leader_id][topic.name].append(partition.partition_index)
    return by_leader


def _build_list_offsets_request(
    indexes_by_topic: Mapping[str, list[int]], isolation_level: IsolationLevel
) -> Any:
    topic_class = ListOffsetsRequest.ListOffsetsTopic
    partition_class = topic_class.ListOffsetsPartition
    topics = [
        topic_class(
            name=topic,
            partitions=[
                partition_class(partition_index=index, timestamp=LATEST_TIMESTAMP)
                for index in indexes
            ],
        )
        for topic, indexes in indexes_by_topic.items()
    ]
    return ListOffsetsRequest(
        replica_id=CONSUMER_REPLICA_ID,
        isolation_level=isolation_level.value,
        topics=topics,
        min_version=2,
    )


def _wait_for_offsets(future: Future[Any], deadline: float) -> dict[PartitionId, int]:
    try:
        response = future.result(deadline - monotonic())
    except TimeoutError, errors.RetriableError:
        return {}
    return {
        (topic.name, partition.partition_index): partition.offset
        for topic in response.topics
        for partition in topic.partitions
        if not partition.error_code
    }
