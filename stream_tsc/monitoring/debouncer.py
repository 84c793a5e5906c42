"""Debouncing of each device's predictions into class-change events.

A prediction votes for its most probable class, or for "unknown" if that is below the confidence
floor. A vote for a class other than the device's stable class adds to that candidate's evidence:
its probability margin over the stable class, times the hop in windows. A vote for the stable class
subtracts from every candidate's evidence in the same way. The first candidate to reach the
threshold becomes the stable class. Candidates do not reduce each other's evidence, so a device that
alternates between new classes still leaves the old one.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Float32Array, Int64Array, Predictions
from stream_tsc.core.events import UNKNOWN, EventBatch
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.models.model import Model
from stream_tsc.streaming.state_store import DeviceStateStore, validate_range

DEFAULT_EVIDENCE_THRESHOLD = 0.8  # in windows at a probability margin of 1
LONG_GAP_WINDOWS = 4  # in addition to the hop
MAX_CANDIDATE_CLASSES = 3  # a further candidate replaces the one with the least evidence

# A label is stored as a code: 1 + its index in `Debouncer.labels`, or NO_LABEL.
NO_LABEL = 0
# `is_confirmed`: the stable class has had a vote since the last long gap.
STABLE_CLASS_DTYPE = np.dtype([("last_time", "i8"), ("code", "i4"), ("is_confirmed", "i4")])
# `votes` counts the votes for the candidate, and `confidence` is their mean confidence.
CANDIDATE_DTYPE = np.dtype(
    [("start", "i8"), ("evidence", "f8"), ("votes", "i8"), ("confidence", "f4"), ("code", "i4")]
)


class _DebounceParameters(NamedTuple):
    confidence_floor: float
    unknown_code: int
    threshold: float
    hop_windows: float
    long_gap_us: float


class Debouncer:
    """Detects class changes. A device's events depend only on its own sequence of predictions."""

    def __init__(
        self, state: DeviceStateStore, model: Model, hop: int, rules: MonitoringRules
    ) -> None:
        self._rules = rules
        self._stable = state.add_table("event_settled", STABLE_CLASS_DTYPE)
        self._candidates = state.add_table("event_rivals", CANDIDATE_DTYPE, MAX_CANDIDATE_CLASSES)
        self.labels: tuple[str, ...] = ()
        self.set_model(model, hop)

    def set_model(self, model: Model, hop: int) -> None:
        """Switch to `model`, matching classes by name."""
        # A class named "unknown" shares its label with predictions below the confidence floor.
        self._model_labels = tuple(dict.fromkeys([*model.classes, UNKNOWN]))
        gap_samples = hop + LONG_GAP_WINDOWS * model.window
        self._parameters = _DebounceParameters(
            confidence_floor=float(self._rules.confidence_floor),
            unknown_code=1 + self._model_labels.index(UNKNOWN),
            threshold=self._rules.debounce * DEFAULT_EVIDENCE_THRESHOLD,
            hop_windows=hop / model.window,
            long_gap_us=gap_samples * MICROSECONDS_PER_SECOND / model.rate
            if model.rate
            else math.inf,
        )
        self.recode_labels(self.labels)

    def recode_labels(self, labels: Sequence[str]) -> None:
        """Convert the tables' codes from `labels` to the current model's, or raise ValueError."""
        stable, candidates = self._stable.rows, self._candidates.rows
        for table in stable, candidates:
            validate_range("a label code", table["code"], 0, len(labels))
        # A class that the model lacks is retained while it is some device's stable class.
        in_use = [labels[code - 1] for code in np.unique(stable["code"]) if code != NO_LABEL]
        self.labels = tuple(dict.fromkeys([*self._model_labels, *in_use]))
        self._label_by_code = np.array([None, *self.labels], object)
        codes = {name: code for code, name in enumerate(self.labels, 1)}
        new_codes = np.array([NO_LABEL, *(codes.get(name, NO_LABEL) for name in labels)])
        for table in stable, candidates:
            table["code"] = new_codes[table["code"]]
        candidates[
            (candidates["code"] == NO_LABEL) | (candidates["code"] > len(self._model_labels))
        ] = 0

    def get_labels(self, indices: Int64Array) -> list[str | None]:
        """Return the label of each device's last event, or None if it has had no event."""
        return self._label_by_code[self._stable.rows["code"][indices]].tolist()

    def set_labels(self, indices: Int64Array, labels: Sequence[str | None]) -> None:
        """Set the label of each device's last event. If it changes, reset the device's evidence."""
        all_labels = [name for name in dict.fromkeys([*self.labels, *labels]) if name is not None]
        code_by_label = {name: code for code, name in enumerate([None, *all_labels])}
        codes = np.fromiter(map(code_by_label.__getitem__, labels), np.int32, len(labels))
        stable_codes = self._stable.rows["code"]
        self._candidates.rows[indices[stable_codes[indices] != codes]] = 0
        stable_codes[indices] = codes
        self.recode_labels(all_labels)

    def detect_events(self, predictions: Predictions) -> EventBatch:
        """Update the evidence with `predictions`, and return the confirmed class changes."""
        rows, start, code, previous, confidence = _debounce_predictions(
            predictions.device_index,
            predictions.time.view(np.int64),
            predictions.probabilities,
            self._stable.rows,
            self._candidates.rows,
            self._parameters,
        )
        return EventBatch(
            predictions.device[rows],
            predictions.time[rows],
            start.view("M8[us]"),
            self._label_by_code[code],
            self._label_by_code[previous],
            confidence,
            predictions.row[rows],
        )


