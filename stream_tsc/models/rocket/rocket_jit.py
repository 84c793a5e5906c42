"""ROCKET's compiled kernels: convolution, then the fraction of positives and the maximum.

The layout is [time][window], so every load is aligned at any dilation, and windows of 6 x 128
samples fit the L1 cache. Small batches are processed one window at a time, with time along the SIMD
lanes. Both layouts add the same terms in the same order.
"""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    CACHE_LINE_BYTES,
    Pointer,
    accumulate_max,
    align_pointer,
    count_above,
    get_pointer,
    load,
    mask_tail,
    multiply_add,
    offset_pointer,
    reduce_max,
    splat,
    store,
)

LANES = 8
TILE = 8 * LANES  # outputs kept in registers while a kernel's weights are applied
MIN_WIDE_BATCH = 6
MAX_WIDE_WINDOW_FLOATS = 1 << 17  # per window
MAX_KERNEL_LENGTH = 11  # also the maximum number of channels per kernel

MIN_DEVIATION = 1e-8  # channels with a standard deviation up to this are not scaled
# Limits the effect of an outlier. A per-window z-score never exceeds this.
MAX_Z_SCORE = 128.0


class RocketKernelArrays(NamedTuple):
    """One entry per kernel, except where noted."""

    width: Int64Array
    dilation: Int64Array
    padded: BoolArray
    bias: Float32Array
    channel_count: Int64Array
    channels: Int64Array  # concatenated over the kernels
    taps: Float32Array  # [channel][tap], concatenated over the kernels


@inlined
def _compute_window_scaling(series: Pointer, length: int, step: int) -> tuple[float, float]:
    mean = squares = 0.0
    for time in range(length):
        mean += series[time * step]
    mean /= length
    for time in range(length):
        squares += (series[time * step] - mean) ** 2
    deviation = np.sqrt(squares / length)
    return mean, 1 / deviation if deviation > MIN_DEVIATION else 1.0


@inlined
def _convolve_and_pool(
    signal: Pointer,
    size: int,
    first: int,
    end: int,
    step: int,
    width: int,
    channel_count: int,
    offsets: Pointer,
    weights: Pointer,
    bias: float,
    pooled: Pointer,
) -> None:
    """Pool outputs whose first tap is in [first, end). `pooled` receives counts, then maxima.

    A channel has `size` floats, with a tile of zeros on each side. Terms are ordered by tap.
    """
    positives, maxima = splat(np.float32(0), LANES), splat(np.float32(-np.inf), LANES)
    low = high = width
    for offset in range(first, end, TILE):
        # Skip the taps that would read only padding.
        while low > 0 and offset + (low - 1) * step > -TILE:
            low -= 1
        while offset + (high - 1) * step >= size:
            high -= 1
        tile, outputs = offset_pointer(signal, offset), splat(bias, TILE)
        for term in range(low * channel_count, high * channel_count):
            inputs = load(tile, offsets[term], TILE)
            outputs = multiply_add(splat(weights[term], TILE), inputs, outputs)
        if end - offset < TILE:
            outputs = mask_tail(outputs, end - offset, -np.inf)
        positives, maxima = count_above(positives, outputs, 0), accumulate_max(maxima, outputs)
    store(pooled, 0, positives)
    store(pooled, LANES, maxima)


@compiled
def write_features(
    samples: Float32Array,
    starts: Int64Array,
    length: int,
    center: Float64Array,
    gain: Float64Array,
    kernels: RocketKernelArrays,
    features: Float32Array,
) -> None:
    """Write `features`. If `center` and `gain` are empty, standardize each window separately."""
    channel_count = samples.shape[1]
    max_row_width = LANES if length * channel_count <= MAX_WIDE_WINDOW_FLOATS else 1
    workspace = np.empty(
        channel_count * (length * max_row_width + TILE) + TILE + CACHE_LINE_BYTES, np.float32
    )
    offsets, weights = (
        np.empty(MAX_KERNEL_LENGTH**2, np.int64),
        np.empty(MAX_KERNEL_LENGTH**2, np.float32),
    )
    pooled = np.empty(2 * LANES, np.float32)
    window_index = 0
    while window_index < len(starts):
        row_width = max_row_width if len(starts) - window_index >= MIN_WIDE_BATCH else 1
        batch = starts[window_index : window_index + row_width]
        size = length * row_width
        stride = size + TILE
        signal = offset_pointer(align_pointer(get_pointer(workspace)), TILE)
        for offset in range(-TILE, channel_count * stride):
            signal[offset] = 0
        for lane, start in enumerate(batch):
            for channel in range(channel_count):
                series = offset_pointer(get_pointer(samples), start * channel_count + channel)
                if len(center):
                    mean, factor = center[channel], gain[channel]
                else:
                    mean, factor = _compute_window_scaling(series, length, channel_count)
                for time in range(length):
                    z_score = (series[time * channel_count] - mean) * factor
                    target_index = channel * stride + time * row_width + lane
                    signal[target_index] = min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE)

        kernel_channels, taps = get_pointer(kernels.channels), get_pointer(kernels.taps)
        for kernel in range(len(kernels.width)):
            width, count = kernels.width[kernel], kernels.channel_count[kernel]
            step = kernels.dilation[kernel] * row_width
            for index in range(count):
                for tap in range(width):
                    offsets[tap * count + index] = kernel_channels[index] * stride + tap * step
                    weights[tap * count + index] = taps[index * width + tap]
            kernel_channels, taps = (
                offset_pointer(kernel_channels, count),
                offset_pointer(taps, count * width),
            )
            span = (width - 1) * step
            padding = span // 2 if kernels.padded[kernel] else 0
            end = size + padding - span
            _convolve_and_pool(
                signal,
                size,
                -padding,
                end,
                step,
                width,
                count,
                get_pointer(offsets),
                get_pointer(weights),
                kernels.bias[kernel],
                get_pointer(pooled),
            )
            if row_width == 1:
                for lane in range(1, LANES):
                    pooled[0] += pooled[lane]
                pooled[LANES] = reduce_max(load(get_pointer(pooled), LANES, LANES))
            output_count = np.float32(end + padding) / np.float32(row_width)
            for lane in range(len(batch)):
                features[window_index + lane, 2 * kernel] = pooled[lane] / output_count
                features[window_index + lane, 2 * kernel + 1] = pooled[LANES + lane]
        window_index += row_width
