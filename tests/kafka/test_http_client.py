import base64
import gzip
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from stream_tsc.kafka.auth import build_sasl_config
from stream_tsc.kafka.config import ConnectionSettings
from stream_tsc.kafka.http_client import send_request
from stream_tsc.kafka.protocols import ConnectorError, RetriableError
from tests.support.schema_registry import MockRegistry

SECRET = "hunter2"
TOKEN_RESPONSE = b'HTTP/1.0 200 OK\r\n\r\n{"access_token": "abc"}'


@pytest.fixture(autouse=True)
def _clear_proxy_variables(monkeypatch):
    for name in "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def start_server():
    """Serve one request on loopback. Return the address, and a future of the request's bytes."""

    def serve_once(listener, response, ssl_context):
        with listener:
            connection, _ = listener.accept()
        connection.settimeout(10)
        if ssl_context:
            connection = ssl_context.wrap_socket(connection, server_side=True)
        with connection:
            request = connection.recv(1 << 16)
            connection.sendall(response)
            socket.socket.shutdown(connection, socket.SHUT_WR)
            with suppress(OSError):  # closing with unread data would reset the connection
                while connection.recv(1 << 16):
                    pass
            return request

    def start_server(response, ssl_context=None):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(10)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        return address, executor.submit(serve_once, listener, response, ssl_context)

    with ThreadPoolExecutor() as executor:
        yield start_server


def fetch_token(url, **overrides):
    settings = ConnectionSettings(
        brokers="127.0.0.1:0",
        sasl_mechanism="OAUTHBEARER",
        oauth_token_url=url,
        oauth_client_id="app",
        oauth_client_secret=SECRET,
        **overrides,
    )
    return build_sasl_config(settings).token_provider()


def test_response_is_truncated_and_not_decompressed():
    body = gzip.compress(bytes(10_000))
    with MockRegistry() as registry:
        registry.fault = 200, body, ("Content-Encoding", "gzip")
        assert send_request(registry.url, {}, None, None, 10) == (200, body[:10])


@pytest.mark.parametrize(
    "response",
    [b"", b"%b\r\n\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%b\r\n"],
    ids=["disconnect", "status_line", "chunk_length"],
)
def test_protocol_error_excludes_url_and_response(start_server, response):
    address, _ = start_server(response.replace(b"%b", SECRET.encode()))
    with pytest.raises(RetriableError, match="cannot get a token") as raised:
        fetch_token(f"http://{address}/{SECRET}")
    assert SECRET not in str(raised.value)


def test_plaintext_token_request_ignores_proxy_variables(start_server, monkeypatch):
    address, request = start_server(TOKEN_RESPONSE)
    for name in "http_proxy", "https_proxy":
        monkeypatch.setenv(name, f"http://{address}")
    assert fetch_token(f"http://{address}/token") == "abc"
    assert request.result().startswith(b"POST /token ")
    assert b"Content-Type: application/x-www-form-urlencoded" in request.result()


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_tls_token_request_opens_tunnel_through_https_proxy(start_server, monkeypatch, scheme):
    address, request = start_server(b"HTTP/1.0 403 Forbidden\r\n\r\n")
    monkeypatch.setenv("https_proxy", f"{scheme}me:p%40ss@{address}")
    with pytest.raises(RetriableError, match="403"):
        fetch_token(f"https://{address}/token")
    assert request.result().startswith(f"CONNECT {address} ".encode())
    assert base64.b64encode(b"me:p@ss") in request.result()
    assert base64.b64encode(f"app:{SECRET}".encode()) not in request.result()


def test_token_endpoint_certificate_is_verified(start_server, tmp_path, monkeypatch):
    ca, ssl_context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(ssl_context)
    ca.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    address, _ = start_server(TOKEN_RESPONSE, ssl_context)
    with pytest.raises(ConnectorError, match="CERTIFICATE_VERIFY_FAILED") as raised:
        fetch_token(f"https://{address}/token")
    assert not isinstance(raised.value, RetriableError)

    address, request = start_server(TOKEN_RESPONSE, ssl_context)
    monkeypatch.setenv("https_proxy", address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert fetch_token(f"https://{address}/token", tls_ca_file=ca_file) == "abc"
    assert request.result().startswith(b"POST /token ")
