import numpy as np

from stream_tsc.training.neural.early_stopping import PATIENCE, EarlyStopping


def test_early_stopping_triggers_after_patience_worse_checkpoints():
    rng = np.random.default_rng(0)
    labels, noise = rng.integers(0, 2, 1_000), rng.normal(size=(1_000, 2))
    stopping = EarlyStopping(labels)
    margins = [0.5, 2, 1.99, *[1] * PATIENCE]
    stops = [
        stopping.should_stop(step, margin * np.eye(2)[labels] + noise)
        for step, margin in enumerate(margins)
    ]
    assert stops == [False] * (len(margins) - 1) + [True]
    assert stopping.step == 2
