"""Compare MiniRocket with a NumPy reference implementation."""

import numpy as np
import pytest

from stream_tsc import InputError
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from tests.support.minirocket_reference import convolve_reference, iter_reference_kernels
from tests.support.models import make_random_windows


def compute_reference_features(kernels, features, series):
    fractions = []
    for subset, triple, dilation, padded, span in iter_reference_kernels(kernels, features):
        output = convolve_reference(series[subset], triple, dilation)
        if not padded:
            output = output[4 * dilation : -4 * dilation]
        fractions.extend((output[:, None] > kernels.biases[span]).mean(axis=0))
    return fractions


SHAPES = [(1, 9, 10_000), (6, 128, 10_000), (3, 51, 1_000), (12, 30, 84), (2, 700, 3_000)]


@pytest.mark.parametrize("count", [1, 3, 35])
@pytest.mark.parametrize(("channels", "window", "features"), SHAPES)
def test_features_equal_reference_on_integer_samples(channels, window, features, count):
    """Integer sums are exact in any order, and often equal a bias."""
    windows = make_random_windows(np.random.default_rng(count), "integers", count, channels, window)
    kernels = MiniRocketKernels.fit(windows, features)
    expected = compute_reference_features(kernels, features, windows.to_stack()[-1])
    np.testing.assert_allclose(kernels.transform(windows)[-1], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("channels", "window", "features"), SHAPES)
def test_features_match_reference_on_noise(channels, window, features):
    rng = np.random.default_rng(0)
    kernels = MiniRocketKernels.fit(
        make_random_windows(rng, "noise", 10, channels, window), features
    )
    test_windows = make_random_windows(rng, "noise", 1, channels, window)
    difference = kernels.transform(test_windows)[0] - compute_reference_features(
        kernels, features, test_windows.to_stack()[0]
    )
    assert (np.abs(difference) > 1e-6).mean() < 0.001  # rounding moves a few outputs across a bias


def test_biases_are_golden_ratio_quantiles_of_padded_output():
    windows = make_random_windows(np.random.default_rng(0), "noise", 1, 6, 128)
    kernels = MiniRocketKernels.fit(windows)
    assert kernels.feature_count == 9_996
    quantiles = np.arange(1, 9_997) * (1 + 5**0.5) / 2 % 1
    for subset, triple, dilation, _, span in iter_reference_kernels(kernels, 10_000):
        output = convolve_reference(windows.to_stack()[0, subset], triple, dilation)
        expected = np.quantile(output, quantiles[span])
        np.testing.assert_allclose(kernels.biases[span], expected, atol=1e-4)


def test_fit_and_transform_use_same_summation_order():
    """On a constant signal, all interior outputs and most biases equal one rounding error."""
    windows = make_random_windows(np.random.default_rng(1), "flat", 1, 6, 128)
    kernels = MiniRocketKernels.fit(windows)
    tied = np.repeat(~kernels.padded, kernels.bias_count) & (np.abs(kernels.biases) < 1e-5)
    assert tied.sum() > 2_000
    assert kernels.transform(windows)[0, tied].mean() < 0.02


def test_channel_subsets_are_distinct_and_log_uniform_in_size():
    channels = MiniRocketKernels.fit(
        make_random_windows(np.random.default_rng(0), "noise", 2, 6, 128)
    ).channels
    sizes = (channels >= 0).sum(axis=1)
    assert all(len(set(row[:size])) == size for row, size in zip(channels, sizes, strict=True))
    expected = np.diff(np.log2(np.arange(1, 8))) / np.log2(7)
    np.testing.assert_allclose(np.bincount(sizes)[1:] / len(sizes), expected, atol=0.04)


@pytest.mark.parametrize(("window", "tolerance"), [(128, 0.002), (4_096, 0.05)])
def test_quantized_head_approximates_float_head(window, tolerance):
    rng = np.random.default_rng(0)
    windows = make_random_windows(rng, "quantized", 40, 3, window)
    kernels = MiniRocketKernels.fit(windows)
    features = kernels.transform(windows).astype(float)
    weights, center = rng.normal(size=(9_996, 5)), features.mean(axis=0)
    weights[:, 0] = np.abs(weights[:, 0])  # maximizes the integer total
    expected = (features - center) @ weights + np.arange(5)
    actual = MiniRocket.from_head(kernels, weights, np.arange(5), center).compute_logits(windows)
    assert np.abs(actual - expected).max() < tolerance * expected.std(axis=0).min()


def test_fit_rejects_window_shorter_than_kernel():
    with pytest.raises(InputError, match="at least 9"):
        MiniRocketKernels.fit(make_random_windows(np.random.default_rng(0), "noise", 2, 1, 8))
