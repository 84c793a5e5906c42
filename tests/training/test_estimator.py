import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from stream_tsc import InputError, WindowClassifier, load
from tests.support.models import make_sine_dataset


def make_classifier(**options):
    return WindowClassifier(features=840, **options)


@pytest.mark.parametrize("labels", [[10, 2], ["b", "a"], [True, False], [1.0, -1.0]])
def test_predict_preserves_label_dtype(labels):
    labels = np.array(labels)
    (X, y), (X_test, y_test) = make_sine_dataset(), make_sine_dataset(seed=1)
    fitted = make_classifier().fit(X, labels[y])

    assert fitted.predict(X_test).dtype == labels.dtype
    assert fitted.score(X_test, labels[y_test]) == 1
    assert fitted.model_.classes == list(map(str, fitted.classes_))
    assert 0.5 < fitted.predict_proba(X_test).max() < 0.999


def test_cross_val_score_accepts_univariate_windows():
    X, y = make_sine_dataset()
    assert cross_val_score(make_classifier(), X[:, 0], y, cv=2).min() > 0.9


def test_saved_model_preserves_spec_and_probabilities(tmp_path):
    X, y = make_sine_dataset()
    fitted = make_classifier(rate=50, hop="0.1s", channels=["u", "v"])
    fitted.fit(X, y, groups=list("abcde") * 8).model_.save(tmp_path / "model.stsc")
    model = load(tmp_path / "model.stsc")
    assert (model.channels, model.window, model.hop, model.rate) == (["u", "v"], 40, 5, 50)
    assert model.training["devices"] == 5
    np.testing.assert_array_equal(model.predict_proba(X), fitted.predict_proba(X))


def test_fit_accepts_one_window_per_class():
    X, y = make_sine_dataset(2)
    fitted = make_classifier().fit(X, y)
    assert fitted.score(X, y) == 1
    assert "held_out_accuracy" not in fitted.model_.training


def test_constant_windows_give_uniform_probabilities():
    X = np.zeros((10, 1, 20))
    probabilities = make_classifier().fit(X, np.arange(10) % 2).predict_proba(X)
    np.testing.assert_allclose(probabilities, 0.5, atol=0.01)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y: (np.where(X[3, 1, 7] == X, np.nan, X), y), "NaN.*window 3"),
        (lambda X, y: (X, y * 0), "only one class"),
        (lambda X, y: (X, y[1:]), "inconsistent"),
        (lambda X, y: (X, y + 0.5), "continuous"),
        (lambda X, y: (X[:, :, :8], y), "9"),
        (lambda X, y: ([X[0], X[1, :, :30]], y[:2]), "equally long"),
        (lambda X, y: (X[..., None], y), "shape"),
    ],
)
def test_fit_rejects_invalid_arrays(corrupt, message):
    with pytest.raises(InputError, match=message):
        make_classifier().fit(*corrupt(*make_sine_dataset()))


def test_predict_requires_fit_and_matching_shape():
    X, y = make_sine_dataset()
    with pytest.raises(NotFittedError):
        make_classifier().predict(X)
    with pytest.raises(InputError):
        make_classifier().fit(X, y).predict(X[:, :1])
