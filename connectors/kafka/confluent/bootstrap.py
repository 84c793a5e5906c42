"""The first connection to a cluster, with a diagnosis of TLS and SASL failures.

librdkafka retries every failure, and reports it only as text. A permanent failure raises
immediately, and any other is reported as the cause of the timeout.
"""

import logging
import re
from collections import deque
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient

from stream_tsc.kafka.protocols import Connection, ConnectorError, RetriableError

from .. import error_messages
from .config import ConfluentConfig
from .errors import suppress_error_codes

SYSLOG_INFO_LEVEL = 6


def open_admin(connection: Connection, config: ConfluentConfig) -> AdminClient:
    reports: deque[KafkaError] = deque(maxlen=100)
    log_lines: deque[str] = deque(maxlen=100)
    logger = logging.Logger("bootstrap")  # librdkafka reports a disconnect only in its log

    def capture_log_record(record: logging.LogRecord) -> bool:
        log_lines.append(record.getMessage())
        return False

    logger.addFilter(capture_log_record)
    callbacks: dict[str, Any] = {
        "error_cb": reports.append,
        "logger": logger,
        "log_level": SYSLOG_INFO_LEVEL,
    }
    admin = AdminClient(config.merge_with_defaults({}) | callbacks)
    error_prefix = f"cannot connect to Kafka at {','.join(connection.brokers)}"
    deadline = monotonic() + config.connect_timeout_seconds
    try:
        while monotonic() < deadline:
            with suppress_error_codes(KafkaError._TIMED_OUT):
                admin.cluster_id(0.05)  # available after the first metadata response
                return admin
            admin.poll(0)
            for report in reports:
                if cause := _describe_permanent_failure(report, connection):
                    raise ConnectorError(f"{error_prefix}: {cause}")
        for line in log_lines:
            if cause := _describe_transient_failure(line, connection):
                raise RetriableError(f"{error_prefix}: {cause}")
        raise RetriableError(
            error_messages.describe_timeout(connection, config.connect_timeout_seconds)
        )
    finally:
        del admin  # a reference from a traceback would keep the client reconnecting


def _describe_permanent_failure(report: KafkaError, connection: Connection) -> str | None:
    text, sasl = report.str(), connection.sasl
    if "certificate verify failed" in text:
        return (
            "the broker's certificate is not trusted, or is for another host name; tls_ca_file "
            "must contain its CA, and --brokers a host name in the certificate"
        )
    if alert := re.search(r"alert ([a-z ]*certificate[a-z ]*|unknown ca)", text):
        return error_messages.describe_client_certificate_failure(
            connection, f"TLS alert: {alert[1]}"
        )
    if not sasl or report.code() != KafkaError._AUTHENTICATION:
        return None
    if "Unsupported SASL mechanism" in text:
        return error_messages.describe_unsupported_mechanism(sasl)
    if "not valid in current SASL state" in text:
        return error_messages.SASL_NOT_ENABLED
    return (
        error_messages.describe_authentication_failure(sasl)
        if "SASL authentication error" in text
        else None
    )


def _describe_transient_failure(text: str, connection: Connection) -> str | None:
    """Diagnose a log line. A restarting broker can also cause some of these failures."""
    is_disconnected = re.search("Disconnected|reset by peer|Invalid response size", text)
    if connection.tls and "SSL_HANDSHAKE" in text and "timed out" not in text:
        return error_messages.TLS_NOT_ENABLED
    if is_disconnected and not connection.tls and "APIVERSION_QUERY" in text:
        return error_messages.TLS_REQUIRED
    return error_messages.SASL_REQUIRED if is_disconnected and not connection.sasl else None
