"""HTTP requests to the OAuth token endpoint and the Schema Registry."""

from base64 import b64encode
from ssl import SSLContext
from urllib.parse import unquote

from stream_tsc.kafka.protocols import CONNECT_TIMEOUT_SECONDS


def send_request(
    url: str,
    headers: dict[str, str],
    credentials: bytes | None,
    ssl_context: SSLContext | None,
    max_response_bytes: int,
    body: str | None = None,
    proxy_url: str | None = None,
) -> tuple[int, bytes]:
    """Send a GET request, or a POST with `body`. Return the status and the truncated response.

    `credentials` is `username:password`, for HTTP Basic authentication. The timeout applies to the
    connection and to each read. There are no retries, and no redirects, which could disclose the
    credentials to another host. Any failure raises OSError, whose message excludes the URL and the
    response, because either may contain a secret.
    """
    import urllib3  # lazily, to keep the CLI's startup fast

    if credentials:
        headers = headers | {"Authorization": f"Basic {b64encode(credentials).decode()}"}
    try:
        manager = urllib3.PoolManager(ssl_context=ssl_context)
        if proxy_url:
            proxy = urllib3.util.parse_url("//" + proxy_url.split("://")[-1])
            proxy_headers = urllib3.make_headers(
                proxy_basic_auth=proxy.auth and unquote(proxy.auth),
                proxy_basic_auth_encoding="utf-8",
            )
            address = f"http://{proxy.host}:{proxy.port or 443}"  # TLS runs inside the tunnel
            manager = urllib3.ProxyManager(
                address, proxy_headers=proxy_headers, ssl_context=ssl_context
            )
        with (
            manager,
            manager.urlopen(
                "POST" if body else "GET",
                url,
                body=body,
                headers=headers,
                timeout=CONNECT_TIMEOUT_SECONDS,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            ) as response,
        ):
            return response.status, response.read(max_response_bytes)
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        raise _unwrap_socket_error(error) from None


def _unwrap_socket_error(error: BaseException) -> OSError:
    """Return the socket or TLS error that urllib3 wrapped, or else only the type of the cause."""
    if isinstance(error, OSError):
        return error
    causes = [cause for cause in (error.__cause__, *error.args) if isinstance(cause, BaseException)]
    return _unwrap_socket_error(causes[0]) if causes else OSError(type(error).__name__)
