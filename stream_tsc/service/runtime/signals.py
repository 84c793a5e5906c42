"""SIGTERM and SIGINT stop a process, and SIGHUP reloads its model."""

import signal
from collections.abc import Callable


class SignalHandler:
    """Installs the signal handlers. Create it on the main thread.

    The first SIGTERM or SIGINT requests a graceful stop. Repeating it terminates the process.
    """

    def __init__(self) -> None:
        self._is_stopping = False
        self.on_reload: Callable[[], None] = lambda: None
        signal.signal(signal.SIGTERM, self._request_stop)
        signal.signal(signal.SIGINT, self._request_stop)
        signal.signal(signal.SIGHUP, lambda *_: self.on_reload())

    def is_stopping(self) -> bool:
        return self._is_stopping

    def _request_stop(self, signal_number: int, _: object) -> None:
        self._is_stopping = True
        signal.signal(signal_number, signal.SIG_DFL)
