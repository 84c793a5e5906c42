"""Attribution of predictions, using the most exact method that the model supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.evaluation.attribution.activation_maps import ActivationMapError, ActivationMaps
from stream_tsc.evaluation.attribution.baseline_windows import make_baseline_windows
from stream_tsc.evaluation.attribution.minirocket_attribution import compute_minirocket_attribution
from stream_tsc.evaluation.attribution.occlusion import (
    compute_class_scores,
    occlude_channels,
    occlude_times,
)
from stream_tsc.models.model import Model, to_float32_array
from stream_tsc.models.neural.scorer import NetworkScorer
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.recordings.name_matching import format_names

# The display name and description of each method.
METHOD_DESCRIPTIONS = {
    "minirocket_shares": (
        "exact MiniRocket attribution",
        "The attributions by time, and by channel, sum to the score minus that of the baseline "
        "windows. A channel's mean is visible only in the padding, so it is credited to the ends.",
    ),
    "class_activation_map": (
        "class activation map",
        "The attributions by time sum to the score minus the network's bias (the baseline). A "
        "channel's attribution is the drop in the score when baseline windows replace it.",
    ),
    "occlusion": (
        "occlusion",
        "Each attribution is the drop in the score when that segment is interpolated, or baseline "
        "windows replace that channel. They do not sum to the score.",
    ),
}


@dataclass(frozen=True, eq=False)
class Explanation:
    """Attribution of one window's score to time steps and channels.

    Attributions are in logit units. Positive values support the class.

    Attributes
    ----------
    method
        "minirocket_shares", "class_activation_map" or "occlusion".
    fallback
        Why a network used occlusion instead of an activation map, or None.
    label
        The explained class.
    probabilities
        Probability of every class, in the order of `model.classes`.
    score
        The logit of `label` minus the mean logit.
    baseline
        `score` minus the sum of `by_time`, or None for occlusion.
    by_time
        Attribution of each sample, oldest first.
    by_channel
        Attribution of each channel, in the order of `model.channels`.
    """

    method: str
    fallback: str | None
    label: str
    probabilities: Float32Array
    score: float
    baseline: float | None
    by_time: Float64Array
    by_channel: Float64Array

    @property
    def strongest(self) -> slice | None:
        """The eighth of the window with the largest attribution, or None if it is not positive."""
        width = max(len(self.by_time) // 8, 1)
        sums = np.convolve(self.by_time, np.ones(width), "valid")
        start = int(sums.argmax())
        return slice(start, start + width) if sums[start] > 0 else None

    def average_by_column(self, starts: Int64Array) -> Float64Array:
        """Average `by_time` over columns that begin at the steps `starts`, which may repeat."""
        widths = np.diff(starts, append=len(self.by_time)).clip(1)
        return np.add.reduceat(self.by_time, starts) / widths

    def rank_channels(self, max_count: int) -> Int64Array:
        """Return the `max_count` channels of largest absolute attribution, by descending value."""
        top = np.argsort(-np.abs(self.by_channel), kind="stable")[:max_count]
        return top[np.argsort(-self.by_channel[top], kind="stable")]


def explain(
    model: Model, windows: ArrayLike, label: str | Sequence[str] | None = None
) -> list[Explanation]:
    """Attribute the prediction for each window to time steps and channels.

    Parameters
    ----------
    model
        The model to explain.
    windows
        Finite array of shape (n, channels, window).
    label
        The class to explain, or one class per window. Defaults to the predicted class.

    Returns
    -------
    list of Explanation
        One explanation per window.

    Raises
    ------
    InputError
        If `windows` has the wrong shape or overflows the model, or `label` is invalid.
    """
    stack = to_float32_array(windows, "windows")
    probabilities = model.predict_proba(stack)
    if np.isnan(probabilities).any():
        raise InputError("windows contains values so large that they overflow the model")
    targets = probabilities.argmax(axis=1).tolist()
    if label is not None:
        names = [label] * len(stack) if isinstance(label, str) else label
        if len(names) != len(stack):
            raise InputError(f"got {len(names):,} labels for {len(stack):,} windows")
        targets = [get_class_index(model, name) for name in names]
    activation_maps, fallback = None, None
    if isinstance(model.scorer, NetworkScorer):
        try:
            activation_maps = ActivationMaps(model.scorer)
        except (ActivationMapError, InputError) as error:
            fallback = str(error)
    explain_window = partial(_explain_window, model, activation_maps, fallback)
    return list(map(explain_window, stack, targets, probabilities, strict=False))


def get_class_index(model: Model, name: str) -> int:
    """Return the index of the class `name`, or raise InputError."""
    if name not in model.classes:
        raise InputError(f"the model has no class {name!r}; it has {format_names(model.classes)}")
    return model.classes.index(name)


def _explain_window(
    model: Model,
    activation_maps: ActivationMaps | None,
    fallback: str | None,
    window: Float32Array,
    target: int,
    probabilities: Float32Array,
) -> Explanation:
    score = float(compute_class_scores(model, [window], target)[0])
    method, baseline, by_time = "occlusion", None, None
    if isinstance(model.scorer, MiniRocket):
        baselines = make_baseline_windows(model, window)
        attribution = compute_minirocket_attribution(model.scorer, window, baselines, target)
        method = "minirocket_shares"
        baseline = float(compute_class_scores(model, baselines, target).mean())
        by_time, by_channel = attribution.sum(axis=0), attribution.sum(axis=1)
    else:
        by_channel = occlude_channels(model, window, target, score)
    if activation_maps:
        try:
            maps, bias = activation_maps(window), activation_maps.bias
        except ActivationMapError as error:
            fallback = str(error)
        else:
            method, baseline = "class_activation_map", float(bias[target] - bias.mean())
            by_time = maps[target] - maps.mean(axis=0)
    if by_time is None:
        by_time = occlude_times(model, window, target, score)
    label = model.classes[target]
    return Explanation(method, fallback, label, probabilities, score, baseline, by_time, by_channel)
