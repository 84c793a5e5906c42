import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import softmax

from stream_tsc import InputError, WindowClassifier
from stream_tsc.core.batches import WindowBatch
from stream_tsc.training.kinds import TrainingOptions
from stream_tsc.training.neural.architectures import tcn
from stream_tsc.training.neural.augmentation import generate_batches
from stream_tsc.training.neural.config import NetworkConfig
from stream_tsc.training.neural.trainer import NetworkTrainer
from tests.support.models import make_model_spec, make_random_windows
from tests.support.networks import make_independent_windows


def make_tcn_trainer(min_steps):
    return NetworkTrainer("tcn", tcn.Tcn, NetworkConfig(epochs=1, min_steps=min_steps))


def test_oversampling_does_not_bias_probabilities():
    windows = WindowBatch.from_stack(np.random.default_rng(0).normal(size=(2_000, 1, 1)))
    data = make_independent_windows(windows, (np.arange(2_000) % 10 == 0).astype(int))
    _, labels = next(generate_batches(data, 4_000, 0, np.random.default_rng(0)))
    assert labels.float().mean() == pytest.approx(0.25, abs=0.03)
    trainer = make_tcn_trainer(min_steps=100)
    trained = trainer.train_network(
        data, make_model_spec(1, 2, 1, 1, None), TrainingOptions(0, 0), lambda *_: None
    )
    rare = softmax(trained.classifier.compute_logits(windows), axis=1)[:, 1]
    assert rare.mean() == pytest.approx(0.1, abs=0.03)


def test_seeded_training_is_deterministic_and_preserves_torch_rng_state():
    windows = make_random_windows(np.random.default_rng(0), "noise", 12, 2, 9)
    data = make_independent_windows(windows, np.arange(12) % 2)
    spec = make_model_spec(2, 2, 9, 1, None)
    trainer, state = make_tcn_trainer(min_steps=20), torch.get_rng_state()
    first, repeated, other = (
        trainer.train_network(
            data, spec, TrainingOptions(seed, 0, "cpu"), lambda *_: None
        ).classifier.compute_logits(windows)
        for seed in (1, 1, 2**70)
    )
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("device", "message"), [("cuda", "no CUDA"), ("tpu", "cpu or cuda")])
def test_fit_rejects_unavailable_training_device(device, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=message):
        WindowClassifier(model="tcn", device=device).fit(np.eye(2), [0, 1])


def test_train_without_pytorch_reports_missing_extra_before_reading_data(tmp_path):
    (tmp_path / "empty.csv").touch()
    program = "import sys; sys.modules['torch'] = None; from stream_tsc.cli import main; main()"
    arguments = ["train", tmp_path / "empty.csv", "--model", "tcn", "-o", tmp_path / "m.stsc"]
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert process.returncode == 1
    assert process.stderr.startswith("error: ")
    assert 'pip install ".[train]"' in process.stderr
