"""Compare MultiRocket with a NumPy reference implementation."""

from itertools import groupby

import numpy as np
import pytest

from stream_tsc.core.batches import WindowBatch
from stream_tsc.models.rocket.multirocket import MultiRocketKernels
from tests.support.minirocket_reference import convolve_reference, iter_reference_kernels
from tests.support.models import make_random_windows
from tests.support.pooling_models import (
    make_random_multirocket,
)


def pool_reference(output, bias):
    above = output > bias
    if not above.any():
        return [0, 0, 0, -1]
    longest = max(len(list(run)) for is_above, run in groupby(above.tolist()) if is_above)
    return [above.mean(), longest, output[above].mean(), np.flatnonzero(above).mean()]


def compute_reference_features(pooled, features, window):
    statistics = []
    for kernels, series in zip(pooled.kernel_sets, (window, np.diff(window)), strict=True):
        for subset, triple, dilation, padded, span in iter_reference_kernels(
            kernels, features // 8
        ):
            output = convolve_reference(series[subset], triple, dilation)
            if not padded:
                output = output[4 * dilation : -4 * dilation]
            statistics += [pool_reference(output, bias) for bias in kernels.biases[span]]
    return np.ravel(statistics)


@pytest.mark.parametrize("count", [1, 19, 25])
@pytest.mark.parametrize(
    ("channels", "window", "features"), [(1, 10, 13_000), (6, 128, 4_000), (12, 700, 1_400)]
)
def test_features_match_reference_on_integer_samples(channels, window, features, count):
    """Integer sums are exact in any order, and often equal a bias."""
    windows = make_random_windows(np.random.default_rng(count), "integers", count, channels, window)
    kernels = MultiRocketKernels.fit(windows, features)
    expected = compute_reference_features(kernels, features, windows.to_stack()[-1])
    np.testing.assert_allclose(kernels.transform(windows)[-1], expected, rtol=1e-6)


@pytest.mark.parametrize("signal_kind", ["quantized", "flat"])
def test_fraction_features_match_minirocket_transform(signal_kind):
    windows = make_random_windows(np.random.default_rng(0), signal_kind, 9, 6, 64)
    pooled = MultiRocketKernels.fit(windows, 4_000)
    kernel_sets = (windows, WindowBatch.from_stack(np.diff(windows.to_stack())))
    fractions = [
        kernels.transform(batch)
        for kernels, batch in zip(pooled.kernel_sets, kernel_sets, strict=True)
    ]
    np.testing.assert_allclose(pooled.transform(windows)[:, ::4], np.hstack(fractions), rtol=1e-6)


def test_default_feature_count_matches_paper():
    windows = make_random_windows(np.random.default_rng(0), "noise", 2, 6, 128)
    assert MultiRocketKernels.fit(windows).feature_count == 49_728


@pytest.mark.parametrize("count", [1, 16, 27])
def test_fused_head_matches_matrix_product(count):
    scorer = make_random_multirocket(classes=19).scorer
    windows = make_random_windows(np.random.default_rng(1), "noise", count, 3, 32)
    expected = (scorer.kernels.transform(windows) - scorer.center) @ scorer.weights.T
    np.testing.assert_allclose(scorer.compute_logits(windows), expected, atol=1e-4)
