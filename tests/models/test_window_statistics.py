import numpy as np
from scipy import stats

from stream_tsc.models.window_statistics import STATISTICS_PER_CHANNEL, compute_window_statistics
from tests.support.models import make_random_windows


def test_statistics_match_numpy_and_scipy():
    windows = make_random_windows(np.random.default_rng(0), "noise", 4, 3, 24)
    x = windows.to_stack().astype(np.float64)[:, 0]
    third_channel = windows.to_stack()[:, 2]
    centered = x - x.mean(axis=1, keepdims=True)
    expected = {
        0: x.mean(axis=1),
        1: x.std(axis=1),
        4: np.ptp(x, axis=1),
        5: stats.skew(x, axis=1),
        6: stats.kurtosis(x, axis=1, fisher=False),
        8: (centered > 0).mean(axis=1),
        9: np.diff(centered > 0).sum(axis=1) / 24,
        10: x[:, -1],
        15: centered[:, 18:].mean(axis=1),
        18: np.abs(np.diff(x.reshape(4, 6, 4).mean(axis=2))).mean(axis=1),
        21: 0,
        STATISTICS_PER_CHANNEL - 2: stats.pearsonr(x, third_channel, axis=1).statistic,
    }
    actual = compute_window_statistics(windows)
    for column, values in expected.items():
        np.testing.assert_allclose(actual[:, column], values, atol=1e-5, err_msg=str(column))
