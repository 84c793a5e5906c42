"""Cross-validation folds grouped by device, with no leakage through overlapping windows.

Each fold holds out whole devices. If that would remove a class from the training set, because
there are too few devices or only one device has the class, the fold holds out contiguous time
segments instead, and purges a gap of one window on each side.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Int64Array
from stream_tsc.recordings.labeled_windows import LabeledWindows, group_indices

DEFAULT_FOLD_COUNT = 5
MIN_DEVICE_COUNT, MAX_TIME_SEGMENTS = 3, 5
BLOCK_FOLD_COUNT, MIN_BLOCK_FOLD_DEVICES, BLOCK_TIME_SEGMENTS = 4, 8, 12


class DataSplit(NamedTuple):
    training: LabeledWindows
    validation: LabeledWindows


@dataclass(frozen=True, slots=True)
class Fold:
    """Ascending window indices. The training set is every window not in `excluded_indices`."""

    excluded_indices: Int64Array
    # A subset of `excluded_indices`, limited to the classes that remain in the training set.
    validation_indices: Int64Array


def make_folds(data: LabeledWindows, max_folds: int = DEFAULT_FOLD_COUNT) -> list[Fold]:
    """Return up to `max_folds` non-empty folds. Each window is validated at most once."""
    by_time = _get_time_split_mask(data)
    fold_index = np.empty(len(data), np.int64)
    fold_index[~by_time] = _rank_devices_by_rarest_class(data, ~by_time) % max_folds
    time_indices, segment_count = np.flatnonzero(by_time), min(max_folds, MAX_TIME_SEGMENTS)
    # Segment each class separately, so that classes recorded consecutively are in every fold.
    for members in group_indices(data.label[time_indices]):
        fold_index[time_indices[members]] = _assign_segments(len(members), segment_count)

    class_sizes = data.count_by_class()
    folds = []
    for members in group_indices(fold_index):
        neighbors = _find_neighbor_windows(data, members[by_time[members]], time_indices)
        excluded = np.union1d(members, neighbors)
        remaining = class_sizes - np.bincount(data.label[excluded], minlength=len(class_sizes))
        if len(validation := members[remaining[data.label[members]] > 0]):
            folds.append(Fold(excluded, validation))
    return folds


def make_holdout_split(data: LabeledWindows) -> DataSplit | None:
    """Return one split, for models too slow to fit once per fold; None if `data` has no folds."""
    if not (folds := make_folds(data)):
        return None
    # Of the folds with the most classes, take the last one, which is the latest in time.
    fold = max(folds[::-1], key=lambda fold: len(np.unique(data.label[fold.validation_indices])))
    return DataSplit(data.drop_windows(fold.excluded_indices), data[fold.validation_indices])


def make_block_folds(device: Int64Array) -> list[Fold]:
    """Return the folds for unlabeled, non-overlapping blocks, given each block's `device`.

    Folds are grouped by device. They are interleaved time segments instead if there are few
    devices, or if one device has more than half of the blocks.
    """
    _, device_index, block_counts = np.unique(device, return_inverse=True, return_counts=True)
    if len(block_counts) < MIN_BLOCK_FOLD_DEVICES or block_counts.max() > len(device) / 2:
        group = _assign_segments(len(device), BLOCK_TIME_SEGMENTS)
    else:
        # Adjacent device ids often belong to one machine or person, so pair them to avoid leakage.
        group = device_index // (2 if len(block_counts) >= 4 * MIN_BLOCK_FOLD_DEVICES else 1)
    return [Fold(members, members) for members in group_indices(group % BLOCK_FOLD_COUNT)]


def get_validation_labels(labels: Int64Array, folds: list[Fold]) -> Int64Array:
    """Concatenate the `labels` of each fold's validation windows, in fold order."""
    return np.concatenate([labels[:0], *(labels[fold.validation_indices] for fold in folds)])


def describe_split(data: LabeledWindows) -> str:
    """Name the grouping that `make_folds` uses for `data`. Model files store this text."""
    by_time = _get_time_split_mask(data)
    if by_time.all():
        return "stretches of time"
    if by_time.any():
        return "whole devices, and stretches of time in any device that alone has a class"
    return "whole devices"


def _assign_segments(item_count: int, segment_count: int) -> Int64Array:
    """Return each item's segment index, for contiguous segments of equal size."""
    return np.arange(item_count) * segment_count // item_count


def _get_time_split_mask(data: LabeledWindows) -> BoolArray:
    """Mark the windows that are assigned to folds by time segment instead of by device."""
    if len(np.unique(data.device)) < MIN_DEVICE_COUNT:
        return np.ones(len(data), bool)
    devices_by_class = (np.unique(data.device[members]) for members in group_indices(data.label))
    required_devices = [devices[0] for devices in devices_by_class if len(devices) == 1]
    return np.isin(data.device, required_devices) & (np.bincount(data.device)[data.device] > 1)


def _rank_devices_by_rarest_class(data: LabeledWindows, mask: BoolArray) -> Int64Array:
    """Return each masked window's device rank. Round-robin by rank stratifies the folds."""
    devices, device_index = np.unique(data.device[mask], return_inverse=True)
    class_rank = np.argsort(np.argsort(data.count_by_class(), kind="stable"))
    min_class_rank = np.full(len(devices), len(class_rank))
    np.minimum.at(min_class_rank, device_index, class_rank[data.label[mask]])
    return np.argsort(np.argsort(min_class_rank, kind="stable"))[device_index]


def _find_neighbor_windows(
    data: LabeledWindows, held_out: Int64Array, candidates: Int64Array
) -> Int64Array:
    """Return the `candidates` that overlap a `held_out` window or are within one window of it."""
    start, min_distance = data.windows.start, 2 * data.windows.length
    first = np.searchsorted(start[held_out], start[candidates] - min_distance, side="right")
    last = np.searchsorted(start[held_out], start[candidates] + min_distance, side="left")
    return candidates[first < last]
