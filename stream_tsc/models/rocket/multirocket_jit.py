"""MultiRocket's compiled kernels: four pooling operators over the outputs above each bias.

There are two SIMD layouts. In the *wide* one, the lanes hold many windows and one bias. In the
*narrow* one, used for the last few windows of a batch, they hold one window and many biases. Both
add in the same order, so a window's scores are bit-identical in any batch.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    align_pointer,
    convert_lanes,
    get_pointer,
    greater,
    load,
    maximum,
    multiply_add,
    offset_pointer,
    splat,
    store,
    where,
)
from stream_tsc.models.rocket.dilated_convolution import (
    SLACK,
    TILE,
    WINDOWS_FLOATS,
    make_convolution,
    sum_channels,
)
from stream_tsc.models.rocket.kernel_schedule import (
    DILATION,
    FIRST_CELL,
    FIRST_KERNEL,
    KERNEL_END,
    PADDED_END,
    KernelSchedule,
)

LANES = 16
POOLING_OPERATOR_COUNT = 4
MIN_WIDE_BATCH = 8  # the narrow layout is faster for smaller batches
SEGMENT_LENGTH = 255  # the most outputs for which the sum of running counts fits 16 bits
MAX_SAMPLE = np.float32(1e18)  # samples are clipped to this magnitude, so that no sum overflows

_sum_all_taps, _apply_kernel = make_convolution(LANES)


class CellWeights(NamedTuple):
    """A linear head indexed by cell. `class_count` 0 requests features instead of scores."""

    class_count: int
    center: Float32Array  # (cells, operators)
    weights: Float32Array  # (cells, operators, classes), flattened, followed by LANES zeros


@inlined
def clip_sample(sample: np.float32) -> np.float32:
    return min(max(sample, -MAX_SAMPLE), MAX_SAMPLE)


def _make_pooling_function(wide: bool) -> Any:
    @inlined
    def pool_outputs(outputs: Pointer, length: int, bias: Any, statistics: Pointer) -> None:
        int_zeros, one, zero = splat(np.int16(0), LANES), splat(np.int16(1), LANES), np.float32(0)
        zeros = total = count = indices = splat(zero, LANES)
        run = longest = int_zeros
        for first in range(0, length, SEGMENT_LENGTH):
            end = min(first + SEGMENT_LENGTH, length)
            running_count = count_sum = int_zeros
            for time in range(first, end):
                values = load(outputs, time * LANES, LANES) if wide else splat(outputs[time], LANES)
                above = greater(values, bias)
                total = total + where(above, values, zeros)
                running_count = running_count + where(above, one, int_zeros)
                count_sum = count_sum + running_count  # output i is counted end - i times
                run = where(above, run + one, int_zeros)
                longest = where(greater(run, longest), run, longest)
            above_count = convert_lanes(running_count, np.float32)
            count = count + above_count
            indices = indices + (
                above_count * splat(np.float32(end), LANES) - convert_lanes(count_sum, np.float32)
            )
        divisor = maximum(count, splat(np.float32(1), LANES))
        no_index = splat(np.float32(-1), LANES)
        store(statistics, 0, count * splat(np.float32(1) / np.float32(length), LANES))
        store(statistics, LANES, convert_lanes(longest, np.float32))
        store(statistics, 2 * LANES, total / divisor)
        store(statistics, 3 * LANES, where(greater(count, zeros), indices / divisor, no_index))

    return pool_outputs


_pool_wide, _pool_narrow = _make_pooling_function(True), _make_pooling_function(False)


@inlined
def _accumulate_wide(
    statistics: Pointer, center: Pointer, weights: Pointer, class_count: int, scores: Pointer
) -> None:
    """Add one cell's terms to scores laid out as [class][window]."""
    a = load(statistics, 0, LANES) - splat(center[0], LANES)
    b = load(statistics, LANES, LANES) - splat(center[1], LANES)
    c = load(statistics, 2 * LANES, LANES) - splat(center[2], LANES)
    d = load(statistics, 3 * LANES, LANES) - splat(center[3], LANES)
    for label in range(class_count):
        term = a * splat(weights[label], LANES)
        term = multiply_add(b, splat(weights[class_count + label], LANES), term)
        term = multiply_add(c, splat(weights[2 * class_count + label], LANES), term)
        term = multiply_add(d, splat(weights[3 * class_count + label], LANES), term)
        store(scores, label * LANES, load(scores, label * LANES, LANES) + term)


@inlined
def _accumulate_narrow(
    statistics: Pointer, center: Pointer, weights: Pointer, class_count: int, scores: Pointer
) -> None:
    """Add the same terms as `_accumulate_wide`, with one class per lane."""
    for first in range(0, class_count, LANES):
        term = splat(statistics[0] - center[0], LANES) * load(weights, first, LANES)
        for index in range(1, POOLING_OPERATOR_COUNT):
            centered = splat(statistics[index * LANES] - center[index], LANES)
            term = multiply_add(centered, load(weights, index * class_count + first, LANES), term)
        store(scores, first, load(scores, first, LANES) + term)


