"""Accuracy and recall over a sliding window of labeled predictions."""

from collections import deque

WINDOW_PREDICTIONS = 20_000


class RollingAccuracy:
    """A sliding window by weight. river's `Rolling` counts calls, and ignores their weights."""

    def __init__(self) -> None:
        from river.metrics import Accuracy

        self._accuracy = Accuracy()
        self._outcomes: deque[tuple[str, str, int]] = deque()

    def add_outcomes(self, outcomes: list[tuple[str, str, int]]) -> None:
        """Add one batch of (true class, predicted class, count) tuples."""
        for y_true, y_pred, count in outcomes:
            self._accuracy.update(y_true, y_pred, count)
        self._outcomes.extend(outcomes)
        # The newest batch is never truncated, because part of a batch is a biased sample.
        while (
            len(self._outcomes) > len(outcomes)
            and self._accuracy.cm.total_weight > WINDOW_PREDICTIONS
        ):
            y_true, y_pred, count = self._outcomes.popleft()
            excess = int(min(count, self._accuracy.cm.total_weight - WINDOW_PREDICTIONS))
            self._accuracy.revert(y_true, y_pred, excess)
            if excess < count:
                self._outcomes.appendleft((y_true, y_pred, count - excess))

    @property
    def accuracy(self) -> float | None:
        return self._accuracy.get() if self._outcomes else None

    @property
    def recall(self) -> dict[str, float]:
        matrix = self._accuracy.cm
        supports = {str(name): count for name, count in matrix.sum_row.items() if count}
        return {name: matrix.true_positives(name) / count for name, count in supports.items()}
