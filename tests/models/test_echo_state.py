from dataclasses import replace

import numpy as np
from sklearn.linear_model import Ridge

from stream_tsc.core.batches import WindowBatch
from stream_tsc.training import echo_state
from stream_tsc.training.cross_validation import make_folds
from tests.support.baseline_models import make_random_echo_state
from tests.support.labeled_data import make_zero_windows


def compute_reference_states(reservoir, windows):
    inputs = (windows.to_stack().transpose(2, 0, 1) - reservoir.center) * reservoir.gain
    state, steps = np.zeros((len(windows), reservoir.weights.shape[1])), []
    for x in inputs:
        state = 0.9 * state + 0.1 * np.tanh(np.hstack([x, state]) @ reservoir.weights)
        steps.append(np.hstack([x, state]))
    return np.stack(steps, axis=1)


def test_fold_readout_matches_ridge_regression_on_training_states():
    data = make_zero_windows(np.arange(150) // 25 % 3, np.zeros(150, int), length=8)
    noise = np.random.default_rng(0).normal(size=data.windows.samples.shape).astype("f4")
    data = replace(data, windows=WindowBatch(noise, data.windows.start, 8))
    reservoir = make_random_echo_state(channels=1).scorer.reservoir
    states, expected = compute_reference_states(reservoir, data.windows), []
    for fold in make_folds(data, 5):
        training_indices = np.delete(np.arange(150), fold.excluded_indices)
        targets = np.eye(3)[np.repeat(data.label[training_indices], 8)]
        ridge = Ridge(0.05).fit(np.concatenate(states[training_indices]), targets)
        expected.append(ridge.predict(states[fold.validation_indices].mean(axis=1)))
    logits = echo_state.fit_readout(reservoir, 0.05, data, {}).held_out_logits
    outputs = logits / logits.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(outputs, np.concatenate(expected), atol=1e-3)
