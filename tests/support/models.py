"""Model and signal factories for tests."""

import numpy as np

from stream_tsc.core.batches import WindowBatch
from stream_tsc.models.model import Model
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.models.spec import ModelSpec


def make_signal(rng, kind, row_count, channels):
    """Generate samples. Unlike noise, flat and quantized signals give outputs equal to biases."""
    noise = rng.normal(size=(row_count, channels))
    random_walk = np.cumsum(noise, axis=0) * 0.03 + rng.normal(size=channels)
    values = {
        "noise": noise,
        "quantized": random_walk.round(1),
        "integers": (random_walk * 10).round(),
        "flat": np.tile(noise[:1].round(1), (row_count, 1)),
    }[kind]
    return values.astype(np.float32)


def make_random_windows(rng, kind, count, channels, length):
    samples = np.concatenate([make_signal(rng, kind, length, channels) for _ in range(count)])
    return WindowBatch(samples, np.arange(count) * length, length)


def make_model_spec(channels, classes, window, hop, rate):
    names = tuple(f"c{index}" for index in range(channels))
    return ModelSpec(names, tuple(f"class{index}" for index in range(classes)), window, hop, rate)


def attach_random_head(scorer_type, kernels, windows, classes, rng):
    """Return a scorer with random weights, scaled so that probabilities vary without saturating."""
    features = kernels.transform(windows)
    weights = rng.normal(size=(kernels.feature_count, classes))
    weights /= (features @ weights).std(axis=0).max() + 0.1
    return scorer_type.from_head(kernels, weights, np.zeros(classes), features.mean(axis=0))


def make_random_model(
    channels=3, window=32, hop=4, rate=50.0, classes=3, seed=0, features=840, kind="noise"
):
    """Return a MiniRocket model with a random head."""
    rng = np.random.default_rng(seed)
    windows = make_random_windows(rng, kind, 20, channels, window)
    kernels = MiniRocketKernels.fit(windows, features, seed)
    scorer = attach_random_head(MiniRocket, kernels, windows, classes, rng)
    return Model(make_model_spec(channels, classes, window, hop, rate), scorer)


def make_sine_dataset(count=40, seed=0):
    """Return (X, y): noisy two-channel sine waves whose frequency depends on the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    phase = np.arange(40) * (0.3 + labels[:, None, None]) + rng.uniform(0, 6, (count, 2, 1))
    return np.sin(phase) + rng.normal(0, 0.2, phase.shape), labels
