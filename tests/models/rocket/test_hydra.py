"""Compare Hydra with a NumPy reference implementation."""

import numpy as np
import pytest

from stream_tsc import Stream
from stream_tsc.models.rocket.hydra import HydraKernels
from tests.support.fleets import (
    assert_predictions_close,
    make_random_fleet,
    predict_in_batch,
    predict_in_stream,
)
from tests.support.models import make_random_windows
from tests.support.pooling_models import (
    make_random_hydra,
)


def compute_reference_features(kernels, window):
    """Return the unscaled features, in the order of the compiled transform."""
    totals = []
    for bank, dilation in enumerate(kernels.dilation):
        series = np.diff(window) if kernels.differenced[bank] else window
        length = series.shape[1]
        inputs = np.pad(series[kernels.channels[bank]].sum(axis=1), [(0, 0), (4 * dilation,) * 2])
        taps = np.stack([inputs[:, tap * dilation :][:, :length] for tap in range(9)], axis=1)
        responses = get_full_weights(kernels)[bank] @ taps  # (groups, kernels, time)
        kernel = np.arange(8)[:, None]
        max_sums = (responses * (responses.argmax(axis=1)[:, None] == kernel)).sum(axis=2)
        min_counts = (responses.argmin(axis=1)[:, None] == kernel).sum(axis=2)
        totals += [max_sums.T.ravel(), min_counts.ravel()]
    return np.sqrt(np.concatenate(totals).clip(min=0))


def get_full_weights(kernels):
    outer = kernels.taps.astype(float)
    return np.insert(outer, 4, -outer.sum(axis=-1), axis=-1)


@pytest.mark.parametrize(("channels", "window"), [(1, 9), (6, 128), (40, 51), (2, 1_100)])
def test_features_match_reference(channels, window):
    windows = make_random_windows(np.random.default_rng(0), "noise", 2, channels, window)
    kernels = HydraKernels.create_random(channels, window)
    difference = kernels.transform(windows)[1] - compute_reference_features(
        kernels, windows.to_stack()[1]
    )
    assert (np.abs(difference) > 1e-3).mean() < 0.002  # rounding changes a few near-tied argmaxes


def test_default_kernels_match_paper():
    kernels = HydraKernels.create_random(6, 128)
    assert kernels.feature_count == 4 * 1_024
    for mask in (kernels.differenced, ~kernels.differenced):
        assert kernels.dilation[mask].tolist() == [1, 1, 2, 2, 4, 4, 8, 8]
    np.testing.assert_allclose(np.abs(get_full_weights(kernels)).sum(axis=-1), 1, rtol=1e-5)
    draws = [HydraKernels.create_random(channels, 9).channels.shape[-1] for channels in (1, 7, 40)]
    assert draws == [2, 3, 8]


def test_scaling_damps_sparse_features_and_preserves_zeros():
    windows = make_random_windows(np.random.default_rng(0), "noise", 40, 2, 12)
    kernels = HydraKernels.create_random(2, 12)
    roots = kernels.transform(windows)
    deviation = roots.std(axis=0) + (roots == 0).mean(axis=0) ** 4 + 1e-8
    expected = (roots > 0) * (roots - roots.mean(axis=0)) / deviation
    np.testing.assert_allclose(kernels.fit_scaling(windows).transform(windows), expected, atol=1e-4)


@pytest.mark.parametrize(("window", "hop"), [(33, 8), (128, 16), (128, 48), (250, 16)])
def test_cached_stream_equals_batch_within_memory_limit(window, hop):
    model = make_random_hydra(3, window, kind="quantized")
    runs, columns = make_random_fleet(np.random.default_rng(0), model, "quantized", 4)
    assert 1_000 < model.scorer.create_engine(hop).bytes_per_device < 49_000
    actual = predict_in_stream(Stream(model, hop), columns, [300, 700])
    assert_predictions_close(actual, predict_in_batch(model, runs, hop), 0)
