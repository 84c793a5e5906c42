"""MultiRocket and Hydra, for the conformance suite."""

from functools import partial

import numpy as np

from stream_tsc.models.model import Model
from stream_tsc.models.rocket.hydra import Hydra, HydraKernels
from stream_tsc.models.rocket.multirocket import MultiRocket, MultiRocketKernels
from tests.support.models import attach_random_head, make_model_spec, make_random_windows


def fit_multirocket_kernels(windows, seed):
    return MultiRocketKernels.fit(windows, 1_400, seed)


def fit_hydra_kernels(windows, seed):
    return HydraKernels.create_random(windows.channels, windows.length, seed=seed).fit_scaling(
        windows
    )


def _make_random_model(
    scorer_type, fit_kernels, min_window, channels=3, window=32, classes=3, seed=0, kind="noise"
):
    rng, window = np.random.default_rng(seed), max(window, min_window)
    windows = make_random_windows(rng, kind, 20, channels, window)
    scorer = attach_random_head(scorer_type, fit_kernels(windows, seed), windows, classes, rng)
    return Model(make_model_spec(channels, classes, window, 4, 50.0), scorer)


make_random_multirocket = partial(_make_random_model, MultiRocket, fit_multirocket_kernels, 10)
make_random_hydra = partial(_make_random_model, Hydra, fit_hydra_kernels, 9)

# Hydra caches nothing at the suite's short windows, so test_hydra.py streams longer ones.
CONFORMANCE_CASES = {
    "multirocket": (make_random_multirocket, 0, 12),
    "hydra": (make_random_hydra, 0, 12),
}
