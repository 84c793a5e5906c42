"""Calibration of the CUSUM allowances of sensor fault alarms on held-out devices."""

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.drift_reference import STANDARD_DEVIATION
from stream_tsc.models.fault_catalog import group_channels_by_sensor, list_faults
from stream_tsc.monitoring.device.cusum import (
    CUSUM_THRESHOLD,
    MIN_FLAT_BLOCKS,
    STUCK_DISABLED_ALLOWANCE,
    compute_cusum_increment,
)

MIN_ALLOWANCE, ALLOWANCE_MARGIN = 3.0, 1.15
# One in this many devices is assumed to have the fault, such as a sensor mounted upside down.
DEVICES_PER_OUTLIER = 50
SENSOR_SHARING_FACTOR = 0.5
SUFFICIENT_BLOCK_COUNT = 600
FLAT_MARGIN, MAX_FLAT_FRACTION = 3, 0.25


def calibrate_allowances(
    ratios: Float32Array, summaries: Float32Array, device: Int64Array, channels: tuple[str, ...]
) -> Float32Array:
    """Return each fault's allowance: the smallest without false alarms, times a safety margin.

    `ratios` holds the out-of-fold log-likelihood ratios, of shape (blocks, faults), and is modified
    in place. `device` gives each block's device; a device's blocks are contiguous and in time
    order.
    """
    faults, count = list_faults(channels), len(channels)
    flat = summaries[:, :, STANDARD_DEVIATION] == 0
    ratios[:, count : 2 * count][flat] = 0  # a flat block is never reported as clipped
    bounds = np.flatnonzero(np.diff(device, prepend=-1, append=-1))
    required = _find_min_allowances(ratios, bounds)
    allowance = np.maximum(ALLOWANCE_MARGIN * _compute_trimmed_max(required), MIN_ALLOWANCE)

    # An orientation observed on one axis of a sensor may also occur on another axis.
    sensor = {
        axis: name for name, axes in group_channels_by_sensor(channels).items() for axis in axes
    }
    groups: dict[tuple[str, str], list[int]] = {}
    for index, fault in enumerate(faults):
        groups.setdefault((fault.kind, sensor[fault.channels[0]]), []).append(index)
    for members in groups.values():
        shared = SENSOR_SHARING_FACTOR * _compute_trimmed_max(required[:, members].max(axis=1))
        allowance[members] = np.maximum(allowance[members], shared)

    # A short recording, and its folds, underestimate normal variation, so increase the allowances.
    allowance *= max(1, SUFFICIENT_BLOCK_COUNT / len(ratios)) ** 0.75
    max_run = _compute_trimmed_max(_find_max_run_lengths(flat, bounds))
    stuck_limit = MIN_FLAT_BLOCKS + FLAT_MARGIN * max_run
    allowance[:count] = np.where(
        flat.mean(axis=0) > MAX_FLAT_FRACTION, STUCK_DISABLED_ALLOWANCE, stuck_limit
    )
    return allowance.astype(np.float32)


def _compute_trimmed_max(by_device: Float32Array) -> Float32Array:
    """Return the maximum over axis 0, ignoring the highest one in `DEVICES_PER_OUTLIER`."""
    return np.sort(by_device, axis=0)[-1 - len(by_device) // DEVICES_PER_OUTLIER]


@compiled
def _find_min_allowances(ratios: Float32Array, bounds: Int64Array) -> Float32Array:
    """Find by bisection, per device and fault, the smallest allowance that raises no alarm."""
    required = np.zeros((len(bounds) - 1, ratios.shape[1]), np.float32)
    for device in range(len(required)):
        for fault in range(ratios.shape[1]):
            series = ratios[bounds[device] : bounds[device + 1], fault].copy()
            low, high = 0.0, max(float(series.max()), 0.0)
            while high - low > 0.01 * max(high, 1):
                middle, cusum = (low + high) / 2, 0.0
                for value in series:
                    cusum = max(cusum + compute_cusum_increment(value - middle), 0)
                    if cusum >= CUSUM_THRESHOLD:
                        break
                low, high = (middle, high) if cusum >= CUSUM_THRESHOLD else (low, middle)
            required[device, fault] = high
    return required


@compiled
def _find_max_run_lengths(flat: BoolArray, bounds: Int64Array) -> Float32Array:
    max_run = np.zeros((len(bounds) - 1, flat.shape[1]), np.float32)
    for device in range(len(max_run)):
        for channel in range(flat.shape[1]):
            run = 0
            for block in range(bounds[device], bounds[device + 1]):
                run = (run + 1) * flat[block, channel]
                max_run[device, channel] = max(max_run[device, channel], run)
    return max_run
