"""Labeled windows, cut from a recording with the same windowing as a stream."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_tsc.core.batches import BoolArray, Int64Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.spec import MAX_CLASSES
from stream_tsc.recordings.readers.case_resampling import resample_cases
from stream_tsc.recordings.recording import UNLABELED, Recording
from stream_tsc.streaming.windower import RecordingWindows, extract_windows

MIN_WINDOWS_PER_CLASS = 20  # kept by subsampling, if the target count allows


@dataclass(frozen=True, slots=True)
class LabeledWindows:
    """Labeled windows sorted by row offset, which is time order within each device."""

    windows: WindowBatch
    classes: tuple[str, ...]
    label: Int64Array  # index into classes
    device: Int64Array  # device index of each window
    single_label: BoolArray  # all samples of the window have the same label

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, indices: Int64Array | BoolArray) -> LabeledWindows:
        return LabeledWindows(
            self.windows[indices],
            self.classes,
            self.label[indices],
            self.device[indices],
            self.single_label[indices],
        )

    def drop_windows(self, indices: Int64Array) -> LabeledWindows:
        return self[np.delete(np.arange(len(self)), indices)]

    def count_by_class(self) -> Int64Array:
        return np.bincount(self.label, minlength=len(self.classes))

    def drop_empty_classes(self) -> LabeledWindows:
        present, label = np.unique(self.label, return_inverse=True)
        return replace(self, classes=tuple(self.classes[index] for index in present), label=label)

    def subsample_stratified(self, target_count: int) -> LabeledWindows:
        """Select about `target_count` windows, evenly spaced within each class.

        Class proportions are preserved, except that a rare class keeps MIN_WINDOWS_PER_CLASS.
        """
        if len(self) <= target_count:
            return self
        min_count = min(MIN_WINDOWS_PER_CLASS, target_count // len(self.classes))
        selected = []
        for members in group_indices(self.label):
            count = min(len(members), max(len(members) * target_count // len(self), min_count, 1))
            selected.append(members[np.arange(count) * len(members) // count])
        return self[np.sort(np.concatenate(selected))]


def group_indices(key: Int64Array) -> Sequence[Int64Array]:
    """Return the ascending indices of each distinct value of `key`, ordered by value."""
    order = np.argsort(key, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1)


def require_labels(recording: Recording) -> None:
    """Raise InputError if `recording` has no classes or more than MAX_CLASSES."""
    if not recording.classes:
        raise InputError(
            "the data has no labels: add a label column, select one with --label-column, "
            "or pass an interval table with --labels"
        )
    if len(recording.classes) > MAX_CLASSES:
        raise InputError(
            f"the data has {len(recording.classes):,} distinct labels, above the limit of "
            f"{MAX_CLASSES:,}; check --label-column"
        )


def label_windows(
    recording: Recording, window: int, hop: int, rate: float | None
) -> LabeledWindows:
    """Cut `recording` into windows and assign each its majority label."""
    require_labels(recording)
    return label_cut_windows(*cut_recording(recording, window, hop, rate))


def cut_recording(
    recording: Recording, window: int, hop: int, rate: float | None
) -> tuple[Recording, RecordingWindows]:
    """Return the recording, with any cases resampled to `window`, and all of its windows."""
    if recording.has_cases:
        samples, source = resample_cases(recording.samples, window)
        recording = replace(recording, samples=samples, label=recording.label[source])
    cut = extract_windows(
        recording.samples, recording.channels, window, hop, rate, recording.timing
    )
    if not len(cut.windows):
        raise InputError(
            f"the window of {window:,} samples is longer than the data: "
            f"no {'case' if recording.has_cases else 'device'} has that many consecutive samples"
        )
    return recording, cut


def label_cut_windows(recording: Recording, cut: RecordingWindows) -> LabeledWindows:
    """Assign each window its majority label, dropping windows that are mostly unlabeled."""
    label, is_single_label = compute_majority_labels(recording, cut)
    usable = label != UNLABELED
    if not usable.any():
        raise InputError(
            f"every window of {cut.windows.length:,} samples is mostly unlabeled: "
            "the labeled segments are too short for this window length"
        )
    return LabeledWindows(cut.windows, recording.classes, label, cut.device, is_single_label)[
        usable
    ]


def compute_majority_labels(
    recording: Recording, cut: RecordingWindows
) -> tuple[Int64Array, BoolArray]:
    """Return each window's majority label and whether all of its samples have that label.

    The label is UNLABELED if more than half of the samples are unlabeled.
    """
    window = cut.windows.length
    label, votes, unlabeled_counts = _count_label_votes(
        recording.label[cut.source_row].astype(np.int64),
        cut.windows.start,
        window,
        max(len(recording.classes), 1),
    )
    return np.where(2 * unlabeled_counts <= window, label, UNLABELED), votes == window


@compiled
def _count_label_votes(
    row_label: Int64Array, start: Int64Array, length: int, class_count: int
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return each window's most frequent label, that label's count and the unlabeled count."""
    label = np.empty(len(start), np.int64)
    votes = np.empty(len(start), np.int64)
    unlabeled_counts = np.empty(len(start), np.int64)
    # Label counts of rows[tail:head]. UNLABELED is -1, so it indexes the last element.
    counts = np.zeros(class_count + 1, np.int64)
    tail = head = 0
    for index, offset in enumerate(start):
        while head < offset + length:
            counts[row_label[head]] += 1
            head += 1
        while tail < offset:
            counts[row_label[tail]] -= 1
            tail += 1
        majority = np.argmax(counts[:class_count])
        last_label = row_label[head - 1]
        if last_label >= 0 and counts[last_label] == counts[majority]:
            majority = last_label
        label[index], votes[index], unlabeled_counts[index] = (
            majority,
            counts[majority],
            counts[class_count],
        )
    return label, votes, unlabeled_counts
