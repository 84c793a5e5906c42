"""The cached engine: runs an `ExecutionPlan` over many devices' windows, one layer at a time.

A batch is a list of *jobs*: windows in order, from any mix of devices. A tap with a lag of some
hops reads an earlier job of the same device in the batch if there is one, or else the device's ring
buffer. A window with a cache miss is preceded by warm-up jobs for the previous hops, which compute
only the steps that the window reads.
"""

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, WindowBatch
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    align_pointer,
    cast_pointer_to_int,
    get_pointer,
    load,
    offset_pointer,
    prefetch,
    splat,
    store,
)
from stream_tsc.models.neural.causal import gemm
from stream_tsc.models.neural.causal.activations import apply_activation
from stream_tsc.models.neural.causal.layers import DENSE, INPUT, Layer
from stream_tsc.models.neural.causal.plan import (
    AGE,
    BACKLOG,
    BIAS,
    CACHE_LINE_FLOATS,
    DEPTH,
    FIRST_READ,
    FIRST_STEP,
    FIRST_TAP,
    FUNCTION,
    KIND,
    LAYER,
    OFFSET,
    PANEL,
    RING,
    STEPS,
    TAPS,
    WIDTH,
    ExecutionPlan,
    build_execution_plan,
)

# A batch's activations should fit in the L2 cache together with the weights.
MAX_BATCH_FLOATS = 1 << 16
MAX_BATCH_JOBS = 16 * gemm.ROW_BLOCK_SIZE

# Columns of a job: the window index, the row of the window's last sample, the lag in hops of a
# warm-up job, the offset of the device's ring buffers, the device's job sequence number, and the
# number of consecutive earlier jobs of that device in the batch.
WINDOW, END_ROW, LAG, RING_BASE, SEQUENCE, RUN_INDEX = range(6)


