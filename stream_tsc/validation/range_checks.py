"""Measurement of training value ranges, and detection of scale and offset errors in input.

The input may contain only one class, so it is flagged only when far outside the range of every
class. The axes of a sensor are compared by vector magnitude, which is orientation invariant.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array
from stream_tsc.models.fault_catalog import group_channels_by_sensor
from stream_tsc.models.metadata import ValueRange
from stream_tsc.models.model import Model
from stream_tsc.recordings.labeled_windows import LabeledWindows, group_indices
from stream_tsc.validation.report import Finding

WINDOWS_PER_CLASS, ROWS_PER_WINDOW = 500, 16
MIN_VALUE_COUNT = 20
RANGE_MARGIN = 3  # factor beyond the training range that triggers a finding
# Common conversion factors, with the units of the larger and the smaller values.
UNIT_FACTORS = {
    9.80665: ("m/s2", "g"),
    57.29578: ("degrees", "radians"),
    1000.0: ("milli-units", "units"),
}


def measure_ranges(data: LabeledWindows, channels: Sequence[str]) -> dict[str, Any]:
    """Return channel and sensor magnitude ranges, under their stored keys in `Model.training`.

    Each range spans the lowest 1st percentile and the highest 99th percentile of any class.
    """
    sensors, rng = group_channels_by_sensor(channels), np.random.default_rng(0)
    classes, ranges = group_indices(data.label), []
    constant = np.zeros(len(channels), bool)
    for members in classes:
        start = data.windows.start[rng.choice(members, WINDOWS_PER_CLASS)]
        offsets = rng.integers(data.windows.length, size=(len(start), ROWS_PER_WINDOW))
        values = data.windows.samples[start[:, None] + offsets].astype(np.float64)
        constant |= (np.ptp(values, axis=1) == 0).any(axis=0)
        rows = values.reshape(-1, len(channels))
        magnitudes = (
            np.linalg.norm(values[..., axes], axis=2).mean(1) for axes in sensors.values()
        )
        ranges.append([*map(_measure_range, rows.T), *map(_measure_range, magnitudes)])
    low, mean, high = np.transpose(ranges, (2, 0, 1))
    overall = low.min(0), np.average(mean, 0, list(map(len, classes))), high.max(0)
    rounded = [[float(f"{value:.5g}") for value in row] for row in zip(*overall, strict=True)]
    metadata = {
        "low_mean_high": dict(zip(channels, rounded, strict=False)),
        "magnitudes": dict(zip(sensors, rounded[len(channels) :], strict=True)),
        "sometimes_constant": [channels[index] for index in np.flatnonzero(constant).tolist()],
    }
    return {name: value for name, value in metadata.items() if value}


def compare_ranges(
    model: Model, values: Float32Array, held_channels: Collection[str]
) -> Iterator[Finding]:
    """Yield a finding for each sensor in `values` that is constant, scaled or offset."""
    channels = model.channels
    sensors = group_channels_by_sensor(channels)
    metadata = model.metadata
    try:
        trained = [metadata.channel_ranges[name] for name in channels]
        magnitudes = [metadata.magnitude_ranges[name] for name in sensors]
    except KeyError:
        text = "the model has no training ranges (it may be imported), so units are not checked"
        yield Finding("no_ranges", text, problem=False)
        return
    for axes, magnitude in zip(sensors.values(), magnitudes, strict=True):
        columns = [values[np.isfinite(values[:, a]), a].astype(np.float64) for a in axes]
        count = min(map(len, columns))
        if count < MIN_VALUE_COUNT:
            continue
        names = [channels[axis] for axis in axes]
        constant_findings = [
            Finding(
                "constant", f"{name} is always {column[0]:g}, but was never constant in training"
            )
            for name, column in zip(names, columns, strict=True)
            if len(column) >= model.window
            and not np.ptp(column)
            and name not in (*metadata.sometimes_constant, *held_channels)
        ]
        # Axes may arrive in separate messages, so their values are paired by index.
        actual_magnitude = _measure_range(
            np.linalg.norm([column[:count] for column in columns], axis=0)
        )
        axis_ranges = list(
            zip(names, map(_measure_range, columns), (trained[a] for a in axes), strict=True)
        )
        yield from constant_findings or _compare_sensor(axis_ranges, actual_magnitude, magnitude)


def _compare_sensor(
    axes: list[tuple[str, ValueRange, ValueRange]],
    magnitude: ValueRange,
    trained_magnitude: ValueRange,
) -> Iterator[Finding]:
    """Compare one sensor. Each item of `axes` is (name, input range, training range)."""
    ratio = magnitude.mean / trained_magnitude.mean if trained_magnitude.mean > 0 else 0
    larger = magnitude.mean > RANGE_MARGIN * trained_magnitude.high
    smaller = magnitude.mean < trained_magnitude.low / RANGE_MARGIN
    wider = [axis for axis in axes if axis[1].width > RANGE_MARGIN * axis[2].width > 0]
    unchanged = [
        name
        for name, actual, expected in axes
        if 0.5 * expected.width <= actual.width <= 1.5 * expected.width
    ]
    known_unit = ratio and _match_unit_factor(max(ratio, 1 / ratio), 1.1)
    # An offset preserves range widths. A single channel may also be narrow because it is idle.
    is_rescaled = len(unchanged) < len(axes) if len(axes) > 1 else wider
    is_single_axis = len(wider) == 1 and len(unchanged) == len(axes) - 1 > 0
    width_ratio = wider[0][1].width / wider[0][2].width if is_single_axis else 0
    if larger and is_single_axis and (not known_unit or _match_unit_factor(width_ratio, 1.25)):
        yield _make_scale_finding([wider[0][0]], width_ratio)
    elif ratio and (larger or smaller) and (is_rescaled or known_unit):
        yield _make_scale_finding([name for name, _, _ in axes], ratio)
    else:
        for name, actual, expected in axes:
            distance = max(actual.low - expected.high, expected.low - actual.high)
            if distance > expected.width or (
                (larger or smaller) and (distance > 0 or len(axes) == 1)
            ):
                yield _make_offset_finding(name, actual, expected)


def _make_scale_finding(names: list[str], ratio: float) -> Finding:
    subject = f"{', '.join(names)} {'are' if len(names) > 1 else 'is'}"
    multiple = max(ratio, 1 / ratio)
    cause, factor = "the unit differs", multiple
    if unit := _match_unit_factor(multiple, 1.25):
        actual, expected = UNIT_FACTORS[unit] if ratio > 1 else UNIT_FACTORS[unit][::-1]
        cause, factor = f"the unit is {actual} instead of {expected}", unit
    return Finding(
        "scale",
        f"{subject} about {float(f'{multiple:.2g}'):g} times "
        f"{'larger' if ratio > 1 else 'smaller'} than in training. If {cause}, "
        f"set scale = {1 / factor if ratio > 1 else factor:.4g} in the [input] mapping",
    )


def _make_offset_finding(name: str, actual: ValueRange, expected: ValueRange) -> Finding:
    shift = actual.mean - expected.mean
    text = (
        f"{name} is about {abs(shift):.4g} {'higher' if shift > 0 else 'lower'} than in training: "
        f"{actual}, expected {expected}. If its zero point differs, set offset = {-shift:.4g} "
        "in the [input] mapping"
    )
    ratio = abs(actual.mean / (expected.mean or np.inf))
    if actual.mean and actual.width <= RANGE_MARGIN * expected.width * ratio:
        text += f"; if its unit differs, set scale = {expected.mean / actual.mean:.4g}"
    return Finding("offset", text)


def _match_unit_factor(multiple: float, tolerance: float) -> float | None:
    return next(
        (factor for factor in UNIT_FACTORS if 1 / tolerance < multiple / factor < tolerance),
        None,
    )


def _measure_range(values: Float64Array) -> ValueRange:
    low, high = np.quantile(values, [0.01, 0.99]).tolist()
    return ValueRange(low, float(values.clip(low, high).mean()), high)
