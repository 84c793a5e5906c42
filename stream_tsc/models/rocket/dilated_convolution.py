"""MiniRocket's dilated convolution, shared by bias fitting, inference and attribution.

A kernel has nine taps: three of weight 2 and six of weight -1. An output is computed as 3 * (sum of
the three taps) - (sum of all nine). With quantized sensors, outputs often equal a bias exactly, so
every caller must add in the same order. Batches are laid out as [time][window].
"""

from typing import Any

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, has_cpu_feature, inlined
from stream_tsc.jit.simd import (
    CACHE_LINE_BYTES,
    Pointer,
    get_pointer,
    load,
    offset_pointer,
    splat,
    store,
)

AVX512 = has_cpu_feature("avx512bw")
LANES = 32 if AVX512 else 16
TILE = 4 * LANES  # outputs kept in registers while they are compared with each bias
# Rows are narrowed to keep a batch below this size, so that it fits the CPU cache.
WINDOWS_FLOATS = 1 << 18
SLACK = TILE + CACHE_LINE_BYTES


def make_convolution(width: int) -> tuple[Any, Any]:
    """Return the inlined functions `sum_all_taps` and `apply_kernel` for vectors of `width`."""

    @inlined
    def sum_three_taps(signal: Pointer, first: int, step: int) -> Any:
        pair = load(signal, first * step, width) + load(signal, (first + 1) * step, width)
        return pair + load(signal, (first + 2) * step, width)

    @inlined
    def sum_all_taps(signal: Pointer, step: int, offset: int, span: int) -> Any:
        """`signal` points at `offset` in `span` floats. Skip taps that read only padding."""
        total = sum_three_taps(signal, -1, step)
        if offset + width > 2 * step:
            total = sum_three_taps(signal, -4, step) + total
        if offset + 2 * step < span:
            total = total + sum_three_taps(signal, 2, step)
        return total

    @inlined
    def apply_kernel(signal: Pointer, taps: Pointer, row_width: int, tap_sum: Any) -> Any:
        partial_sum = load(signal, taps[0] * row_width, width) + load(
            signal, taps[1] * row_width, width
        )
        return (partial_sum + load(signal, taps[2] * row_width, width)) * splat(
            np.float32(3), width
        ) - tap_sum

    return sum_all_taps, apply_kernel


_sum_all_taps, _apply_kernel = make_convolution(LANES)


@inlined
def sum_channels(
    rows: Pointer, stride: int, channels: Pointer, start: int, end: int, signal: Pointer
) -> None:
    """Write the sum of `channels`, a list terminated by -1, to `signal[start:end]`."""
    for offset in range(start, end, TILE):
        total = load(rows, channels[0] * stride + offset, TILE)
        for index in range(1, 9):
            if channels[index] < 0:
                break
            total = total + load(rows, channels[index] * stride + offset, TILE)
        store(signal, offset, total)


@compiled
def convolve_window(
    window: Float32Array, channels: Int64Array, dilation: int, tap_indices: Int64Array
) -> Float32Array:
    """Return one kernel's zero-padded outputs, bit-identical to those of the batch transforms.

    `window` has the shape (channels, time). `channels` lists the rows to sum, ignoring -1, and
    `tap_indices` lists the three taps, from 0 to 8, that have weight 2.
    """
    length, margin = window.shape[1], 4 * dilation
    # The outputs overwrite the start of the padded signal, which later vectors do not read.
    buffer = np.zeros(length + 2 * margin + LANES, np.float32)
    signal = offset_pointer(get_pointer(buffer), margin)
    for channel in channels:
        for time in range(length if channel >= 0 else 0):
            signal[time] += window[channel, time]
    taps = tap_indices[0] - 4, tap_indices[1] - 4, tap_indices[2] - 4
    for offset in range(0, length, LANES):
        center = offset_pointer(signal, offset)
        tap_sum = _sum_all_taps(center, dilation, offset, length)
        store(center, -margin, _apply_kernel(center, taps, dilation, tap_sum))
    return buffer[:length]
