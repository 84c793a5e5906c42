"""Baseline windows, against which an attribution compares the explained window.

A constant baseline is out of distribution for real sensors, so its score may be extreme. Random
signals with the means, standard deviations and noise levels of the drift reference are more
representative. They depend only on the model.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from stream_tsc.core.batches import Float32Array
from stream_tsc.models.drift_reference import (
    FEATURES_PER_CHANNEL,
    MEAN,
    NOISE,
    STANDARD_DEVIATION,
    DriftReference,
)
from stream_tsc.models.model import Model, to_float32_array
from stream_tsc.monitoring.device.block_features import RELATIVE_RESOLUTION

MAX_BASELINE_WINDOWS = 32
MAX_BASELINE_SAMPLES = 1 << 15  # total over all windows
SMOOTHING_SIGMA = 2  # samples


def make_baseline_windows(
    model: Model, window: Float32Array, max_count: int = MAX_BASELINE_WINDOWS
) -> Float32Array:
    """Sample up to `max_count` windows from the drift reference.

    Without a reference, return one constant window at the training means, or else at the medians of
    `window`.
    """
    if model.reference:
        count = min(max_count, MAX_BASELINE_WINDOWS, MAX_BASELINE_SAMPLES // model.window)
        return _sample_windows(model.reference, count, model.window)
    level = np.array(_get_training_means(model) or np.median(window, axis=1), np.float32)
    return np.repeat(level[None, :, None], model.window, axis=2)


def describe_baseline(model: Model) -> str:
    """Return a sentence for the user that describes the baseline windows of `model`."""
    if model.reference:
        return "Baseline windows are sampled from the drift reference of the training data."
    if _get_training_means(model):
        return (
            "The model has no drift reference, so the baseline is constant at the training means."
        )
    return (
        "The model has no training statistics, so the baseline is constant at the window's "
        "medians, and a channel's mean gets no attribution."
    )


def _get_training_means(model: Model) -> list[float] | None:
    try:
        return [model.metadata.channel_ranges[name].mean for name in model.channels]
    except KeyError:
        return None


def _sample_windows(reference: DriftReference, count: int, length: int) -> Float32Array:
    channels, rng = len(reference.mean), np.random.default_rng(0)
    components = np.searchsorted(
        np.cumsum(softmax(reference.log_weights)), (np.arange(count) + 0.5) / count
    )
    centers = reference.rows[: FEATURES_PER_CHANNEL * channels, 0, components].T.astype(np.float64)
    features = centers.reshape(count, channels, FEATURES_PER_CHANNEL, 1)
    std, noise = (
        (np.exp(features[:, :, feature]) - RELATIVE_RESOLUTION).clip(0)
        for feature in (STANDARD_DEVIATION, NOISE)
    )
    noise = np.minimum(noise, std)
    white, smooth = rng.standard_normal((2, count, channels, length), np.float32)
    smooth = gaussian_filter1d(smooth, SMOOTHING_SIGMA, mode="wrap")
    smooth = (smooth - smooth.mean(axis=2, keepdims=True)) / smooth.std(axis=2, keepdims=True)
    standardized = features[:, :, MEAN] + np.sqrt(std**2 - noise**2) * smooth + noise * white
    values = reference.mean[:, None] + reference.deviation[:, None] * standardized
    return np.nan_to_num(to_float32_array(values, "baseline windows"))
