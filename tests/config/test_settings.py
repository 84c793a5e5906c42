"""Validation and redaction of the connection settings."""

import re

import pytest

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import create_connector
from stream_tsc.kafka.auth import build_sasl_config, build_tls_config
from stream_tsc.kafka.protocols import Connection
from tests.support.settings import (
    CLIENT_SECRET_ENVIRONMENT,
    OAUTH_CONFIG,
    REQUIRED_SETTINGS,
    SECRET,
    load_connection_settings,
)

PLAIN_CONFIG = 'sasl_mechanism = "PLAIN"\nsasl_username = "me"\n'
PASSWORD_ENVIRONMENT = {"STREAM_TSC_SASL_PASSWORD": SECRET}


def test_sasl_enables_tls_unless_explicitly_disabled(tmp_path):
    assert not load_connection_settings(tmp_path, 'name = "ignored"', {}).is_tls_enabled
    assert load_connection_settings(tmp_path, PLAIN_CONFIG, PASSWORD_ENVIRONMENT).is_tls_enabled
    assert not load_connection_settings(
        tmp_path, PLAIN_CONFIG, PASSWORD_ENVIRONMENT | {"STREAM_TSC_TLS": "0"}
    ).is_tls_enabled


def test_repr_redacts_secrets():
    login = {"sasl_mechanism": "PLAIN", "sasl_username": "me", "sasl_password": SECRET}
    key = {"tls_cert_file": "me.pem", "tls_key_password": SECRET}
    settings = ServiceSettings(**REQUIRED_SETTINGS, **login, **key, client_settings={"any": SECRET})
    connection = Connection(
        [], build_tls_config(settings), build_sasl_config(settings), settings.client_settings
    )
    assert connection.sasl.password == connection.tls.key_password == SECRET
    assert SECRET not in f"{settings} {settings!r} {connection}"


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        (
            "",
            PASSWORD_ENVIRONMENT,
            "sasl_password is set, but has no effect without sasl_mechanism",
        ),
        (PLAIN_CONFIG, {}, "PLAIN needs sasl_username, and STREAM_TSC_SASL_PASSWORD or"),
        (PLAIN_CONFIG + 'sasl_password_file = "x"', PASSWORD_ENVIRONMENT, "not both"),
        (
            PLAIN_CONFIG + f'sasl_password_file = "{SECRET}"',
            {},
            "cannot read sasl_password_file: No such",
        ),
        (f'sasl_password = "{SECRET}"', {}, "must not contain sasl_password"),
        (f"sasl_password = {SECRET}", {}, "not valid TOML (at line 1, column 17)"),
        (f'tls = {{password = "{SECRET}"}}', {}, "cannot be a table"),
        ('tls = false\ntls_ca_file = "x"', {}, "no effect with tls turned off"),
        ('tls_ca_file = "run.toml"', {}, "cannot load tls_ca_file"),
        ('tls_cert_file = "run.toml"', {}, "must contain a PEM certificate"),
        ("", {"STREAM_TSC_BROKERS": f"me:{SECRET}@kafka:9092"}, "no user or password"),
        (OAUTH_CONFIG, {}, "needs oauth_token_file or oauth_token_url"),
        (
            OAUTH_CONFIG + 'oauth_token_url = "http://login.invalid"',
            CLIENT_SECRET_ENVIRONMENT,
            "must be an https",
        ),
        (
            OAUTH_CONFIG + f'oauth_token_url = "https://a:{SECRET}@localhost"',
            CLIENT_SECRET_ENVIRONMENT,
            "no user",
        ),
        ("", {"STREAM_TSC_CLIENT_SETTINGS": f'{{"a": {SECRET}'}, "must be a table"),
        ("", {"STREAM_TSC_CLIENT_SETTINGS": '{"acks": 0}'}, "'acks': it is reserved"),
        ("client_settings.ssl_check_hostname = false", {}, "cannot be turned off"),
        (f'client_settings.sasl_plain_password = "{SECRET}"', {}, "use the tls_, sasl_"),
        ("client_settings.linger.ms = 1", {}, "did you mean linger_ms?"),
        (f'client_settings.compression_type = "{SECRET}"', {}, "zstd"),
    ],
)
def test_invalid_connection_setting_is_rejected_without_leaking_secret(
    tmp_path, text, environment, message
):
    with pytest.raises(InputError, match=re.escape(message)) as exception_info:
        create_connector(load_connection_settings(tmp_path, text, environment))
    assert SECRET not in str(exception_info.value)
