"""Parsing of a timestamp column, with the format detected once from the first rows."""

import re
from collections.abc import Callable
from functools import partial

import polars as pl

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.timestamps import (
    MAX_TIMESTAMP_US,
    MIN_INFERRED_EPOCH_SECONDS,
    NANOSECONDS_PER_UNIT,
    TIMESTAMP_RANGE_TEXT,
    infer_epoch_units,
)
from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import split_unit
from stream_tsc.recordings.readers.cell_parsing import (
    NumberFormat,
    normalize_number_text,
    parse_strings,
    validate_cells,
)

# Converts cells to microseconds since the Unix epoch, or to null where parsing fails.
type TimestampParser = Callable[[pl.Series], pl.Series]

_COLUMN_UNITS = {**NANOSECONDS_PER_UNIT, "min": 60 * 10**9, "h": 3600 * 10**9}
_UNIT_NAMES = {nanoseconds: unit for unit, nanoseconds in _COLUMN_UNITS.items()}
_UNIT_PATTERNS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msec|millis|milliseconds?",
    "us": "us|\u03bcs|usec|micros|microseconds?",
    "ns": "ns|nanos|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hours?",
}
# End of 2099. A larger number in a file is as likely to be device uptime as an epoch timestamp.
_MAX_EPOCH_SECONDS = 4.1e9
_EXCEL_DAYS = (25_569, 73_050)  # 1970 to 2099

_ISO_DATE = "%Y-%m-%d"
_UNAMBIGUOUS_DATES = [_ISO_DATE, "%d-%B-%Y", "%B-%d-%Y"]
_DATE_ORDERS = {"day-first": "%d-%m-%Y", "month-first": "%m-%d-%Y"}
_FLAG = "--time-format"


def detect_timestamp_parser(
    head: pl.Series, name: str, time_format: str | None, number_format: NumberFormat
) -> TimestampParser:
    """Return a parser for column `name`, detected from `head` unless `time_format` is set."""
    if head.dtype in (pl.Datetime, pl.Date):
        return lambda column: column.dt.epoch("us")
    if head.dtype == pl.Duration:
        return lambda column: column.dt.total_microseconds()
    if time_format is not None and "%" in time_format:
        # Python's %f matches a fraction of any length; the polars equivalent is %.f.
        return partial(_parse_pattern, pattern=time_format.replace(".%f", "%.f"))
    if time_format not in (None, "excel", *_COLUMN_UNITS, *_DATE_ORDERS):
        formats = ", ".join([*_COLUMN_UNITS, "excel", *_DATE_ORDERS])
        raise InputError(
            f"cannot be parsed: {_FLAG} must be {formats} or a pattern, got {time_format!r}"
        )
    if _normalize_numbers(head[:1], number_format).cast(pl.Float64, strict=False).has_nulls():
        return _detect_date_parser(parse_strings(head), time_format)
    unit = time_format
    if unit is None or unit in _DATE_ORDERS:
        unit = _infer_unit(
            _normalize_numbers(head, number_format).cast(pl.Float64, strict=False), name
        )
    return partial(_parse_numeric, unit=unit, number_format=number_format)


def parse_timestamps(column: pl.Series, parser: TimestampParser) -> Int64Array:
    """Parse `column` to microseconds since the Unix epoch. The default time zone is UTC."""
    time = parser(column)
    validate_cells(column, time.is_null(), f"a timestamp in the format of row 1 or of {_FLAG}")
    validate_cells(
        column, (time < 0) | (time >= MAX_TIMESTAMP_US), f"a timestamp {TIMESTAMP_RANGE_TEXT}"
    )
    return time.to_numpy(writable=True)


def _normalize_numbers(column: pl.Series, number_format: NumberFormat) -> pl.Series:
    if column.dtype.is_numeric():
        return column
    return normalize_number_text(parse_strings(column), number_format)


