"""Stream-stream join of label intervals with predictions, which may arrive in either order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Int64Array
from stream_tsc.core.events import LabelInterval
from stream_tsc.models.model import Model
from stream_tsc.monitoring.fleet.prediction_buffer import PredictionBuffer

MAX_PENDING_LABELS = 50_000
# A retry is due after this many predictions per pending label, which bounds its amortized cost.
PREDICTIONS_PER_RETRY = 8

PENDING_LABEL_DTYPE = np.dtype(
    [("device", object), ("start", "i8"), ("end", "i8"), ("label", object), ("matched", bool)]
)


class LabelMatches(NamedTuple):
    """Joined predictions. The two arrays have one element per prediction."""

    labels: list[str]
    label_index: Int64Array  # into `labels`
    predicted_class: Int64Array


class LabelJoin:
    """Matches each label with the predictions whose window center lies in its interval.

    That corresponds to the class that training assigns to a mixed window. A zero-length label
    matches the prediction published with that timestamp. A label is pending until its device's
    predictions reach its end. `capacity` is the number of predictions buffered.
    """

    def __init__(self, model: Model, capacity: int) -> None:
        self._capacity = capacity
        self._lag_us = (
            round((model.window - 1) // 2 * MICROSECONDS_PER_SECOND / model.rate)
            if model.rate
            else 0
        )
        self._pending = [np.empty(0, PENDING_LABEL_DTYPE)]
        self._pending_count = self.unmatched_count = 0
        self.clear_predictions()

    def clear_predictions(self) -> None:
        self._buffer = PredictionBuffer(self._capacity)
        self._predictions_since_retry = 0

    def add_predictions(
        self, devices: Sequence[str], times: Int64Array, classes: Int64Array
    ) -> LabelMatches | None:
        """Buffer the predictions, and retry the pending labels if a retry is due."""
        self._buffer.add_predictions(devices, times, classes)
        self._predictions_since_retry += len(devices)
        threshold = min(PREDICTIONS_PER_RETRY * self._pending_count, self._capacity // 2)
        is_due = self._pending_count and self._predictions_since_retry >= threshold
        return self.retry_pending_labels() if is_due else None

    def add_labels(self, labels: Sequence[LabelInterval]) -> LabelMatches:
        rows = np.array([(*label, False) for label in labels], PENDING_LABEL_DTYPE)
        lag_us = np.where(rows["start"] == rows["end"], 0, self._lag_us)
        rows["start"] += lag_us
        rows["end"] += lag_us
        return self._match_labels(rows)

    def retry_pending_labels(self) -> LabelMatches:
        rows = np.concatenate(self._pending)
        self._pending, self._pending_count, self._predictions_since_retry = [], 0, 0
        return self._match_labels(rows)

    def _match_labels(self, rows: np.ndarray) -> LabelMatches:
        row_index, predicted_class, newest_time = self._buffer.pop_predictions(
            rows["device"].tolist(), rows["start"].copy(), rows["end"].copy()
        )
        rows["matched"][row_index] = True
        is_pending = newest_time < rows["end"]
        self.unmatched_count += int(np.count_nonzero(~is_pending & ~rows["matched"]))
        rows["start"] = np.maximum(rows["start"], newest_time)
        self._store_pending(rows[is_pending])
        matched_rows, label_index = np.unique(row_index, return_inverse=True)
        return LabelMatches(rows["label"][matched_rows].tolist(), label_index, predicted_class)

    def _store_pending(self, rows: np.ndarray) -> None:
        if len(rows) or not self._pending:
            self._pending.append(rows)
            self._pending_count += len(rows)
        if self._pending_count > MAX_PENDING_LABELS:
            # Most are for other workers' devices. Evict unmatched labels first, oldest first.
            rows = np.concatenate(self._pending)
            order = np.argsort(rows["matched"], kind="stable")
            evicted, retained = np.split(order, [len(rows) - MAX_PENDING_LABELS * 3 // 4])
            self.unmatched_count += int(np.count_nonzero(~rows["matched"][evicted]))
            self._pending, self._pending_count = [rows[np.sort(retained)]], len(retained)
