"""Tests that apply to both baseline kinds, `stats` and `twiesn`."""

import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError, WindowClassifier, load
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.models.window_statistics import STATISTICS_PER_CHANNEL
from stream_tsc.training import echo_state, extra_trees
from stream_tsc.training.kinds import TrainingOptions
from stream_tsc.training.trainer import extract_training_windows, fit_windows, resolve_spec
from tests.support.baseline_models import make_random_echo_state, make_random_forest
from tests.support.labeled_data import convert_table_to_recording, make_tone_fleet_table
from tests.support.model_files import rewrite_array
from tests.support.models import make_sine_dataset

MODEL_FACTORIES = {"stats": make_random_forest, "twiesn": make_random_echo_state}


@pytest.fixture(autouse=True)
def reduced_model_sizes(monkeypatch):
    monkeypatch.setattr(extra_trees, "MAX_TREES", 24)
    configs = (
        echo_state.ReservoirConfig(40, 0.5, 1, 0),
        echo_state.ReservoirConfig(30, 0.5, 2, 0.05),
    )
    monkeypatch.setattr(echo_state, "RESERVOIR_CONFIGS", configs)
    monkeypatch.setattr(echo_state, "SMALL_RESERVOIR_CONFIGS", configs)


def make_noisy_recording(devices, seed, directory):
    """Add a per-class offset, because a reservoir cannot separate symmetric waveforms."""
    level = pl.col("label").rank("dense").fill_null(2) * 0.35
    return convert_table_to_recording(
        make_tone_fleet_table(devices, noise=1.2, seed=seed).with_columns(pl.col("y") + level),
        directory,
    )


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
def test_held_out_accuracy_and_calibration_generalize_to_test_data(kind, tmp_path):
    recording = make_noisy_recording(12, 0, tmp_path)
    data, spec = extract_training_windows(recording, resolve_spec(recording, 32, None))
    fit_windows(data, spec, kind, TrainingOptions(0)).save(tmp_path / "model.stsc")
    model = load(tmp_path / "model.stsc")
    result = evaluate_model(model, make_noisy_recording(20, 1, tmp_path))
    assert 0.55 < result.accuracy < 0.95
    assert model.training["held_out_accuracy"] == pytest.approx(result.accuracy, abs=0.06)
    assert result.calibration_error < 0.06


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_accuracy_is_robust_to_scale_and_constant_channel(kind, unit):
    (X, y), (X_test, y_test) = make_sine_dataset(), make_sine_dataset(seed=1)
    X, X_test = X + y[:, None, None], X_test + y_test[:, None, None]
    X[:, 1] = X_test[:, 1] = 7
    assert WindowClassifier(kind).fit(X * unit, y).score(X_test * unit, y_test) > 0.9


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
def test_fit_accepts_minimal_and_constant_data(kind):
    X = np.array([[0.0], [1.0]])
    assert WindowClassifier(kind).fit(X, [0, 1]).predict(X).tolist() == [0, 1]
    flat = np.zeros((20, 5))
    probabilities = WindowClassifier(kind).fit(flat, np.arange(20) % 2).predict_proba(flat)
    np.testing.assert_allclose(probabilities, 0.5, atol=0.01)


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
def test_seed_determines_model_id(kind):
    fits = (
        WindowClassifier(kind, seed=seed).fit(*make_sine_dataset(10)) for seed in (2**40, 2**40, 2)
    )
    first, repeated, other = (classifier.model_.id for classifier in fits)
    assert first == repeated != other


@pytest.mark.parametrize("kind", MODEL_FACTORIES)
def test_probabilities_are_independent_of_batch_size(kind):
    model = MODEL_FACTORIES[kind](channels=40, window=200)
    windows = np.random.default_rng(0).normal(size=(300, 40, 200)).astype("f4")
    unbatched = np.concatenate([model.predict_proba(windows[[index]]) for index in (0, 25, 299)])
    np.testing.assert_allclose(unbatched, model.predict_proba(windows)[[0, 25, 299]], atol=1e-6)


def add_tree_cycle(splits):
    splits[1, 1:] = 0
    return splits


@pytest.mark.parametrize(
    ("kind", "name", "modify"),
    [
        ("stats", "splits", add_tree_cycle),
        ("stats", "splits", lambda splits: splits + np.int32([3 * STATISTICS_PER_CHANNEL, 0, 0])),
        ("stats", "splits", lambda splits: splits * np.int32([-1, 1, 1])),
        ("stats", "splits", lambda splits: splits[:, :2]),
        ("stats", "roots", lambda roots: roots + 10**6),
        ("stats", "roots", lambda roots: roots[:0]),
        ("stats", "thresholds", lambda thresholds: thresholds[:-1]),
        ("stats", "shares", lambda shares: shares[:-1]),
        ("stats", "shares", lambda shares: -shares),
        ("stats", "calibration", lambda calibration: calibration * 0),
        ("twiesn", "weights", lambda weights: weights[:-1]),
        ("twiesn", "weights", lambda weights: weights[:3, :0]),
        ("twiesn", "weights", lambda weights: weights.ravel()),
        ("twiesn", "weights", lambda weights: weights.astype(np.float64)),
        ("twiesn", "centre", lambda centre: np.tile(centre, 2)),
        ("twiesn", "gain", lambda gain: gain[:1]),
        ("twiesn", "readout", lambda readout: readout * np.nan),
    ],
)
def test_load_rejects_inconsistent_arrays(kind, name, modify, tmp_path):
    MODEL_FACTORIES[kind]().save(path := tmp_path / "model.stsc")
    rewrite_array(path, name, modify)
    with pytest.raises(InputError, match="damaged"):
        load(path)
