import numpy as np
from sklearn.linear_model import LogisticRegression

from stream_tsc.training.rocket import exact_logistic


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_exact_logistic_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(exact_logistic, "LABEL_SMOOTHING", 0)
    features = make_noise(300, 10)
    labels = (features[:, :3] + features[:, 7:]).argmax(axis=1)
    weights, _ = exact_logistic.fit_exact_logistic(features[:, :7], labels, 3)
    reference = LogisticRegression(alpha=300 * exact_logistic.PENALTY).fit(features[:, :7], labels)
    np.testing.assert_allclose(weights, reference.coef_.T, atol=0.02)
