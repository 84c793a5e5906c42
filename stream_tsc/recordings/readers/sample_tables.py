"""Reader for tables with one row per sample."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.recordings.name_matching import split_unit
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers import table_formats
from stream_tsc.recordings.readers.cell_parsing import (
    detect_number_format,
    parse_column,
    parse_device_ids,
    parse_labels,
    parse_numbers,
)
from stream_tsc.recordings.readers.columns import resolve_columns
from stream_tsc.recordings.readers.files import get_default_device_name
from stream_tsc.recordings.readers.table_chunk import TableChunk
from stream_tsc.recordings.readers.timestamp_parsing import (
    detect_timestamp_parser,
    parse_timestamps,
)


def read_table_chunks(
    path: Path, options: ReadOptions, requested_channels: Sequence[str] | None
) -> Iterator[TableChunk]:
    """Yield parsed chunks. Column roles and formats are detected once, from the first rows."""
    tables = _merge_date_columns(table_formats.read_frames(path, options), options)
    first = next(tables)
    head = first[: table_formats.HEAD_ROWS]
    roles = resolve_columns(head, options, requested_channels)
    channels = roles.channels or ()
    numeric = [name for name in (*channels, roles.time) if name is not None]
    number_format = detect_number_format(map(head.get_column, numeric), options.decimal)
    if roles.time is not None:
        parser = parse_column(
            head[roles.time],
            detect_timestamp_parser,
            roles.time,
            options.time_format,
            number_format,
        )

    row_offset = 0
    for table in chain([first], tables):
        parse = partial(parse_column, row_offset=row_offset)
        device = pl.repeat(get_default_device_name(path), len(table), eager=True)
        label = pl.repeat(None, len(table), dtype=pl.String, eager=True)
        time = None
        if roles.device is not None:
            device = parse(table[roles.device], parse_device_ids)
        if roles.label is not None:
            label = parse(table[roles.label], parse_labels)
        if roles.time is not None:
            time = parse(table[roles.time], parse_timestamps, parser)
        values = np.empty((len(table), len(channels)), np.float32)
        for index, channel in enumerate(channels):
            values[:, index] = parse(table[channel], parse_numbers, number_format).to_numpy()
        yield TableChunk(device, time, label, tuple(requested_channels or channels), values)
        row_offset += len(table)


def _merge_date_columns(
    tables: Iterator[pl.DataFrame], options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """Merge separate date and time-of-day columns, as many data loggers write them."""
    first = next(tables)
    columns = {split_unit(name)[0]: name for name in first.columns}
    date, time = columns.get("date"), columns.get(split_unit(options.time or "time")[0])
    tables = chain([first], tables)
    if not (date and time and re.match(r" *\d\d?:\d\d", str(first[time][0]))):
        return tables
    merged = pl.concat_str(pl.col(date, time).cast(pl.String).str.strip_chars(), separator=" ")
    return (table.with_columns(merged.alias(time)).drop(date) for table in tables)
