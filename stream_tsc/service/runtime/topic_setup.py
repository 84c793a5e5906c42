"""Creates and validates the service's topics, and describes the ACLs that it requires."""

import logging
from contextlib import suppress
from time import monotonic, sleep

from stream_tsc.config.settings import OUTPUT_TOPIC_SUFFIXES, ServiceSettings
from stream_tsc.errors import InputError
from stream_tsc.kafka.protocols import AuthorizationError, Connector, ConnectorError, RetriableError

log = logging.getLogger(__name__)

STATE_CLEANUP_POLICY = {"cleanup.policy": "compact"}
# Segments roll frequently, so that compaction deletes replaced snapshots promptly.
STATE_TOPIC_CONFIG = STATE_CLEANUP_POLICY | {
    "segment.bytes": str(64 << 20),
    "segment.ms": "600000",
    "delete.retention.ms": "3600000",
}
DESCRIBE_TIMEOUT_SECONDS = 1.0  # short, so that a retry can go to another broker
RETRY_BACKOFF_SECONDS = 0.05


def prepare_topics(connector: Connector, settings: ServiceSettings, is_restart: bool) -> str:
    """Create the missing output topics, and return the input topic's id."""
    source = connector.describe_topic(settings.topic)
    if source is None:
        if is_restart:
            raise RetriableError(f"the topic {settings.topic} was deleted and not yet recreated")
        raise InputError(
            f"the topic {settings.topic} does not exist at {settings.brokers}; "
            "check --topic, or create it first (`stream-tsc replay` does)"
        )
    if settings.labels_topic:
        # Check authorization only: the labels topic may be created later.
        connector.get_partition_count(settings.labels_topic)
    state_topic, created_topics, unauthorized_topics = settings.get_output_topic("state"), set(), []
    for suffix in OUTPUT_TOPIC_SUFFIXES:
        topic = settings.get_output_topic(suffix)
        count = source.partition_count if suffix in ("predictions", "events", "state") else 1
        config = STATE_TOPIC_CONFIG if topic == state_topic else {}
        try:
            # Describe first, so that an existing topic does not require the Create ACL.
            if (existing := connector.describe_topic(topic)) is None:
                _create_output_topic(connector, topic, count, config, source.replication_factor)
                created_topics.add(topic)
            elif existing.replication_factor < source.replication_factor and not is_restart:
                log.warning(
                    "%s has replication factor %d and the input has %d; increase it with "
                    "kafka-reassign-partitions.sh, or one broker's failure can lose outputs",
                    *(topic, existing.replication_factor, source.replication_factor),
                )
        except AuthorizationError:
            details = "".join(f" {key}={value}" for key, value in config.items())
            unauthorized_topics.append(
                f"\n  {topic}: partitions={count} "
                f"replication.factor={source.replication_factor}{details}"
            )
    if unauthorized_topics:
        raise AuthorizationError(
            "not authorized to create or describe these topics. "
            "Create them with this configuration, or grant the Create ACL:"
            + "".join(unauthorized_topics)
        )
    # Validate a new topic too, or a missing DescribeConfigs ACL would surface only at a restart.
    try:
        _validate_cleanup_policy(connector, state_topic)
    except RetriableError:
        if state_topic not in created_topics:  # a new topic's config may still be propagating
            raise
    return source.topic_id


def verify_topic_id(connector: Connector, settings: ServiceSettings, expected_id: str) -> None:
    """Raise RetriableError unless the input topic's id is still `expected_id`.

    A consumer reads a recreated topic from its old positions, with no error.
    """
    deadline = monotonic() + settings.session_seconds
    while True:
        try:
            source = connector.describe_topic(settings.topic, DESCRIBE_TIMEOUT_SECONDS)
            break
        except RetriableError:
            if monotonic() > deadline:
                raise
            sleep(RETRY_BACKOFF_SECONDS)
    if source is None or source.topic_id != expected_id:
        raise RetriableError(f"the topic {settings.topic} with id {expected_id} was deleted")


def _create_output_topic(
    connector: Connector,
    topic: str,
    partition_count: int,
    config: dict[str, str],
    min_replication_factor: int,
) -> None:
    default_factor = 1
    if min_replication_factor > 1:
        with suppress(RetriableError):  # the queried broker may be down
            default_factor = connector.get_default_replication_factor() or 1
    replication_factor = min_replication_factor if min_replication_factor > default_factor else None
    try:
        connector.create_topic(topic, partition_count, config, replication_factor)
    except ConnectorError as error:
        if isinstance(error, AuthorizationError) or not config:
            raise
        # Some managed clusters forbid segment settings, and differ in the error code.
        connector.create_topic(topic, partition_count, STATE_CLEANUP_POLICY, replication_factor)
        log.warning("created %s with only cleanup.policy set: %s", topic, error)


def describe_acls(settings: ServiceSettings) -> str:
    """Return the ACLs that `settings` require, as text for an authorization error."""
    state_topic = settings.get_output_topic("state")
    acls = [
        *(f"Read on topic {topic}" for topic in (settings.topic, settings.labels_topic) if topic),
        f"Read on group {settings.name}",
        *(f"Write on topic {settings.get_output_topic(name)}" for name in OUTPUT_TOPIC_SUFFIXES),
        f"Read on topic {state_topic}",
        f"DescribeConfigs on topic {state_topic}",
    ]
    if settings.guarantee == "exactly-once":
        acls.append(f"Write on transactional ids with the prefix {settings.name}.")
    return "\n  ".join(["The service needs these ACLs:", *acls])


def _validate_cleanup_policy(connector: Connector, topic: str) -> None:
    try:
        policy = connector.get_topic_config(topic, "cleanup.policy")
    except AuthorizationError:
        raise AuthorizationError(
            f"cannot check that {topic} has cleanup.policy=compact: "
            "this account lacks DescribeConfigs on it"
        ) from None
    if policy != "compact":
        raise InputError(
            f"the topic {topic} has cleanup.policy={policy}, so retention would delete devices' "
            "windows; set cleanup.policy=compact"
        )
