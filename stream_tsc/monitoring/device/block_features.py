"""Summary statistics and drift features of blocks of samples, for both training and serving."""

import math

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, WindowBatch
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    compute_sqrt,
    get_pointer,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from stream_tsc.models.drift_reference import FEATURES_PER_CHANNEL, MEAN, NOISE, STANDARD_DEVIATION

# The summary column with the percentage of samples that repeat the block's maximum or minimum.
SATURATION = FEATURES_PER_CHANNEL
LANES = 16
MAX_MAGNITUDE = np.float32(1e16)  # values are clipped to this, so that sums of squares stay finite
WHITE_NOISE_MEAN_ROOT = 3.276  # mean of sqrt(|fifth difference|) for unit-variance white noise
RELATIVE_RESOLUTION = 0.001  # added before a logarithm; in the channel's standard deviations
MAX_Z_SCORE = 100.0  # block means are clipped to this


def summarize_blocks(blocks: WindowBatch) -> Float32Array:
    """Return shape (blocks, channels, 4): MEAN, STANDARD_DEVIATION, NOISE and SATURATION."""
    return _compute_summaries(blocks.samples, blocks.start, blocks.length)


@compiled
def _compute_summaries(samples: Float32Array, starts: Int64Array, length: int) -> Float32Array:
    width, flat = samples.shape[1], samples.ravel()
    summaries = np.empty((len(starts), width, SATURATION + 1), np.float32)
    # One channel per SIMD lane. Surplus lanes read past the end of a row, so `block` is padded.
    block, lanes = np.zeros(length * width + LANES, np.float32), np.empty(5 * LANES, np.float32)
    for index, start in enumerate(starts):
        for offset in range(length * width):
            value = flat[np.uint64(start * width + offset)]
            block[offset] = min(max(value, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        for first in range(0, width, LANES):
            _compute_lane_statistics(get_pointer(block), first, width, length, get_pointer(lanes))
            for lane in range(min(LANES, width - first)):
                summary = summaries[index, first + lane]
                summary[MEAN], summary[NOISE] = lanes[lane], lanes[2 * LANES + lane]
                summary[STANDARD_DEVIATION] = math.sqrt(lanes[LANES + lane])
                unsaturated = min(lanes[3 * LANES + lane], lanes[4 * LANES + lane])
                summary[SATURATION] = 100 * (length - 1 - unsaturated) / length
    # Referencing both arrays here stops numba from freeing them while their pointers are in use.
    return summaries if len(block) + len(lanes) else summaries[:0]


@inlined
def _compute_lane_statistics(
    block: Pointer, first: int, stride: int, length: int, out: Pointer
) -> None:
    """Store the mean, variance, noise, count below the maximum and count above the minimum."""
    zero, one = splat(np.float32(0), LANES), splat(np.float32(1), LANES)
    weight, huge = splat(np.float32(1 / length), LANES), splat(np.float32(1e37), LANES)
    low = high = origin = load(block, first, LANES)
    total = squares = below = above = zero
    for row in range(length):
        value = load(block, first + row * stride, LANES)
        total, low, high = total + (value - origin), minimum(low, value), maximum(high, value)
    mean = origin + total * weight
    for row in range(length):
        value = load(block, first + row * stride, LANES)
        squares = squares + (value - mean) * (value - mean)
        below = below + minimum((high - value) * huge, one)
        above = above + minimum((value - low) * huge, one)

    # Fifth differences pass noise but attenuate motion. Square roots limit the effect of spikes.
    roots, five, ten = zero, splat(np.float32(5), LANES), splat(np.float32(10), LANES)
    for offset in range(first, first + (length - 5) * stride, stride):
        outer = load(block, offset + 5 * stride, LANES) - load(block, offset, LANES)
        middle = load(block, offset + 4 * stride, LANES) - load(block, offset + stride, LANES)
        inner = load(block, offset + 3 * stride, LANES) - load(block, offset + 2 * stride, LANES)
        difference = outer - five * middle + ten * inner
        roots = roots + compute_sqrt(maximum(difference, zero - difference))
    roots = roots * splat(np.float32(1 / (WHITE_NOISE_MEAN_ROOT * (length - 5))), LANES)
    store(out, 0, mean)
    store(out, LANES, squares * weight)
    store(out, 2 * LANES, roots * roots)
    store(out, 3 * LANES, below)
    store(out, 4 * LANES, above)


@compiled
def compute_block_features(
    summaries: Float32Array, mean: Float32Array, deviation: Float32Array, sensor_axes: Int64Array
) -> Float32Array:
    """Standardize `summaries` into bounded, dimensionless features, with amplitudes on a log scale.

    Each constant-magnitude sensor, a row of `sensor_axes`, adds one feature: its log magnitude.
    """
    count, width, _ = summaries.shape
    features = np.empty((count, FEATURES_PER_CHANNEL * width + len(sensor_axes)), np.float32)
    for block in range(count):
        for channel in range(width):
            offset, scale = FEATURES_PER_CHANNEL * channel, np.float64(deviation[channel])
            z_score = (summaries[block, channel, MEAN] - mean[channel]) / scale
            features[block, offset + MEAN] = min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE)
            for column in STANDARD_DEVIATION, NOISE:
                features[block, offset + column] = _to_log_scale(
                    summaries[block, channel, column] / scale
                )
        for sensor in range(len(sensor_axes)):
            squares = 0.0
            for axis in sensor_axes[sensor]:
                squares += np.float64(summaries[block, axis, MEAN]) ** 2
            magnitude = math.sqrt(squares) / deviation[sensor_axes[sensor, 0]]
            features[block, FEATURES_PER_CHANNEL * width + sensor] = _to_log_scale(magnitude)
    return features


@inlined
def _to_log_scale(amplitude: float) -> float:
    return math.log(min(amplitude, MAX_Z_SCORE**3) + RELATIVE_RESOLUTION)
