import numpy as np
import polars as pl
import pytest

from stream_tsc.recordings.labeled_windows import label_windows
from tests.support.labeled_data import (
    RATE,
    TONE_FREQUENCIES_HZ,
    convert_table_to_recording,
    make_tone_table,
    make_zero_windows,
)


@pytest.mark.parametrize("seed", range(8))
def test_label_windows_assigns_majority_label_with_interleaved_devices(seed, tmp_path):
    rng = np.random.default_rng(seed)
    labels = list(TONE_FREQUENCIES_HZ)
    runs = {
        device: [(labels[rng.integers(5)], rng.integers(1, 40)) for _ in range(30)]
        for device in "abc"
    }
    table = (
        make_tone_table(runs).sort("time", "device").with_columns(x=pl.int_range(pl.len()) * 1.0)
    )
    window, hop = int(rng.integers(2, 40)), int(rng.integers(1, 50))

    data = label_windows(convert_table_to_recording(table, tmp_path), window, hop, RATE)

    first_rows = data.windows.samples[data.windows.start, 0].tolist()
    actual = dict(zip(first_rows, zip(data.label, data.single_label, strict=True), strict=True))
    for device_rows in table.partition_by("device"):
        for first in range(0, len(device_rows) - window + 1, hop):
            window_labels = device_rows["label"][first : first + window].to_list()
            if window_labels.count(None) <= window / 2:
                label, single = actual.pop(device_rows["x"][first])
                max_count = max(window_labels.count(name) for name in data.classes)
                assert window_labels.count(data.classes[label]) == max_count
                assert single == (max_count == window)
    assert not actual


def test_subsample_stratified_preserves_proportions_and_rare_classes():
    data = make_zero_windows([0] * 9000 + [1] * 3 + [2] * 1000, [0] * 10_003)
    assert data.subsample_stratified(1000).count_by_class().tolist() == [899, 3, 99]
