"""Occlusion sensitivity (Zeiler and Fergus, 2014), which applies to any model.

Filling with zeros would create a discontinuity at each end of the occluded segment, which a model
may detect as a pattern. A segment is instead cross-faded into a line between its neighbors, and a
channel is replaced entirely by baseline signals.
"""

from collections.abc import Iterable
from itertools import batched

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array, WindowBatch
from stream_tsc.evaluation.attribution.baseline_windows import make_baseline_windows
from stream_tsc.models.model import Model

SEGMENT_DIVISORS = (4, 8, 16)  # segment width is the window length divided by each; overlap is 50%
MAX_CHANNEL_GROUPS = 64
MAX_CHANNEL_EVALUATIONS = 256  # windows scored in one pass over the channels
MAX_BATCH_VALUES = 1 << 22


def compute_class_scores(
    model: Model, windows: Iterable[Float32Array], target: int
) -> Float64Array:
    """Return the target logit minus the mean logit, since softmax is shift invariant."""
    size = max(1, MAX_BATCH_VALUES // (len(model.channels) * model.window))
    batches = (
        WindowBatch.from_stack(np.stack(batch)) for batch in batched(windows, size, strict=False)
    )
    logits = np.concatenate(list(map(model.scorer.compute_logits, batches)), dtype=np.float64)
    return logits[:, target] - logits.mean(axis=1)


def occlude_times(model: Model, window: Float32Array, target: int, score: float) -> Float64Array:
    """Return the score drop per occluded step, averaged over the segments covering each step."""
    segments = [
        (start, start + width)
        for width in sorted({max(model.window // divisor, 1) for divisor in SEGMENT_DIVISORS})
        for start in [*range(0, model.window - width, (width + 1) // 2), model.window - width]
    ]
    occluded = (occlude_segment(window, *segment) for segment in segments)
    drops = score - compute_class_scores(model, occluded, target)
    total, count = np.zeros((2, model.window))
    for (start, end), drop in zip(segments, drops, strict=True):
        total[start:end] += drop / (end - start)
        count[start:end] += 1
    return total / count


def occlude_channels(model: Model, window: Float32Array, target: int, score: float) -> Float64Array:
    """Return the score drop per channel.

    With more than MAX_CHANNEL_GROUPS channels, they are occluded in groups first, and then the
    channels of the highest-ranked groups individually.
    """
    count = len(window)
    groups = np.array_split(np.arange(count), min(count, MAX_CHANNEL_GROUPS))
    baselines = make_baseline_windows(model, window, MAX_CHANNEL_EVALUATIONS // len(groups))

    def compute_drops(groups: Iterable[Int64Array]) -> Float64Array:
        masks = (np.isin(np.arange(count), group)[:, None] for group in groups)
        occluded = (np.where(mask, baseline, window) for mask in masks for baseline in baselines)
        scores = compute_class_scores(model, occluded, target)
        return score - scores.reshape(-1, len(baselines)).mean(axis=1)

    sizes = list(map(len, groups))
    attribution = np.repeat(compute_drops(groups) / sizes, sizes)
    if count > MAX_CHANNEL_GROUPS:
        strongest = np.argsort(-np.abs(attribution), kind="stable")[:MAX_CHANNEL_GROUPS]
        attribution[strongest] = compute_drops(strongest[:, None])
    return attribution


def occlude_segment(window: Float32Array, start: int, end: int) -> Float32Array:
    """Copy `window`, cross-fading [start:end] into a line between the medians on each side."""
    width = end - start
    context_width = max(width // 2, 1)
    sides = window[:, max(start - context_width, 0) : start], window[:, end : end + context_width]
    levels = [np.median(side, axis=1) for side in sides if side.size] or [window.mean(axis=1)]
    line = np.linspace(levels[0], levels[-1], width + 2, axis=1)[:, 1:-1]
    steps = np.arange(start, end)
    from_start = steps - start + 1 if start else np.inf
    from_end = end - steps if end < window.shape[1] else np.inf
    fade = np.minimum(np.minimum(from_start, from_end) / (width // 4 + 1), 1)
    occluded = window.copy()
    occluded[:, start:end] += fade * (line - window[:, start:end])
    return occluded
