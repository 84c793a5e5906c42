"""Import of classifiers fitted by aeon. It reads their attributes and does not import aeon."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import (
    KERNEL_LENGTH,
    MAX_DILATIONS,
    PATTERNS,
    MiniRocketKernels,
)
from stream_tsc.models.rocket.rocket import Rocket, RocketKernels
from stream_tsc.models.rocket.rocket_jit import RocketKernelArrays
from stream_tsc.models.rocket.validation import MAX_FEATURES
from stream_tsc.models.spec import ModelSpec
from stream_tsc.training.windowing import build_spec_for_windows

# For estimators without probabilities: the confidence at scores of +1 for one class, -1 for others.
CONFIDENCE_AT_MARGIN = 0.99
PROBE_AMPLITUDES = (0.01, 1, 100, 10_000)  # biases are in the data's units, which are unknown
PROBE_ROWS = 64
FEATURE_TOLERANCE = 1e-3  # maximum mean absolute difference


def from_aeon(
    fitted: Any,
    *,
    channels: Sequence[str] | None = None,
    rate: float | None = None,
    hop: int | str | None = None,
) -> Model:
    """Convert aeon's fitted MiniRocketClassifier or RocketClassifier, with no retraining.

    Parameters
    ----------
    fitted
        The classifier. Its estimator must be linear, like the default. Labels are passed to `str`.
        Probabilities equal aeon's for a logistic regression, and are uncalibrated otherwise.
    channels
        The channels' names in messages and files; by default "0", "1", ...
    rate
        Samples per second. If None, a stream indexes samples by arrival order.
    hop
        Samples between a stream's predictions; by default about an eighth of the window.
    """
    name, package = type(fitted).__name__, type(fitted).__module__.partition(".")[0]
    if package != "aeon" or name not in _READERS:
        raise InputError(
            f"from_aeon takes aeon's {' or '.join(_READERS)}, not {name} from {package}"
        )
    if not getattr(fitted, "is_fitted", False):
        raise InputError(f"the {name} is not fitted: call its fit method first")
    read_kernels, scorer_type = _READERS[name]
    try:
        transformer, scaler, estimator = (step for _, step in fitted.pipeline_.steps)
        spec = build_spec_for_windows(
            int(fitted.metadata_["n_channels"]),
            int(fitted.metadata_["n_timepoints"]),
            estimator.classes_,
            channels,
            rate,
            hop,
        )
        if scaler.n_features_in_ > MAX_FEATURES:
            raise InputError(
                f"the {name} has {scaler.n_features_in_:,} features; the limit is {MAX_FEATURES:,}"
            )
        kernels = read_kernels(transformer, spec)
        _verify_features(kernels, transformer, spec)
        head, probabilities = _read_head(scaler, estimator)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"the {name} does not have the structure of aeon 1.7, so it cannot be read: {error}"
        ) from error
    metadata = {
        "source": f"aeon's {name}",
        "head": type(estimator).__name__,
        "probabilities": probabilities,
    }
    return Model(spec, scorer_type.from_head(kernels, *head), metadata)


def make_probe_windows(channels: int, length: int) -> Float32Array:
    """Return the fixed windows on which the imported features are compared with aeon's."""
    # Unlike Generator, RandomState gives the same sequence in every NumPy release.
    noise = np.random.RandomState(0).normal(size=(len(PROBE_AMPLITUDES), channels, length))
    return (noise * np.reshape(PROBE_AMPLITUDES, (-1, 1, 1))).astype(np.float32)


def _read_minirocket(transformer: Any, spec: ModelSpec) -> MiniRocketKernels:
    channel_count, flat_channels, dilations, bias_counts, biases = transformer.parameters
    if len(dilations) > MAX_DILATIONS:
        raise InputError(
            f"the classifier has {len(dilations)} dilations and the limit is {MAX_DILATIONS}: "
            "leave max_dilations_per_kernel at its default"
        )
    level, pattern = np.divmod(np.arange(len(channel_count)), len(PATTERNS))
    channels = np.full((len(pattern), KERNEL_LENGTH), -1)
    for row, subset in enumerate(np.split(flat_channels, np.cumsum(channel_count)[:-1])):
        channels[row, : len(subset)] = np.sort(subset)
    kernels = MiniRocketKernels(
        window=spec.window,
        dilation=dilations.astype(np.int64)[level],
        pattern=pattern,
        padded=(level + pattern) % 2 == 0,
        channels=channels,
        bias_count=bias_counts.astype(np.int64)[level],
        biases=biases.astype(np.float32),
    )
    kernels.validate_arrays(len(spec.channels))
    return kernels


