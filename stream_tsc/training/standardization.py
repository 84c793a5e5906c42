"""Per-channel standardization, which makes models independent of the channels' units."""

import numpy as np

from stream_tsc.core.batches import Float64Array
from stream_tsc.recordings.labeled_windows import LabeledWindows

MAX_SAMPLED_VALUES = 1 << 23
WINSORIZE_FRACTION = 0.001


def sample_winsorized_windows(data: LabeledWindows) -> Float64Array:
    """Return a winsorized subsample of `data`, of shape (windows, channels, length)."""
    max_windows = max(1, MAX_SAMPLED_VALUES // (data.windows.length * data.windows.channels))
    stack = data.subsample_stratified(max_windows).windows.to_stack().astype(np.float64)
    # Outliers must not dominate a channel's scale. A channel that is constant apart from rare
    # events is not clipped.
    low, high = np.quantile(
        stack, [WINSORIZE_FRACTION, 1 - WINSORIZE_FRACTION], axis=(0, 2), keepdims=True
    )
    return np.where(low < high, stack.clip(low, high), stack)


def compute_channel_scaling(stack: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return each channel's center and gain, such that (sample - center) * gain is a z-score."""
    # A channel that is constant in the training data gets a gain of 0.
    varies = np.ptp(stack, axis=(0, 2)) > 0
    return stack.mean(axis=(0, 2)), varies / np.where(varies, stack.std(axis=(0, 2)), 1)
