"""The protocols that a Kafka client adapter implements.

An adapter registers its `Connector` class in the entry point group `stream_tsc.connectors`, and
translates every client failure to a `ConnectorError`.
"""

import ssl
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from stream_tsc.errors import InputError, StreamTscError
from stream_tsc.serialization.messages import MessageBatch

CONNECT_TIMEOUT_SECONDS = 5
DELIVERY_TIMEOUT_SECONDS = 60

type Record = tuple[bytes | None, bytes | None]  # key and value
type PartitionId = tuple[str, int]  # topic and partition


class ConnectorError(StreamTscError):
    """A Kafka failure. Unless it is a `RetriableError`, it persists until an operator fixes it."""


class RetriableError(ConnectorError):
    """A retry may succeed, but needs new clients: the state of in-flight requests is unknown."""


class UnknownOutcomeError(RetriableError):
    """A commit request got no response, so the transaction may or may not be committed."""


class AuthorizationError(ConnectorError):
    """The principal lacks a required ACL."""


@dataclass(frozen=True, slots=True)
class TlsConfig:
    """PEM files. The peer's certificate and host name are always verified."""

    ca_file: str | None = None  # None selects the system's trust store
    cert_file: str | None = None
    key_file: str | None = None  # None if the key is in cert_file
    key_password: str = field(default="", repr=False)

    def create_ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(f"cannot load tls_ca_file as PEM: {error.strerror}") from None
        if self.cert_file:
            try:
                # With a password of None, OpenSSL would prompt on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password)
            except OSError as error:
                raise InputError(
                    "tls_cert_file and tls_key_file must contain a PEM certificate and its key, "
                    f"and an encrypted key needs its password: {error.strerror}"
                ) from None
        return context


@dataclass(frozen=True, slots=True)
class SaslConfig:
    mechanism: str
    username: str = ""
    password: str = field(default="", repr=False)
    # For OAUTHBEARER. Thread-safe, and called for each login. It may raise ConnectorError.
    token_provider: Callable[[], str] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Connection:
    """The broker addresses and resolved credentials of a cluster."""

    brokers: Sequence[str]  # HOST:PORT
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None
    # The adapter rejects unknown or unsafe keys, and excludes the values from its errors.
    client_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)


class GroupAssignment(NamedTuple):
    """A consumer's member id and assigned partitions in one generation of its group."""

    group: str
    generation: int
    member_id: str
    topic: str
    partition_count: int
    partitions: frozenset[int]


class PollResult(NamedTuple):
    assignment: GroupAssignment | None  # None during a rebalance, when only `poll` is valid
    messages: dict[int, MessageBatch]  # by partition


class PartitionProgress(NamedTuple):
    position: int  # the next offset to be polled
    end_offset: int | None  # the last stable offset, if known; an open transaction is not lag


class CommittedOffset(NamedTuple):
    offset: int  # negative if the group has none
    metadata: str


class TopicDescription(NamedTuple):
    topic_id: str  # 32 hexadecimal digits, or "" if the cluster assigns no topic ids
    partition_count: int
    replication_factor: int  # the minimum over the topic's partitions


class EndOffsets(NamedTuple):
    last_stable_offset: int  # the first offset of the oldest open transaction, if there is one
    high_watermark: int


class Consumer(Protocol):
    """A consumer group member that reads one topic as read_committed, from explicit offsets.

    Each new assignment starts with every partition paused.
    """

    def poll(self, timeout_seconds: float) -> PollResult:
        """Return when messages arrive, or after `timeout_seconds`. An outage does not raise."""

    def is_rebalance_pending(self) -> bool:
        """Return True if the next poll is known to revoke the partitions."""

    def get_committed_offset(
        self, partition: int, timeout_seconds: float
    ) -> CommittedOffset | None:
        """Return None on a timeout, as while an open transaction has an offset for `partition`."""

    def get_watermark_offsets(self, partition: int) -> tuple[int, int]:
        """Return the log start offset and the end offset of `partition`."""

    def seek_and_resume(self, partition: int, offset: int) -> None:
        """Start fetching `partition` at `offset`."""

    def get_progress(self) -> dict[int, PartitionProgress]:
        """Return the position and end offset of each partition that is not paused."""

    def commit(self, offsets: Mapping[int, CommittedOffset]) -> bool:
        """Commit `offsets` by partition. Return False if a rebalance or outage requires a retry."""

    def close(self) -> None:
        """Leave the group."""


