import numpy as np
import pytest

from stream_tsc import InputError, Stream, WindowClassifier, load
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.training.rocket import pruning
from tests.support.cli import invoke_cli
from tests.support.labeled_data import convert_table_to_recording, make_tone_fleet_table


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def train_pruned_model(directory):
    make_tone_fleet_table().write_parquet(directory / "train.parquet")
    flags = ["--window", 32, "--features", 840, "--prune", "-o", directory / "model.stsc"]
    result = invoke_cli("train", directory / "train.parquet", *flags)
    assert result.exit_code == 0
    return result.stdout, load(directory / "model.stsc")


def test_pruned_model_is_reported_accurate_and_matches_batch_in_stream(tmp_path):
    stdout, model = train_pruned_model(tmp_path)
    metadata = model.training["pruning"]
    assert metadata["features"] == model.scorer.kernels.feature_count < 840 / 2
    assert metadata["share_of_work"] <= pruning.COST_FRACTIONS[-1]
    assert metadata["held_out_accuracy"] == model.training["held_out_accuracy"]
    assert f"Kept {metadata['features']} of 840 features" in stdout
    assert f"from {metadata['held_out_accuracy_before']:.1%} to " in stdout
    recording = convert_table_to_recording(make_tone_fleet_table(seed=1), tmp_path)
    assert evaluate_model(model, recording).single_label_accuracy > 0.97

    table = make_tone_fleet_table(1, noise=2.0)
    values = table["x", "y"].to_numpy()
    streamed = Stream(model).push(table["device"].to_list(), table["time"].to_numpy(), values)
    windows = np.lib.stride_tricks.sliding_window_view(values, 32, axis=0)[:: model.hop]
    np.testing.assert_array_equal(streamed.probabilities, model.predict_proba(windows))


def test_pruning_keeps_all_features_when_every_fraction_loses_accuracy(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "COST_FRACTIONS", (1e-9,))
    stdout, model = train_pruned_model(tmp_path)
    assert "Kept every feature" in stdout
    assert model.scorer.kernels.feature_count == 840


def test_pruning_accuracy_has_no_selection_bias_on_random_labels(monkeypatch):
    monkeypatch.setattr(pruning, "ACCURACY_TOLERANCE", 1)
    classifier = WindowClassifier(features=840, prune=True)
    metadata = classifier.fit(make_noise(200, 2, 32), np.arange(200) % 2).model_.training
    assert metadata["pruning"]["held_out_accuracy"] < 0.6


def test_pruning_keeps_padded_kernels_when_classes_differ_only_in_mean():
    labels = np.arange(60) % 2
    X = make_noise(60, 1, 32) + 9 * labels[:, None, None]
    classifier = WindowClassifier(features=840, prune=True).fit(X[:40], labels[:40])
    assert classifier.model_.training["pruning"]["padded_kernels"] > 0
    assert classifier.score(X[40:], labels[40:]) == 1


@pytest.mark.parametrize(
    ("options", "count", "message"),
    [
        ({"model": "hydra"}, 20, "only minirocket can be pruned, not hydra"),
        ({"model": "auto"}, 20, "only minirocket can be pruned, not auto"),
        ({"features": 50_000}, 20, "at most 12,000 features"),
        ({"features": 84}, 2, "too few to hold out"),
    ],
)
def test_pruning_rejects_unsupported_options_and_data(options, count, message):
    with pytest.raises(InputError, match=message):
        WindowClassifier(prune=True, **options).fit(make_noise(count, 32), np.arange(count) % 2)
