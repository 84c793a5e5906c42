"""TLS and SASL credentials from the settings. Secret files are reread for each connector."""

import re
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Annotated
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from stream_tsc.errors import InputError
from stream_tsc.kafka.config import ConnectionSettings
from stream_tsc.kafka.http_client import send_request
from stream_tsc.kafka.protocols import ConnectorError, RetriableError, SaslConfig, TlsConfig

BEARER_TOKEN_PATTERN = r"\A[\w.~+/-]+=*\Z"
RENEWAL_FRACTION = 0.75  # of a token's lifetime
MAX_RESPONSE_BYTES = 1 << 20


def build_tls_config(settings: ConnectionSettings) -> TlsConfig | None:
    if not settings.is_tls_enabled:
        return None
    password = _load_secret(settings, "tls_key_password")
    return TlsConfig(settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file, password)


def build_sasl_config(settings: ConnectionSettings) -> SaslConfig | None:
    if not settings.sasl_mechanism:
        return None
    token_provider: Callable[[], str] | None = None
    if settings.oauth_token_file:
        token_provider = partial(_read_token_file, settings.oauth_token_file)
    elif settings.oauth_token_url:
        token_provider = ClientCredentialsProvider(settings.oauth_token_url, settings)
    password = _load_secret(settings, "sasl_password")
    return SaslConfig(
        settings.sasl_mechanism, settings.sasl_username or "", password, token_provider
    )


def _read_token_file(path: str) -> str:
    """Read the token at `path` for each login, so that another process can renew it."""
    try:
        token = _read_secret_file(path, "oauth_token_file").strip()
    except InputError as error:  # a concurrent renewal may be replacing the file
        raise RetriableError(str(error)) from None
    if not re.match(BEARER_TOKEN_PATTERN, token):
        raise ConnectorError("oauth_token_file must contain only a bearer token")
    return token


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=BEARER_TOKEN_PATTERN)]
    expires_in: float = 60


class ClientCredentialsProvider:
    """OAuth 2.0 client credentials grant (RFC 6749, 4.4). A connector's clients share the token."""

    def __init__(self, url: str, settings: ConnectionSettings) -> None:
        from urllib.request import getproxies, proxy_bypass  # slow to import

        login = settings.oauth_client_id or "", _load_secret(settings, "oauth_client_secret")
        self._credentials = ":".join(map(quote_plus, login)).encode()
        form = {"grant_type": "client_credentials", "scope": settings.oauth_scope}
        self._url, self._body = url, urlencode({key: value for key, value in form.items() if value})
        self._ssl_context = TlsConfig(settings.tls_ca_file).create_ssl_context()
        self._ssl_context.load_default_certs()
        # Without TLS, a proxy could read the client secret.
        use_proxy = urlsplit(url).scheme == "https" and not proxy_bypass(urlsplit(url).netloc)
        self._proxy_url = getproxies().get("https") if use_proxy else None
        self._lock = Lock()
        self._token, self._renewal_time, self._expiry_time = "", 0.0, 0.0

    def __call__(self) -> str:
        with self._lock:
            if (now := monotonic()) >= self._renewal_time:
                try:
                    response = self._fetch_token()
                except RetriableError:
                    if monotonic() >= self._expiry_time:
                        raise
                else:
                    self._token = response.access_token
                    self._expiry_time = now + response.expires_in
                    self._renewal_time = now + response.expires_in * RENEWAL_FRACTION
            return self._token

    def _fetch_token(self) -> _TokenResponse:
        """Errors exclude the response, which may contain a token or echo the client secret."""
        try:
            status, response = send_request(
                self._url,
                {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"},
                self._credentials,
                self._ssl_context,
                MAX_RESPONSE_BYTES,
                self._body,
                self._proxy_url,
            )
        except OSError as error:
            is_permanent = isinstance(error, ssl.SSLCertVerificationError)
            error_class = ConnectorError if is_permanent else RetriableError
            raise error_class(f"cannot get a token from oauth_token_url: {error}") from None
        if status in (408, 429) or status >= 500:
            raise RetriableError(f"oauth_token_url is unavailable (HTTP {status})")
        if status != 200:
            raise ConnectorError(
                f"oauth_token_url rejected the token request (HTTP {status}); "
                "check the URL, oauth_client_id, the client secret and oauth_scope"
            )
        try:
            return msgspec.json.decode(response, type=_TokenResponse, strict=False)
        except ValueError:
            raise RetriableError("the response from oauth_token_url has no access_token") from None


def _load_secret(settings: ConnectionSettings, key: str) -> str:
    path = getattr(settings, f"{key}_file")
    return _read_secret_file(path, f"{key}_file") if path else getattr(settings, key) or ""


def _read_secret_file(path: str, key: str) -> str:
    """Errors exclude `path`, in case the setting `key` contains the secret itself by mistake."""
    try:
        secret = Path(path).read_text(encoding="utf-8").rstrip("\n")
    except OSError as error:
        raise InputError(f"cannot read {key}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"cannot read {key}: the file is not valid UTF-8") from None
    if not secret:
        raise InputError(f"the file in {key} is empty")
    return secret
