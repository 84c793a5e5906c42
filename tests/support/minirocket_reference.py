"""A NumPy reference implementation of MiniRocket's kernels."""

from itertools import combinations

import numpy as np

TAP_TRIPLES = list(combinations(range(9), 3))


def compute_reference_dilations(window, feature_count):
    per_kernel = feature_count // 84
    steps = min(per_kernel, 32)
    powers = [int(2**power) for power in np.linspace(0, np.log2((window - 1) / 8), steps)]
    biases = {dilation: powers.count(dilation) * per_kernel // steps for dilation in powers}
    for dilation in list(biases)[: per_kernel - sum(biases.values())]:
        biases[dilation] += 1
    return biases


def convolve_reference(series, triple, dilation):
    weights = np.zeros(8 * dilation + 1)
    weights[::dilation] = [2 if tap in triple else -1 for tap in range(9)]
    return sum(np.correlate(np.pad(row, 4 * dilation), weights) for row in series.astype(float))


def iter_reference_kernels(kernels, feature_count):
    """Yield each kernel's channels, taps of weight 2, dilation, padding flag and feature slice."""
    subsets, first = iter(kernels.channels), 0
    for level, (dilation, count) in enumerate(
        compute_reference_dilations(kernels.window, feature_count).items()
    ):
        for index, triple in enumerate(TAP_TRIPLES):
            subset = [channel for channel in next(subsets) if channel >= 0]
            yield subset, triple, dilation, (level + index) % 2 == 0, slice(first, first + count)
            first += count