class Reader(Protocol):
    """Reads one topic as read_committed, without joining a group or committing offsets.

    Every partition starts paused. It never creates the topic.
    """

    def list_watermark_offsets(self) -> list[tuple[int, int]]:
        """Return the log start offset and the last stable offset of each partition."""

    def get_offsets_for_time(self, timestamp_ms: int) -> list[int | None]:
        """Return each partition's first offset at or after `timestamp_ms`, or None."""

    def seek_and_resume(self, partition: int, offset: int) -> None: ...

    def pause(self, partition: int) -> None: ...

    def poll(self, timeout_seconds: float) -> dict[int, MessageBatch]:
        """Return messages by partition when they arrive, or none after `timeout_seconds`."""

    def get_position(self, partition: int) -> int | None:
        """Return the next offset to be polled, or None if it is currently unknown."""

    def close(self) -> None: ...


class Producer(Protocol):
    """Preserves the order of each key's messages, and uses the Java client's partitioner.

    With a transactional id, every record belongs to the transaction that `commit` ends.
    """

    def send(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes]) -> None:
        """Enqueue records for `topic`, without waiting for acknowledgements."""

    def send_to_partition(self, topic: str, partition: int, records: Sequence[Record]) -> None:
        """Like `send`, for an explicit partition. A value of None is a tombstone."""

    def send_and_wait(self, topic: str, partition: int, records: Sequence[Record]) -> int:
        """Send `records`, wait for their acknowledgements, and return the first offset."""

    def flush(self) -> None:
        """Wait up to DELIVERY_TIMEOUT_SECONDS for each record, and raise if any failed."""

    def commit(self, offsets: Mapping[int, CommittedOffset], assignment: GroupAssignment) -> None:
        """Commit the sent records and the input `offsets`, unless `assignment` is stale.

        A commit request that times out is retried for DELIVERY_TIMEOUT_SECONDS, and then raises
        UnknownOutcomeError. After any other error, the transaction is not committed.
        """

    def take_first_offsets(self) -> dict[PartitionId, int]:
        """Return each partition's first acknowledged offset since the previous call.

        Only for a transactional producer, and only after `flush` has returned.
        """

    def close(self) -> None:
        """Abort an open transaction, with a timeout of a few seconds.

        After UnknownOutcomeError it sends nothing, so the coordinator retains the outcome.
        """


class TransactionAdmin(Protocol):
    """Inspects and repairs the transactions of producers that have been closed."""

    def is_committed(self, transactional_id: str) -> bool | None:
        """Return whether the id's last transaction committed, or None while it is in progress."""

    def get_group_offsets(self, group: str) -> dict[PartitionId, int]:
        """Return the group's committed offsets, without waiting for open transactions."""

    def write_markers(
        self,
        transactional_id: str,
        partitions: Collection[PartitionId],
        group: str | None,
        commit: bool,
    ) -> None:
        """End a transaction with no records in `partitions` and in the offsets of `group`.

        Its markers commit or abort any records of `transactional_id` that lack a marker there.
        A transaction that the coordinator still has open for this id is aborted first.
        """

    def close(self) -> None: ...


class Connector(Protocol):
    """Administers topics and creates the clients of one cluster."""

    def __init__(self, connection: Connection) -> None:
        """Raise if no broker responds within CONNECT_TIMEOUT_SECONDS."""

    def get_partition_count(self, topic: str) -> int | None:
        """Return None if `topic` does not exist."""

    def describe_topic(self, topic: str, timeout_seconds: float = 5.0) -> TopicDescription | None:
        """Request uncached metadata from a broker. Return None if `topic` does not exist."""

    def get_end_offsets(self, partitions: Collection[PartitionId]) -> dict[PartitionId, EndOffsets]:
        """Omit each partition whose leader does not respond within about a second."""

    def get_default_replication_factor(self) -> int | None:
        """Return the brokers' default.replication.factor, or None if they do not disclose it."""

    def get_topic_config(self, topic: str, name: str) -> str: ...

    def create_topic(
        self,
        topic: str,
        partition_count: int | None,
        settings: Mapping[str, str] | None = None,
        replication_factor: int | None = None,
    ) -> None:
        """None selects the cluster's default. A topic that already exists is not an error."""

    def open_transaction_admin(self) -> TransactionAdmin: ...

    def create_consumer(self, group: str, topic: str, session_seconds: float) -> Consumer: ...

    def create_reader(self, topic: str, partition_count: int, idle_seconds: float = 0.1) -> Reader:
        """`idle_seconds` is the broker's maximum wait before it responds to an empty fetch."""

    def create_producer(
        self, transactional_id: str | None = None, timeout_seconds: float = 0
    ) -> Producer:
        """`timeout_seconds` is the transaction timeout, after which the broker aborts it."""

    def read_partition(
        self, topic: str, partition: int, offset: int, committed_only: bool = False
    ) -> Generator[Record]:
        """Yield every record from `offset`, or the log's start if later, to the high watermark.

        With `committed_only`, yield committed records up to the last stable offset.
        """

    def close(self) -> None: ...
