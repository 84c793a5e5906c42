"""Hydra's compiled kernels: per group, accumulate the maximum and count the minimum responses.

A *bank* is LANES groups with the same dilation and input series, one group per SIMD lane, so the
cost per window is independent of the batch size. A *record* holds a bank's totals over a range of
outputs: the sums of maximum responses as [kernel][group], then byte counts of minimum responses as
[group][kernel].

Outputs that read no padding are split into *blocks*, aligned to the newest output, and a window's
records are always added in the same order. If the hop is a multiple of the block length, a stream
can reuse the records of earlier windows and remain bit-identical to batch inference.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    CACHE_LINE_BYTES,
    Pointer,
    align_pointer,
    bitcast_lanes,
    compute_sqrt,
    convert_lanes,
    equal,
    get_pointer,
    greater,
    load,
    max_no_nan,
    maximum,
    min_no_nan,
    multiply_add,
    offset_pointer,
    prefetch,
    splat,
    store,
    where,
)
from stream_tsc.models.rocket.multirocket_jit import clip_sample

LANES = 16
KERNELS_PER_GROUP = 8
OUTER_TAPS = 8  # the center tap's weight is the negated sum of these
BANK_KERNELS = KERNELS_PER_GROUP * LANES
BANK_FEATURES = 2 * BANK_KERNELS
RECORD_FLOATS = BANK_KERNELS + BANK_KERNELS // 4
MAX_BLOCK_LENGTH = 128  # a count must fit a byte
_COUNT_FLOATS = LANES // 4  # floats that store LANES counts


class Banks(NamedTuple):
    window: int
    block: int
    dilation: Int64Array
    differenced: BoolArray
    channels: Int64Array  # (banks, n): the channels that any group reads
    draw_counts: Float32Array  # (banks, n, LANES): how often each group drew each channel
    weights: Float32Array  # (banks, OUTER_TAPS, KERNELS_PER_GROUP, LANES)
    center: Float32Array
    gain: Float32Array


class CacheLayout(NamedTuple):
    """The location of each bank's ring buffer of records in a device's cache row."""

    shift: int  # blocks in a hop
    size: Int64Array  # records per bank; 0 if the bank is not cached
    offset: Int64Array


@inlined
def _tag_responses(responses: Any, kernel: int) -> Any:
    """Store `kernel` in the lowest three bits, so that max and min also give argmax and argmin."""
    bits = bitcast_lanes(responses, np.int32) & splat(np.int32(-KERNELS_PER_GROUP), LANES)
    return bitcast_lanes(bits | splat(np.int32(kernel), LANES), np.float32)


@inlined
def _compute_extrema(signal: Pointer, step: int, weights: Pointer, first: int) -> tuple[Any, Any]:
    """Return the maximum and minimum tagged response of four kernels, starting at `first`."""
    middle = load(signal, 0, LANES)
    a = b = c = d = splat(np.float32(0), LANES)
    for tap in range(OUTER_TAPS):
        # Subtracting the center tap makes the response to a constant signal exactly zero.
        delta = load(signal, (tap - 4 + tap // 4) * step, LANES) - middle
        offset = (tap * KERNELS_PER_GROUP + first) * LANES
        a = multiply_add(delta, load(weights, offset, LANES), a)
        b = multiply_add(delta, load(weights, offset + LANES, LANES), b)
        c = multiply_add(delta, load(weights, offset + 2 * LANES, LANES), c)
        d = multiply_add(delta, load(weights, offset + 3 * LANES, LANES), d)
    a, b = _tag_responses(a, first), _tag_responses(b, first + 1)
    c, d = _tag_responses(c, first + 2), _tag_responses(d, first + 3)
    high = max_no_nan(max_no_nan(a, b), max_no_nan(c, d))
    return high, min_no_nan(min_no_nan(a, b), min_no_nan(c, d))


@compiled
def _write_record(
    signal: Pointer, length: int, step: int, weights: Pointer, maxima: Pointer, record: Pointer
) -> None:
    """Write the record of `length` outputs, at most MAX_BLOCK_LENGTH."""
    zeros, tag_mask = splat(np.float32(0), LANES), splat(np.int32(KERNELS_PER_GROUP - 1), LANES)
    counts = splat(np.int64(0), LANES)
    for offset in range(0, length * LANES, LANES):
        high, low = _compute_extrema(offset_pointer(signal, offset), step, weights, 0)
        other_high, other_low = _compute_extrema(offset_pointer(signal, offset), step, weights, 4)
        store(maxima, offset, max_no_nan(high, other_high))
        argmin = bitcast_lanes(min_no_nan(low, other_low), np.int32) & tag_mask
        byte = convert_lanes(argmin << splat(np.int32(3), LANES), np.int64)
        counts = counts + (splat(np.int64(1), LANES) << byte)
    store(record, BANK_KERNELS, bitcast_lanes(counts, np.float32))
    for first in range(0, KERNELS_PER_GROUP, 4):
        a = b = c = d = zeros
        for offset in range(0, length * LANES, LANES):
            bits = bitcast_lanes(load(maxima, offset, LANES), np.int32)
            argmax = bits & tag_mask
            response = bitcast_lanes(bits - argmax, np.float32)
            a = a + where(equal(argmax, splat(np.int32(first), LANES)), response, zeros)
            b = b + where(equal(argmax, splat(np.int32(first + 1), LANES)), response, zeros)
            c = c + where(equal(argmax, splat(np.int32(first + 2), LANES)), response, zeros)
            d = d + where(equal(argmax, splat(np.int32(first + 3), LANES)), response, zeros)
        store(record, first * LANES, a)
        store(record, (first + 1) * LANES, b)
        store(record, (first + 2) * LANES, c)
        store(record, (first + 3) * LANES, d)


@compiled
def _add_record(record: Pointer, totals: Pointer) -> None:
    for offset in range(0, BANK_KERNELS, LANES):
        packed = load(record, BANK_KERNELS + offset // 4, _COUNT_FLOATS)
        counts = convert_lanes(bitcast_lanes(packed, np.uint8), np.float32)
        store(totals, offset, load(totals, offset, LANES) + load(record, offset, LANES))
        store(totals, BANK_KERNELS + offset, load(totals, BANK_KERNELS + offset, LANES) + counts)


@inlined
def _sum_group_channels(
    series: Pointer,
    width: int,
    channels: Pointer,
    draws: Pointer,
    count: int,
    first: int,
    end: int,
    signal: Pointer,
) -> None:
    """Write each group's channel sum to `signal`, for time steps in [first, end)."""
    for time in range(first, end):
        total = splat(np.float32(0), LANES)
        for index in range(count):
            value = splat(series[time * width + channels[index]], LANES)
            total = multiply_add(value, load(draws, index * LANES, LANES), total)
        store(signal, time * LANES, total)


