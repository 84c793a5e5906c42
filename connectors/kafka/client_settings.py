"""Client defaults, and validation of `client_settings`. All adapters use kafka-python's names."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stream_tsc.errors import InputError

METADATA_MAX_AGE_MS = 30_000  # the maximum delay before added partitions are detected
CLOSE_TIMEOUT_SECONDS = 3
DEFAULT_MAX_POLL_RECORDS = 5_000
# A newly resumed partition waits for the in-flight fetch, so the fetch wait is short.
CONSUMER_DEFAULTS = {"fetch_max_wait_ms": 200, "retry_backoff_ms": 50}
# A transaction's first request is retried while the previous one's markers are written.
PRODUCER_DEFAULTS = {"batch_size": 128 << 10, "retry_backoff_ms": 10}

type PositiveInt32 = Annotated[int, Meta(ge=1, lt=1 << 31)]
type MessageBytes = Annotated[int, Meta(ge=1 << 20, lt=1 << 31)]  # a snapshot's chunks must fit

# An allowlist, so that a new client release cannot expose an unsafe setting.
ALLOWED_SETTINGS: dict[str, Any] = {
    "batch_size": PositiveInt32,
    "bootstrap_timeout_ms": PositiveInt32,
    "client_dns_lookup": Literal["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"],
    "client_id": str,
    "client_rack": str,
    "compression_type": Literal["gzip", "snappy", "lz4", "zstd"],
    "connections_max_idle_ms": PositiveInt32,
    "enable_incremental_fetch_sessions": bool,
    "fetch_max_bytes": PositiveInt32,
    "fetch_max_wait_ms": PositiveInt32,
    "fetch_min_bytes": PositiveInt32,
    "heartbeat_interval_ms": PositiveInt32,
    "linger_ms": Annotated[int, Meta(ge=0, le=1_000)],
    "max_block_ms": PositiveInt32,
    "max_partition_fetch_bytes": PositiveInt32,
    "max_poll_interval_ms": PositiveInt32,
    "max_poll_records": PositiveInt32,
    "max_request_size": MessageBytes,
    "metadata_max_age_ms": PositiveInt32,
    "receive_message_max_bytes": MessageBytes,
    "reconnect_backoff_max_ms": PositiveInt32,
    "reconnect_backoff_ms": PositiveInt32,
    "request_timeout_ms": PositiveInt32,
    "retry_backoff_ms": PositiveInt32,
}


def validate_client_settings(
    settings: Mapping[str, Any], reserved_keys: Collection[str]
) -> dict[str, Any]:
    """Return `settings` with converted values. Errors exclude values, which may be secrets."""
    validated = {}
    for key, value in settings.items():
        if key not in ALLOWED_SETTINGS:
            raise InputError(
                f"client_settings cannot set {key!r}: {_explain_rejection(key, reserved_keys)}"
            )
        try:
            validated[key] = msgspec.convert(value, ALLOWED_SETTINGS[key], strict=False)
        except msgspec.ValidationError:
            schema = msgspec.json.encode(msgspec.json.schema(ALLOWED_SETTINGS[key])).decode()
            raise InputError(f"{key} in client_settings must match the schema {schema}") from None
    return validated


def _explain_rejection(key: str, reserved_keys: Collection[str]) -> str:
    if key.startswith(("ssl", "sasl", "security")):
        return "use the tls_, sasl_ and oauth_ settings; verification cannot be turned off"
    if key in reserved_keys:
        return "it is reserved, because the delivery guarantees depend on it"
    suggestions = get_close_matches(key, ALLOWED_SETTINGS, n=1)
    hint = (
        f"did you mean {suggestions[0]}?"
        if suggestions
        else f"choose from {', '.join(ALLOWED_SETTINGS)}"
    )
    return f"it is unknown; {hint}"
