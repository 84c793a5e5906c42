"""Timelines of true and predicted classes, with one lane per class.

Lanes need no per-class color, so they stay readable with any number of classes.
"""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Int64Array
from stream_tsc.evaluation.evaluator import RecordingPredictions
from stream_tsc.recordings.labeled_windows import group_indices
from stream_tsc.recordings.recording import UNLABELED

MAX_COLUMNS = 400
MAX_LANES = 120  # total over all devices
TICK_COUNT = 5
DEVICE_BIN_COUNT = 20
WORST_DEVICE_COUNT = 10

type Runs = list[tuple[int, int]]  # first column and width


class Lane(NamedTuple):
    label: int | None  # None for the classes that are not displayed
    actual: Runs
    correct: Runs
    incorrect: Runs
    unlabeled: Runs


class DeviceAccuracy(NamedTuple):
    name: str
    windows: int
    accuracy: float


class Timeline(NamedTuple):
    device: DeviceAccuracy | None  # None for the combined timeline of archive cases
    role: str
    columns: int
    lanes: list[Lane]
    ticks: list[int]  # evenly spaced timestamps, or case numbers


class Timelines(NamedTuple):
    panels: list[Timeline]
    worst: list[DeviceAccuracy]
    histogram: list[int]  # device counts by accuracy bin


def build_timelines(predictions: RecordingPredictions, shown: list[int]) -> Timelines:
    """Build timelines for the worst, median and best device, or one for all archive cases."""
    cut = predictions.cut
    y_true = np.full(len(cut.time), UNLABELED)
    y_true[predictions.labeled] = predictions.y_true
    y_pred = predictions.probabilities.argmax(axis=1)

    def build_panel(
        rows: Int64Array, tick_values: Int64Array, device: DeviceAccuracy | None, role: str
    ) -> Timeline:
        columns = min(len(rows), MAX_COLUMNS)
        ticks = tick_values[
            np.linspace(0, len(rows) - 1, min(TICK_COUNT, len(rows))).round().astype(int)
        ]
        lanes = _build_lanes(y_true[rows], y_pred[rows], shown, columns)
        return Timeline(device, role, columns, lanes, ticks.tolist())

    if predictions.recording.has_cases:
        rows = np.concatenate(group_indices(y_true))
        return Timelines([build_panel(rows, np.arange(len(rows)) + 1, None, "")], [], [])

    devices, device_index = np.unique(cut.device[predictions.labeled], return_inverse=True)
    sizes = np.bincount(device_index)
    accuracy = np.bincount(device_index, predictions.is_correct) / sizes
    ranked = np.lexsort((-sizes, accuracy)).tolist()

    def summarize_device(index: int) -> DeviceAccuracy:
        return DeviceAccuracy(cut.names[devices[index]], int(sizes[index]), float(accuracy[index]))

    roles = {ranked[0]: "the worst"} if len(ranked) > 1 else {0: ""}
    roles.setdefault(ranked[-1], "the best")
    roles.setdefault(ranked[len(ranked) // 2], "the median")
    panels: list[Timeline] = []
    for index in sorted(roles, key=ranked.index):
        rows = np.flatnonzero(cut.device == devices[index])
        panel = build_panel(rows, cut.time[rows], summarize_device(index), roles[index])
        if sum(len(item.lanes) for item in [*panels, panel]) <= MAX_LANES:
            panels.append(panel)
    histogram = np.histogram(accuracy, DEVICE_BIN_COUNT, (0, 1))[0].tolist()
    return Timelines(panels, list(map(summarize_device, ranked[:WORST_DEVICE_COUNT])), histogram)


def _build_lanes(
    y_true: Int64Array, y_pred: Int64Array, shown: list[int], columns: int
) -> list[Lane]:
    column = np.arange(len(y_true)) * columns // len(y_true)
    labeled, correct = y_true != UNLABELED, y_true == y_pred

    def find_runs(mask: BoolArray) -> Runs:
        marked = np.bincount(column[mask], minlength=columns) > 0
        edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
        return [(first, end - first) for first, end in edges.tolist()]

    def build_lane(label: int | None, is_actual: BoolArray, is_predicted: BoolArray) -> Lane:
        masks = is_predicted & correct, is_predicted & labeled & ~correct, is_predicted & ~labeled
        return Lane(label, find_runs(is_actual), *map(find_runs, masks))

    lanes = [build_lane(label, y_true == label, y_pred == label) for label in shown]
    lanes.append(build_lane(None, labeled & ~np.isin(y_true, shown), ~np.isin(y_pred, shown)))
    return [item for item in lanes if any(item[1:])]
