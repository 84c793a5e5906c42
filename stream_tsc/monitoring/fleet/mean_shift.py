"""Building blocks for detecting a shift in the mean of a signal.

A river drift detector alone is not sufficient: it assumes independent inputs, which overlapping
windows are not; it reports changes of any size; it takes no reference mean; and it does not report
recovery. ADWIN (Bifet and Gavaldà, 2007) therefore receives summaries, each a mean over many
windows, and only selects the averaging window. The mean over that window is compared with a
baseline.

The comparison has hysteresis: above the margin is drift, below half of it is no drift, and between
them the result is None. An alarm therefore does not flap, even across a restart without state.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float64Array

MIN_SUMMARIES = 16
# Without a held-out reference, a shift that lasts this many summaries becomes the new baseline.
REBASELINE_COUNT = 256
# A term of ADWIN's bound assumes values that span [0, 1]. Summaries have a much smaller range.
ADWIN_GAIN = 10.0


class SummaryAccumulator:
    """Aggregates weighted rows into summaries: column means over equal amounts of weight."""

    def __init__(self, column_count: int) -> None:
        self._total, self._weight = np.zeros(column_count), 0.0

    def add_rows(
        self, rows: NDArray[np.floating], weights: Float64Array, summary_weight: float
    ) -> list[Float64Array]:
        """Return the summaries that `rows` complete. `weights` must be positive.

        One row can contribute to several summaries.
        """
        weight = self._weight + weights.sum()
        if weight < summary_weight:
            self._total += weights @ rows
            self._weight = weight
            return []
        cumulative = np.cumsum(np.r_[0, self._weight, weights])
        totals = np.vstack([0 * self._total, self._total, rows * weights[:, None]]).cumsum(axis=0)
        ends = np.arange(weight // summary_weight + 1) * summary_weight
        end_totals = np.column_stack([np.interp(ends, cumulative, column) for column in totals.T])
        self._total, self._weight = totals[-1] - end_totals[-1], weight - ends[-1]
        return list(np.diff(end_totals, axis=0) / summary_weight)


class AdwinMean:
    """The mean of a signal since its last change point, over at least `MIN_SUMMARIES` values."""

    def __init__(self) -> None:
        from river.drift import ADWIN

        self._adwin = ADWIN(clock=4)
        self._latest: deque[float] = deque(maxlen=MIN_SUMMARIES)

    def update(self, summary: float) -> float | None:
        """Add `summary`, and return the mean, or None before `MIN_SUMMARIES` values."""
        self._adwin.update(ADWIN_GAIN * summary)
        self._latest.append(summary)
        if len(self._latest) < MIN_SUMMARIES:
            return None
        if self._adwin.width < MIN_SUMMARIES:
            return sum(self._latest) / MIN_SUMMARIES
        return self._adwin.estimation / ADWIN_GAIN


def apply_hysteresis(shift: float, margin: float) -> bool | None:
    """Return True if `shift` exceeds `margin`, False if it is below half of it, else None."""
    return True if shift > margin else False if shift < margin / 2 else None


class AdaptiveBaseline:
    """The running mean of the values observed without drift, for lack of a held-out reference.

    After a restart, `initial_means` may already include the drift of an open alarm. The baseline
    therefore reports "no drift" only once it has detected drift itself or has received
    `REBASELINE_COUNT` values, when that alarm would have been cleared anyway.
    """

    def __init__(self, initial_means: Float64Array) -> None:
        self.means = initial_means
        self._stable_count = self._unstable_count = 0
        self._confirmed = False

    def update(self, means: Float64Array, is_drifting: bool | None) -> bool | None:
        """Take `is_drifting`, the comparison of `means` with the baseline; return the status."""
        if is_drifting is False:
            self._stable_count, self._unstable_count = self._stable_count + 1, 0
            self.means = self.means + (means - self.means) / self._stable_count
            return False if self._confirmed or self._stable_count >= REBASELINE_COUNT else None
        self._unstable_count += 1
        self._confirmed |= bool(is_drifting)
        if self._unstable_count >= REBASELINE_COUNT:
            self.means, self._confirmed = means, True
            self._stable_count, self._unstable_count = 1, 0
        return is_drifting
