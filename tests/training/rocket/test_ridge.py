import numpy as np
import pytest
from sklearn.linear_model import Ridge

from stream_tsc.training.cross_validation import make_folds
from stream_tsc.training.rocket.linear_head import FeatureScaler
from stream_tsc.training.rocket.ridge import RidgeProblem
from tests.support.labeled_data import make_zero_windows


@pytest.mark.parametrize(("devices", "width"), [(1, 300), (6, 300), (6, 20), (120, 300)])
def test_closed_form_cross_validation_matches_refitting_each_fold(devices, width):
    rng = np.random.default_rng(devices)
    labels = np.tile(np.repeat([0, 1, 1, 2], 5), 6)
    folds = make_folds(make_zero_windows(labels, np.arange(120) * devices // 120, hop=16), 200)
    features = (rng.normal(size=(120, width)) + 0.3 * labels[:, None]).astype(np.float32)
    FeatureScaler.fit_in_place(features)
    problem = RidgeProblem(features, labels, 3, folds)

    solution = problem.solve_with_penalty(30.0)

    def refit_ridge(excluded_indices):
        return Ridge(30.0).fit(
            *(np.delete(a, excluded_indices, 0) for a in (features, problem.targets))
        )

    expected = [
        refit_ridge(fold.excluded_indices).predict(features[fold.validation_indices])
        for fold in folds
    ]
    np.testing.assert_allclose(solution.held_out_scores, np.concatenate(expected), atol=2e-3)
    np.testing.assert_allclose(features.T @ solution.dual, refit_ridge([]).coef_.T, atol=1e-4)
    np.testing.assert_allclose(solution.intercept, refit_ridge([]).intercept_, atol=1e-3)
