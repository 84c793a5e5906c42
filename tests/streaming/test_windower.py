import numpy as np
import pytest

from stream_tsc import TimingRules
from stream_tsc.core.batches import SampleBatch
from stream_tsc.streaming.windower import extract_windows

PERIOD_US = 100_000


@pytest.mark.parametrize("rules", [{"lateness": 2}, {"hold": ["a"]}, {}])
def test_extract_windows_maps_delayed_row_to_its_own_input_sample(rules):
    positions = np.repeat(np.arange(0, 100, 0.5), 2)
    time, values = (positions * PERIOD_US).astype(np.int64), positions.astype(np.float32)[:, None]
    samples = SampleBatch(["x", "y"], np.arange(len(positions)) % 2, time, values)
    result = extract_windows(samples, ["a"], 32, 8, 10.0, TimingRules(**rules))
    end_rows = result.source_row[result.windows.start + 31]
    np.testing.assert_array_equal(samples.device[end_rows], result.device)
    assert (result.time - time[end_rows]).min() >= 0
    assert (result.time - time[end_rows]).max() < PERIOD_US / 2
