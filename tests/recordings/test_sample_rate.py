import numpy as np
import pytest

from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.recordings.sample_rate import infer_rate
from tests.support.recording_files import START_MS


def test_coarse_timestamps_require_arrival_order_and_infer_rate_from_row_count(read_content):
    sample_indices = [*range(13, 500), *range(5020, 5333)]
    text = "time,x\n" + "".join(f"{START_MS // 1000 + n // 50},{n}\n" for n in sample_indices)
    with pytest.raises(InputError, match=r"--order arrival.*--lateness.*--hold"):
        read_content(text)
    assert read_content(text, timing=TimingRules(order="arrival")).rate == 50


def test_non_increasing_timestamps_are_accepted_when_timing_rules_allow(read_content):
    swapped = "time_ms,x\n" + "".join(f"{20 * (n ^ 1)},{n}\n" for n in range(100))
    assert read_content(swapped, timing=TimingRules(lateness=0.1)).rate == 50
    for lag in 0, 1:
        rows = "".join(f"{20 * n},{n},\n{20 * n + lag},,{n}\n" for n in range(50))
        assert read_content("time_ms,x,y\n" + rows).rate == 50
    rows = "".join(f"{20 * (n // 2)},{n // 2},{n}\n" for n in range(100))
    assert read_content("time_ms,x,y\n" + rows, timing=TimingRules(hold=("y",))).rate == 50


@pytest.mark.parametrize("rate", [1 / 60, 1.0, 12.5, 30.0, 50.0, 51.2, 128.0, 12_000.0])
@pytest.mark.parametrize("distortion", ["none", "rounded", "jitter", "losses"])
def test_infer_rate_returns_exact_rate_despite_jitter_and_gaps(rate, distortion):
    rng = np.random.default_rng(0)
    sample_indices = np.arange(20_000.0)
    if distortion == "jitter":
        sample_indices += rng.uniform(-0.2, 0.2, len(sample_indices))
    if distortion == "losses":
        sample_indices = (sample_indices + 5000 * (sample_indices > 9000))[
            rng.random(len(sample_indices)) > 0.05
        ]
    unit = 1000 if distortion == "rounded" and rate < 1000 else 1
    time = np.rint(sample_indices / rate * 1e6 / unit).astype(np.int64) * unit
    assert infer_rate(np.diff(time)) == rate
