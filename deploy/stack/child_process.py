"""A subprocess that is killed when its context manager exits."""

import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

START_TIMEOUT_SECONDS = 300  # a first start compiles the kernels


class StackError(Exception):
    """A component of the stack failed to start or has exited."""


class ChildProcess:
    def __init__(self, name: str, command: Sequence[object], directory: Path) -> None:
        self.name = name
        self.log_path = directory / f"{name}.log"
        with self.log_path.open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def check_running(self) -> None:
        if self._process.poll() is not None:
            raise self._create_error(f"exited with status {self._process.returncode}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise self._create_error(f"was not ready after {START_TIMEOUT_SECONDS} s")
            time.sleep(0.05)

    def wait_for_success(self) -> None:
        if self._process.wait():
            raise self._create_error(f"failed with status {self._process.returncode}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Its data is about to be deleted, so a graceful shutdown is unnecessary.
        self._process.kill()
        self._process.wait()

    def _create_error(self, description: str) -> StackError:
        tail = self.log_path.read_text(errors="replace").splitlines()[-20:]
        return StackError("\n".join([f"{self.name} {description}. Last log lines:", *tail]))
