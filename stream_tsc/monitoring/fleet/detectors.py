"""Fleet drift detectors. Each `update` takes one summary and returns a result, or None."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_tsc.core.batches import Float64Array
from stream_tsc.monitoring.fleet.mean_shift import AdaptiveBaseline, AdwinMean, apply_hysteresis

type DetectorResult = tuple[bool, dict[str, Any]] | None  # (is_drifting, evidence), if conclusive

CONFIDENCE_MARGIN = 0.12
ACCURACY_MARGIN = 0.2
# Without a held-out accuracy, a lower value is drift even if it equals the baseline.
MIN_ACCURACY = 0.5
CHANNEL_MARGIN = 0.3
CLASS_FRACTION_MARGIN = 0.15
# A device can stay in one class indefinitely, so a class fraction over n devices has a standard
# deviation of up to 0.5 / sqrt(n). This factor over sqrt(n) exceeds four standard deviations of the
# difference between two such fractions.
CLASS_NOISE_FACTOR = 3.0


class MetricDropDetector:
    """Detects a mean of `metric` that is `margin` below its held-out value.

    Without a held-out value, the mean is compared with an adaptive baseline and with `minimum`.
    """

    def __init__(self, metric: str, margin: float, minimum: float = -math.inf) -> None:
        self._metric, self._margin, self._minimum = metric, margin, minimum
        self._mean, self._mean_drop = AdwinMean(), AdwinMean()
        self._baseline: AdaptiveBaseline | None = None

    def update(self, summary: float, expected: float | None) -> DetectorResult:
        mean = self._mean.update(summary)
        drop = None if expected is None else self._mean_drop.update(expected - summary)
        if mean is None:
            return None
        if drop is not None:
            is_drifting, expected = apply_hysteresis(drop, self._margin), min(mean + drop, 1.0)
        else:
            self._baseline = self._baseline or AdaptiveBaseline(np.array([mean]))
            expected = float(self._baseline.means[0])
            is_drifting = self._baseline.update(
                np.array([mean]), apply_hysteresis(expected - mean, self._margin)
            )
            floor = self._minimum + self._margin
            if (is_too_low := apply_hysteresis(floor - mean, self._margin)) is not False:
                is_drifting, expected = is_too_low or is_drifting or None, max(expected, floor)
        return _make_result(is_drifting, **{self._metric: mean, "expected": expected})


class ChannelDriftDetector:
    """Detects a mean drift score of one channel above `CHANNEL_MARGIN`."""

    def __init__(self) -> None:
        self._mean = AdwinMean()

    def update(self, summary: float) -> DetectorResult:
        if (mean := self._mean.update(summary)) is None:
            return None
        return _make_result(
            apply_hysteresis(mean, CHANNEL_MARGIN), score=mean, limit=CHANNEL_MARGIN
        )


class ClassMixDetector:
    """Detects a shift in the distribution of predicted classes.

    The baseline is adaptive, because the training distribution rarely matches production.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._means = [AdwinMean() for _ in classes]
        self._baseline: AdaptiveBaseline | None = None
        self._baseline_device_count = 0.0

    def update(self, fractions: Float64Array, device_count: float) -> DetectorResult:
        estimates = list(map(AdwinMean.update, self._means, fractions.tolist(), strict=False))
        if estimates[0] is None:
            return None
        means = np.array(estimates)
        # A baseline from few devices is too noisy for a much larger fleet.
        if self._baseline is None or device_count > 2 * self._baseline_device_count:
            self._baseline, self._baseline_device_count = AdaptiveBaseline(means), device_count
        self._baseline_device_count = min(self._baseline_device_count, device_count * 1.5)
        expected = self._baseline.means
        shifts = np.abs(means - expected)
        index = int(shifts.argmax())
        noise = CLASS_NOISE_FACTOR / math.sqrt(min(device_count, self._baseline_device_count))
        is_shifted = apply_hysteresis(shifts[index], max(CLASS_FRACTION_MARGIN, noise))
        return _make_result(
            self._baseline.update(means, is_shifted),
            label=self._classes[index],
            share=means[index],
            expected=expected[index],
        )


def _make_result(is_drifting: bool | None, **evidence: Any) -> DetectorResult:
    if is_drifting is None:
        return None
    return is_drifting, {
        name: value if isinstance(value, str) else round(float(value), 3)
        for name, value in evidence.items()
    }
