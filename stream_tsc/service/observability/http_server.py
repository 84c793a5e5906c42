"""Serves /metrics, /healthz and /readyz from a background thread."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from stream_tsc.errors import InputError
from stream_tsc.service.observability.health import Health

log = logging.getLogger(__name__)


@contextmanager
def serve_endpoints(
    host: str, port: int, registry: CollectorRegistry, health: Health
) -> Iterator[int]:
    """Serve while the context is open. Yield the bound port, which is ephemeral if `port` is 0."""
    try:
        server = _EndpointServer(host, port, registry, health)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {host}:{port}: {error.strerror}; "
            "choose another --metrics-port or --metrics-host"
        ) from None
    with server:
        Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class _EndpointServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, registry: CollectorRegistry, health: Health) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.registry = registry
        self.probes = {"/healthz": health.is_alive, "/readyz": health.is_ready}
        super().__init__((host, port), _EndpointHandler)


class _EndpointHandler(BaseHTTPRequestHandler):
    server: _EndpointServer
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # do not log a traceback when a client disconnects
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send_reply(HTTPStatus.OK, encode(self.server.registry), content_type)
        elif probe := self.server.probes.get(path):
            status = HTTPStatus.OK if probe() else HTTPStatus.SERVICE_UNAVAILABLE
            self._send_reply(status, f"{status.phrase}\n".encode())
        else:
            self._send_reply(HTTPStatus.NOT_FOUND, b"Try /metrics, /healthz or /readyz\n")

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _send_reply(
        self, status: HTTPStatus, body: bytes, content_type: str = "text/plain"
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
