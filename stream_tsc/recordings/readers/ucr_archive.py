"""Readers for the UCR (.tsv) and UEA (.ts) archive formats, which have one case per line."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from stream_tsc.core.batches import Float32Array
from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import find_channels
from stream_tsc.recordings.readers.files import open_text, read_line, strip_compression_suffix
from stream_tsc.recordings.readers.table_chunk import TableChunk

type NumberedLines = Iterator[tuple[int, str]]
type Case = tuple[str | None, list[list[str]]]  # label and cells by channel


MIN_UCR_CASE_LENGTH = 15


def is_ucr(path: Path, encoding: str) -> bool:
    """Return whether the first line of a .tsv file is a UCR case, not a header or a sample."""
    _, line = next(_read_numbered_lines(path, encoding), (0, ""))
    cells = line.split("\t")
    numbers = pl.Series(cells).cast(pl.Float64, strict=False)
    if (
        numbers.has_nulls()
        or not numbers[0].is_integer()
        or cells == [*map(str, range(len(cells)))]
    ):
        return False
    if strip_compression_suffix(path).stem.endswith(("_TRAIN", "_TEST")):
        return True
    if len(cells) > MIN_UCR_CASE_LENGTH:
        raise InputError(
            f"rows of {len(cells)} cells may be samples or UCR cases. For samples, set "
            "--separator tab; "
            "for cases, end the file name in _TRAIN.tsv or _TEST.tsv"
        )
    return False


def read_ucr(path: Path, encoding: str, requested_channels: Sequence[str] | None) -> TableChunk:
    def split_case(line: str) -> Case:
        label, *cells = line.split("\t")
        return label, [cells]

    return _build_chunk(_read_numbered_lines(path, encoding), split_case, requested_channels)


def read_ts(path: Path, encoding: str, requested_channels: Sequence[str] | None) -> TableChunk:
    lines = (
        entry
        for entry in _read_numbered_lines(path, encoding)
        if not entry[1].startswith(("#", "%"))
    )
    header: dict[str, str] = {}
    for number, line in lines:
        if not line.startswith("@"):
            raise InputError(f"line {number:,} precedes @data but is not a header line")
        tag, *value = line.split(maxsplit=1)
        if tag.lower() == "@data":
            break
        header[tag.lower()] = "".join(value)
    for tag, content in ("@timestamps", "timestamps"), ("@targetlabel", "regression targets"):
        if header.get(tag, "").lower().startswith("true"):
            raise InputError(f".ts files with {content} are not supported")
    if "@classlabel" not in header:
        raise InputError("the header has no @classLabel line")
    has_labels = header["@classlabel"].lower().startswith("true")

    def split_case(line: str) -> Case:
        channels = line.split(":")
        label = channels.pop().strip() if has_labels else None
        if label is not None and (not channels or "," in label):
            raise ValueError("the case has no label")
        return label, [channel.replace("?", "nan").split(",") for channel in channels]

    return _build_chunk(lines, split_case, requested_channels)


def _read_numbered_lines(path: Path, encoding: str) -> NumberedLines:
    with open_text(path, encoding) as file:
        lines = enumerate(iter(lambda: read_line(file), ""), 1)
        yield from ((number, line.strip()) for number, line in lines if line.strip())


def _build_chunk(
    lines: NumberedLines,
    split_case: Callable[[str], Case],
    requested_channels: Sequence[str] | None,
) -> TableChunk:
    labels: list[str | None] = []
    cases: list[Float32Array] = []
    for number, line in lines:
        try:
            label, cells = split_case(line)
            cases.append(_parse_case(cells, first_case=cases[0] if cases else None))
        except ValueError as error:
            raise InputError(f"line {number:,}: {str(error)[:200]}") from None
        labels.append(label or None)
    if not cases:
        raise InputError("the file has no cases")

    available = [str(n) for n in range(cases[0].shape[1])]
    channels = tuple(available if requested_channels is None else requested_channels)
    values = np.concatenate(cases).take(list(map(int, find_channels(channels, available))), axis=1)
    case = np.repeat(np.arange(len(cases)), list(map(len, cases)))
    device = pl.Series([f"case-{n + 1}" for n in range(len(cases))]).gather(case)
    label_column = pl.Series(labels, dtype=pl.String).gather(case)
    return TableChunk(
        device, None, label_column, channels, np.ascontiguousarray(values), has_cases=True
    )


def _parse_case(cells: list[list[str]], first_case: Float32Array | None) -> Float32Array:
    """Return an array of shape (samples, channels), with missing values linearly interpolated."""
    if first_case is not None and len(cells) != first_case.shape[1]:
        raise ValueError(f"the case has {len(cells)} channels, expected {first_case.shape[1]}")
    series = [np.array(channel, dtype=np.float32) for channel in cells]
    finite_rows = [np.flatnonzero(np.isfinite(values)) for values in series]
    if not all(map(len, finite_rows)):
        raise ValueError("a channel of the case has no values")
    # The archives pad short cases with trailing missing values; drop that padding.
    rows = np.arange(max(indices[-1] for indices in finite_rows) + 1)
    filled = [
        np.interp(rows, indices, values[indices])
        for indices, values in zip(finite_rows, series, strict=True)
    ]
    return np.stack(filled, axis=1, dtype=np.float32)
