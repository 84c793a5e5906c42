"""Logs to stderr as JSON Lines, with a rate limit on repeated warnings."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

# The rate limit for each message template at level WARNING or above.
MAX_RECORDS_PER_INTERVAL, INTERVAL_SECONDS = 10, 60
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message"}


@dataclass
class _RateLimitWindow:
    start_time: float
    written_count: int = 0
    suppressed_count: int = 0


class RateLimitFilter(logging.Filter):
    """A fixed-window rate limiter. The next record that passes has the count in `suppressed`."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[object, _RateLimitWindow] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        window = self._windows.setdefault(record.msg, _RateLimitWindow(record.created))
        if record.created - window.start_time >= INTERVAL_SECONDS:
            window.start_time, window.written_count = record.created, 0
        if window.written_count == MAX_RECORDS_PER_INTERVAL:
            window.suppressed_count += 1
            return False
        if window.suppressed_count:
            record.suppressed = window.suppressed_count
        window.written_count, window.suppressed_count = window.written_count + 1, 0
        return True


class JsonLinesFormatter(logging.Formatter):
    """Formats a record and its `extra` fields as one JSON object, labeled with `pipeline`."""

    def __init__(self, pipeline: str) -> None:
        super().__init__()
        self._pipeline = pipeline

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "pipeline": self._pipeline,
            "process": record.process,
            "message": record.getMessage(),
            **{
                key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES
            },
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


def log_to_stderr(pipeline: str) -> None:
    """Install the handler on the stream_tsc logger only, since Kafka clients log every retry."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter(pipeline))
    handler.addFilter(RateLimitFilter())
    log = logging.getLogger("stream_tsc")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
