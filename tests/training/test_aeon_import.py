import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import stream_tsc
from stream_tsc import InputError, Stream, from_aeon
from stream_tsc.core.batches import WindowBatch
from tests.support.aeon_fixture import (
    CASES,
    LABELS,
    TRAINING_COUNT,
    load_fixture_array,
    make_case_windows,
    make_fake_classifier,
)
from tests.support.fleets import SAMPLE_PERIOD, START_TIME

parametrize_kinds = pytest.mark.parametrize("case", ["minirocket", "rocket"])
TWO_CLASSES = LABELS == 1


def predict_labels(model, case):
    return [
        model.classes[index]
        for index in model.predict_proba(make_case_windows(case)).argmax(axis=1)
    ]


@pytest.mark.parametrize("case", CASES)
def test_saved_model_matches_aeon_features_and_labels(case, tmp_path):
    from_aeon(make_fake_classifier(case)[0]).save(tmp_path / "model.stsc")
    model = stream_tsc.load(tmp_path / "model.stsc")
    # A MiniRocket bias may equal an output of the training window that it was taken from.
    features = model.scorer.kernels.transform(
        WindowBatch.from_stack(make_case_windows(case)[TRAINING_COUNT:])
    )
    np.testing.assert_allclose(
        features, load_fixture_array(case, "features")[TRAINING_COUNT:], atol=1e-4
    )
    assert predict_labels(model, case) == list(map(str, load_fixture_array(case, "labels")))
    assert model.training["probabilities"].startswith("not calibrated")


@parametrize_kinds
def test_imported_model_streams_with_provided_channels_rate_and_hop(case):
    model = from_aeon(make_fake_classifier(case)[0], channels=["x", "y", "z"], rate=50, hop="0.64s")
    assert (model.kind, model.channels, model.rate, model.hop) == (case, ["x", "y", "z"], 50, 32)
    values = np.concatenate(make_case_windows(case), axis=1).T
    predictions = Stream(model).push(
        ["d"] * len(values), START_TIME + np.arange(len(values)) * SAMPLE_PERIOD, values
    )
    assert predictions.label.tolist() == list(map(str, load_fixture_array(case, "labels")))


@parametrize_kinds
@pytest.mark.parametrize("labels", [np.array([10, 2, -1])[LABELS], TWO_CLASSES], ids=["3", "2"])
@pytest.mark.parametrize(
    "estimator",
    [
        RidgeClassifier(fit_intercept=False),
        LinearSVC(dual=False),
        LinearDiscriminantAnalysis(),
        SGDClassifier(loss="log_loss", random_state=0, max_iter=20, tol=None),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_import_supports_other_linear_estimators_and_label_types(case, labels, estimator):
    fitted, scaled = make_fake_classifier(case, estimator, labels)
    expected = list(map(str, fitted.estimator_.predict(scaled)))
    assert predict_labels(from_aeon(fitted), case) == expected


@parametrize_kinds
@pytest.mark.parametrize("labels", [LABELS, TWO_CLASSES], ids=["3", "2"])
def test_import_preserves_logistic_regression_probabilities(case, labels):
    fitted, scaled = make_fake_classifier(case, LogisticRegression(alpha=20), labels)
    fitted.estimator_.sparsify()
    model = from_aeon(fitted)
    expected = fitted.estimator_.predict_proba(scaled[TRAINING_COUNT:])
    np.testing.assert_allclose(
        model.predict_proba(make_case_windows(case)[TRAINING_COUNT:]), expected, atol=1e-3
    )
    assert model.training["probabilities"] == "the estimator's own"


@pytest.mark.parametrize("labels", [LABELS, TWO_CLASSES], ids=["3", "2"])
def test_ridge_scores_at_margin_give_99_percent_confidence(labels):
    model = from_aeon(make_fake_classifier("rocket", RidgeClassifier(alpha=0.01), labels)[0])
    confidence = model.predict_proba(make_case_windows("rocket")[:TRAINING_COUNT]).max(axis=1)
    np.testing.assert_allclose(confidence, 0.99, atol=1e-3)


class ArgminClassifier(RidgeClassifier):
    def predict(self, X):
        return self.decision_function(X).argmin(axis=1)


@pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(), SVC(), SVC(kernel="linear"), ArgminClassifier()], ids=str
)
def test_import_rejects_estimator_without_linear_argmax(estimator):
    with pytest.raises(InputError, match=f"{type(estimator).__name__}, is not an argmax"):
        from_aeon(make_fake_classifier("rocket", estimator)[0])


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        ("aeon.classification", "RocketClassifier", "not fitted"),
        ("aeon.classification", "HydraClassifier", "not HydraClassifier from aeon"),
        ("sktime.classification", "RocketClassifier", "not RocketClassifier from sktime"),
    ],
)
def test_import_rejects_unfitted_or_unsupported_classifier(module, name, message):
    with pytest.raises(InputError, match=message):
        from_aeon(type(name, (), {"__module__": module})())


@parametrize_kinds
def test_import_rejects_changed_aeon_features_or_attributes(case):
    fitted, _ = make_fake_classifier(case)
    fitted.pipeline_.steps[0][1].transform = lambda probe: (
        load_fixture_array(case, "probe features") * 0.9
    )
    with pytest.raises(InputError, match="features differ"):
        from_aeon(fitted)
    del fitted.pipeline_
    with pytest.raises(InputError, match="cannot be read"):
        from_aeon(fitted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"channels": ["x"]}, "3 channels, but 1"),
        ({"rate": "fast"}, "rate must be"),
        ({"rate": 0}, "rate must be"),
        ({"hop": "1s"}, "no sampling rate"),
    ],
)
def test_import_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        from_aeon(make_fake_classifier("rocket")[0], **arguments)
