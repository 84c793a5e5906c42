"""Metrics of debounced events against per-sample labels.

Positions are row indices into the samples that pass the timing rules. Durations are therefore
sample counts, and exclude gaps and clock resets.
"""

import msgspec
import numpy as np
import polars as pl

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, Predictions
from stream_tsc.core.events import UNKNOWN
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.models.model import Model
from stream_tsc.monitoring.debouncer import Debouncer
from stream_tsc.recordings.recording import UNLABELED, Recording
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.windower import RecordingWindows

MIN_CHANGE_WINDOWS = 2  # debouncing may legitimately suppress a shorter change
NO_CLASS = -1  # a device's class before its first event


class EventMetrics(msgspec.Struct, frozen=True):
    """Event metrics. A value is None if its denominator is zero or it requires an unknown rate."""

    newest_label_accuracy: float | None
    event_accuracy: float | None
    unknown_share: float | None
    label_changes: int
    event_changes: int
    lasting_changes: int
    lasting_changes_found: int
    detection_delay_seconds: float | None
    added_delay_seconds: float | None
    false_events: int
    false_events_per_device_hour: float | None


def compute_event_metrics(
    model: Model,
    recording: Recording,
    cut: RecordingWindows,
    probabilities: Float32Array,
    rules: MonitoringRules,
    hop: int | None = None,
    min_duration: float | None = None,
) -> EventMetrics:
    """Debounce the predictions for the windows of `cut` and compare the events with the labels.

    A label change counts toward detection if it lasts more than `min_duration` samples.
    """
    hop, min_duration = hop or model.hop, min_duration or MIN_CHANGE_WINDOWS * model.window
    names = dict.fromkeys([*model.classes, UNKNOWN, *recording.classes])
    codes = {name: code for code, name in enumerate(names)}
    recoded = np.array([*map(codes.__getitem__, recording.classes), UNLABELED])
    y_true = recoded[recording.label[cut.source_row]]

    device, window_start = cut.device, cut.windows.start
    window_last, y_pred = window_start + model.window - 1, probabilities.argmax(axis=1)
    # Without a rate, timestamps are arbitrary and may all be equal.
    time = cut.time if model.rate else window_last
    event_rows, event_starts, label = _detect_events(
        model, hop, rules, cut.names, device, time, probabilities
    )
    event_class = np.array([codes[name] for name in label], np.int64)
    latest = np.searchsorted(event_rows, np.arange(len(device)), side="right") - 1
    # A prediction before any event has index -1, which selects the appended sentinel.
    stable_class = np.where(
        np.r_[device[event_rows], -1][latest] == device, np.r_[event_class, 0][latest], NO_CLASS
    )

    first, end = _find_label_changes(y_true, recording.samples.device[cut.source_row], min_duration)
    targets, first_window = y_true[first], np.searchsorted(window_last, first)
    detected_at = _find_next_occurrence(stable_class, targets, first_window)
    is_detected = detected_at < np.searchsorted(window_last, end)
    first, detected_at = first[is_detected], detected_at[is_detected]
    # An event emitted before its label starts has no measurable delay.
    has_delay = event_rows[latest[detected_at]] == detected_at
    first_correct = _find_next_occurrence(y_pred, targets, first_window)[is_detected]
    predicted = np.minimum(first_correct, event_starts[latest[detected_at]])
    delay = (window_last[detected_at] - first)[has_delay]
    debounce_delay = (window_last[detected_at] - window_last[predicted])[has_delay]

    unlabeled_counts = np.r_[0, np.cumsum(y_true == UNLABELED)]
    fully_labeled = unlabeled_counts[window_last + 1] == unlabeled_counts[window_start]
    is_abstention = (UNKNOWN not in model.classes) & (event_class == codes[UNKNOWN])
    next_true_row = _find_next_occurrence(y_true, event_class, window_start[event_starts])
    unsupported = next_true_row > window_last[event_rows]
    false_count = int((unsupported & fully_labeled[event_rows] & ~is_abstention).sum())
    hours = int(fully_labeled.sum()) * hop / model.rate / 3600 if model.rate else 0

    labeled, same_device = y_true[window_last] != UNLABELED, np.diff(device) == 0
    return EventMetrics(
        newest_label_accuracy=_compute_fraction((y_pred == y_true[window_last])[labeled]),
        event_accuracy=_compute_fraction((stable_class == y_true[window_last])[labeled]),
        unknown_share=_compute_fraction((stable_class == codes[UNKNOWN])[labeled]),
        label_changes=int((same_device & (np.diff(y_pred) != 0)).sum()),
        event_changes=len(event_rows) - len(np.unique(device[event_rows])),
        lasting_changes=len(is_detected),
        lasting_changes_found=int(is_detected.sum()),
        detection_delay_seconds=_compute_median_seconds(delay, model.rate),
        added_delay_seconds=_compute_median_seconds(debounce_delay, model.rate),
        false_events=false_count,
        false_events_per_device_hour=false_count / hours if hours else None,
    )


def _detect_events(
    model: Model,
    hop: int,
    rules: MonitoringRules,
    names: list[str],
    device: Int64Array,
    time: Int64Array,
    probabilities: Float32Array,
) -> tuple[Int64Array, Int64Array, list[str]]:
    """Return each event's confirming prediction index, first prediction index and label."""
    state = DeviceStateStore()
    debouncer = Debouncer(state, model, hop, rules)
    device_index, index = state.register_devices(names)[device], np.arange(len(device))
    columns = state.names[device_index], time.view("M8[us]"), probabilities
    events = debouncer.detect_events(
        Predictions(*columns, model.classes, index, device_index, index < 0)
    )
    # Timestamps repeat after a clock reset, so match the most recent prediction with that time.
    starts = {"device": device[events.row], "time": events.start.view(np.int64), "row": events.row}
    event_starts = pl.DataFrame(starts).join_asof(
        pl.DataFrame({"device": device, "time": time, "row": index, "start_row": index}),
        on="row",
        by=["device", "time"],
        check_sortedness=False,
    )["start_row"]
    return events.row, event_starts.to_numpy(), events.label.tolist()


def _find_label_changes(
    y_true: Int64Array, device: Int64Array, min_duration: float
) -> tuple[Int64Array, Int64Array]:
    """Return the start and end rows of each label change longer than `min_duration` samples."""
    edges = np.flatnonzero((np.diff(y_true) != 0) | (np.diff(device) != 0)) + 1
    first, end = np.r_[0, edges], np.r_[edges, len(y_true)]
    labeled = y_true[first] != UNLABELED
    first, end = first[labeled], end[labeled]
    changed = np.r_[False, (np.diff(y_true[first]) != 0) & (np.diff(device[first]) == 0)]
    counted = changed & (end - first > min_duration)
    return first[counted], end[counted]


def _find_next_occurrence(codes: Int64Array, targets: Int64Array, starts: Int64Array) -> Int64Array:
    """Return the first index >= `starts` of each target in `codes`, or len(codes) if absent."""
    size = len(codes)
    keys = np.r_[np.sort(codes * size + np.arange(size)), np.iinfo(np.int64).max]
    return np.minimum(keys[np.searchsorted(keys, targets * size + starts)] - targets * size, size)


def _compute_fraction(flags: BoolArray) -> float | None:
    return float(flags.mean()) if len(flags) else None


def _compute_median_seconds(sample_counts: Int64Array, rate: float | None) -> float | None:
    return float(np.median(sample_counts)) / rate if rate and len(sample_counts) else None
