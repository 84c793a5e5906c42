"""The evaluation order of MiniRocket kernels, and the outputs that each window requires.

- A *mix* is a sum of channels.
- A *group* is a set of kernels with one mix and dilation, which share the sum of the nine taps.
- A *cell* is a feature's index in evaluation order.
- A *run* is a contiguous range of output positions.
- An output's *lifetime* is the number of windows, from the current one, that contain all its taps.
It has the same value in each of them. Outputs that read padding have lifetime 1.
- A *part* is the set of runs with one dilation and lifetime.
"""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array

# Keeps a group's counts in the L1 cache.
MAX_GROUP_FEATURES = 256

# Columns of KernelSchedule.groups. In each group, padded kernels are first and FIRST_CELL is even.
LEVEL, DILATION, FIRST_KERNEL, PADDED_END, KERNEL_END, FIRST_CELL, PADDED_CELLS, CELLS = range(8)
GROUP_COLUMNS = 8


class KernelSchedule(NamedTuple):
    dilations: Int64Array  # ascending; a level is an index here
    mix_channels: Int64Array  # (mixes, 9), terminated by -1
    mix_groups: Int64Array  # mix m has the groups from mix_groups[m] up to mix_groups[m + 1]
    groups: Int64Array
    kernels: Int64Array  # (kernels, 4): three tap offsets and the number of biases
    biases: Float32Array  # by cell
    cell: Int64Array  # by feature


class OutputPlan(NamedTuple):
    window: int
    new_output_count: int  # the number of trailing interior outputs to compute
    level_parts: Int64Array  # level n has the parts from level_parts[n] up to level_parts[n + 1]
    parts: Int64Array  # (parts, 4): index into lifetimes, first run, end of runs, edges only
    runs: Int64Array  # (runs, 3): first position, length, whether it is an edge
    lifetimes: Int64Array


def schedule_kernels(
    dilation: Int64Array,
    taps: Int64Array,
    padded: BoolArray,
    channels: Int64Array,
    bias_count: Int64Array,
    biases: Float32Array,
) -> KernelSchedule:
    dilations, level = np.unique(dilation, return_inverse=True)
    mixes, mix = np.unique(channels, axis=0, return_inverse=True)
    order = np.lexsort((~padded, level, mix))
    first_cell = np.empty(len(order), np.int64)
    groups: list[list[Any]] = []
    group_mix = []
    cell_count = 0
    for (mix_index, level_index), indices in groupby(
        range(len(order)), lambda index: (mix[order[index]], level[order[index]])
    ):
        group = None
        for index in indices:
            kernel = order[index]
            if group is None or group[CELLS] >= MAX_GROUP_FEATURES:
                cell_count += cell_count % 2
                group = [level_index, dilation[kernel], index, index, index, cell_count, 0, 0]
                groups.append(group)
                group_mix.append(mix_index)
            first_cell[kernel] = cell_count
            cell_count += bias_count[kernel]
            group[KERNEL_END], group[CELLS] = index + 1, cell_count - group[FIRST_CELL]
            if padded[kernel]:
                group[PADDED_END], group[PADDED_CELLS] = group[KERNEL_END], group[CELLS]

    first_feature = np.cumsum(bias_count) - bias_count
    cell = np.arange(len(biases)) + np.repeat(first_cell - first_feature, bias_count)
    cell_biases = np.zeros(cell_count + cell_count % 2, np.float32)
    cell_biases[cell] += biases  # converts -0.0 to 0.0, as count_above_by_sign requires
    return KernelSchedule(
        dilations=dilations,
        mix_channels=np.ascontiguousarray(mixes),
        mix_groups=np.searchsorted(group_mix, np.arange(len(mixes) + 1)),
        groups=np.array(groups, np.int64),
        kernels=np.column_stack([taps * dilation[:, None], bias_count])[order],
        biases=cell_biases,
        cell=cell,
    )


def plan_runs(dilations: Int64Array, window: int, hop: int, cache_miss: bool) -> OutputPlan:
    """Plan all outputs on a `cache_miss`, and otherwise the edges and one `hop` of new outputs."""
    new_output_count = window if cache_miss else min(hop, window)
    level_parts, parts = [0], []
    runs: list[tuple[int, int, bool]] = []
    for dilation in dilations.tolist():
        margin = 4 * dilation
        interior = window - 2 * margin
        by_lifetime = {1: [(0, margin, True), (window - margin, margin, True)]}
        start = max(0, interior - new_output_count)
        while start < interior:
            lifetime = start // hop + 1
            end = min(lifetime * hop, interior)
            by_lifetime.setdefault(lifetime, []).append((margin + start, end - start, False))
            start = end
        for lifetime, part_runs in by_lifetime.items():
            edges_only = all(edge for _, _, edge in part_runs)
            parts.append((lifetime, len(runs), len(runs) + len(part_runs), edges_only))
            runs += part_runs
        level_parts.append(len(parts))
    table = np.array(parts, np.int64)
    lifetimes, table[:, 0] = np.unique(table[:, 0], return_inverse=True)
    return OutputPlan(
        window, new_output_count, np.array(level_parts), table, np.array(runs, np.int64), lifetimes
    )
