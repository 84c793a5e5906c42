"""The built-in network architectures, exported without training."""

from functools import cache, partial

import numpy as np

from stream_tsc.models.model import Model
from stream_tsc.models.neural.scorer import NetworkScorer
from stream_tsc.training.kinds import load_fit_function
from tests.support.labeled_data import make_zero_windows
from tests.support.models import make_model_spec, make_random_windows

WHOLE_WINDOW_KINDS = (
    *("mlp", "fcn", "resnet", "encoder", "mcnn", "tlenet", "mcdcnn", "time-cnn"),
    *("inceptiontime", "mlstm-fcn", "malstm-fcn"),
)


def make_independent_windows(windows, labels):
    """Return `windows` as labeled data in which each window has its own device."""
    data = make_zero_windows(labels, np.arange(len(labels)))
    return type(data)(windows, data.classes, data.label, data.device, data.single_label)


def get_network_trainer(name):
    return load_fit_function(name).__self__


def make_untrained_classifier(name, spec):
    import torch

    from stream_tsc.training.neural.classifier import NetworkClassifier

    torch.manual_seed(0)
    classes, channels = len(spec.classes), len(spec.channels)
    windows = make_random_windows(np.random.default_rng(0), "noise", classes, channels, spec.window)
    classifier = NetworkClassifier(
        get_network_trainer(name).build_network(spec),
        make_independent_windows(windows, list(range(classes))),
    )
    # An untrained network's logits barely vary, which would hide swapped windows, so rescale them.
    logits = classifier.compute_logits(windows)
    classifier.tilt += torch.from_numpy(logits.mean(axis=0))
    classifier.scale.fill_(0.5 / float(logits.std(axis=0).max()))
    return classifier


def make_untrained_model(name, channels=3, window=32, classes=3, seed=0, kind=None):
    return _export_untrained_model(name, channels, window, classes)


@cache
def _export_untrained_model(name, channels, window, classes):
    from stream_tsc.training.neural.export import export_onnx

    spec = make_model_spec(channels, classes, window, 4, 50.0)
    graph = export_onnx(make_untrained_classifier(name, spec), channels, window)
    return Model(spec, NetworkScorer(name, spec, graph))


# Per kind: the model factory, the probability tolerance and the maximum number of random cases.
CONFORMANCE_CASES = {
    "tcn": (partial(make_untrained_model, "tcn"), 0, 6),
    **{name: (partial(make_untrained_model, name), 1e-4, 1) for name in WHOLE_WINDOW_KINDS},
}
