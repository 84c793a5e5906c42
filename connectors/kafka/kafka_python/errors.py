"""Translation of kafka-python's exceptions to ConnectorError."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from stream_tsc.kafka.protocols import AuthorizationError, ConnectorError, RetriableError

# Authentication errors are not listed: reconnecting reloads the credentials, which may fix them.
NON_RETRIABLE_ERRORS = (
    errors.IncompatibleBrokerVersion,
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTopicError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except ConnectorError:
        raise
    except Exception as error:  # the library also raises exceptions other than KafkaError
        # A failed transaction preserves only the text of its first error.
        if denial := re.search(r"\b(\w+)AuthorizationFailedError\b", f"{error!r} {error}"):
            raise AuthorizationError(
                f"cannot {action}: not authorized ({denial[1]} ACL)"
            ) from error
        is_permanent = any(isinstance(e, NON_RETRIABLE_ERRORS) for e in (error, *error.args))
        error_class = ConnectorError if is_permanent else RetriableError
        raise error_class(f"cannot {action}: {str(error) or type(error).__name__}") from error
