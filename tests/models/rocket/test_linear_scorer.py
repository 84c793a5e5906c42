"""Tests that apply to both MultiRocket and Hydra."""

import numpy as np
import pytest

from stream_tsc import InputError, Stream, WindowClassifier
from stream_tsc.core.batches import WindowBatch
from stream_tsc.training.rocket import logistic, ridge
from tests.support.fleets import (
    assert_predictions_close,
    make_random_fleet,
    predict_in_batch,
    predict_in_stream,
)
from tests.support.pooling_models import (
    CONFORMANCE_CASES,
)


@pytest.mark.parametrize("kind", CONFORMANCE_CASES)
def test_stream_equals_batch_at_default_window_size(kind):
    model = CONFORMANCE_CASES[kind][0](6, 128)
    stream, rng = Stream(model, 16), np.random.default_rng(0)
    for devices in (20, 5):
        runs, columns = make_random_fleet(rng, model, "noise", devices)
        actual = predict_in_stream(stream, columns, [3_000, 3_100])
        assert_predictions_close(actual, predict_in_batch(model, runs, 16), 0)
        stream.forget(columns[0])


def make_tone_dataset(seed):
    rng, labels = np.random.default_rng(seed), np.arange(60) % 3
    phase = (labels[:, None, None] + 1) * 0.4 * np.arange(24) + rng.uniform(0, 7, (60, 2, 1))
    return np.sin(phase) + rng.normal(size=phase.shape) * 0.2, labels


@pytest.mark.parametrize("head", ["ridge", "logistic regression"])
@pytest.mark.parametrize("kind", CONFORMANCE_CASES)
def test_training_selects_head_by_memory_limit(kind, head, monkeypatch):
    if head != "ridge":
        monkeypatch.setattr(ridge, "MAX_FEATURE_VALUES", 30_000)
        monkeypatch.setattr(logistic, "MIN_STEPS", 20)
    fitted = WindowClassifier(kind, features=1_400).fit(*make_tone_dataset(0))
    assert fitted.model_.training["head"] == head
    assert fitted.score(*make_tone_dataset(1)) > 0.9


@pytest.mark.parametrize("kind", CONFORMANCE_CASES)
def test_extreme_values_give_finite_probabilities(kind):
    windows, labels = make_tone_dataset(0)
    windows[0, :, 5:7] = 3e38, -3e38
    fitted = WindowClassifier(kind, features=1_400).fit(windows, labels)
    assert np.isfinite(fitted.predict_proba(windows)).all()
    assert fitted.score(*make_tone_dataset(1)) > 0.9


@pytest.mark.parametrize(
    ("kind", "window", "features", "message"),
    [
        ("multirocket", 9, None, "at least 10 samples"),
        ("multirocket", 24, 100, "672 to 200,000"),
        ("hydra", 8, None, "at least 9 samples"),
        ("hydra", 24, 10**9, "1,024 to 200,000"),
    ],
)
def test_fit_rejects_invalid_window_or_feature_count(kind, window, features, message):
    windows, labels = make_tone_dataset(0)
    with pytest.raises(InputError, match=message):
        WindowClassifier(kind, features=features).fit(windows[..., :window], labels)


@pytest.mark.parametrize("kind", CONFORMANCE_CASES)
def test_from_arrays_rejects_invalid_shapes_dtypes_and_indices(kind):
    model = CONFORMANCE_CASES[kind][0]()
    arrays = model.scorer.to_arrays()
    for name, array in arrays.items():
        invalid_arrays = [array[:-1], array[None], array.astype(np.complex64)]
        if array.dtype == np.int64:
            invalid_arrays += [array + 1_000, array - 1_000]
        for invalid in invalid_arrays:
            with pytest.raises((ValueError, TypeError)):
                model.scorer.from_arrays(kind, model.spec, {**arrays, name: invalid})


@pytest.mark.parametrize("shape", [(3, 31), (1, 32)])
@pytest.mark.parametrize("kind", CONFORMANCE_CASES)
def test_compute_logits_rejects_wrong_window_shape(kind, shape):
    with pytest.raises(InputError, match="shape"):
        CONFORMANCE_CASES[kind][0]().scorer.compute_logits(
            WindowBatch.from_stack(np.zeros((1, *shape)))
        )
