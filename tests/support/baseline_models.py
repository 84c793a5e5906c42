"""The tree ensemble and the echo state network, for the conformance suite."""

import numpy as np

from stream_tsc.models.echo_state import EchoStateNetwork, Reservoir
from stream_tsc.models.model import Model
from stream_tsc.models.window_statistics import compute_window_statistics
from stream_tsc.training.extra_trees import fit_forest
from tests.support.models import make_model_spec, make_random_windows


def make_random_forest(channels=3, window=32, classes=3, seed=0, kind="noise"):
    """Return a tree ensemble fitted to arbitrary labels."""
    windows = make_random_windows(np.random.default_rng(seed), kind, 30, channels, window)
    forest = fit_forest(
        compute_window_statistics(windows), np.arange(30) % classes, classes, seed, max_trees=8
    )
    return Model(make_model_spec(channels, classes, window, 4, 50.0), forest)


def make_random_echo_state(channels=3, window=32, classes=3, seed=0, kind="noise", size=21):
    """Return a strongly chaotic echo state network, which amplifies any rounding difference."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(0, 2, (channels + size, size)).astype(np.float32)
    reservoir = Reservoir(rng.normal(0, 0.1, channels), np.ones(channels), weights)
    readout = rng.normal(0, 0.5, (channels + size, classes))
    network = EchoStateNetwork(reservoir, readout, rng.normal(size=classes))
    return Model(make_model_spec(channels, classes, window, 4, 50.0), network)


CONFORMANCE_CASES = {
    "stats": (make_random_forest, 0, 6),
    "twiesn": (make_random_echo_state, 1e-6, 6),
}
