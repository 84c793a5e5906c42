"""Translation of librdkafka's errors to ConnectorError."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from stream_tsc.kafka.protocols import AuthorizationError, ConnectorError, RetriableError

ACL_RESOURCE_TYPES = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "Cluster",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Group",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Topic",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "TransactionalId",
}
# Authentication errors are not listed: reconnecting reloads the credentials, which may fix them.
NON_RETRIABLE_CODES = {
    KafkaError._INVALID_ARG,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_VERSION,
}
# A broker or the group coordinator is unavailable.
OUTAGE_CODES = (
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.REQUEST_TIMED_OUT,
)


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        code, reason = error.args[0].code(), error.args[0].str()
        if code in ACL_RESOURCE_TYPES:
            raise AuthorizationError(
                f"cannot {action}: not authorized ({ACL_RESOURCE_TYPES[code]} ACL)"
            ) from error
        error_class = ConnectorError if code in NON_RETRIABLE_CODES else RetriableError
        raise error_class(f"cannot {action}: {reason}") from error
    except (BufferError, TimeoutError) as error:
        raise RetriableError(f"cannot {action}: {error}") from error


@contextmanager
def suppress_error_codes(*codes: int) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() not in codes:
            raise
