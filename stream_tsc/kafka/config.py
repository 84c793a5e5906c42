"""Connection settings, shared by every command that connects to a cluster."""

from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from stream_tsc.errors import InputError
from stream_tsc.serialization.mapping import NonEmptyString

DEFAULT_CLIENT = "confluent"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

# Each secret comes from its environment variable, or from the file in KEY_file.
SECRET_KEYS = ("tls_key_password", "sasl_password", "oauth_client_secret")
# These have no flag, since other users can read a process's arguments.
KEYS_WITHOUT_FLAGS = (*SECRET_KEYS, "client_settings")
# The values of these keys are excluded from messages and reprs.
REDACTED_KEYS = (*KEYS_WITHOUT_FLAGS, "oauth_token_url")


def get_environment_variable_name(key: str) -> str:
    return f"STREAM_TSC_{key.upper()}"


class ConnectionSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The broker addresses, client library, TLS, SASL and OAuth settings of a connection."""

    brokers: NonEmptyString
    client: NonEmptyString = DEFAULT_CLIENT
    tls: bool | None = None
    tls_ca_file: NonEmptyString | None = None
    tls_cert_file: NonEmptyString | None = None
    tls_key_file: NonEmptyString | None = None
    tls_key_password: NonEmptyString | None = None
    tls_key_password_file: NonEmptyString | None = None
    sasl_mechanism: SaslMechanism | None = None
    sasl_username: NonEmptyString | None = None
    sasl_password: NonEmptyString | None = None
    sasl_password_file: NonEmptyString | None = None
    oauth_token_file: NonEmptyString | None = None
    oauth_token_url: NonEmptyString | None = None
    oauth_client_id: NonEmptyString | None = None
    oauth_client_secret: NonEmptyString | None = None
    oauth_client_secret_file: NonEmptyString | None = None
    oauth_scope: NonEmptyString | None = None
    client_settings: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for secret in SECRET_KEYS:
            if len(self._get_provided_keys(secret)) > 1:
                raise InputError(
                    f"set {get_environment_variable_name(secret)} or {secret}_file, not both"
                )
        if self.tls is False:
            self._reject_keys("tls_", "with tls turned off")
        if not self.tls_cert_file:
            self._reject_keys("tls_key_", "without tls_cert_file")
        if self.sasl_mechanism == "OAUTHBEARER":
            self._validate_oauth()
        else:
            self._reject_keys("oauth_", "unless sasl_mechanism is OAUTHBEARER")
            if self.sasl_mechanism:
                self._require_credentials(self.sasl_mechanism, "sasl_username", "sasl_password")
            else:
                self._reject_keys("sasl_", "without sasl_mechanism")

    @property
    def is_tls_enabled(self) -> bool:
        """Any TLS or SASL setting enables TLS, unless `tls` is explicitly false."""
        return bool(self._get_provided_keys(("tls_", "sasl_"))) if self.tls is None else self.tls

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [
            (key, getattr(self, key)) for key in self.__struct_fields__ if key not in REDACTED_KEYS
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self.__rich_repr__())})"

    def _validate_oauth(self) -> None:
        self._reject_keys(("sasl_username", "sasl_password"), "with OAUTHBEARER")
        if self.oauth_token_file:
            unused_prefixes = "oauth_token_url", "oauth_client_", "oauth_scope"
            self._reject_keys(unused_prefixes, "with oauth_token_file")
        elif self.oauth_token_url:
            self._require_credentials("oauth_token_url", "oauth_client_id", "oauth_client_secret")
            if not _is_secure_url(self.oauth_token_url):
                raise InputError(
                    "oauth_token_url must be an https:// address with no user or password in it "
                    "(http:// is allowed for localhost)"
                )
        else:
            raise InputError("OAUTHBEARER needs oauth_token_file or oauth_token_url")

    def _get_provided_keys(self, prefix: str | tuple[str, ...]) -> list[str]:
        keys = self.__struct_fields__
        return [key for key in keys if key.startswith(prefix) and getattr(self, key) is not None]

    def _reject_keys(self, prefix: str | tuple[str, ...], condition: str) -> None:
        if provided_keys := self._get_provided_keys(prefix):
            raise InputError(f"{provided_keys[0]} is set, but has no effect {condition}")

    def _require_credentials(self, required_by: str, name_key: str, secret_key: str) -> None:
        if not (self._get_provided_keys(name_key) and self._get_provided_keys(secret_key)):
            raise InputError(
                f"{required_by} needs {name_key}, and "
                f"{get_environment_variable_name(secret_key)} or {secret_key}_file"
            )


def _is_secure_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    schemes = ("https", "http") if parts.hostname in LOOPBACK_HOSTS else ("https",)
    return bool(parts.hostname) and parts.scheme in schemes and "@" not in parts.netloc
