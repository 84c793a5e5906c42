"""The first connection to a cluster, with a diagnosis of TLS and SASL failures."""

import ssl
from typing import Any

from kafka import errors

from stream_tsc.kafka.protocols import Connection, ConnectorError, RetriableError

from .. import error_messages
from .config import KafkaPythonConfig
from .errors import translate_errors
from .workarounds import AdminClient, create_client


def open_admin(connection: Connection) -> AdminClient:
    """Raise immediately on a permanent failure. Report any other as the cause of the timeout."""
    config = KafkaPythonConfig(connection).get_settings(AdminClient)
    action = f"connect to Kafka at {','.join(connection.brokers)}"
    transient_cause: str | None = None
    permanent_error: ConnectorError | None = None

    def classify_error(broker_connection: Any, error: BaseException) -> ConnectorError | None:
        nonlocal permanent_error, transient_cause
        error = _unwrap_error(error, broker_connection)
        if isinstance(error, ConnectorError):  # from the token provider
            permanent_error = error
        elif cause := _describe_permanent_failure(error, connection):
            permanent_error = ConnectorError(f"cannot {action}: {cause}")
        transient_cause = transient_cause or _describe_transient_failure(error, connection)
        return permanent_error

    with translate_errors(action):
        try:
            return create_client(AdminClient, config, classify_error)
        except Exception as error:
            if permanent_error:
                raise permanent_error from None
            if not isinstance(error, errors.KafkaTimeoutError):
                raise
            if transient_cause:
                raise RetriableError(f"cannot {action}: {transient_cause}") from None
            timeout_seconds = config["bootstrap_timeout_ms"] / 1000
            raise RetriableError(
                error_messages.describe_timeout(connection, timeout_seconds)
            ) from None


class _PeerClosedError(Exception):
    """The peer closed an established connection, before or after its first response."""

    def __init__(self, has_responded: bool) -> None:
        self.has_responded = has_responded


def _unwrap_error(error: BaseException, broker_connection: Any) -> BaseException:
    """Return the cause of a KafkaConnectionError, which wraps every socket error."""
    if not isinstance(error, errors.KafkaConnectionError):
        return error
    if broker_connection.parser is None:
        return error.__context__ or error
    alerts = (arg for arg in error.args if isinstance(arg, ssl.SSLError) and _get_tls_alert(arg))
    return next(alerts, _PeerClosedError(broker_connection.broker_version_data is not None))


def _get_tls_alert(error: ssl.SSLError) -> str:
    """Return the description of the peer's TLS alert, or "" if it sent none."""
    return (error.reason or "").partition("_ALERT_")[2].replace("_", " ").lower()


def _describe_permanent_failure(error: BaseException, connection: Connection) -> str | None:
    sasl = connection.sasl
    if isinstance(error, ssl.SSLCertVerificationError):
        detail = error.verify_message.rstrip(".")
        if "mismatch" in detail:
            return (
                f"the broker's certificate is for another host name ({detail}); "
                "--brokers must use a host name in the certificate"
            )
        return (
            f"the broker's certificate is not trusted ({detail}); tls_ca_file must contain its CA"
        )
    if isinstance(error, ssl.SSLError) and (alert := _get_tls_alert(error)):
        if "certificate" in alert or alert == "unknown ca":
            return error_messages.describe_client_certificate_failure(
                connection, f"TLS alert: {alert}"
            )
    elif sasl and isinstance(error, errors.SaslAuthenticationFailedError):
        return error_messages.describe_authentication_failure(sasl)
    elif sasl and isinstance(error, errors.UnsupportedSaslMechanismError):
        return error_messages.describe_unsupported_mechanism(sasl)
    elif isinstance(error, errors.IllegalSaslStateError):
        return error_messages.SASL_NOT_ENABLED
    return None


def _describe_transient_failure(error: BaseException, connection: Connection) -> str | None:
    """Diagnose `error`. A restarting broker can also cause some of these failures."""
    tls = connection.tls
    if isinstance(error, errors.InvalidReceiveError) and not tls:
        return "the response is not plaintext Kafka; if this port uses TLS, give --tls"
    if isinstance(error, ssl.SSLError) and _get_tls_alert(error):
        return f"the broker ended TLS with the alert: {_get_tls_alert(error)}"
    if isinstance(error, ssl.SSLError | ConnectionResetError) and tls:
        return error_messages.TLS_NOT_ENABLED
    if not isinstance(error, _PeerClosedError):
        return None
    if error.has_responded:
        return None if connection.sasl else error_messages.SASL_REQUIRED
    if tls:
        evidence = "inferred from a disconnect after the TLS handshake"
        return error_messages.describe_client_certificate_failure(connection, evidence)
    return error_messages.TLS_REQUIRED
