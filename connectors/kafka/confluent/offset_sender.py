"""Sends a transaction's offsets, working around librdkafka's stale group coordinator cache.

A producer caches the group's coordinator. If that broker leaves the cluster metadata, librdkafka
ends its thread but keeps the cache entry. send_offsets_to_transaction then waits for a connection
that is never attempted, and ignores its timeout. No API evicts the entry or cancels the call, but
an entry that is unused for metadata.max.age.ms expires. So after a broker leaves, the call is
delayed until the entry has expired, and the transaction continues.

https://github.com/confluentinc/librdkafka/issues/5511
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from math import inf
from time import monotonic, sleep
from typing import NamedTuple

from confluent_kafka import KafkaException, Producer, TopicPartition

from .timeouts import start_call

CACHE_MAX_AGE_MS = 1_000
COORDINATOR_CACHE_SETTINGS = {
    "metadata.max.age.ms": CACHE_MAX_AGE_MS,
    # Topic metadata has the same maximum age, and must be refreshed before it expires.
    "topic.metadata.refresh.interval.ms": CACHE_MAX_AGE_MS // 2,
}
# librdkafka scans for expired entries once per second.
CACHE_EXPIRY_SECONDS = CACHE_MAX_AGE_MS / 1000 + 1.2
METADATA_TIMEOUT_SECONDS = 0.5
POLL_INTERVAL_SECONDS = 0.25
# How long a pending call may take to recover after a broker has left.
RECOVERY_TIMEOUT_SECONDS = 2.0


class BrokerIds(NamedTuple):
    registered: set[int]
    # Excludes brokers with replicas of the topic but none in sync, as in a controlled shutdown.
    active: set[int]


class OffsetSender:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._broker_ids = BrokerIds(set(), set())
        self._cache_expiry_time = -inf
        self._call: Future[object] | None = None

    def send_offsets(
        self,
        get_client: Callable[[], Producer],
        offsets: list[TopicPartition],
        group_metadata: bytes,
    ) -> None:
        """Add `offsets` to the transaction, fenced by the consumer's `group_metadata`.

        The client is passed as a getter, so that no traceback keeps it running after `close`.
        """
        topic, timeout_seconds = offsets[0].topic, self._timeout_seconds
        if broker_ids := _fetch_broker_ids(get_client(), topic):
            if self._broker_ids.active - broker_ids.active:
                sleep(max(self._cache_expiry_time - monotonic(), 0))
            self._broker_ids = broker_ids
        self._call = call = start_call(
            lambda: get_client().send_offsets_to_transaction(
                offsets, group_metadata, timeout_seconds
            )
        )
        deadline = monotonic() + timeout_seconds
        while wait([call], POLL_INTERVAL_SECONDS).not_done:
            if monotonic() > deadline:
                raise TimeoutError(
                    f"no response from the group coordinator for the offsets of {topic}"
                )
            # A crash, or a shutdown that began after the check above, can still block the call.
            broker_ids = _fetch_broker_ids(get_client(), topic)
            if broker_ids and self._broker_ids.registered - broker_ids.registered:
                deadline = min(deadline, monotonic() + RECOVERY_TIMEOUT_SECONDS)
        self._cache_expiry_time = monotonic() + CACHE_EXPIRY_SECONDS
        call.result()

    def is_call_pending(self) -> bool:
        return self._call is not None and not self._call.done()


def _fetch_broker_ids(client: Producer, topic: str) -> BrokerIds | None:
    """Return None if the metadata request for `topic` fails."""
    try:
        metadata = client.list_topics(topic, METADATA_TIMEOUT_SECONDS)
    except KafkaException:
        return None
    partitions = metadata.topics[topic].partitions.values()
    replicas = {broker_id for partition in partitions for broker_id in partition.replicas}
    in_sync = {broker_id for partition in partitions for broker_id in partition.isrs}
    return BrokerIds(set(metadata.brokers), metadata.brokers.keys() - (replicas - in_sync))
