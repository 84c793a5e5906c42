import numpy as np
import pytest
from scipy.special import softmax

from stream_tsc.training.calibration import fit_logit_scale


def test_fit_logit_scale_recovers_true_scale():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 4)).astype(np.float32)
    labels = (3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_logit_scale(scores, labels)[0] == pytest.approx(3, rel=0.05)


def test_fit_logit_scale_bounds_confidence_on_separable_scores():
    labels = np.repeat([0, 1], 8)
    scores = np.eye(2, dtype=np.float32)[labels]
    scale, _ = fit_logit_scale(scores, labels)
    assert softmax(scale * scores[0])[0] == pytest.approx(9 / 10, abs=1e-3)
