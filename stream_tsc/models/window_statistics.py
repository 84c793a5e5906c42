"""Summary statistics of a window, used as features by the tree ensemble.

Each window is computed from scratch in float64, so rounding errors do not carry over between
windows.
"""

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, WindowBatch
from stream_tsc.jit.decorators import compiled

QUARTER_COUNT = 4
SCALE_COUNT = 6  # mean absolute change after averaging 1, 2, 4, ... samples
CORRELATION_COUNT = 2  # following channels to correlate with, such as a sensor's other axes
SUMMARY_COUNT = 12
STATISTICS_PER_CHANNEL = SUMMARY_COUNT + QUARTER_COUNT + SCALE_COUNT + CORRELATION_COUNT
MAX_FEATURE_VALUE = 1e38


def compute_window_statistics(windows: WindowBatch) -> Float32Array:
    """Return features of shape (windows, channels * STATISTICS_PER_CHANNEL).

    A statistic is zero if the window is too short to define it.
    """
    features = np.zeros((len(windows), windows.channels * STATISTICS_PER_CHANNEL), np.float32)
    _write_statistics(windows.samples, windows.start, windows.length, features)
    return features


@compiled
def _write_statistics(
    samples: Float32Array, start: Int64Array, length: int, features: Float32Array
) -> None:
    channel_count = samples.shape[1]
    centered, downsampled = np.empty((channel_count, length)), np.empty(length)
    statistics = np.zeros((channel_count, STATISTICS_PER_CHANNEL))
    for window, first in enumerate(start):
        for channel in range(channel_count):
            row, values = statistics[channel], centered[channel]
            for step in range(length):
                values[step] = samples[np.uint64(first + step), channel]
            _summarize_and_center(values, row)
            _write_quarter_means(values, row[SUMMARY_COUNT:])
            _write_mean_changes(values, downsampled, row[SUMMARY_COUNT + QUARTER_COUNT :])
        for channel in range(channel_count):
            for other in range(channel + 1, min(channel + 1 + CORRELATION_COUNT, channel_count)):
                product, normalizer = 0.0, length * statistics[channel, 1] * statistics[other, 1]
                for step in range(length):
                    product += centered[channel, step] * centered[other, step]
                statistics[channel, channel - other] = product / normalizer if normalizer else 0.0
            for index in range(STATISTICS_PER_CHANNEL):
                clipped = min(
                    max(statistics[channel, index], -MAX_FEATURE_VALUE), MAX_FEATURE_VALUE
                )
                features[window, channel * STATISTICS_PER_CHANNEL + index] = clipped


@compiled
def _summarize_and_center(values: np.ndarray, out: np.ndarray) -> None:
    length, last_value = len(values), values[-1]
    total, minimum, maximum = 0.0, last_value, last_value
    for step in range(length):
        total += values[step]
        minimum, maximum = min(minimum, values[step]), max(maximum, values[step])
    mean = total / length

    squares = cubes = fourths = trend = 0.0
    above = crossings = 0
    was_above = values[0] > mean
    for step in range(length):
        values[step] = value = values[step] - mean
        square = value * value
        squares += square
        cubes += square * value
        fourths += square * square
        trend += value * step
        above += value > 0
        crossings += (value > 0) != was_above
        was_above = value > 0
    variance = squares / length
    deviation = np.sqrt(variance)

    out[0], out[1], out[2], out[3], out[4] = mean, deviation, minimum, maximum, maximum - minimum
    out[5] = cubes / (squares * deviation) if squares else 0.0
    out[6] = fourths / (squares * variance) if squares else 0.0
    out[7], out[8], out[9] = trend / length**2, above / length, crossings / length
    out[10], out[11] = last_value, values[length // 2] + mean


@compiled
def _write_quarter_means(centered: np.ndarray, out: np.ndarray) -> None:
    length = len(centered)
    for quarter in range(QUARTER_COUNT):
        first, end = quarter * length // QUARTER_COUNT, (quarter + 1) * length // QUARTER_COUNT
        out[quarter] = centered[first:end].sum() / max(end - first, 1)


@compiled
def _write_mean_changes(values: np.ndarray, downsampled: np.ndarray, out: np.ndarray) -> None:
    """Write the mean absolute change at each scale, which approximates an octave-band spectrum."""
    count = len(values)
    for scale in range(SCALE_COUNT):
        if count < 2:
            break
        total = 0.0
        for step in range(count - 1):
            total += abs(values[step + 1] - values[step])
        out[scale] = total / (count - 1)
        count //= 2
        for step in range(count):
            downsampled[step] = (values[2 * step] + values[2 * step + 1]) / 2
        values = downsampled
