"""Port checks and HTTP requests on the loopback interface."""

import socket
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

from deploy.kafka.broker import HOST
from deploy.stack.child_process import StackError


def check_port_is_free(port: int, flag: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise StackError(f"cannot listen on {HOST}:{port} ({error}); change {flag}") from None


def http_get(port: int, path: str) -> tuple[int, bytes]:
    """Return the status and body. Unlike urllib, this ignores proxy environment variables."""
    with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def is_endpoint_ready(port: int, path: str) -> bool:
    try:
        return http_get(port, path)[0] == HTTPStatus.OK
    except OSError:
        return False