@compiled
def pool_windows(
    samples: Float32Array,
    starts: Int64Array,
    length: int,
    differenced: bool,
    schedule: KernelSchedule,
    column: Int64Array,
    head: CellWeights,
    out: Float32Array,
) -> None:
    """Add class scores to `out`, or write each cell's features starting at its `column`.

    `length` is the series length: the window length, minus one if `differenced`.
    """
    channel_count, class_count = samples.shape[1], head.class_count
    wide = len(starts) >= MIN_WIDE_BATCH and length * channel_count <= WINDOWS_FLOATS
    row_width = LANES if wide else 1
    stride = (length * row_width + TILE + LANES - 1) // LANES * LANES
    margin = (4 * schedule.dilations[-1] * row_width + LANES - 1) // LANES * LANES
    size = (
        (channel_count + 3) * stride
        + 2 * margin
        + (POOLING_OPERATOR_COUNT + class_count + 1) * LANES
    )
    workspace = np.empty(size + SLACK, np.float32)
    padded_biases = np.zeros(len(schedule.biases) + LANES, np.float32)
    for cell, bias in enumerate(schedule.biases):
        padded_biases[cell] = bias

    first = 0
    while first < len(starts):
        if len(starts) - first < MIN_WIDE_BATCH:
            row_width = 1
        window_count, span = min(row_width, len(starts) - first), length * row_width
        # Numba frees an array after its last use, so take the pointers in every iteration.
        rows = align_pointer(get_pointer(workspace))
        signal = offset_pointer(rows, channel_count * stride + margin)
        tap_sums = offset_pointer(signal, stride + margin)
        outputs, statistics = offset_pointer(tap_sums, stride), offset_pointer(tap_sums, 2 * stride)
        scores = offset_pointer(statistics, POOLING_OPERATOR_COUNT * LANES)
        biases = get_pointer(padded_biases)
        for offset in range(size):
            rows[offset] = 0
        for lane in range(window_count):
            source = offset_pointer(get_pointer(samples), starts[first + lane] * channel_count)
            for time in range(length):
                for channel in range(channel_count):
                    value = clip_sample(source[time * channel_count + channel])
                    if differenced:
                        value = clip_sample(source[(time + 1) * channel_count + channel]) - value
                    rows[channel * stride + time * row_width + lane] = value

        groups, kernels, features = schedule.groups, get_pointer(schedule.kernels), get_pointer(out)
        center, weights = get_pointer(head.center), get_pointer(head.weights)
        for mix in range(len(schedule.mix_channels)):
            summed_channels = offset_pointer(get_pointer(schedule.mix_channels), 9 * mix)
            sum_channels(rows, stride, summed_channels, 0, span, signal)
            for group in range(schedule.mix_groups[mix], schedule.mix_groups[mix + 1]):
                dilation, cell = groups[group, DILATION], groups[group, FIRST_CELL]
                step = dilation * row_width
                for offset in range(0, span, LANES):
                    source = offset_pointer(signal, offset)
                    store(tap_sums, offset, _sum_all_taps(source, step, offset, span))
                for kernel in range(groups[group, FIRST_KERNEL], groups[group, KERNEL_END]):
                    taps = offset_pointer(kernels, 4 * kernel)
                    trim = 0 if kernel < groups[group, PADDED_END] else 4 * dilation
                    for offset in range(trim * row_width, span - trim * row_width, LANES):
                        source, tap_sum = (
                            offset_pointer(signal, offset),
                            load(tap_sums, offset, LANES),
                        )
                        store(outputs, offset, _apply_kernel(source, taps, row_width, tap_sum))
                    pooled, count = offset_pointer(outputs, trim * row_width), length - 2 * trim
                    for index in range(taps[3]):
                        cell_center = offset_pointer(center, cell * POOLING_OPERATOR_COUNT)
                        cell_weights = offset_pointer(
                            weights, cell * POOLING_OPERATOR_COUNT * class_count
                        )
                        if row_width == LANES:
                            _pool_wide(pooled, count, splat(biases[cell], LANES), statistics)
                            values = statistics
                            if class_count:
                                _accumulate_wide(
                                    values, cell_center, cell_weights, class_count, scores
                                )
                        else:
                            if index % LANES == 0:
                                _pool_narrow(pooled, count, load(biases, cell, LANES), statistics)
                            values = offset_pointer(statistics, index % LANES)
                            _accumulate_narrow(
                                values, cell_center, cell_weights, class_count, scores
                            )
                        for lane in range(0 if class_count else window_count):
                            offset = (first + lane) * out.shape[1] + column[cell]
                            for operator in range(POOLING_OPERATOR_COUNT):
                                features[offset + operator] = values[operator * LANES + lane]
                        cell += 1

        for lane in range(window_count):
            for label in range(class_count):
                out[first + lane, label] += scores[label * row_width + lane]
        first += window_count
