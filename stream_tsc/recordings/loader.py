"""Loading one or more files as a single recording, in memory or in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.core.batches import SampleBatch
from stream_tsc.errors import InputError
from stream_tsc.models.spec import MAX_RATE, MIN_RATE
from stream_tsc.recordings.device_ids import DeviceIdResolver, encode_categories
from stream_tsc.recordings.label_intervals import assign_interval_labels, read_intervals
from stream_tsc.recordings.name_matching import find_columns, format_names
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers import table_formats
from stream_tsc.recordings.readers.files import (
    PathLike,
    add_path_to_errors,
    find_files,
    get_format_suffix,
)
from stream_tsc.recordings.readers.sample_tables import read_table_chunks
from stream_tsc.recordings.readers.table_chunk import TableChunk
from stream_tsc.recordings.readers.ucr_archive import is_ucr, read_ts, read_ucr
from stream_tsc.recordings.recording import Recording
from stream_tsc.recordings.sample_rate import infer_recording_rate, validate_timestamp_order


@dataclass(slots=True)
class RecordingChunk:
    """Consecutive rows of one file. Device IDs are consistent across the whole recording."""

    samples: SampleBatch
    label: pl.Series  # strings; null where unlabeled
    channels: tuple[str, ...]
    has_timestamps: bool  # False if the timestamps were generated from row indices
    has_cases: bool


def read_recording(
    paths: PathLike | Iterable[PathLike],
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    channels: Sequence[str] | None = None,
    default_rate: float | None = None,
) -> Recording:
    """Read files, directories or glob patterns, in order, into one recording.

    `channels` and `default_rate` come from a model. Channels are selected by name. `default_rate`
    generates timestamps for files without a time column, unless `options.rate` is set.
    """
    chunks = list(read_recording_chunks(paths, options, channels, default_rate))
    samples = _concatenate_batches([chunk.samples for chunk in chunks])
    channel_names = chunks[0].channels
    labels = pl.concat([chunk.label.alias("label") for chunk in chunks])
    classes = sorted(labels.drop_nulls().unique())
    if options.labels is not None and not classes:
        raise InputError(
            f"{options.labels}: no sample is within an interval. Device IDs and timestamps must "
            f"match the recording, which has {format_names(samples.names)} from "
            f"{np.datetime64(int(samples.time.min()), 'us')}"
        )
    rate = options.rate or default_rate
    if batches := [chunk.samples for chunk in chunks if chunk.has_timestamps]:
        timestamped = samples if len(batches) == len(chunks) else _concatenate_batches(batches)
        if len(timestamped) > table_formats.HEAD_ROWS:
            validate_timestamp_order(timestamped, channel_names, options.timing)
        rate = options.rate or infer_recording_rate(
            timestamped, channel_names, options.timing, default_rate
        )
    label = encode_categories(labels, classes)
    return Recording(
        samples, channel_names, tuple(classes), label, rate, chunks[0].has_cases, options.timing
    )


def read_recording_chunks(
    paths: PathLike | Iterable[PathLike],
    options: ReadOptions,
    channels: Sequence[str] | None = None,
    default_rate: float | None = None,
) -> Iterator[RecordingChunk]:
    """Yield the rows of `read_recording` in chunks, with memory use independent of file size."""
    files = find_files(paths, exclude=options.labels)
    if options.rate is not None and not MIN_RATE <= options.rate <= MAX_RATE:
        raise InputError(f"--rate must be {MIN_RATE:g} to {MAX_RATE:g} Hz, got {options.rate:g}")
    requested = _select_columns(channels, options.channels)
    rate = options.rate or default_rate
    intervals = None if options.labels is None else read_intervals(options.labels, options)
    table_options = options if intervals is None else replace(options, label=None)

    first = None
    end_times: dict[str, float] = {}
    for path in files:
        resolver = DeviceIdResolver(path, end_times, rate)
        with add_path_to_errors(path):
            for index, chunk in enumerate(_read_file_chunks(path, table_options, requested)):
                first = first or chunk
                _align_channels(chunk, first, files[0], has_rate=rate is not None)
                names, has_timestamps = tuple(channels or first.channels), chunk.time is not None
                samples = resolver.build_batch(chunk)
                if has_timestamps and index == 0:
                    validate_timestamp_order(
                        samples[: table_formats.HEAD_ROWS], names, options.timing
                    )
                if intervals is not None and not has_timestamps and rate is None:
                    raise InputError("--labels requires timestamps; set --time-column or --rate")
                label = (
                    chunk.label if intervals is None else assign_interval_labels(intervals, samples)
                )
                samples = resolver.resolve_ids(samples, has_timestamps)
                yield RecordingChunk(samples, label, names, has_timestamps, chunk.has_cases)
        resolver.publish_end_times()


def _select_columns(
    model_channels: Sequence[str] | None, columns: Sequence[str] | None
) -> Sequence[str] | None:
    """Return the columns to read. Map them to `model_channels` by name, or else by position."""
    if columns is not None and len(set(columns)) < len(columns):
        raise InputError(f"--channels contains a duplicate column: {format_names(columns)}")
    if model_channels is None or columns is None:
        return model_channels or columns
    matches = list(filter(None, find_columns(model_channels, columns)))
    if len(matches) == len(model_channels):
        return matches
    if len(model_channels) != len(columns):
        raise InputError(
            f"--channels must list one column per model channel ({format_names(model_channels)}), "
            f"got {len(columns)}"
        )
    return columns


def _read_file_chunks(
    path: Path, options: ReadOptions, requested: Sequence[str] | None
) -> Iterable[TableChunk]:
    suffix = get_format_suffix(path)
    if suffix == ".ts":
        return [read_ts(path, options.encoding, requested)]
    if suffix == ".tsv" and options.separator is None and is_ucr(path, options.encoding):
        return [read_ucr(path, options.encoding, requested)]
    return read_table_chunks(path, options, requested)


def _align_channels(chunk: TableChunk, first: TableChunk, first_path: Path, has_rate: bool) -> None:
    """Check that `chunk` is compatible with `first`, and reorder its channels to match."""
    if chunk.has_cases != first.has_cases:
        raise InputError(f"tables and archive cases cannot be mixed: this file and {first_path}")
    if (chunk.time is None) != (first.time is None) and not has_rate:
        raise InputError(f"only one of this file and {first_path} has a time column; set --rate")
    if chunk.channels == first.channels:
        return
    matches = list(filter(None, find_columns(first.channels, chunk.channels)))
    if len(matches) != len(first.channels) or sorted(matches) != sorted(chunk.channels):
        raise InputError(
            f"the channels are {format_names(chunk.channels)}, but {first_path} has "
            f"{format_names(first.channels)}; select them with --channels"
        )
    chunk.values = chunk.values.take(list(map(chunk.channels.index, matches)), axis=1)


def _concatenate_batches(batches: list[SampleBatch]) -> SampleBatch:
    if len(batches) == 1:
        return batches[0]
    indices: dict[str, int] = {}
    devices = [
        np.array([indices.setdefault(name, len(indices)) for name in batch.names])[batch.device]
        for batch in batches
    ]
    return SampleBatch(
        list(indices),
        np.concatenate(devices),
        np.concatenate([batch.time for batch in batches]),
        np.concatenate([batch.values for batch in batches]),
    )