@compiled
def _debounce_predictions(
    devices: Int64Array,
    times: Int64Array,
    probabilities: Float32Array,
    stable_classes: NDArray[Any],
    candidates: NDArray[Any],
    parameters: _DebounceParameters,
) -> tuple[Int64Array, Int64Array, Int64Array, Int64Array, Float32Array]:
    """Return each event's prediction row, start time, code, previous code and confidence."""
    rows, start, code, previous = np.empty((4, len(devices)), np.int64)
    confidence = np.empty(len(devices), np.float32)
    count = 0
    for row, device in enumerate(devices):
        stable, weight = stable_classes[device], parameters.hop_windows
        if stable.last_time != 0 and abs(times[row] - stable.last_time) > parameters.long_gap_us:
            if stable.is_confirmed:
                _clear_candidates(candidates, device)
            else:
                # Evidence accumulates across short bursts. Each starts with a whole new window.
                weight = max(weight, 1.0)
            stable.is_confirmed = False
        stable.last_time = times[row]

        best = 0
        for index in range(1, probabilities.shape[1]):
            if probabilities[row, index] > probabilities[row, best]:
                best = index
        highest = probabilities[row, best]
        is_unknown = highest < parameters.confidence_floor
        vote, support = (parameters.unknown_code, 1.0) if is_unknown else (best + 1, highest)

        if vote == stable.code:
            stable.is_confirmed = True
            for index in range(MAX_CANDIDATE_CLASSES):
                candidate = candidates[device, index]
                if candidate.code != NO_LABEL:
                    margin = support - _get_probability(probabilities, row, candidate.code)
                    candidate.evidence -= weight * margin
                    if candidate.evidence <= 0:
                        candidate.code = NO_LABEL
            continue

        candidate = candidates[device, _find_candidate_index(candidates, device, vote)]
        if candidate.code != vote:
            candidate.code, candidate.start = vote, times[row]
            candidate.evidence, candidate.votes, candidate.confidence = 0.0, 0, 0.0
        candidate.evidence += weight * (support - _get_probability(probabilities, row, stable.code))
        candidate.votes += 1
        candidate.confidence += (highest - candidate.confidence) / candidate.votes
        if candidate.evidence >= parameters.threshold:
            rows[count], code[count], previous[count] = row, vote, stable.code
            start[count], confidence[count] = candidate.start, candidate.confidence
            count += 1
            stable.code, stable.is_confirmed = vote, True
            _clear_candidates(candidates, device)
    return rows[:count], start[:count].copy(), code[:count], previous[:count], confidence[:count]


@inlined
def _get_probability(probabilities: Float32Array, row: int, code: int) -> float:
    """Return 0 if `code` is not one of the model's classes."""
    return probabilities[row, code - 1] if NO_LABEL < code <= probabilities.shape[1] else 0.0


@inlined
def _find_candidate_index(candidates: NDArray[Any], device: int, code: int) -> int:
    """Return the index of `code`, else an unused index, else the one with the least evidence."""
    weakest, min_evidence = 0, np.inf
    for index in range(MAX_CANDIDATE_CLASSES):
        candidate = candidates[device, index]
        if candidate.code == code:
            return index
        evidence = -1.0 if candidate.code == NO_LABEL else candidate.evidence
        if evidence < min_evidence:
            weakest, min_evidence = index, evidence
    return weakest


@inlined
def _clear_candidates(candidates: NDArray[Any], device: int) -> None:
    for index in range(MAX_CANDIDATE_CLASSES):
        candidates[device, index].code = NO_LABEL
