"""The execution plan: the time steps that each layer computes per hop, as tables for the engine.

A backward pass from the output gives the ages at which each layer is read. Ages that differ by a
multiple of the hop refer to the same value in successive windows. Each window therefore computes
only the smallest such age, called a *step*, and reads the others from that step's ring buffer.
"""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import has_cpu_feature
from stream_tsc.models.neural.causal.layers import DENSE, Layer, sort_topologically

CACHE_LINE_FLOATS = 16  # every row of activations is padded to a multiple of this
# The widest weight panel whose accumulators all fit in SIMD registers.
MAX_PANEL_WIDTH = 4 * CACHE_LINE_FLOATS if has_cpu_feature("avx512f") else CACHE_LINE_FLOATS

# Columns of ExecutionPlan.layers. OFFSET is the floats per window in all preceding layers.
KIND, FUNCTION, WIDTH, PANEL, OFFSET, STEPS, FIRST_STEP, TAPS, FIRST_TAP, FIRST_READ, BIAS = range(
    11
)
# Columns of ExecutionPlan.steps. On a cache miss, the step is also computed for the BACKLOG
# previous hops. RING is the offset of the step's ring buffer, and DEPTH its row count.
LAYER, AGE, BACKLOG, RING, DEPTH = range(5)


class ExecutionPlan(NamedTuple):
    layers: Int64Array
    activations: Float32Array  # (layers, 2)
    tap_channels: Int64Array
    steps: Int64Array
    reads: Int64Array  # per step and tap: the index of the source step, and its lag in hops
    parameters: Float32Array  # per layer: the bias, then the weights
    hop: int
    window_floats: int
    ring_floats: int


def build_execution_plan(output: Layer, hop: int) -> ExecutionPlan:
    """Plan the streaming evaluation of `output` for windows that are `hop` samples apart."""
    layers = sort_topologically(output)
    ages = _find_required_ages(layers, hop)
    step_counts = [len(ages[layer][0]) for layer in layers]
    first_step = dict(zip(layers, np.cumsum([0, *step_counts]).tolist(), strict=False))
    min_age, max_age = (np.concatenate([ages[layer][end] for layer in layers]) for end in (0, 1))

    table, reads, parameters = [], [], []
    tap_channels: list[int] = []
    offset = read_count = parameter_count = 0
    for layer, count in zip(layers, step_counts, strict=True):
        width = _get_padded_width(layer.channels)
        panel = next(
            size
            for size in (MAX_PANEL_WIDTH, 2 * CACHE_LINE_FLOATS, CACHE_LINE_FLOATS)
            if size <= MAX_PANEL_WIDTH and width % size == 0
        )
        function, taps = layer.activation.function, len(layer.taps)
        offsets = (first_step[layer], taps, len(tap_channels), read_count, parameter_count)
        table.append((layer.kind, function, width, panel, offset, count, *offsets))
        layer_reads = np.empty((count, taps, 2), np.int64)
        for index, (source, delay, _) in enumerate(layer.taps):
            age = ages[layer][0] + delay
            step = first_step[source] + np.searchsorted(ages[source][0] % hop, age % hop)
            layer_reads[:, index] = np.column_stack([step, (age - min_age[step]) // hop])
            tap_channels.append(source.channels)
        reads.append(layer_reads.reshape(-1, 2))
        parameters.append(_pack_parameters(layer, width, panel))
        offset += count * width
        read_count += count * taps
        parameter_count += len(parameters[-1])

    layer_table, read_table = np.array(table, np.int64), np.concatenate(reads)
    layer_index = np.repeat(np.arange(len(layers)), step_counts)
    depth = np.zeros(len(min_age), np.int64)
    np.maximum.at(depth, read_table[:, 0], read_table[:, 1])
    ring_floats = depth * layer_table[layer_index, WIDTH]
    ring = np.cumsum(ring_floats) - ring_floats
    return ExecutionPlan(
        layers=layer_table,
        activations=np.array([layer.activation[1:] for layer in layers], np.float32),
        tap_channels=np.array(tap_channels, np.int64),
        steps=np.column_stack([layer_index, min_age, (max_age - min_age) // hop, ring, depth]),
        reads=read_table,
        parameters=_copy_cache_aligned(np.concatenate(parameters)),
        hop=hop,
        window_floats=offset,
        ring_floats=int(ring_floats.sum()),
    )


def _find_required_ages(
    layers: list[Layer], hop: int
) -> dict[Layer, tuple[Int64Array, Int64Array]]:
    """Return each layer's minimum and maximum age read, per residue modulo `hop`, ascending."""
    requests: dict[Layer, list[Int64Array]] = {layer: [] for layer in layers}
    requests[layers[-1]].append(np.zeros(1, np.int64))
    ages = {}
    for layer in reversed(layers):
        required = np.unique(np.concatenate(requests[layer]))
        _, first = np.unique(required % hop, return_index=True)
        _, last = np.unique(required[::-1] % hop, return_index=True)
        ages[layer] = required[first], required[::-1][last]
        for source, delay, _ in layer.taps:
            requests[source] += [end + delay for end in ages[layer]]
    return ages


def _get_padded_width(channels: int) -> int:
    return (
        CACHE_LINE_FLOATS
        if channels <= CACHE_LINE_FLOATS
        else channels + -channels % (2 * CACHE_LINE_FLOATS)
    )


def _pack_parameters(layer: Layer, width: int, panel: int) -> Float32Array:
    """Flatten the bias and weights. DENSE weights are ordered by panel, as GEMM reads them."""
    rows = np.vstack([layer.bias, *(tap.weights for tap in layer.taps)])
    rows = np.pad(rows, [(0, 0), (0, width - layer.channels)])
    weights = rows[1:].reshape(-1, width // panel, panel)
    ordered = weights.transpose(1, 0, 2) if layer.kind == DENSE else weights
    return np.concatenate([rows[0], ordered.ravel()])


def _copy_cache_aligned(values: Float32Array) -> Float32Array:
    """Return a copy that starts on a cache line, so that no SIMD load spans two lines."""
    buffer = np.empty(len(values) + CACHE_LINE_FLOATS, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % CACHE_LINE_FLOATS
    buffer[start : start + len(values)] = values
    return buffer[start : start + len(values)]
