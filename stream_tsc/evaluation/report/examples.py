"""Correct and misclassified example windows, with their attributions prepared for plotting."""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array
from stream_tsc.core.formatting import format_step, format_step_range
from stream_tsc.evaluation.attribution.explanation import Explanation, explain
from stream_tsc.evaluation.evaluator import RecordingPredictions
from stream_tsc.evaluation.report.histograms import group_misclassifications
from stream_tsc.models.model import Model
from stream_tsc.recordings.labeled_windows import group_indices

EXAMPLE_COUNT = 4  # for correct and for misclassified examples
MAX_TRACES = 6
MAX_COLUMNS = 256


class Trace(NamedTuple):
    """One channel's signal and attribution."""

    channel: str
    attribution: float
    low: float
    high: float
    heights: list[float]  # from 0 to 1, at equal steps


class Example(NamedTuple):
    """One explained window."""

    device: str
    time: int
    true_label: str
    explanation: Explanation
    time_attribution: list[float]  # from -1 to 1, at equal steps
    traces: list[Trace]
    strongest: str | None
    ticks: list[str]


def explain_examples(predictions: RecordingPredictions) -> list[Example]:
    """Explain a typical window of each most frequent misclassification and largest class."""
    model, cut = predictions.model, predictions.cut
    correct = np.flatnonzero(predictions.is_correct)
    classes = [correct[group] for group in group_indices(predictions.y_true[correct]) if len(group)]
    groups = [
        *group_misclassifications(predictions)[:EXAMPLE_COUNT],
        *sorted(classes, key=len, reverse=True)[:EXAMPLE_COUNT],
    ]
    selected = [_select_typical_window(predictions, group) for group in groups]
    rows = predictions.labeled[selected]
    stack = cut.windows[rows].to_stack()
    ticks = np.linspace(0, model.window - 1, min(model.window, 5)).round().astype(int).tolist()
    examples = []
    for index, row, window, explanation in zip(
        selected, rows, stack, explain(model, stack), strict=True
    ):
        attribution = explanation.average_by_column(_compute_column_starts(model.window))
        steps = explanation.strongest
        examples.append(
            Example(
                device=cut.names[cut.device[row]],
                time=int(cut.time[row]),
                true_label=predictions.classes[predictions.y_true[index]],
                explanation=explanation,
                time_attribution=(attribution / (np.abs(attribution).max() or 1)).tolist(),
                traces=[
                    _build_trace(model, window, explanation, channel)
                    for channel in explanation.rank_channels(MAX_TRACES)
                ],
                strongest=format_step_range(steps, model.window, model.rate) if steps else None,
                ticks=[format_step(step, model.window, model.rate) for step in ticks],
            )
        )
    return examples


def _select_typical_window(predictions: RecordingPredictions, group: Int64Array) -> int:
    """Return the window of median confidence in `group`, preferring single-label windows."""
    single = group[predictions.single_label[group]]
    group = single if len(single) else group
    return int(group[np.argsort(predictions.confidence[group], kind="stable")[len(group) // 2]])


def _build_trace(
    model: Model, window: Float32Array, explanation: Explanation, channel: int
) -> Trace:
    values: Float64Array = window[channel].astype(np.float64)
    low, high = values.min(), values.max()
    if len(values) > 2 * MAX_COLUMNS:  # min-max decimation preserves spikes
        extremes = [
            reduction.reduceat(values, _compute_column_starts(len(values)))
            for reduction in (np.minimum, np.maximum)
        ]
        values = np.column_stack(extremes).ravel()
    heights = (values - low) / (high - low) if low < high else np.full(len(values), 0.5)
    return Trace(
        model.channels[channel], explanation.by_channel[channel], low, high, heights.tolist()
    )


def _compute_column_starts(step_count: int) -> Int64Array:
    count = min(step_count, MAX_COLUMNS)
    return np.arange(count) * step_count // count
