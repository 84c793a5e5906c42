"""Selection of the window to explain, by device and time or by prediction confidence."""

from dataclasses import replace
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.core.formatting import escape_text
from stream_tsc.core.timestamps import format_rfc3339
from stream_tsc.errors import InputError
from stream_tsc.evaluation.attribution.explanation import get_class_index
from stream_tsc.evaluation.evaluator import extract_model_windows
from stream_tsc.models.model import Model
from stream_tsc.recordings.labeled_windows import compute_majority_labels
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.recordings.readers.case_resampling import resample_cases
from stream_tsc.recordings.recording import UNLABELED, Recording
from stream_tsc.streaming.windower import RecordingWindows


class SelectedWindow(NamedTuple):
    """A window of a recording, with the reason that it was selected."""

    window: Float32Array  # (channels, time)
    device: str
    time: int  # timestamp of the last sample, in microseconds
    true_label: str | None
    reason: str


def parse_time_option(text: str) -> int:
    """Parse the ISO 8601 value of --time to microseconds since the Unix epoch."""
    try:
        parsed = datetime.fromisoformat(text.strip().upper())
        parsed = parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"--time must be an ISO 8601 timestamp such as 2027-01-02T10:00:02.56Z, got {text!r}"
        ) from error
    return int(np.datetime64(parsed, "us").astype(np.int64))


def select_window(
    model: Model,
    recording: Recording,
    device: str | None = None,
    time: int | None = None,
    label: str | None = None,
    nth: int = 1,
) -> SelectedWindow:
    """Select the `nth` window that ends at `time`.

    Without `time`, select the window where `label` is most probable. Without either, select the
    most confident misclassification, or else the most confident prediction.
    """
    if device is not None:
        recording = _filter_device(recording, device, model.window)
    recording, cut = extract_model_windows(model, recording, model.hop)
    if time is not None and time not in cut.time:
        # The service may have used a different hop or start offset.
        recording, cut = extract_model_windows(model, recording, 1)
    y_true, is_single_label = compute_majority_labels(recording, cut)
    if time is None:
        index, reason = _select_by_confidence(
            model, recording, cut, np.where(is_single_label, y_true, -1), label
        )
    else:
        index, reason = _select_by_time(cut, time, nth)
    return SelectedWindow(
        cut.windows[index : index + 1].to_stack()[0],
        cut.names[cut.device[index]],
        int(cut.time[index]),
        None if y_true[index] == UNLABELED else recording.classes[y_true[index]],
        reason,
    )


def _filter_device(recording: Recording, device: str, window: int) -> Recording:
    samples, label = recording.samples, recording.label
    if device not in samples.names:
        similar = get_close_matches(device, samples.names, 5)
        hint = (
            f"{'the closest are' if similar else 'it has'} {format_names(similar or samples.names)}"
        )
        raise InputError(f"the data has no device {device!r}; {hint}")
    if recording.has_cases:  # case resampling depends on the lengths of all cases
        samples, source = resample_cases(samples, window)
        label = label[source]
    rows = samples.device == list(samples.names).index(device)
    return replace(recording, samples=samples[rows], label=label[rows])


def _select_by_time(cut: RecordingWindows, time: int, nth: int) -> tuple[int, str]:
    [matches] = np.nonzero(cut.time == time)
    if not len(matches):
        nearest = int(cut.time[np.abs(cut.time - time).argmin()])
        raise InputError(
            f"no window ends at {format_rfc3339(time)}; "
            f"the nearest ends at {format_rfc3339(nearest)}"
        )
    if len(devices := np.unique(cut.device[matches])) > 1:
        names = format_names([cut.names[device] for device in devices])
        raise InputError(f"several devices have a window at --time; set --device to one of {names}")
    if nth > len(matches):
        raise InputError(
            f"--nth must be at most {len(matches)}, the window count at --time, got {nth}"
        )
    reason = "the window that ends at the given time"
    if len(matches) > 1:
        reason = (
            f"number {nth} of {len(matches)} windows that end at that time; --nth picks another"
        )
    return int(matches[nth - 1]), reason


def _select_by_confidence(
    model: Model, recording: Recording, cut: RecordingWindows, y_true: Int64Array, label: str | None
) -> tuple[int, str]:
    if len(cut.windows) == 1:
        return 0, "the only window"
    probabilities = np.nan_to_num(model.compute_probabilities(cut.windows))
    scores, description = probabilities.max(axis=1), "the most confident prediction"
    codes = {name: code for code, name in enumerate(recording.classes)}
    predicted = np.array([codes.get(name, len(codes)) for name in model.classes])
    is_error = (y_true != UNLABELED) & (y_true != predicted[probabilities.argmax(axis=1)])
    if label is not None:
        scores = probabilities[:, get_class_index(model, label)]
        description = f"the window most likely to be {escape_text(label)}"
    elif is_error.any():
        scores, description = scores * is_error, "the most confident mistake"
    return int(scores.argmax()), f"{description} among {len(scores):,}; --time picks another"
