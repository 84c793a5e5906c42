"""Runs measurements, and reports rejected input and failures in table cells without raising."""

import resource
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple

from stream_tsc.errors import InputError
from tests.support.kafka.harness import COMMAND

FAILED, MAX_REASON_LENGTH = "failed", 160
TIMEOUT_SECONDS = 600


class CommandResult(NamedTuple):
    cpu_seconds: float
    output: bytes


def require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def require_count(actual: int, expected: int, unit: str = "predictions") -> None:
    require_condition(actual == expected, f"got {actual:,} {unit}, expected {expected:,}")


def run_command(*arguments: object) -> CommandResult:
    """Run `stream-tsc` with `arguments`. The CPU time includes all threads and start-up."""

    def get_child_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    initial_cpu_seconds = get_child_cpu_seconds()
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, timeout=TIMEOUT_SECONDS
    )
    last_line = (
        _get_last_line((result.stderr or result.stdout).decode()) if result.returncode else ""
    )
    if last_line.startswith("error: "):
        raise InputError(last_line.removeprefix("error: "))
    require_condition(not result.returncode, f"exit status {result.returncode}: {last_line}")
    return CommandResult(get_child_cpu_seconds() - initial_cpu_seconds, result.stdout)


def try_measurement[T](measure: Callable[..., T], *arguments: object) -> T | str:
    """Return the result of `measure(*arguments)`, or an error message if it raises."""
    try:
        return measure(*arguments)
    except InputError as error:
        reason = f"rejected: {error}"
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        reason = f"{FAILED}: {_get_last_line(str(error)) or type(error).__name__}"
    return " ".join(reason.split())[:MAX_REASON_LENGTH]


def _get_last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


class MarkdownTable:
    """Prints a Markdown table row by row, and counts the cells that report a failure."""

    def __init__(self, caption: str, *headings: str, text_columns: int = 1) -> None:
        self.failure_count = 0
        print(f"{caption}\n")
        self.print_row(*headings)
        print("|---" * text_columns + "|--:" * (len(headings) - text_columns) + "|")

    def print_row(self, *cells: str) -> None:
        self.failure_count += sum(cell.startswith(f"{FAILED}: ") for cell in cells)
        print("|", " | ".join(cell.replace("|", r"\|") for cell in cells), "|", flush=True)
