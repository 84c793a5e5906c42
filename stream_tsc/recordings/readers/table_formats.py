"""Incremental reading of Parquet, JSON Lines and delimited text files as data frames."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import msgspec
import polars as pl

from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers.csv_dialect import Dialect, detect_dialect
from stream_tsc.recordings.readers.files import (
    PARQUET_SUFFIXES,
    get_format_suffix,
    open_text,
    read_line,
    read_text_blocks,
    strip_compression_suffix,
)

# Format detection uses a fixed number of rows, so that it is independent of block boundaries.
HEAD_ROWS = 100_000
DIALECT_LINE_COUNT = 200
SCHEMA_LINE_COUNT = 10_000
PARQUET_CHUNK_ROWS = 65_536


def read_frames(path: Path, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yield non-empty frames. The first has at least HEAD_ROWS rows, or the entire file."""
    frames = (
        _read_parquet(path)
        if get_format_suffix(path) in PARQUET_SUFFIXES
        else _read_text(path, options)
    )
    head, row_count = [], 0
    for frame in frames:
        head.append(frame)
        if (row_count := row_count + len(frame)) >= HEAD_ROWS:
            break
    if not row_count:
        raise InputError("the file has no samples")
    yield pl.concat(head)
    del head
    yield from filter(len, frames)


def _read_parquet(path: Path) -> Iterator[pl.DataFrame]:
    if strip_compression_suffix(path) != path:
        raise InputError("externally compressed Parquet is not supported; decompress the file")
    table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    yield from table.collect_batches(chunk_size=PARQUET_CHUNK_ROWS)


def _read_text(path: Path, options: ReadOptions) -> Iterator[pl.DataFrame]:
    with open_text(path, options.encoding) as file:
        lines = iter(lambda: read_line(file), "")
        skipped_count = sum(1 for _ in islice(lines, max(options.skip_rows, 0)))
        head = list(islice(lines, DIALECT_LINE_COUNT))
        start = "".join(head).lstrip()
        if "\0" in start:
            raise UnicodeError("the file contains NUL bytes")
        if re.match(r"\[\s*\{", start):
            raise InputError("expected JSON Lines, got a JSON array; convert with `jq -c '.[]'`")
        if start.startswith("{"):
            yield from _read_json_lines(
                file, [*head, *islice(lines, SCHEMA_LINE_COUNT - len(head))]
            )
        else:
            yield from _read_delimited(
                file, head, detect_dialect(head, options.separator), skipped_count
            )


def _read_json_lines(file: TextIO, head: list[str]) -> Iterator[pl.DataFrame]:
    schema = dict.fromkeys(_collect_json_keys(_replace_non_finite("".join(head)), 1), pl.String)
    line_number = 1
    for block in map(_replace_non_finite, read_text_blocks(file, "".join(head), quoted=False)):
        try:
            frame = pl.read_ndjson(block.encode(), schema=schema) if block.strip() else None
        except pl.exceptions.PolarsError:
            # Raises with the line number, which polars omits.
            _collect_json_keys(block, line_number)
            raise
        if frame is not None:
            yield frame
        line_number += block.count("\n")


def _replace_non_finite(block: str) -> str:
    """Replace NaN and Infinity, which Python and pandas write but JSON forbids, with null."""
    if "NaN" not in block and "Infinity" not in block:
        return block
    return re.sub(r'(?<!\\)": ?(NaN|-?Infinity)(?= ?[,}])', '":null', block)


def _collect_json_keys(block: str, first_line: int) -> Iterable[str]:
    decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    keys: dict[str, Any] = {}
    for number, line in enumerate(block.split("\n"), first_line):
        try:
            keys.update(decode(line.strip() or "{}"))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"line {number:,} is not a JSON object: {error}") from None
    return keys


def _read_delimited(
    file: TextIO, head: list[str], dialect: Dialect, skipped_count: int
) -> Iterator[pl.DataFrame]:
    header = [name or f"Unnamed: {n}" for n, name in enumerate(dialect.header)]
    if duplicates := [name for name, count in Counter(header).items() if count > 1]:
        raise InputError(f"duplicate column names: {format_names(duplicates)}")
    line_offset = skipped_count + dialect.first_row
    for block in read_text_blocks(file, "".join(head[dialect.first_row :]), quoted=True):
        frame = _parse_csv_block(_strip_padding(block, dialect.separator), dialect, line_offset)
        frame.columns = header or frame.columns
        yield frame
        line_offset += block.count("\n")


def _strip_padding(block: str, separator: str) -> str:
    if separator == " ":
        text = pl.Series([block]).str.replace_all(r"[ \t]{2,}|\t", " ")
        return text.str.replace_all(r"(?m)^ | $", "").item()
    if ' "' in block:
        return re.sub(rf'(?<={re.escape(separator)}) +"(?![{re.escape(separator)}\n"])', '"', block)
    return block


def _parse_csv_block(block: str, dialect: Dialect, line_offset: int) -> pl.DataFrame:
    # Read strings: type inference converts device 007 to 7 and fails on a late decimal.
    schema = dict.fromkeys(map(str, range(dialect.column_count)), pl.String)
    # Prepend a header: polars takes the column count from the first row, which may be blank.
    content = (dialect.separator.join(schema) + "\n" + block).encode()
    try:
        frame = pl.read_csv(content, separator=dialect.separator, schema=schema)
    except pl.exceptions.PolarsError:
        _validate_row_lengths(block, dialect, line_offset)
        raise
    # Blank lines are skipped, except in a single-column table, where they are missing values.
    if dialect.column_count == 1 or (not frame[:, -1].has_nulls() and '""' not in block):
        return frame
    if '"' in block or block.count(dialect.separator) != len(frame) * (dialect.column_count - 1):
        _validate_row_lengths(block, dialect, line_offset)
    return frame.filter(pl.any_horizontal(pl.all().str.contains(r"\S")))


def _validate_row_lengths(block: str, dialect: Dialect, line_offset: int) -> None:
    """Reject rows of the wrong length, which polars would pad, shifting cells between columns."""
    reader = csv.reader(io.StringIO(block), delimiter=dialect.separator)
    for cells in reader:
        if len(cells) != dialect.column_count and "".join(cells).strip():
            raise InputError(
                f"line {line_offset + reader.line_num:,} has {len(cells)} cells, "
                f"expected {dialect.column_count}"
            )
