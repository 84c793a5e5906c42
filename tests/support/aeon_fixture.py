"""aeon's recorded outputs for synthetic windows, so that the tests do not require aeon.

To regenerate, with aeon installed: python -m tests.support.aeon_fixture
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import StandardScaler

from stream_tsc.training.aeon_import import make_probe_windows

FIXTURE_PATH = Path(__file__).with_suffix(".npz")
TRAINING_COUNT = 30  # the remaining windows are the test set
LABELS = np.arange(42) % 3
# Each case is (classifier name, kernel count, channel count, window length).
CASES = {
    "minirocket": ("MiniRocketClassifier", 336, 3, 32),
    "minirocket, one channel": ("MiniRocketClassifier", 84, 1, 20),
    "rocket": ("RocketClassifier", 40, 3, 32),
    "rocket, wider than the window": ("RocketClassifier", 20, 1, 9),
}
PARAMETERS = {"MiniRocketClassifier": ("parameters", 5), "RocketClassifier": ("kernels", 7)}


def make_case_windows(case):
    channels, length = CASES[case][2:]
    noise = np.random.RandomState(1).normal(size=(len(LABELS), channels, length))
    return (2 + noise + np.sin(np.arange(length) * (LABELS[:, None, None] + 0.5))).astype("f4")


def load_fixture_array(case, name):
    with np.load(FIXTURE_PATH) as arrays:
        return arrays[f"{case}: {name}"]


def make_fake_classifier(case, estimator=None, labels=LABELS):
    """Return a fake aeon classifier, and the scaled features that its estimator receives.

    It has aeon's attributes and recorded kernels, with a head fitted the way aeon fits it.
    """
    name, _, channels, length = CASES[case]
    attribute, count = PARAMETERS[name]
    transformer = SimpleNamespace(
        transform=lambda probe: load_fixture_array(case, "probe features")
    )
    setattr(
        transformer, attribute, tuple(load_fixture_array(case, index) for index in range(count))
    )
    features = load_fixture_array(case, "features")
    scaler = StandardScaler(with_mean=False).fit(features[:TRAINING_COUNT])
    scaled = scaler.transform(features)
    head = RidgeClassifierCV(np.logspace(-3, 3, 10)) if estimator is None else clone(estimator)
    head.fit(scaled[:TRAINING_COUNT], labels[:TRAINING_COUNT])
    fitted = type(name, (), {"__module__": "aeon.classification"})()
    fitted.is_fitted, fitted.estimator_ = True, head
    fitted.metadata_ = {"n_channels": channels, "n_timepoints": length}
    fitted.pipeline_ = SimpleNamespace(steps=list(enumerate([transformer, scaler, head])))
    return fitted, scaled


def regenerate_fixture():
    from aeon.classification import convolution_based

    arrays = {}
    for case, (name, kernels, channels, length) in CASES.items():
        X = make_case_windows(case)
        classifier = getattr(convolution_based, name)(n_kernels=kernels, random_state=0)
        transformer = classifier.fit(X[:TRAINING_COUNT], LABELS[:TRAINING_COUNT]).pipeline_[0]
        case_arrays = dict(enumerate(getattr(transformer, PARAMETERS[name][0]))) | {
            "features": transformer.transform(X),
            "probe features": transformer.transform(make_probe_windows(channels, length)),
            "labels": classifier.predict(X),
        }
        arrays |= {f"{case}: {key}": array for key, array in case_arrays.items()}
    np.savez_compressed(FIXTURE_PATH, **arrays)


if __name__ == "__main__":
    regenerate_fixture()
