"""The common output type of the file readers."""

from dataclasses import dataclass

import polars as pl

from stream_tsc.core.batches import Float32Array, Int64Array


@dataclass(slots=True)
class TableChunk:
    """Consecutive rows of one file."""

    device: pl.Series  # strings
    time: Int64Array | None  # microseconds since the Unix epoch; None without a time column
    label: pl.Series  # strings; null where unlabeled
    channels: tuple[str, ...]
    values: Float32Array
    has_cases: bool = False
