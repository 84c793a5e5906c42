import numpy as np
import onnx
import polars as pl
import pytest
import torch
from scipy.special import softmax

from stream_tsc import Stream, WindowClassifier, load
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.models.model import Model
from stream_tsc.models.neural.scorer import GRAPH_ARRAY_KEY, NetworkScorer
from stream_tsc.training.neural.architectures import tcn
from stream_tsc.training.neural.classifier import NetworkClassifier
from stream_tsc.training.neural.config import NetworkConfig
from stream_tsc.training.neural.export import export_onnx
from stream_tsc.training.neural.trainer import NetworkTrainer
from stream_tsc.training.trainer import train_model
from tests.support.fleets import assert_stream_matches_batch
from tests.support.labeled_data import convert_table_to_recording, make_tone_fleet_table
from tests.support.models import make_model_spec, make_random_windows
from tests.support.networks import make_independent_windows


def make_tcn_trainer(min_steps):
    return NetworkTrainer("tcn", tcn.Tcn, NetworkConfig(epochs=1, min_steps=min_steps))


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(tcn, "TCN", make_tcn_trainer(60))


def test_tcn_receptive_field_equals_window_length():
    for window in range(1, 16_385):
        lookbacks = tcn.compute_block_lookbacks(window)
        assert 1 + sum(lookback << block for block, lookback in enumerate(lookbacks)) == window
        assert 0 <= min(lookbacks) <= max(lookbacks) <= 11


@pytest.mark.parametrize("window", [1, 2, 9, 32, 51, 100, 1024])
def test_strided_forward_matches_last_step_of_dilated_forward(window):
    torch.manual_seed(window)
    network = tcn.Tcn(make_model_spec(3, 4, window, 1, None)).eval()
    windows = torch.randn(2, 3, window)
    steps = network.inputs(windows)
    for block in network.blocks:
        steps = block(steps)
    assert steps.shape[2] == 1
    torch.testing.assert_close(network(windows), network.head(steps[:, :, 0]))


@pytest.mark.parametrize(("channels", "window"), [(6, 128), (1, 9)])
def test_exported_tcn_matches_pytorch_in_batch_and_stream(channels, window, tmp_path, capfd):
    torch.manual_seed(0)
    rng, spec = np.random.default_rng(0), make_model_spec(channels, 3, window, 16, 50.0)
    windows = make_random_windows(rng, "noise", 7, channels, window)
    classifier = NetworkClassifier(
        tcn.Tcn(spec), make_independent_windows(windows, [0, 0, 0, 0, 1, 1, 2])
    )
    classifier.scale.fill_(3)
    expected = softmax(classifier.compute_logits(windows), axis=1)
    content = export_onnx(classifier, channels, window)
    assert capfd.readouterr() == ("", "")
    assert not [
        fragment for fragment in (b".py", b"stream_tsc", b"site-packages") if fragment in content
    ]
    assert onnx.load_from_string(content).graph.input[0].type.tensor_type.shape.dim[0].dim_param

    Model(spec, NetworkScorer("tcn", spec, content), {}).save(tmp_path / "m.stsc")
    model = load(tmp_path / "m.stsc")
    assert model.scorer.output_layer is not None
    assert model.scorer.to_arrays()[GRAPH_ARRAY_KEY].tobytes() == content
    np.testing.assert_allclose(model.compute_probabilities(windows), expected, atol=1e-4)
    assert_stream_matches_batch(model, model, rng, hops=(1, 5, 16))
    assert max(Stream(model, hop).bytes_per_device for hop in (1, 16)) <= 64_000


@pytest.mark.usefixtures("short_training")
def test_tcn_generalizes_with_rescaled_channels_and_outlier(tmp_path):
    def make_recording(**options):
        table = make_tone_fleet_table(**options).with_columns(
            pl.col("x") / 1e3, pl.col("y") + 1e5, stuck=7.0
        )
        is_outlier = np.arange(len(table)) == 500
        return convert_table_to_recording(
            table.with_columns(x=pl.col("x") + 1e30 * pl.Series(is_outlier)), tmp_path
        )

    stages = {}

    def record_progress(stage, done, total):
        stages[stage] = done / total

    model = train_model(make_recording(devices=5), kind="tcn", window=32, progress=record_progress)
    assert set(stages.values()) == {1}
    assert model.scorer.output_layer is not None
    assert model.training["held_out"] == "whole devices"
    assert model.training["held_out_accuracy"] > 0.9
    assert evaluate_model(model, make_recording(devices=2, seed=1)).accuracy > 0.9


@pytest.mark.usefixtures("short_training")
def test_tcn_trains_on_two_windows():
    X = np.sin(np.arange(20) * np.array([[0.3], [2.0]]))
    fitted = WindowClassifier(model="tcn", device="cpu").fit(X, ["slow", "fast"])
    assert fitted.predict(X).tolist() == ["slow", "fast"]
    assert "held_out" not in fitted.model_.training
