"""Connector discovery, connection and topic creation."""

import re
from importlib.metadata import entry_points

from stream_tsc.errors import InputError
from stream_tsc.kafka.auth import build_sasl_config, build_tls_config
from stream_tsc.kafka.config import ConnectionSettings
from stream_tsc.kafka.protocols import Connection, Connector


def connect_plaintext(client: str, brokers: str) -> Connector:
    """Connect without TLS or SASL. `brokers` is a comma-separated list of HOST:PORT."""
    return create_connector(ConnectionSettings(client=client, brokers=brokers))


def create_connector(settings: ConnectionSettings) -> Connector:
    """Validate the broker addresses, load the credentials and connect with `settings.client`."""
    if "@" in settings.brokers:
        raise InputError("each address in brokers must be HOST:PORT, with no user or password")
    addresses = [address.strip() for address in settings.brokers.split(",")]
    for address in addresses:
        match = re.fullmatch(
            r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\w:.%]+\]):(\d{1,5})", address
        )
        if not match or int(match[1]) > 65535:
            raise InputError(f"each address in brokers must be HOST:PORT, got {address!r}")
    connector_class = load_connector_class(settings.client)
    client_settings = settings.client_settings or {}
    connection = Connection(
        addresses, build_tls_config(settings), build_sasl_config(settings), client_settings
    )
    return connector_class(connection)


def load_connector_class(client: str) -> type[Connector]:
    """Load the entry point `client` of the group `stream_tsc.connectors`."""
    installed = entry_points(group="stream_tsc.connectors")
    if client not in installed.names:
        choices = ", ".join(sorted(installed.names))
        raise InputError(f"client {client!r} is not installed; choose from: {choices}")
    return installed[client].load()


def validate_topic_name(topic: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise InputError(
            f"{topic!r} is not a valid Kafka topic name: "
            "use up to 249 letters, digits, dots, dashes and underscores"
        )


def ensure_topic(connector: Connector, topic: str, partition_count: int | None) -> None:
    """Create `topic` if it does not exist. None selects the brokers' default partition count."""
    # Check first, so that an existing topic does not require the Create ACL.
    if connector.get_partition_count(topic) is None:
        connector.create_topic(topic, partition_count)
