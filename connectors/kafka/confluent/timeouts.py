"""Timeouts for librdkafka calls that accept no timeout, or ignore it."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread


def start_call(call: Callable[[], object]) -> Future[object]:
    """Run `call` on a daemon thread, which keeps its client alive until the call returns."""
    future: Future[object] = Future()

    def run_call() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_call, daemon=True).start()  # an executor's thread would block process exit
    return future


def call_with_timeout(timeout_seconds: float, call: Callable[[], object]) -> None:
    """Raise TimeoutError after `timeout_seconds`, and leave `call` running."""
    try:
        start_call(call).result(timeout_seconds)
    except TimeoutError:
        raise TimeoutError(f"the broker did not respond within {timeout_seconds:g} s") from None
