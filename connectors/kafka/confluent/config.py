"""Translation of a `Connection` to librdkafka's settings."""

import logging
import ssl
from time import time
from typing import Any

from stream_tsc.kafka.protocols import CONNECT_TIMEOUT_SECONDS, Connection, SaslConfig, TlsConfig

from .. import client_settings
from ..client_settings import DEFAULT_MAX_POLL_RECORDS, validate_client_settings

# librdkafka caches a token until it expires, so a short lifetime makes it request a current one.
TOKEN_LIFETIME_SECONDS = 5

RESERVED_KEYS = ("acks", "auto_offset_reset", "enable_auto_commit", "group_id", "isolation_level")
# Other names only replace underscores with dots.
RENAMED_SETTINGS = {
    "fetch_max_wait_ms": "fetch.wait.max.ms",
    "max_request_size": "message.max.bytes",
    "metadata_max_age_ms": "topic.metadata.refresh.interval.ms",
    "request_timeout_ms": "socket.timeout.ms",
}
# The ranges that librdkafka accepts, where they are narrower than those in ALLOWED_SETTINGS.
SETTING_RANGES = {
    "fetch.max.bytes": (1_000, 2_147_483_135),
    "fetch.min.bytes": (1, 100_000_000),
    "fetch.wait.max.ms": (1, 300_000),
    "heartbeat.interval.ms": (1, 3_600_000),
    "max.partition.fetch.bytes": (1, 1_000_000_000),
    "max.poll.interval.ms": (1, 86_400_000),
    "message.max.bytes": (1_000, 1_000_000_000),
    "reconnect.backoff.max.ms": (1, 3_600_000),
    "reconnect.backoff.ms": (1, 3_600_000),
    "retry.backoff.ms": (1, 300_000),
    "socket.timeout.ms": (10, 300_000),
    "topic.metadata.refresh.interval.ms": (1, 3_600_000),
}
MAX_POLL_RECORDS = 1_000_000  # the limit of Consumer.consume
DEFAULT_RECONNECT_BACKOFF_MS = 100
DEFAULT_BACKOFF_MAX_MS = 1_000

# librdkafka logs every retry of an error that is raised once, and defaults to stderr.
_null_logger = logging.Logger("librdkafka")
_null_logger.addHandler(logging.NullHandler())
DISABLED_LOGGING_SETTINGS = {"logger": _null_logger, "log_level": 0}


class ConfluentConfig:
    """The settings common to all clients. It is not a dict, whose repr would show the password."""

    def __init__(self, connection: Connection) -> None:
        tls, sasl = connection.tls, connection.sasl
        provided = validate_client_settings(connection.client_settings, RESERVED_KEYS)
        provided.pop("enable_incremental_fetch_sessions", None)  # librdkafka has no fetch sessions
        self.connect_timeout_seconds = (
            provided.pop("bootstrap_timeout_ms", CONNECT_TIMEOUT_SECONDS * 1000) / 1000
        )
        self.max_block_seconds = provided.pop("max_block_ms", 0) / 1000  # 0 if unset
        self.max_poll_records = min(
            provided.pop("max_poll_records", DEFAULT_MAX_POLL_RECORDS), MAX_POLL_RECORDS
        )
        self._settings = {
            "bootstrap.servers": ",".join(connection.brokers),
            "client.id": "stream-tsc",
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "topic.metadata.refresh.interval.ms": client_settings.METADATA_MAX_AGE_MS,
            **_translate_settings(provided),
            **DISABLED_LOGGING_SETTINGS,
            "security.protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT"),
            **(_get_tls_settings(tls) if tls else {}),
            **(_get_sasl_settings(sasl) if sasl else {}),
        }

    def merge_with_defaults(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """Return the settings over `defaults`, which may use either library's names."""
        return _rename_settings(defaults) | self._settings


def _rename_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        RENAMED_SETTINGS.get(key, key.replace("_", ".")): value for key, value in settings.items()
    }


def _translate_settings(provided: dict[str, Any]) -> dict[str, Any]:
    """Rename kafka-python's settings, and clamp the values that librdkafka would reject."""
    settings = _rename_settings(provided)
    for key in settings.keys() & SETTING_RANGES.keys():
        minimum, maximum = SETTING_RANGES[key]
        settings[key] = min(max(settings[key], minimum), maximum)
    backoff_ms = settings.get("reconnect.backoff.ms", DEFAULT_RECONNECT_BACKOFF_MS)
    max_backoff_ms = settings.setdefault(
        "reconnect.backoff.max.ms", max(backoff_ms, DEFAULT_BACKOFF_MAX_MS)
    )
    settings["reconnect.backoff.ms"] = min(backoff_ms, max_backoff_ms)
    if settings.get("retry.backoff.ms", 0) > DEFAULT_BACKOFF_MAX_MS:
        settings["retry.backoff.max.ms"] = settings["retry.backoff.ms"]
    return settings


def _get_tls_settings(tls: TlsConfig) -> dict[str, Any]:
    tls.create_ssl_context()  # validates the files, with errors that name the setting
    system = ssl.get_default_verify_paths()
    settings = {
        "enable.ssl.certificate.verification": True,
        "ssl.endpoint.identification.algorithm": "https",
        "ssl.ca.location": tls.ca_file or system.cafile or system.capath,
        "ssl.certificate.location": tls.cert_file,
        "ssl.key.location": tls.key_file or tls.cert_file,
        "ssl.key.password": tls.key_password,
    }
    return {key: value for key, value in settings.items() if value}


def _get_sasl_settings(sasl: SaslConfig) -> dict[str, Any]:
    if token_provider := sasl.token_provider:
        token_provider()  # librdkafka would report a failure here as a timeout
        credentials: dict[str, Any] = {
            "oauth_cb": lambda _: (token_provider(), time() + TOKEN_LIFETIME_SECONDS)
        }
    else:
        credentials = {"sasl.username": sasl.username, "sasl.password": sasl.password}
    return {"sasl.mechanism": sasl.mechanism} | credentials
