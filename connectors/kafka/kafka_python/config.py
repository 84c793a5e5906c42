"""Translation of a `Connection` to kafka-python's settings."""

from collections.abc import Callable
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_tsc.kafka.protocols import CONNECT_TIMEOUT_SECONDS, Connection, SaslConfig

from .. import client_settings
from .workarounds import escape_scram_username

LIBRARY_SETTINGS = {
    *KafkaAdminClient.DEFAULT_CONFIG,
    *KafkaConsumer.DEFAULT_CONFIG,
    *KafkaProducer.DEFAULT_CONFIG,
}


class KafkaPythonConfig:
    """The settings common to all clients. It is not a dict, whose repr would show the password."""

    def __init__(self, connection: Connection) -> None:
        tls, sasl = connection.tls, connection.sasl
        self._settings = {
            "bootstrap_servers": list(connection.brokers),
            "bootstrap_timeout_ms": CONNECT_TIMEOUT_SECONDS * 1000,
            "client_id": "stream-tsc",
            "reconnect_backoff_max_ms": 1_000,
            "metadata_max_age_ms": client_settings.METADATA_MAX_AGE_MS,
            "metrics_enabled": False,
            **client_settings.validate_client_settings(
                connection.client_settings, LIBRARY_SETTINGS
            ),
            "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": tls.create_ssl_context() if tls else None,
            **(_get_sasl_settings(sasl) if sasl else {}),
        }

    def get_settings(self, client_class: Any) -> dict[str, Any]:
        """Return only the settings that `client_class` accepts."""
        accepted = client_class.DEFAULT_CONFIG
        return {key: value for key, value in self._settings.items() if key in accepted}


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, source: Callable[[], str]) -> None:
        self._source = source

    def token(self) -> str:
        return self._source()


def _get_sasl_settings(sasl: SaslConfig) -> dict[str, Any]:
    username = sasl.username
    if sasl.mechanism.startswith("SCRAM"):
        username = escape_scram_username(username)
    return {
        "sasl_mechanism": sasl.mechanism,
        "sasl_plain_username": username,
        "sasl_plain_password": sasl.password,
        "sasl_oauth_token_provider": _TokenProvider(sasl.token_provider)
        if sasl.token_provider
        else None,
    }
