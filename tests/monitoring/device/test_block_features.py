import numpy as np
import pytest

from stream_tsc.models.drift_reference import NOISE
from stream_tsc.monitoring.device.block_features import WHITE_NOISE_MEAN_ROOT, summarize_blocks
from tests.support.models import make_random_windows


@pytest.mark.parametrize(("channels", "length"), [(1, 8), (6, 128), (19, 77)])
def test_block_summaries_match_numpy(channels, length):
    windows = make_random_windows(np.random.default_rng(0), "quantized", 5, channels, length)
    stack, actual = windows.to_stack().astype(np.float64), summarize_blocks(windows)
    ties = [(stack == extremum(stack, 2, keepdims=True)).sum(2) for extremum in (np.min, np.max)]
    noise = (np.sqrt(np.abs(np.diff(stack, 5))).mean(2) / WHITE_NOISE_MEAN_ROOT) ** 2
    expected = [stack.mean(2), stack.std(2), noise, 100 * (np.maximum(*ties) - 1) / length]
    np.testing.assert_allclose(actual, np.dstack(expected), atol=1e-4)


def test_noise_estimate_of_white_noise_equals_its_standard_deviation():
    windows = make_random_windows(np.random.default_rng(0), "noise", 1, 8, 16_000)
    assert summarize_blocks(windows)[:, :, NOISE].mean() == pytest.approx(1, abs=0.02)