def _infer_unit(numbers: pl.Series, name: str) -> str:
    """Infer the unit from the column name, the epoch magnitude or the intervals, in that order."""
    base_name, unit = split_unit(name)
    words = [unit.casefold()] if unit else base_name.split("_")
    for unit, pattern in _UNIT_PATTERNS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return unit
    ordered = numbers.drop_nulls().unique().sort()
    median = ordered[len(ordered) // 2]
    nanoseconds, is_epoch = infer_epoch_units(median)
    if is_epoch and median * nanoseconds / 1e9 < _MAX_EPOCH_SECONDS:
        return _UNIT_NAMES[nanoseconds]
    # Intervals below 1 imply seconds. An interval of 20 could also be milliseconds.
    is_subsecond = 2 * (ordered.diff() < 0.999).sum() >= len(ordered)
    if (
        is_subsecond
        and median < MIN_INFERRED_EPOCH_SECONDS
        and not _EXCEL_DAYS[0] < ordered[0] < _EXCEL_DAYS[1]
    ):
        return "s"
    raise InputError(
        f"contains numbers such as {median:.15g}, whose unit is ambiguous. "
        f"Set {_FLAG} s, ms, us, ns, min, h or, for spreadsheet serial dates, excel"
    )


def _parse_numeric(column: pl.Series, unit: str, number_format: NumberFormat) -> pl.Series:
    cells = _normalize_numbers(column, number_format)
    numbers = cells.cast(pl.Float64, strict=False)
    if unit == "excel":  # millisecond precision
        time = ((numbers - _EXCEL_DAYS[0]) * 86_400_000).round() * 1000
    else:
        time = (numbers * (_COLUMN_UNITS[unit] / 1000)).round()
    rounded = time.cast(pl.Int64, strict=False)
    if unit != "ns":
        return rounded
    exact = cells.cast(pl.Int64, strict=False) // 1000  # exceeds float64 precision
    return exact.zip_with(exact.is_not_null(), rounded)


def _detect_date_parser(text: pl.Series, time_format: str | None) -> TimestampParser:
    for pattern in "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f":
        if re.match(r"\d{4}-", text[0] or "") and not _parse_pattern(text[:1], pattern).has_nulls():
            return partial(_parse_iso, pattern=pattern)
    orders = [_DATE_ORDERS[time_format]] if time_format in _DATE_ORDERS else _DATE_ORDERS.values()
    parsers = [partial(_parse_dates, date_pattern=date) for date in (*_UNAMBIGUOUS_DATES, *orders)]
    matching = [parser for parser in parsers if (parser(text[:1])[0] or 0) > 0]
    if not matching and not _parse_time_of_day(text[:1]).has_nulls():
        return _parse_time_of_day
    if not matching:
        expected = f"a timestamp. Set {_FLAG} to its pattern, such as '%d/%m/%y %H:%M:%S'"
        validate_cells(text, pl.Series([True]), expected)
    if len(matching) == 1:
        return matching[0]
    failure_counts = [parser(text).null_count() for parser in matching]
    if failure_counts[0] == failure_counts[1]:
        raise InputError(
            f"contains dates such as {text[0][:80]!r}, whose day and month order is ambiguous. "
            f"Set {_FLAG} day-first or {_FLAG} month-first"
        )
    return matching[failure_counts.index(min(failure_counts))]


def _parse_pattern(column: pl.Series, pattern: str) -> pl.Series:
    parsed = parse_strings(column).str.to_datetime(
        pattern, time_unit="us", strict=False, cache=False
    )
    return parsed.dt.epoch("us")


def _parse_iso(column: pl.Series, pattern: str) -> pl.Series:
    time = _parse_pattern(column, pattern)
    return _parse_dates(column, _ISO_DATE) if time.has_nulls() else time


def _parse_time_of_day(column: pl.Series) -> pl.Series:
    text = parse_strings(column).str.extract(r"^(\d\d?:\d\d:\d\d.*)")  # 10:30 may be mm:ss
    return _parse_dates("1970-01-01 " + text, _ISO_DATE)


def _parse_dates(column: pl.Series, date_pattern: str) -> pl.Series:
    parts = (
        parse_strings(column)
        .str.to_uppercase()
        .str.extract_groups(
            r"^(?<date>\w+[-/., ]+\w+[-/., ]+\d+)"
            r"(?:[T_, ]+(?<minute>\d\d?:\d\d)(?<second>:\d\d(?:[.,]\d+)?)? ?(?<half>[AP]M)?)?"
            r" ?(?:Z|UTC|GMT)? ?(?<zone>[+-]\d\d(?::?\d\d)?)?$"
        )
    )
    text = parts.struct.unnest().select(
        pl.concat_str(
            pl.col("date").str.replace_all(r"[-/., ]+", "-") + " ",
            pl.col("minute").fill_null("00:00"),
            pl.col("second").fill_null(":00").str.replace(",", ".", literal=True),
            pl.col("half").fill_null(""),
            pl.col("zone").fill_null("Z"),
        )
    )
    time = _parse_pattern(text.to_series(), f"{date_pattern} %H:%M:%S%.f%#z")
    if not time.has_nulls():
        return time
    return time.zip_with(
        time.is_not_null(), _parse_pattern(text.to_series(), f"{date_pattern} %I:%M:%S%.f%p%#z")
    )
