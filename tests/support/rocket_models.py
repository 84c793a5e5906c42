"""ROCKET, for the conformance suite."""

from dataclasses import replace
from functools import partial

import numpy as np

from stream_tsc.models.model import Model
from stream_tsc.models.rocket.rocket import Rocket, RocketKernels
from tests.support.models import attach_random_head, make_model_spec, make_random_windows


def make_rocket_kernels(channels=3, window=32, features=70, seed=0, by_window=False):
    center, gain = np.linspace(-1, 1, channels), np.linspace(0.5, 2, channels)
    kernels = RocketKernels.create_random(window, center, gain, features, seed)
    if by_window:  # aeon standardizes each window separately
        return replace(kernels, channel_center=center[:0], channel_gain=gain[:0])
    return kernels


def make_random_rocket(
    channels=3, window=32, hop=4, rate=50.0, classes=3, seed=0, kind="noise", by_window=False
):
    rng = np.random.default_rng(seed)
    windows = make_random_windows(rng, kind, 20, channels, window)
    kernels = make_rocket_kernels(channels, window, seed=seed, by_window=by_window)
    scorer = attach_random_head(Rocket, kernels, windows, classes, rng)
    return Model(make_model_spec(channels, classes, window, hop, rate), scorer)


CONFORMANCE_CASES = {
    "rocket": (make_random_rocket, 0),
    "rocket scaled by window": (partial(make_random_rocket, by_window=True), 0),
}
