"""Reading labels from a separate interval table with columns device, start, end and label."""

from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.core.batches import SampleBatch
from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import find_columns, format_names
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers.cell_parsing import (
    detect_number_format,
    parse_column,
    parse_device_ids,
    parse_labels,
)
from stream_tsc.recordings.readers.files import add_path_to_errors
from stream_tsc.recordings.readers.table_formats import read_frames
from stream_tsc.recordings.readers.timestamp_parsing import (
    detect_timestamp_parser,
    parse_timestamps,
)


def read_intervals(path: Path, options: ReadOptions) -> pl.DataFrame:
    """Read the intervals, sorted by start. Without a device column they apply to every device."""
    with add_path_to_errors(path):
        table = pl.concat(read_frames(path, ReadOptions(encoding=options.encoding)))

        def find_column(*names: str | None) -> str | None:
            return next(filter(None, find_columns(list(filter(None, names)), table.columns)), None)

        device, label = find_column(options.device, "device"), find_column(options.label, "label")
        start, end = find_column("start", "start_time"), find_column("end", "end_time")
        if not (start and end and label) or (device is None and table.width > 3):
            raise InputError(
                "--labels requires the columns device, start, end and label, got "
                f"{format_names(table.columns)}"
            )
        number_format = detect_number_format([table[start], table[end]], options.decimal)
        same_dtype = table[start].dtype == table[end].dtype
        endpoints = pl.concat([table[start], table[end]]) if same_dtype else table[start]
        parser = parse_column(
            endpoints, detect_timestamp_parser, start, options.time_format, number_format
        )
        intervals = pl.DataFrame(
            {
                "start": parse_column(table[start], parse_timestamps, parser),
                "end": parse_column(table[end], parse_timestamps, parser),
                "label": parse_column(table[label], parse_labels),
            }
        ).with_columns(
            device=parse_column(table[device], parse_device_ids) if device else pl.lit("")
        )
        intervals = _validate_intervals(intervals)
        return intervals if device else intervals.drop("device")


def _validate_intervals(intervals: pl.DataFrame) -> pl.DataFrame:
    """Reject reversed intervals and overlaps with different labels, then sort by start."""
    start, end, label = pl.col("start"), pl.col("end"), pl.col("label")
    ordered = intervals.with_row_index("row", 1).sort("start", "end")
    max_end = end.cum_max().over("device")
    conflict = (start < end.cum_max().shift()) & label.ne_missing(label.shift())
    for is_invalid, problem in (
        (end < start, "ends before it starts"),
        (conflict.over("device"), "overlaps an interval with a different label"),
    ):
        if len(rows := ordered.filter(is_invalid)):
            raise InputError(f"the interval in data row {rows['row'][0]:,} {problem}")
    return ordered.select("device", start, max_end, label)


def assign_interval_labels(intervals: pl.DataFrame, samples: SampleBatch) -> pl.Series:
    """Return the label of each sample. Endpoints are inclusive, and the later interval wins."""
    names = pl.Series(samples.names).gather(samples.device)
    rows = pl.DataFrame({"device": names, "time": samples.time, "row": np.arange(len(samples))})
    joined = rows.sort("time").join_asof(
        intervals,
        left_on="time",
        right_on="start",
        by="device" if "device" in intervals else None,
        check_sortedness=False,
    )
    return joined.sort("row").select(pl.when(pl.col("time") <= pl.col("end")).then("label"))[
        "label"
    ]
