"""A scikit-learn estimator that trains on pre-segmented windows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.kinds import TrainingOptions
from stream_tsc.training.trainer import fit_windows, require_two_classes
from stream_tsc.training.windowing import build_spec_for_windows


class WindowClassifier(ClassifierMixin, BaseEstimator):
    """Classifies arrays of shape (windows, channels, length), or (windows, length).

    Parameters
    ----------
    model
        The model kind, or "auto" to select among the kinds that train fastest.
    rate
        Samples per second. If None, a stream indexes samples by arrival order.
    hop
        Samples between a stream's predictions; by default about an eighth of the window.
    channels
        The channels' names in messages and files; by default "0", "1", ...
    features
        The number of random-kernel features; the default depends on the kind.
    seed
        The seed for all random number generators.
    device
        The training device for neural networks, "cpu" or "cuda"; by default cuda if available.
    budget
        Time limit in seconds for the comparison of "auto", excluding the final fit; by default 300.
    prune
        Keep only the MiniRocket features with the best accuracy gain per streaming cost at `hop`.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of `predict_proba`.
    model_
        The fitted model, to save or to stream with.
    """

    def __init__(
        self,
        model: str = "minirocket",
        *,
        rate: float | None = None,
        hop: int | str | None = None,
        channels: Sequence[str] | None = None,
        features: int | None = None,
        seed: int = 0,
        device: str | None = None,
        budget: float | None = None,
        prune: bool = False,
    ) -> None:
        self.model = model
        self.rate = rate
        self.hop = hop
        self.channels = channels
        self.features = features
        self.seed = seed
        self.device = device
        self.budget = budget
        self.prune = prune

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train the model, and return this estimator.

        Parameters
        ----------
        X
            Windows of shape (windows, channels, length) or (windows, length).
        y
            The label of each window.
        groups
            The device of each window, with each device's windows in time order. Provide it if
            windows overlap or share a device. Otherwise they are treated as independent, which
            inflates the held-out metrics and makes the probabilities overconfident.
        """
        stack = _validate_windows(X)
        window_count, channel_count, length = stack.shape
        with _translate_validation_errors():
            targets = column_or_1d(y)
            group_ids = np.arange(window_count) if groups is None else column_or_1d(groups)
            check_consistent_length(stack, targets, group_ids)
            check_classification_targets(targets)
            classes, labels = np.unique(targets, return_inverse=True)
            device = np.unique(group_ids, return_inverse=True)[1]
        class_names = tuple(map(str, classes))
        require_two_classes(class_names)
        spec = build_spec_for_windows(
            channel_count, length, class_names, self.channels, self.rate, self.hop
        )

        order = np.argsort(device, kind="stable")
        windows = WindowBatch.from_stack(stack[order])
        data = LabeledWindows(
            windows, class_names, labels[order], device[order], np.ones(window_count, bool)
        )
        features = None if self.features is None else int(self.features)
        options = TrainingOptions(
            int(self.seed), features, self.device, self.budget, prune=self.prune
        )
        self.model_ = fit_windows(data, spec, self.model, options)
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike) -> Float32Array:
        """Return class probabilities, with columns in the order of `classes_`.

        Parameters
        ----------
        X
            Windows with the same channels and length as in `fit`.
        """
        check_is_fitted(self)
        return self.model_.predict_proba(_validate_windows(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable label of each window.

        Parameters
        ----------
        X
            Windows with the same channels and length as in `fit`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _validate_windows(X: ArrayLike) -> Float32Array:
    with _translate_validation_errors("X must be equally long windows of numbers: "):
        stack = check_array(X, dtype=np.float32, allow_nd=True, ensure_all_finite=False)
    if stack.ndim > 3:
        raise InputError(f"X must have the shape (windows, channels, length), not {stack.shape}")
    invalid_indices = np.flatnonzero(~np.isfinite(stack).reshape(len(stack), -1).all(axis=1))
    if len(invalid_indices):
        raise InputError(
            f"X has NaN or infinity, first in window {invalid_indices[0]}: fill or drop those"
        )
    return stack[:, None] if stack.ndim == 2 else stack


@contextmanager
def _translate_validation_errors(context: str = "") -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"{context}{error}") from error
