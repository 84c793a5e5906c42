"""Topic metadata requests on librdkafka."""

import struct
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from stream_tsc.kafka.protocols import TopicDescription

REQUEST_TIMEOUT_SECONDS = 5.0
CONTROLLER_REFRESH_SECONDS = 0.2


def count_partitions(
    client: Any, topic: str, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS
) -> int:
    description = client.list_topics(topic, timeout_seconds).topics[topic]
    if description.error is not None:
        raise KafkaException(description.error)
    return len(description.partitions)


def wait_for_controller[T](admin: AdminClient, topic: str, future: Future[T]) -> T:
    """Return the result of an admin request about `topic`, refreshing metadata while it waits.

    librdkafka sends the request to the controller id of the last metadata response. If that broker
    has stopped, it waits without requesting metadata again.
    """
    while wait([future], CONTROLLER_REFRESH_SECONDS).not_done:
        with suppress(KafkaException):  # the future reports the failure
            admin.list_topics(topic, CONTROLLER_REFRESH_SECONDS)
    return future.result()


def describe_topic(admin: AdminClient, topic: str, timeout_seconds: float) -> TopicDescription:
    futures = admin.describe_topics(TopicCollection([topic]), request_timeout=timeout_seconds)
    description = wait_for_controller(admin, topic, futures[topic])
    uuid = description.topic_id
    halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
    return TopicDescription(
        struct.pack(">qq", *halves).hex() if any(halves) else "",
        len(description.partitions),
        min((len(partition.replicas) for partition in description.partitions), default=0),
    )