class CachedEngine:
    """Streaming inference for `output` that reuses activations of windows `hop` samples apart."""

    def __init__(self, output: Layer, hop: int) -> None:
        self._plan, self._class_count = build_execution_plan(output, hop), output.channels
        self._rings = np.zeros((0, self._plan.ring_floats), np.float32)
        self._job_counts = np.zeros(0, np.int64)

        self.bytes_per_device = (
            self._plan.ring_floats * self._rings.itemsize + self._job_counts.itemsize
        )

    def compute_logits(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        capacity = device_index.max(initial=-1) + 1
        self._rings = rings = ensure_row_capacity(self._rings, capacity)
        self._job_counts = counts = ensure_row_capacity(self._job_counts, capacity)
        logits = np.empty((len(windows), self._class_count), np.float32)
        end_rows = windows.start + (windows.length - 1)
        _score_windows(
            windows.samples, end_rows, device_index, cache_miss, self._plan, rings, counts, logits
        )
        return logits


@compiled
def _score_windows(
    samples: Float32Array,
    end_rows: Int64Array,
    device_index: Int64Array,
    cache_miss: BoolArray,
    plan: ExecutionPlan,
    rings: Float32Array,
    job_counts: Int64Array,
    logits: Float32Array,
) -> None:
    backlog = int(plan.steps[:, BACKLOG].max())
    blocks = max(1, MAX_BATCH_FLOATS // plan.window_floats // gemm.ROW_BLOCK_SIZE)
    capacity = min(
        blocks * gemm.ROW_BLOCK_SIZE,
        MAX_BATCH_JOBS,
        len(end_rows) + int(cache_miss.sum()) * backlog,
    )
    jobs = np.empty((capacity, 6), np.int64)
    results = np.empty(capacity * plan.window_floats + CACHE_LINE_FLOATS, np.float32)
    entries = (capacity * plan.layers[:, STEPS] + gemm.ROW_BLOCK_SIZE) * (plan.layers[:, TAPS] + 1)
    addresses = np.empty(entries.max(), np.int64)
    count = 0
    for window, device in enumerate(device_index):
        for lag in range(backlog if cache_miss[window] else 0, -1, -1):
            job = offset_pointer(get_pointer(jobs), count * 6)
            job[WINDOW], job[END_ROW], job[LAG] = window, end_rows[window], lag
            job[RING_BASE], job[SEQUENCE] = device * plan.ring_floats, job_counts[device]
            same_device = count > 0 and device_index[job[WINDOW - 6]] == device
            job[RUN_INDEX] = job[RUN_INDEX - 6] + 1 if same_device else 0
            job_counts[device] += 1
            count += 1
            if count == capacity or (window == len(device_index) - 1 and lag == 0):
                _run_batch(samples, jobs[:count], plan, rings, results, addresses, logits)
                count = 0


@inlined
def _get_result_pointer(
    results: Pointer, job_count: int, layer: Pointer, job: int, step: int
) -> Pointer:
    """Results are laid out as [layer][job][step], so each layer's values are contiguous."""
    row = job * layer[STEPS] + step - layer[FIRST_STEP]
    return offset_pointer(results, job_count * layer[OFFSET] + row * layer[WIDTH])


@inlined
def _get_cached_pointer(
    rings: Pointer, job: Pointer, step: Pointer, width: int, lag: int
) -> Pointer:
    """Return the ring buffer row that holds the value of `step` from `lag` hops before `job`."""
    row = np.uint64(job[SEQUENCE] + step[DEPTH] - lag) % np.uint64(step[DEPTH])
    return offset_pointer(rings, job[RING_BASE] + step[RING] + np.int64(row) * width)


@compiled
def _run_batch(
    samples: Float32Array,
    job_table: Int64Array,
    plan: ExecutionPlan,
    ring_table: Float32Array,
    result_buffer: Float32Array,
    address_buffer: Int64Array,
    logits: Float32Array,
) -> None:
    count, channels = len(job_table), samples.shape[1]
    jobs, addresses = get_pointer(job_table), get_pointer(address_buffer)
    layers, steps = get_pointer(plan.layers), get_pointer(plan.steps)
    layer_size, step_size = plan.layers.shape[1], plan.steps.shape[1]
    rings, results = get_pointer(ring_table), align_pointer(get_pointer(result_buffer))

    for layer_index in range(len(plan.layers)):
        layer = offset_pointer(layers, layer_index * layer_size)
        taps, width, rows = layer[TAPS], layer[WIDTH], 0
        for index in range(count):
            job = offset_pointer(jobs, index * 6)
            for local_step in range(layer[STEPS]):
                step_index = layer[FIRST_STEP] + local_step
                step = offset_pointer(steps, step_index * step_size)
                if job[LAG] > step[BACKLOG]:
                    continue
                target = _get_result_pointer(results, count, layer, index, step_index)
                if layer[KIND] == INPUT:
                    row = job[END_ROW] - job[LAG] * plan.hop - step[AGE]
                    for column in range(0, width, CACHE_LINE_FLOATS):
                        store(target, column, splat(np.float32(0), CACHE_LINE_FLOATS))
                    sample = offset_pointer(get_pointer(samples), row * channels)
                    for channel in range(channels):
                        target[channel] = sample[channel]
                    continue
                entry = offset_pointer(addresses, rows * (taps + 1))
                entry[0] = cast_pointer_to_int(target)
                for tap in range(taps):
                    read = offset_pointer(
                        get_pointer(plan.reads), 2 * (layer[FIRST_READ] + local_step * taps + tap)
                    )
                    source_step = offset_pointer(steps, read[0] * step_size)
                    source = offset_pointer(layers, source_step[LAYER] * layer_size)
                    if read[1] <= job[RUN_INDEX]:
                        pointer = _get_result_pointer(
                            results, count, source, index - read[1], read[0]
                        )
                    else:
                        pointer = _get_cached_pointer(
                            rings, job, source_step, source[WIDTH], read[1]
                        )
                        for column in range(0, source[WIDTH], CACHE_LINE_FLOATS):
                            prefetch(offset_pointer(pointer, column))
                    entry[tap + 1] = cast_pointer_to_int(pointer)
                rows += 1
        if rows:
            _compute_layer(layer, addresses, rows, plan)
            alpha, beta = plan.activations[layer_index, 0], plan.activations[layer_index, 1]
            values = offset_pointer(results, count * layer[OFFSET])
            apply_activation(values, count * layer[STEPS] * width, layer[FUNCTION], alpha, beta)

    for step_index in range(len(plan.steps)):
        step = offset_pointer(steps, step_index * step_size)
        layer = offset_pointer(layers, step[LAYER] * layer_size)
        for index in range(count if step[DEPTH] else 0):
            job = offset_pointer(jobs, index * 6)
            if job[LAG] <= step[BACKLOG]:
                result = _get_result_pointer(results, count, layer, index, step_index)
                cached = _get_cached_pointer(rings, job, step, layer[WIDTH], 0)
                for column in range(0, layer[WIDTH], CACHE_LINE_FLOATS):
                    store(cached, column, load(result, column, CACHE_LINE_FLOATS))

    output = offset_pointer(layers, (len(plan.layers) - 1) * layer_size)
    for index in range(count):
        job = offset_pointer(jobs, index * 6)
        result = _get_result_pointer(results, count, output, index, output[FIRST_STEP])
        for class_index in range(0 if job[LAG] else logits.shape[1]):
            logits[job[WINDOW], class_index] = result[class_index]


@inlined
def _compute_layer(layer: Pointer, addresses: Pointer, rows: int, plan: ExecutionPlan) -> None:
    taps, width = layer[TAPS], layer[WIDTH]
    bias = offset_pointer(get_pointer(plan.parameters), layer[BIAS])
    if layer[KIND] != DENSE:
        gemm.combine_channelwise(layer[KIND], addresses, rows, taps, width, bias)
        return
    # Pad the last row block by repeating the last row.
    for index in range(rows * (taps + 1), (rows + gemm.ROW_BLOCK_SIZE - 1) * (taps + 1)):
        addresses[index] = addresses[index - taps - 1]
    tap_channels = offset_pointer(get_pointer(plan.tap_channels), layer[FIRST_TAP])
    if layer[PANEL] == CACHE_LINE_FLOATS:
        gemm.multiply_narrow_panels(addresses, rows, taps, tap_channels, width, bias)
    elif layer[PANEL] == 2 * CACHE_LINE_FLOATS:
        gemm.multiply_medium_panels(addresses, rows, taps, tap_channels, width, bias)
    else:
        gemm.multiply_wide_panels(addresses, rows, taps, tap_channels, width, bias)
