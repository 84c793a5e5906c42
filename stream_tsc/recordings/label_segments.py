"""Run-length encoding of a label column into the intervals that a labels topic carries."""

from collections.abc import Sequence

import polars as pl

from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.events import LabelInterval
from stream_tsc.recordings.recording import UNLABELED, Recording


def extract_label_intervals(samples: SampleBatch, label: pl.Series) -> list[LabelInterval]:
    """Return each device's runs of one label. A run ends just before the device's next row."""
    time = pl.col("time")
    previous, following = (time.shift(step).over("device").fill_null(time) for step in (1, -1))
    rows = (
        pl.DataFrame({"device": samples.device, "time": samples.time, "label": label})
        # An outlier timestamp would extend its label over all other intervals.
        .filter(previous <= time, time <= following)
        .with_columns(end=pl.max_horizontal(following - 1, time))
    )
    # A zero-length interval would label a prediction instead of a sample.
    return _merge_runs(rows, samples.names, min_duration_us=1)


def split_label_intervals(recording: Recording, period_us: int) -> list[LabelInterval]:
    """Return each device's runs of one label, split at multiples of `period_us`, sorted by end.

    A run ends at its last sample.
    """
    samples, time = recording.samples, pl.col("time")
    label = pl.Series([None, *recording.classes], dtype=pl.String)[recording.label - UNLABELED]
    rows = pl.DataFrame({"device": samples.device, "time": samples.time, "label": label})
    rows = rows.sort("device", "time", maintain_order=True).with_columns(end=time)
    return sorted(_merge_runs(rows, samples.names, time // period_us), key=lambda run: run.end)


def _merge_runs(
    rows: pl.DataFrame, names: Sequence[str], *split_keys: pl.Expr, min_duration_us: int = 0
) -> list[LabelInterval]:
    """Merge a device's consecutive labeled rows that have equal labels and `split_keys`."""
    runs = (
        rows.with_columns(run=pl.struct("label", *split_keys).rle_id().over("device"))
        .drop_nulls("label")
        .group_by("device", "run", maintain_order=True)
        .agg(pl.col("time").min(), pl.col("end").max(), pl.col("label").first())
    )
    return [
        LabelInterval(names[device], start, max(end, start + min_duration_us), label)
        for device, _, start, end, label in runs.iter_rows()
    ]