def _read_rocket(transformer: Any, spec: ModelSpec) -> RocketKernels:
    taps, width, bias, dilation, padding, channel_count, channels = transformer.kernels
    parameters = RocketKernelArrays(
        width=width.astype(np.int64),
        dilation=dilation.astype(np.int64),
        padded=padding > 0,
        bias=bias,
        channel_count=channel_count.astype(np.int64),
        channels=channels.astype(np.int64),
        taps=taps,
    )
    per_window_scaling = dict.fromkeys(("channel_centre", "channel_gain"), np.empty(0))
    return RocketKernels.from_arrays(spec, parameters._asdict() | per_window_scaling)


_READERS: dict[str, tuple[Callable[[Any, ModelSpec], Any], type[MiniRocket] | type[Rocket]]] = {
    "MiniRocketClassifier": (_read_minirocket, MiniRocket),
    "RocketClassifier": (_read_rocket, Rocket),
}


def _verify_features(kernels: Any, transformer: Any, spec: ModelSpec) -> None:
    """Raise ValueError if aeon's features differ from ours, as they could in a new release."""
    probe = make_probe_windows(len(spec.channels), spec.window)
    actual = kernels.transform(WindowBatch.from_stack(probe))
    difference = np.abs(actual - transformer.transform(probe)).mean()
    if not difference <= FEATURE_TOLERANCE:
        raise ValueError(f"aeon's features differ from those computed here by {difference:.1g}")


def _read_head(scaler: Any, estimator: Any) -> tuple[tuple[np.ndarray, ...], str]:
    """Fold `scaler` into `estimator`, and verify that the predictions are unchanged.

    Returns the weights, intercept and center, and a description of the probabilities.
    """
    not_linear_error = InputError(
        f"the estimator, {type(estimator).__name__}, is not an argmax over one linear score "
        "per class: use the default, or another such as LogisticRegression or LinearSVC"
    )
    class_count = len(estimator.classes_)
    # SVC is one-vs-one, which the shape of coef_ does not reveal for three classes.
    is_one_vs_one = class_count > 2 and hasattr(estimator, "decision_function_shape")
    if is_one_vs_one or not (hasattr(estimator, "coef_") and hasattr(estimator, "intercept_")):
        raise not_linear_error
    coefficients = estimator.coef_.toarray() if issparse(estimator.coef_) else estimator.coef_
    weights = np.atleast_2d(coefficients).T.astype(np.float64)
    if weights.shape[1] != (class_count if class_count > 2 else 1):
        raise not_linear_error
    center = scaler.mean_.astype(np.float32)
    scaled_center = scaler.transform(center[None].astype(np.float64))
    intercept = (scaled_center @ weights)[0] + estimator.intercept_
    if class_count == 2:
        weights, intercept = weights * [-1, 1], intercept * [-1, 1]

    offsets = np.random.default_rng(0).normal(size=(PROBE_ROWS, len(center)))
    scores = offsets @ weights + intercept
    if (
        estimator.classes_[scores.argmax(axis=1)] != estimator.predict(scaled_center + offsets)
    ).any():
        raise not_linear_error
    gain = 1 if class_count > 2 else 0.5  # binary estimators have a single score
    # Use a relative tolerance: probabilities near 0 or 1 would pass an absolute one.
    if hasattr(estimator, "predict_proba") and np.allclose(
        softmax(gain * scores, axis=1),
        estimator.predict_proba(scaled_center + offsets),
        1e-3,
        1e-12,
    ):
        description = "the estimator's own"
    else:
        gain = np.log((class_count - 1) * CONFIDENCE_AT_MARGIN / (1 - CONFIDENCE_AT_MARGIN)) / 2
        description = "not calibrated: they only rank the classes"
    return (gain * weights / scaler.scale_[:, None], gain * intercept, center), description
