"""MiniRocket's compiled kernels: count outputs above biases, and accumulate class scores.

The layout is [time][window], with one window per SIMD lane, so inner loops need no cross-lane
reduction and use all lanes at any hop or dilation. With fewer than LANES windows, rows are narrower
and a vector spans several time steps.

Counts and weights are integers, so a score does not depend on the order of summation. Streaming is
therefore bit-identical to batch inference, with no accumulated error. Both fit 16 bits, so one
instruction multiplies two features by their weights.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    align_pointer,
    count_above,
    count_above_by_sign,
    get_pointer,
    interleave_int16,
    load,
    mask_tail,
    multiply_add_pairs,
    offset_pointer,
    splat,
    store,
)
from stream_tsc.models.rocket.dilated_convolution import (
    AVX512,
    LANES,
    SLACK,
    TILE,
    WINDOWS_FLOATS,
    make_convolution,
    sum_channels,
)
from stream_tsc.models.rocket.kernel_schedule import (
    CELLS,
    DILATION,
    FIRST_CELL,
    FIRST_KERNEL,
    GROUP_COLUMNS,
    KERNEL_END,
    LEVEL,
    PADDED_CELLS,
    PADDED_END,
    KernelSchedule,
    OutputPlan,
)

# With AVX-512, reading the sign of a difference is faster than a comparison. With narrower
# registers, counts of the same width as the floats are faster. Both give the same counts.
Count: Any = np.int16 if AVX512 else np.int32
_add_above = count_above_by_sign if AVX512 else count_above

PAIR_LANES = 2 * LANES  # the counts of two features
CLASS_BLOCK = 4

Int32Array = NDArray[np.int32]


def _make_tile_counter(width: int) -> Any:
    sum_all_taps, apply_kernel = make_convolution(width)

    @inlined
    def count_tile(
        signal: Pointer,
        offset: int,
        end: int,
        span: int,
        row_width: int,
        dilation: int,
        kernels: Pointer,
        kernel_count: int,
        biases: Pointer,
        counts: Pointer,
    ) -> None:
        signal = offset_pointer(signal, offset)
        tap_sum = sum_all_taps(signal, dilation * row_width, offset, span)
        if end - offset < width:
            tap_sum = mask_tail(tap_sum, end - offset, np.inf)  # these outputs become -inf
        cell = 0
        for kernel in range(kernel_count):
            entry = offset_pointer(kernels, 4 * kernel)
            outputs = apply_kernel(signal, entry, row_width, tap_sum)
            for _ in range(entry[3]):
                previous_counts = load(counts, cell * LANES, LANES)
                store(counts, cell * LANES, _add_above(previous_counts, outputs, biases[cell]))
                cell += 1

    return count_tile


_count_wide = _make_tile_counter(TILE)
_count_narrow = _make_tile_counter(LANES)


@inlined
def _accumulate_scores(
    counts: Pointer, pair_count: int, weights: Pointer, class_count: int, scores: Pointer
) -> None:
    """Add `counts` times `weights` to `scores`, and reset `counts` to zero."""
    for first in range(0, class_count, CLASS_BLOCK):
        block = offset_pointer(scores, first * LANES)
        a, b = load(block, 0, LANES), load(block, LANES, LANES)
        c, d = load(block, 2 * LANES, LANES), load(block, 3 * LANES, LANES)
        for pair in range(pair_count):
            offset = 2 * pair * LANES
            packed = interleave_int16(
                load(counts, offset, LANES), load(counts, offset + LANES, LANES)
            )
            weight = offset_pointer(weights, pair * class_count + first)
            a = a + multiply_add_pairs(packed, weight[0])
            b = b + multiply_add_pairs(packed, weight[1])
            c = c + multiply_add_pairs(packed, weight[2])
            d = d + multiply_add_pairs(packed, weight[3])
            if first + CLASS_BLOCK == class_count:
                store(counts, offset, splat(Count(0), PAIR_LANES))
        store(block, 0, a)
        store(block, LANES, b)
        store(block, 2 * LANES, c)
        store(block, 3 * LANES, d)


@inlined
def _allocate_workspace(
    channel_count: int, schedule: KernelSchedule, plan: OutputPlan, row_width: int
) -> Float32Array:
    margin = 4 * schedule.dilations[-1] * row_width
    return np.empty(
        (channel_count + 1) * (plan.window * row_width + 2 * SLACK) + 2 * margin, np.float32
    )


@compiled
def _count_outputs(
    samples: Float32Array,
    starts: Int64Array,
    row_width: int,
    schedule: KernelSchedule,
    plan: OutputPlan,
    weights: Int32Array,
    workspace: Float32Array,
    count_buffer: NDArray[np.integer],
    score_buffer: Int32Array,
) -> None:
    """Count the outputs in `plan` for up to `row_width` windows. `count_buffer` must be zeroed.

    The result is in `score_buffer` as [lifetime][class][lane], or in `count_buffer` if `weights` is
    empty.
    """
    channel_count, class_count = samples.shape[1], weights.shape[1]
    span = plan.window * row_width
    stride = (span + TILE + LANES - 1) // LANES * LANES
    margin = (4 * schedule.dilations[-1] * row_width + LANES - 1) // LANES * LANES
    rows = align_pointer(get_pointer(workspace))
    signal = offset_pointer(rows, channel_count * stride + margin)
    for offset in range(-margin, stride + margin):
        signal[offset] = 0
    for channel in range(channel_count):
        target = offset_pointer(rows, channel * stride)
        for offset in range(0 if len(starts) < row_width else span, stride):
            target[offset] = 0
    # Transpose four time steps at a time, so that source and target both stay in the CPU cache.
    for block in range(0, plan.window, 4):
        time = min(block, plan.window - 4)
        for lane, start in enumerate(starts):
            source = offset_pointer(get_pointer(samples), (start + time) * channel_count)
            for channel in range(channel_count):
                target = offset_pointer(rows, channel * stride + time * row_width + lane)
                for step in range(4):
                    target[step * row_width] = source[step * channel_count + channel]

    all_counts = align_pointer(get_pointer(count_buffer))
    scores = align_pointer(get_pointer(score_buffer))
    for offset in range(len(plan.lifetimes) * class_count * LANES):
        scores[offset] = 0
    groups, mix_groups = get_pointer(schedule.groups), get_pointer(schedule.mix_groups)
    level_parts, parts = get_pointer(plan.level_parts), get_pointer(plan.parts)
    runs = get_pointer(plan.runs)
    all_kernels, all_biases = get_pointer(schedule.kernels), get_pointer(schedule.biases)
    mix_channels, all_weights = get_pointer(schedule.mix_channels), get_pointer(weights)

    for mix in range(len(schedule.mix_channels)):
        # Only the two ends of the window are read, up to the span of the widest kernel.
        reach = 8 * groups[(mix_groups[mix + 1] - 1) * GROUP_COLUMNS + DILATION] * row_width
        tail = max(0, span - reach - plan.new_output_count * row_width) // TILE * TILE
        summed_channels = offset_pointer(mix_channels, 9 * mix)
        sum_channels(rows, stride, summed_channels, 0, min(reach, tail), signal)
        sum_channels(rows, stride, summed_channels, tail, span, signal)

        for index in range(mix_groups[mix], mix_groups[mix + 1]):
            group = offset_pointer(groups, index * GROUP_COLUMNS)
            dilation, first_pair = group[DILATION], group[FIRST_CELL] >> 1
            kernels = offset_pointer(all_kernels, 4 * group[FIRST_KERNEL])
            biases = offset_pointer(all_biases, group[FIRST_CELL])
            counts = (
                all_counts if class_count else offset_pointer(all_counts, 2 * first_pair * LANES)
            )
            for part_index in range(level_parts[group[LEVEL]], level_parts[group[LEVEL] + 1]):
                part = offset_pointer(parts, 4 * part_index)
                cell_count = group[PADDED_CELLS] if part[3] else group[CELLS]
                if cell_count == 0:
                    continue
                for run_index in range(part[1], part[2]):
                    run = offset_pointer(runs, 3 * run_index)
                    count = group[PADDED_END if run[2] else KERNEL_END] - group[FIRST_KERNEL]
                    offset = run[0] * row_width
                    end = offset + run[1] * row_width if count else offset
                    tile_args = span, row_width, dilation, kernels, count, biases, counts
                    while end - offset > LANES:
                        _count_wide(signal, offset, end, *tile_args)
                        offset += TILE
                    if offset < end:
                        _count_narrow(signal, offset, end, *tile_args)
                _accumulate_scores(
                    counts,
                    (cell_count + 1) >> 1,
                    offset_pointer(all_weights, first_pair * class_count),
                    class_count,
                    offset_pointer(scores, part[0] * class_count * LANES),
                )


@inlined
def _choose_row_width(window_count: int, floats_per_window: int) -> int:
    row_width = 1
    while (
        row_width < min(window_count, LANES) and 2 * row_width * floats_per_window <= WINDOWS_FLOATS
    ):
        row_width *= 2
    return row_width


@inlined
def _sum_lanes(buffer: NDArray[np.integer], vector: int, lane: int, row_width: int) -> int:
    values = offset_pointer(align_pointer(get_pointer(buffer)), vector * LANES)
    total = np.int64(0)
    while lane < LANES:
        total += values[lane]
        lane += row_width
    return total  # type: ignore[return-value]


@compiled
def write_features(
    samples: Float32Array,
    starts: Int64Array,
    schedule: KernelSchedule,
    plan: OutputPlan,
    outputs_per_feature: Float32Array,
    features: Float32Array,
) -> None:
    row_width = _choose_row_width(len(starts), plan.window * samples.shape[1])
    workspace = _allocate_workspace(samples.shape[1], schedule, plan, row_width)
    counts = np.empty(len(schedule.biases) * LANES + SLACK, Count)
    no_weights, no_scores = np.empty((0, 0), np.int32), np.empty(0, np.int32)
    for first in range(0, len(starts), row_width):
        batch = starts[first : first + row_width]
        counts[:] = 0
        _count_outputs(
            samples, batch, row_width, schedule, plan, no_weights, workspace, counts, no_scores
        )
        # Transpose in blocks, so that the counts stay in the CPU cache.
        for block in range(0, len(schedule.cell), 128):
            for lane in range(len(batch)):
                for feature in range(block, min(block + 128, len(schedule.cell))):
                    count = _sum_lanes(counts, schedule.cell[feature], lane, row_width)
                    features[first + lane, feature] = (
                        np.float32(count) / outputs_per_feature[feature]
                    )


@compiled
def write_scores(
    samples: Float32Array,
    starts: Int64Array,
    device_indices: Int64Array,
    cache_miss: BoolArray,
    schedule: KernelSchedule,
    plans: tuple[OutputPlan, OutputPlan],
    weights: Int32Array,
    accumulators: Int32Array,
    scores: Int32Array,
) -> None:
    """Score windows in order, with `plans[0]` on a cache hit and `plans[1]` on a cache miss.

    A device's row of `accumulators` holds a ring buffer of the scores that expire after each
    upcoming window, then their total, then the ring position.
    """
    class_count, class_stride = scores.shape[1], weights.shape[1]
    max_lifetime = plans[1].lifetimes[-1]
    window_floats = plans[0].window * samples.shape[1]
    workspace = _allocate_workspace(
        samples.shape[1], schedule, plans[0], _choose_row_width(len(starts), window_floats)
    )
    counts = np.zeros((schedule.groups[:, CELLS].max() + 1) * LANES + SLACK, Count)
    score_buffers = (
        np.empty(len(plans[0].lifetimes) * class_stride * LANES + SLACK, np.int32),
        np.empty(len(plans[1].lifetimes) * class_stride * LANES + SLACK, np.int32),
    )
    queues = (starts[~cache_miss], starts[cache_miss])
    consumed, lanes = np.zeros(2, np.int64), np.zeros(2, np.int64)
    row_widths = np.zeros(2, np.int64)
    for window in range(len(starts)):
        miss = int(cache_miss[window])
        plan, buffer = plans[miss], score_buffers[miss]
        if lanes[miss] == row_widths[miss]:
            row_width = _choose_row_width(len(queues[miss]) - consumed[miss], window_floats)
            batch = queues[miss][consumed[miss] : consumed[miss] + row_width]
            _count_outputs(
                samples, batch, row_width, schedule, plan, weights, workspace, counts, buffer
            )
            consumed[miss] += row_width
            lanes[miss], row_widths[miss] = 0, row_width

        state = offset_pointer(
            get_pointer(accumulators), device_indices[window] * accumulators.shape[1]
        )
        total = offset_pointer(state, max_lifetime * class_count)
        if miss:
            for offset in range(accumulators.shape[1]):
                state[offset] = 0
        position = total[class_count]
        for index, lifetime in enumerate(plan.lifetimes):
            expiring = offset_pointer(state, (position + lifetime - 1) % max_lifetime * class_count)
            for label in range(class_count):
                increment = _sum_lanes(
                    buffer, index * class_stride + label, lanes[miss], row_widths[miss]
                )
                expiring[label] += increment
                total[label] += increment
        expiring = offset_pointer(state, position * class_count)
        for label in range(class_count):
            scores[window, label] = total[label]
            total[label] -= expiring[label]
            expiring[label] = 0
        total[class_count] = (position + 1) % max_lifetime
        lanes[miss] += 1
