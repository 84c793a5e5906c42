"""Options generated from `ServiceSettings`, which declares each one's type and default.

This module adds only the help text. An option that is not passed has the value None, so that an
environment variable or the config file can set it.
"""

import functools
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.inspect import BoolType, FloatType, IntType, type_info
from typer import Option

from stream_tsc.cli.options.common import Command, set_signature
from stream_tsc.config.settings import ServiceSettings
from stream_tsc.serialization.mapping import FieldMapping

SOURCE_HELP = {
    "topic": "Input topic of samples.",
    "format": "Message format: json, telegraf, connect, influx, avro or protobuf. "
    f"Default: {FieldMapping().format}.",
}
SERVICE_HELP = {
    "name": "Consumer group ID, and prefix of the output topics.",
    "start": "Initial offset of a new consumer group: earliest or latest.",
    "hop": "Samples between predictions. Default: the model's hop.",
    "workers": "Number of worker processes on this host.",
    "guarantee": "Processing guarantee: exactly-once or at-least-once.",
    "metrics_host": "Bind address of the HTTP endpoints.",
    "metrics_port": "HTTP port of the first worker; 0 selects a free port.",
}
TIMING_HELP = {
    "order": "Order samples by time, or by arrival if timestamps are coarser than the sample rate.",
    "lateness": "Maximum lateness, in seconds, of a sample that is reordered.",
    "hold": "Comma-separated channels that are sent only on change (zero-order hold).",
    "hold_seconds": "If all channels are held, the inactivity that is a gap. Default: 10 windows.",
}
MONITORING_HELP = {
    "confidence_floor": "Confidence, from 0 to 1, below which an event's label is 'unknown'.",
    "debounce": "Multiplier of the evidence threshold for an event; 0 disables debouncing.",
    "silent_seconds": "Device inactivity that raises a silent alarm.",
    "mute": "Comma-separated alarm kinds to suppress.",
    "labels_topic": "Topic of delayed ground-truth labels, for live accuracy.",
    "keep_predictions": "Predictions that each worker buffers for the join with labels.",
}
INTERVAL_HELP = {
    "commit_seconds": "Commit interval.",
    "session_seconds": "Session timeout, after which an unresponsive worker is replaced.",
    "summary_seconds": "Interval between summaries on NAME.metrics.",
    "stuck_seconds": "Time without progress after which /healthz fails.",
    "idle_seconds": "Inactivity after which a device is evicted. Default: at least 1 hour.",
}
LIMIT_HELP = {
    "max_devices": "Maximum devices per partition. Default: derived from the memory limit.",
    "max_memory_mib": "Memory limit per worker. Default: derived from the cgroup or host limit.",
    "max_message_bytes": "Maximum size of a message.",
    "max_message_samples": "Maximum samples per message.",
    "max_name_length": "Maximum characters in a device ID.",
}
CONNECTION_HELP = {
    "brokers": "Comma-separated bootstrap servers, as HOST:PORT.",
    "config": "TOML file of settings.",
    "client": "Kafka client library.",
    "tls": "Encrypt the connection. Default: on if any TLS or SASL setting is set.",
    "tls_ca_file": "CA certificates to trust. Default: the system trust store.",
    "tls_cert_file": "Client certificate for mutual TLS.",
    "tls_key_file": "Private key, if it is not in the certificate file.",
    "tls_key_password_file": "File that contains the password of an encrypted private key.",
    "sasl_mechanism": "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.",
    "sasl_username": "Username for PLAIN and SCRAM.",
    "sasl_password_file": "File that contains the SASL password.",
    "oauth_token_file": "File that contains a bearer token; reread for each authentication.",
    "oauth_token_url": "Token endpoint for the OAuth client credentials grant.",
    "oauth_client_id": "Client ID for --oauth-token-url.",
    "oauth_client_secret_file": "File that contains the client secret.",
    "oauth_scope": "Scope to request from --oauth-token-url.",
}

ConfidenceFloorOption = Annotated[float, Option(help=MONITORING_HELP["confidence_floor"])]
DebounceOption = Annotated[float, Option(help=MONITORING_HELP["debounce"])]

_FIELDS = {field.name: field for field in msgspec.structs.fields(ServiceSettings)}
_OPTION_TYPES: dict[type, type] = {BoolType: bool, IntType: int, FloatType: float}


def add_setting_options(
    help_texts: dict[str, str], panel: str | None = None
) -> Callable[[Command], Command]:
    """Return a decorator that adds an option for each setting in `help_texts`, shown in `panel`.

    The command reads the values from `context.params`. Stacked decorators list their options from
    the innermost to the outermost.
    """
    options = [_make_parameter(name, help, panel) for name, help in help_texts.items()]

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def call_command(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if name not in help_texts})

        return set_signature(call_command, [*signature(command).parameters.values(), *options])

    return decorate_command


def _make_parameter(name: str, help: str, panel: str | None) -> Parameter:
    option_type: Any = Path  # for --config, which is not a setting itself
    option = Option(help=help, rich_help_panel=panel)
    if field := _FIELDS.get(name):
        info = type_info(field.type)  # for a union, the first member is the option's type
        option_type = _OPTION_TYPES.get(type(getattr(info, "types", [info])[0]), str)
        if isinstance(field.default, str | int | float):
            option.show_default = str(field.default)
    annotation = Annotated[option_type | None, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


add_connection_options = add_setting_options(CONNECTION_HELP, "Connection")
add_source_options = add_setting_options(SOURCE_HELP)
