from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from stream_tsc import InputError, WindowClassifier
from stream_tsc.core.batches import WindowBatch
from stream_tsc.models.neural.scorer import GRAPH_ARRAY_KEY
from stream_tsc.training.kinds import TrainingOptions
from stream_tsc.training.neural.architectures.layers import VOTING_SLICE_COUNT, SliceVoting
from stream_tsc.training.neural.cost_estimation import estimate_network_cost
from tests.support.models import make_model_spec, make_random_windows
from tests.support.networks import (
    WHOLE_WINDOW_KINDS,
    get_network_trainer,
    make_independent_windows,
    make_untrained_classifier,
    make_untrained_model,
)


def make_trainer(kind, **overrides):
    trainer = get_network_trainer(kind)
    return replace(trainer, config=replace(trainer.config, **overrides))


def make_sine_windows(count, seed):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    clean = np.sin(np.arange(9) * np.where(labels, 0.3, 2.0)[:, None, None])
    return clean + 0.2 * rng.normal(size=clean.shape), labels


@pytest.mark.parametrize("name", WHOLE_WINDOW_KINDS)
def test_network_trains_on_minimum_window_length(name):
    (X, y), (test_windows, y_true) = make_sine_windows(16, 0), make_sine_windows(20, 1)
    trainer = make_trainer(name, epochs=0, min_steps=20, batch_size=4, max_flops=None)
    data = make_independent_windows(WindowBatch.from_stack(X), y)
    options = TrainingOptions(0, None, "cpu", validate=False)
    trained = trainer.train_network(
        data, make_model_spec(1, 2, 9, 1, None), options, lambda *_: None
    )
    y_pred = trained.classifier.compute_logits(WindowBatch.from_stack(test_windows)).argmax(axis=1)
    assert np.mean(y_pred == y_true) >= 0.9


@pytest.mark.parametrize("name", WHOLE_WINDOW_KINDS)
def test_exported_graph_matches_pytorch_logits(name):
    model = make_untrained_model(name)
    windows = make_random_windows(np.random.default_rng(1), "noise", 5, 3, 32)
    expected = make_untrained_classifier(name, model.spec).compute_logits(windows)
    np.testing.assert_allclose(model.scorer.compute_logits(windows), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["tcn", *WHOLE_WINDOW_KINDS])
def test_exported_graph_contains_no_source_paths(name):
    assert (
        b"classifier.py"
        not in make_untrained_model(name).scorer.to_arrays()[GRAPH_ARRAY_KEY].tobytes()
    )


@pytest.mark.parametrize("name", ["encoder", "mcnn", "tlenet", "mcdcnn", "time-cnn"])
def test_pooling_layers_accept_boundary_window_lengths(name):
    for window in (10, 11, 59, 60):
        network = (
            get_network_trainer(name).build_network(make_model_spec(2, 4, window, 1, None)).eval()
        )
        assert network(torch.zeros(1, 2, window)).shape == (1, 4)


@pytest.mark.parametrize("name", ["fcn", "resnet", "inceptiontime", "mlstm-fcn", "malstm-fcn"])
def test_exported_linear_head_reads_global_average_pooling(name):
    graph = onnx.load_from_string(
        make_untrained_model(name).scorer.to_arrays()[GRAPH_ARRAY_KEY].tobytes()
    ).graph
    means = {node.output[0] for node in graph.node if node.op_type == "ReduceMean"}
    assert any(node.op_type == "Gemm" and node.input[0] in means for node in graph.node)


def test_slice_voting_averages_slice_probabilities():
    torch.manual_seed(0)
    network, windows = SliceVoting(40, lambda _: torch.nn.Flatten()).eval(), torch.randn(3, 1, 40)
    votes = [
        windows[:, 0, start : start + 36].softmax(dim=1) for start in range(VOTING_SLICE_COUNT)
    ]
    torch.testing.assert_close(network(windows).softmax(dim=1), sum(votes) / VOTING_SLICE_COUNT)


def test_ensemble_members_train_independently_and_average_logits():
    torch.manual_seed(0)
    network = (
        get_network_trainer("inceptiontime").build_network(make_model_spec(1, 3, 9, 1, None)).eval()
    )
    windows = torch.randn(2, 1, 9)
    ensemble_logits = network(windows)
    network.training = True  # the BatchNorm submodules stay in evaluation mode
    member_logits = network(windows)
    torch.testing.assert_close(member_logits.mean(dim=2), ensemble_logits)
    member_logits[:, :, 0].sum().backward()
    has_gradient = [
        any(parameter.grad.any() for parameter in member.parameters()) for member in network.members
    ]
    assert has_gradient == [True, False]


def test_fractional_validation_run_is_followed_by_full_final_run():
    X, y = make_sine_windows(40, 0)
    trainer = make_trainer("time-cnn", epochs=0, min_steps=30, validation_step_fraction=1 / 3)
    stages = {}

    def record_progress(stage, done, total):
        stages[stage] = done

    data = make_independent_windows(WindowBatch.from_stack(X), y)
    spec = make_model_spec(1, 2, 9, 1, None)
    result = trainer.fit(data, spec, TrainingOptions(0, None, "cpu"), record_progress)
    assert list(stages.values()) == [10, 30, 1]
    assert np.array_equal(result.held_out_logits.argmax(axis=1), result.held_out_labels)


def test_max_flops_limits_step_count_for_large_dataset():
    resnet, spec = get_network_trainer("resnet"), make_model_spec(6, 12, 128, 16, 50.0)
    step_flops = estimate_network_cost(
        resnet.build_network, spec, resnet.config.batch_size
    ).step_flops
    assert step_flops == pytest.approx(6 * 500_000 * 128 * resnet.config.batch_size, rel=0.05)
    assert resnet.compute_step_count(spec, 10**7) * step_flops == pytest.approx(
        resnet.config.max_flops, rel=0.01
    )
    assert resnet.compute_step_count(spec, 2) == resnet.config.min_steps


@pytest.mark.parametrize(
    ("name", "channels", "window", "message"),
    [
        ("mcnn", 1, 8, "at least 9 samples"),
        ("resnet", 1, 16_384, "too large to train"),
        ("mlp", 64, 2_048, "too large to train"),
        ("malstm-fcn", 129, 9, "at most 128 channels"),
    ],
)
def test_fit_rejects_unsupported_window_shape(name, channels, window, message):
    with pytest.raises(InputError, match=message):
        WindowClassifier(model=name).fit(np.zeros((2, channels, window)), [0, 1])
