"""Kernels for each device's ring buffer of its last window of samples.

In all of them, `devices` has the device index of each row, and a device's rows are adjacent.
"""

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined


@inlined
def _count_remaining_rows(run_length: int, window: int, hop: int) -> int:
    return window - run_length if run_length < window else hop - (run_length - window) % hop


@compiled
def find_block_ends(
    devices: Int64Array, restarts: BoolArray, run_lengths: Int64Array, window: int, length: int
) -> Int64Array:
    """Return the rows that would end a window at a hop of `length`.

    Call this before `find_window_ends`, which updates `run_lengths`.
    """
    ends, count, remaining = np.empty(len(devices), np.int64), 0, 0
    for row, device in enumerate(devices):
        if row == 0 or device != devices[row - 1] or restarts[row]:
            remaining = _count_remaining_rows(
                0 if restarts[row] else run_lengths[device], window, length
            )
        remaining -= 1
        if remaining == 0:
            ends[count], remaining = row, length
            count += 1
    return ends[:count]


@compiled
def find_window_ends(
    devices: Int64Array,
    restarts: BoolArray,
    run_lengths: Int64Array,
    window: int,
    hop: int,
    is_cached: BoolArray,
) -> tuple[Int64Array, BoolArray]:
    """Return the rows that end a window, and whether each window is a cache miss for the engine.

    `run_lengths` counts each device's samples since its last restart, and `is_cached` is whether
    the engine has scored a window of that run. Both are updated.
    """
    ends, cache_miss = np.empty(len(devices), np.int64), np.empty(len(devices), np.bool_)
    count, remaining = 0, 0
    for row, device in enumerate(devices):
        if restarts[row]:
            run_lengths[device], is_cached[device] = 0, False
        if row == 0 or device != devices[row - 1] or restarts[row]:
            remaining = _count_remaining_rows(run_lengths[device], window, hop)
        run_lengths[device] += 1
        remaining -= 1
        if remaining == 0:
            ends[count], cache_miss[count] = row, not is_cached[device]
            is_cached[device], remaining = True, hop
            count += 1
    return ends[:count], cache_miss[:count]


@inlined
def _copy_rows(
    source: Float32Array,
    source_row: int,
    target: Float32Array,
    target_row: int,
    count: int,
    width: int,
) -> None:
    """Copy `count` rows of `width` values between flattened arrays."""
    source_offset, target_offset = source_row * width, target_row * width
    # Unsigned indices avoid numba's negative-index check, which would prevent vectorization.
    for index in range(count * width):
        target[np.uint64(target_offset + index)] = source[np.uint64(source_offset + index)]


@compiled
def append_rows(
    devices: Int64Array,
    rows: Float32Array,
    ends: Int64Array,
    buffers: Float32Array,
    heads: Int64Array,
) -> tuple[Float32Array, Int64Array]:
    """Append `rows` to `buffers`, and gather the windows that end at the row indices `ends`.

    `buffers` has shape (devices, window, channels), and `heads` has the index of each buffer's
    oldest sample. Returns samples in which each window is contiguous, and each window's start.
    """
    _, window, width = buffers.shape
    values, stored = rows.ravel(), buffers.ravel()
    row_count = 0
    for index, row in enumerate(ends):
        is_same_device = index > 0 and devices[ends[index - 1]] == devices[row]
        row_count += row - ends[index - 1] if is_same_device else window
    samples, starts = np.empty(row_count * width, np.float32), np.empty(len(ends), np.int64)

    first = index = written = 0
    while first < len(devices):
        device, end = devices[first], first + 1
        while end < len(devices) and devices[end] == device:
            end += 1
        head, base = heads[device], device * window

        if index < len(ends) and ends[index] < end:
            oldest = ends[index] - window + 1
            old_count = max(0, first - oldest)
            start = (head - old_count) % window
            unwrapped = min(old_count, window - start)
            _copy_rows(stored, base + start, samples, written, unwrapped, width)
            _copy_rows(stored, base, samples, written + unwrapped, old_count - unwrapped, width)
            while index < len(ends) and ends[index] < end:
                starts[index] = written + ends[index] - window + 1 - oldest
                index += 1
            new_count = ends[index - 1] + 1 - (oldest + old_count)
            _copy_rows(values, oldest + old_count, samples, written + old_count, new_count, width)
            written += old_count + new_count

        first = max(first, end - window)
        unwrapped = min(end - first, window - head)
        _copy_rows(values, first, stored, base + head, unwrapped, width)
        _copy_rows(values, first + unwrapped, stored, base, end - first - unwrapped, width)
        heads[device] = (head + end - first) % window
        first = end
    return samples.reshape(row_count, width), starts
