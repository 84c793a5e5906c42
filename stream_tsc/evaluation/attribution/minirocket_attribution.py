"""Exact attribution of a MiniRocket score to the time steps and channels of a window.

The score is a weighted count of convolution outputs above their biases, and each output has a time
step. The difference from a baseline's score is therefore a sum over the outputs where the two
comparisons differ. For a multi-channel kernel, an output's weight is divided among the channels in
proportion to their absolute contribution to the change in that output.
"""

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array
from stream_tsc.jit.decorators import compiled
from stream_tsc.models.rocket.dilated_convolution import convolve_window
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import KERNEL_LENGTH, PATTERNS


def compute_minirocket_attribution(
    rocket: MiniRocket, window: Float32Array, baselines: Float32Array, target: int
) -> Float64Array:
    """Return a (channels, time) array that sums to the score minus the mean baseline score."""
    kernels, count_weights = rocket.kernels, rocket.weights * rocket.scale
    arrays = (
        kernels.dilation,
        PATTERNS[kernels.pattern],
        kernels.padded,
        kernels.channels,
        np.r_[0, np.cumsum(kernels.bias_count)],
        kernels.biases,
        count_weights[:, target] - count_weights.mean(axis=1),
    )
    attribution = np.zeros(window.shape)
    for baseline in baselines:
        attribution += _attribute_difference(window, baseline, *arrays)
    return attribution / len(baselines)


@compiled
def _attribute_difference(
    window: Float32Array,
    baseline: Float32Array,
    dilations: Int64Array,
    tap_indices: Int64Array,
    padded: BoolArray,
    channel_lists: Int64Array,
    first_feature: Int64Array,
    biases: Float32Array,
    weights: Float64Array,
) -> Float64Array:
    attribution, delta, length = np.zeros(window.shape), window - baseline, window.shape[1]
    gain, total, magnitude = np.empty(length), np.empty(length), np.empty((KERNEL_LENGTH, length))
    for kernel, dilation in enumerate(dilations):
        count = 1
        while count < KERNEL_LENGTH and channel_lists[kernel, count] >= 0:
            count += 1
        channels, taps = channel_lists[kernel, :count], tap_indices[kernel]
        outputs = convolve_window(window, channels, dilation, taps)
        baseline_outputs = convolve_window(baseline, channels, dilation, taps)
        gain[:], total[:] = 0, 0
        for feature in range(first_feature[kernel], first_feature[kernel + 1]):
            bias, weight = biases[feature], weights[feature]
            for time in range(length):
                gain[time] += weight * (
                    int(outputs[time] > bias) - int(baseline_outputs[time] > bias)
                )
        for index in range(count):
            channel_outputs = convolve_window(delta, channels[index : index + 1], dilation, taps)
            for time in range(length):
                # The epsilon covers outputs that cross a bias through rounding alone.
                magnitude[index, time] = abs(channel_outputs[time]) + 1e-30
                total[time] += magnitude[index, time]
        margin = 0 if padded[kernel] else KERNEL_LENGTH // 2 * dilation
        for index in range(count):
            for time in range(margin, length - margin):
                if gain[time]:
                    attribution[channels[index], time] += (
                        gain[time] * magnitude[index, time] / total[time]
                    )
    return attribution
