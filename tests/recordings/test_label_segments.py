import numpy as np
import polars as pl

from stream_tsc.core.batches import SampleBatch
from stream_tsc.recordings.label_segments import extract_label_intervals, split_label_intervals
from stream_tsc.recordings.recording import UNLABELED, Recording


def make_samples(device, time):
    values = np.zeros((len(time), 1), np.float32)
    return SampleBatch(["a", "b"], np.array(device), np.array(time), values)


def test_extract_label_intervals_extends_runs_to_next_row_and_ignores_outliers():
    samples = make_samples([0] * 7, [0, 10, 9000, 30, 40, 50, 60])
    label = pl.Series(["sit", "sit", "sit", "sit", "sit", None, "walk"])
    assert extract_label_intervals(samples, label) == [("a", 0, 49, "sit"), ("a", 60, 61, "walk")]


def test_split_label_intervals_splits_at_period_and_sorts_by_end():
    samples = make_samples([0, 0, 0, 1, 1], [110, 0, 90, 50, 60])
    recording = Recording(samples, ("x",), ("sit", "walk"), np.array([0, 0, 0, 1, UNLABELED]), None)
    assert split_label_intervals(recording, period_us=100) == [
        ("b", 50, 50, "walk"),
        ("a", 0, 90, "sit"),
        ("a", 110, 110, "sit"),
    ]
