import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from stream_tsc import WindowClassifier
from stream_tsc.models.window_statistics import STATISTICS_PER_CHANNEL
from stream_tsc.training import extra_trees


def test_flattened_trees_match_scikit_learn_probabilities():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(600, 5)).astype("f4"), rng.choice([0, 2, 3], 300)
    ensemble = ExtraTreesClassifier(5, max_leaf_nodes=120, random_state=0)
    ensemble.fit(features[:300], labels)
    exponent = np.arange(-2, 3)
    votes = extra_trees.flatten_ensemble(ensemble, exponent, 4).predict_class_fractions(
        np.ldexp(features, exponent)
    )
    np.testing.assert_allclose(votes[:, [0, 2, 3]], ensemble.predict_proba(features), atol=1e-6)


def test_training_respects_leaf_and_feature_limits(monkeypatch):
    monkeypatch.setattr(extra_trees, "MAX_TREES", 24)
    monkeypatch.setattr(extra_trees, "MAX_LEAVES", 10)
    monkeypatch.setattr(extra_trees, "MAX_LEAF_VALUES", 10 * 4 * 9)
    monkeypatch.setattr(extra_trees, "MAX_FEATURE_VALUES", 200 * STATISTICS_PER_CHANNEL)
    X = np.random.default_rng(0).normal(size=(400, 8))
    model = WindowClassifier("stats").fit(X, np.arange(400) % 4).model_
    assert (len(model.scorer.roots), len(model.scorer.splits)) == (9, 9 * 9)
    assert model.training["windows"] == 200