@compiled
def write_features(
    samples: Float32Array,
    starts: Int64Array,
    device_indices: Int64Array,
    cache_miss: BoolArray,
    banks: Banks,
    layout: CacheLayout,
    cache: Float32Array,
    ring_positions: Int64Array,
    features: Float32Array,
) -> None:
    """Write `features`, and update each device's row of `cache` and of `ring_positions`."""
    width, window, block = samples.shape[1], banks.window, banks.block
    max_margin, channel_count = 4 * banks.dilation.max(), banks.channels.shape[1]
    inputs = np.empty((2, window * width), np.float32)
    size = (window + 2 * max_margin + MAX_BLOCK_LENGTH) * LANES + RECORD_FLOATS
    workspace = np.zeros(size + CACHE_LINE_BYTES, np.float32)
    zeros = splat(np.float32(0), LANES)

    for index, device in enumerate(device_indices):
        source = offset_pointer(get_pointer(samples), starts[index] * width)
        for offset in range(window * width):
            inputs[0, offset] = clip_sample(source[offset])
        for offset in range((window - 1) * width):
            inputs[1, offset] = inputs[0, offset + width] - inputs[0, offset]
        ring_positions[device] = position = (
            0 if cache_miss[index] else ring_positions[device] + layout.shift
        )

        for bank, dilation in enumerate(banks.dilation):
            record = align_pointer(get_pointer(workspace))
            maxima = offset_pointer(record, RECORD_FLOATS)
            signal = offset_pointer(maxima, (MAX_BLOCK_LENGTH + max_margin) * LANES)
            length, margin = window - banks.differenced[bank], 4 * dilation
            block_count = (length - 2 * margin) // block
            start = length - margin - block_count * block
            ring = offset_pointer(get_pointer(cache), device * cache.shape[1] + layout.offset[bank])
            ring_size = layout.size[bank]
            cached_count = 0 if cache_miss[index] else ring_size
            for offset in range(0, cached_count * RECORD_FLOATS, CACHE_LINE_BYTES // 4):
                prefetch(offset_pointer(ring, offset))

            series = offset_pointer(get_pointer(inputs), banks.differenced[bank] * window * width)
            channels = offset_pointer(get_pointer(banks.channels), bank * channel_count)
            draws = offset_pointer(get_pointer(banks.draw_counts), bank * channel_count * LANES)
            _sum_group_channels(
                series, width, channels, draws, channel_count, 0, start + margin, signal
            )
            resume = max(start + margin, start + cached_count * block - margin)
            _sum_group_channels(
                series, width, channels, draws, channel_count, resume, length, signal
            )
            store(signal, length * LANES, zeros)

            first_feature, step = bank * BANK_FEATURES, dilation * LANES
            totals = offset_pointer(
                get_pointer(features), index * features.shape[1] + first_feature
            )
            weights = offset_pointer(get_pointer(banks.weights), bank * OUTER_TAPS * BANK_KERNELS)
            for offset in range(0, BANK_FEATURES, LANES):
                store(totals, offset, zeros)
            for first, end in ((0, start), (length - margin, length)):
                for time in range(first, end, MAX_BLOCK_LENGTH):
                    count = min(MAX_BLOCK_LENGTH, end - time)
                    _write_record(
                        offset_pointer(signal, time * LANES), count, step, weights, maxima, record
                    )
                    _add_record(record, totals)
            for block_index in range(block_count):
                block_record = (
                    offset_pointer(ring, (position + block_index) % ring_size * RECORD_FLOATS)
                    if ring_size
                    else record
                )
                if block_index >= cached_count:
                    segment = offset_pointer(signal, (start + block_index * block) * LANES)
                    _write_record(segment, block, step, weights, maxima, block_record)
                _add_record(block_record, totals)

            for offset in range(0, BANK_FEATURES, LANES):
                root = compute_sqrt(maximum(load(totals, offset, LANES), zeros))
                centered = root - load(get_pointer(banks.center), first_feature + offset, LANES)
                scaled = centered * load(get_pointer(banks.gain), first_feature + offset, LANES)
                store(totals, offset, where(greater(root, zeros), scaled, zeros))
