import json
import logging

from stream_tsc.service.observability.json_logging import (
    INTERVAL_SECONDS,
    MAX_RECORDS_PER_INTERVAL,
    JsonLinesFormatter,
    RateLimitFilter,
)


def make_record(created, message="lost %s", level=logging.WARNING, **extra):
    fields = {"msg": message, "args": ('a "b"\nc',), "created": created, "levelno": level}
    return logging.makeLogRecord(fields | {"levelname": logging.getLevelName(level)} | extra)


def test_formatter_emits_one_json_line_per_record():
    line = JsonLinesFormatter("har").format(make_record(0, reason="retention"))
    entry = json.loads(line)
    assert "\n" not in line
    assert entry.pop("process") > 0
    assert entry == {
        "time": "1970-01-01T00:00:00Z",
        "level": "warning",
        "pipeline": "har",
        "message": 'lost a "b"\nc',
        "reason": "retention",
    }


def test_rate_limit_suppresses_and_counts_repeated_warnings():
    rate_limit = RateLimitFilter()
    assert (
        sum(rate_limit.filter(make_record(second / 10)) for second in range(100))
        == MAX_RECORDS_PER_INTERVAL
    )
    assert rate_limit.filter(make_record(11, "another %s"))
    assert rate_limit.filter(make_record(11, level=logging.INFO))
    next_interval_record = make_record(INTERVAL_SECONDS)
    assert rate_limit.filter(next_interval_record)
    assert next_interval_record.suppressed == 100 - MAX_RECORDS_PER_INTERVAL
