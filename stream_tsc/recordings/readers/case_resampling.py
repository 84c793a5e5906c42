"""Resampling of unequal-length UCR/UEA cases to a common length."""

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Int64Array, SampleBatch

# Limits the common length relative to the mean, so that one outlier cannot multiply memory use.
MAX_LENGTH_RATIO = 4


def compute_common_length(cases: SampleBatch) -> int:
    """Return the maximum case length, capped at MAX_LENGTH_RATIO times the mean."""
    lengths = np.bincount(cases.device)
    return min(int(lengths.max()), int(MAX_LENGTH_RATIO * lengths.mean()))


def resample_cases(cases: SampleBatch, window: int) -> tuple[SampleBatch, Int64Array]:
    """Resample each case to `window` samples, unless all cases have equal length.

    Also returns the source row of each output row.
    """
    lengths = np.bincount(cases.device)
    if lengths.min() == lengths.max():
        return cases, np.arange(len(cases))
    offsets = np.cumsum(lengths) - lengths
    position = (offsets[:, None] + np.linspace(0, 1, window) * (lengths[:, None] - 1)).ravel()
    source = position.astype(np.int64)
    time = np.tile(np.arange(window) * MICROSECONDS_PER_SECOND, len(lengths))
    rows = np.arange(len(cases))
    columns = [np.interp(position, rows, column) for column in cases.values.T]
    values = np.stack(columns, axis=1, dtype=np.float32)
    return SampleBatch(cases.names, cases.device[source], time, values), source
