"""ROCKET (Dempster, Petitjean and Webb, 2020) with a linear head.

Every window is computed from scratch. A maximum cannot be updated when samples leave the window, so
a cache would need one value per kernel and hop: hundreds of kilobytes per device.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_tsc.core.batches import Float32Array, Float64Array, WindowBatch
from stream_tsc.models.base import NamedArrays, cast_arrays
from stream_tsc.models.rocket.linear_scorer import LinearScorer
from stream_tsc.models.rocket.rocket_jit import (
    MAX_KERNEL_LENGTH,
    RocketKernelArrays,
    write_features,
)
from stream_tsc.models.rocket.validation import (
    MAX_FEATURES,
    is_within_range,
    validate_transform_size,
    validate_window_shape,
)
from stream_tsc.models.spec import ModelSpec

KERNEL_LENGTHS = (7, 9, MAX_KERNEL_LENGTH)

_KERNEL_DTYPES: dict[str, type] = {
    "width": np.int64,
    "dilation": np.int64,
    "padded": np.bool_,
    "bias": np.float32,
    "channel_count": np.int64,
    "channels": np.int64,
    "taps": np.float32,
}
_SCALING_DTYPES: dict[str, type] = {"channel_centre": np.float64, "channel_gain": np.float64}


@dataclass(frozen=True, eq=False)
class RocketKernels:
    """Each kernel gives two features: the fraction of positive outputs, and the maximum output."""

    window: int
    channels: int
    parameters: RocketKernelArrays
    # Samples are standardized as (sample - center) * gain. Both arrays are empty if each window is
    # standardized by its own mean and standard deviation.
    channel_center: Float64Array
    channel_gain: Float64Array

    @classmethod
    def create_random(
        cls, window: int, center: Float64Array, gain: Float64Array, features: int, seed: int
    ) -> Self:
        validate_transform_size("ROCKET", window, KERNEL_LENGTHS[0], features, 2)
        parameters = _draw_kernels(np.random.default_rng(seed), features // 2, window, len(center))
        return cls(window, len(center), parameters, center, gain)

    @classmethod
    def from_arrays(cls, spec: ModelSpec, arrays: NamedArrays) -> Self:
        channels = len(spec.channels)
        parameters = RocketKernelArrays(**cast_arrays(arrays, _KERNEL_DTYPES))
        if not _is_index_safe(parameters, spec.window, channels):
            raise ValueError(
                f"kernel arrays are invalid for window {spec.window} and {channels} channels"
            )
        center, gain = cast_arrays(arrays, _SCALING_DTYPES).values()
        if not (
            center.shape == gain.shape
            and center.shape in ((0,), (channels,))
            and np.isfinite([center, gain]).all()
        ):
            raise ValueError(f"channel scaling arrays must be finite, of length 0 or {channels}")
        return cls(spec.window, channels, parameters, center, gain)

    def to_arrays(self) -> NamedArrays:
        scaling = {"channel_centre": self.channel_center, "channel_gain": self.channel_gain}
        return self.parameters._asdict() | scaling

    def get_summary(self) -> dict[str, str]:
        basis = "the training data" if len(self.channel_center) else "each window"
        return {"scaling": f"by each channel's mean and deviation in {basis}"}

    @property
    def feature_count(self) -> int:
        return 2 * len(self.parameters.width)

    def transform(self, windows: WindowBatch) -> Float32Array:
        """Return features of shape (windows, feature_count). Releases the GIL."""
        validate_window_shape(windows, self.window, windows.channels == self.channels)
        features = np.empty((len(windows), self.feature_count), np.float32)
        scale = (self.channel_center, self.channel_gain)
        write_features(
            windows.samples, windows.start, self.window, *scale, self.parameters, features
        )
        return features


class Rocket(LinearScorer):
    kind = "rocket"
    transform_type = RocketKernels


def _draw_kernels(
    rng: np.random.Generator, kernel_count: int, window: int, channel_count: int
) -> RocketKernelArrays:
    width = rng.choice([size for size in KERNEL_LENGTHS if size <= window], kernel_count)
    count = (2 ** rng.uniform(0, np.log2(np.minimum(channel_count, width) + 1))).astype(np.int64)
    dilation = (2 ** rng.uniform(0, np.log2((window - 1) / (width - 1)))).astype(np.int64)
    padded = rng.random(kernel_count) < 0.5
    # Sorting by shape makes the loop bounds predictable for the branch predictor.
    order = np.lexsort((dilation, padded, count, width))
    width, count, dilation, padded = width[order], count[order], dilation[order], padded[order]
    channels = np.concatenate([rng.choice(channel_count, size, replace=False) for size in count])
    used = np.arange(MAX_KERNEL_LENGTH) < np.repeat(width, count)[:, None]
    taps = rng.normal(size=used.shape)
    taps -= taps.mean(axis=1, where=used, keepdims=True)
    bias = rng.uniform(-1, 1, kernel_count).astype(np.float32)
    return RocketKernelArrays(
        width, dilation, padded, bias, count, channels, taps[used].astype(np.float32)
    )


def _is_index_safe(parameters: RocketKernelArrays, window: int, channels: int) -> bool:
    kernel_count = parameters.width.size
    return (
        0 < 2 * kernel_count <= MAX_FEATURES
        and all(array.shape == (kernel_count,) for array in parameters[:5])  # per-kernel arrays
        and bool(np.isin(parameters.width, KERNEL_LENGTHS).all())
        # aeon gives a kernel that is wider than the window a dilation of zero.
        and is_within_range(parameters.dilation, 0, window)
        and is_within_range((parameters.width - 1) * parameters.dilation, 0, window - 1)
        and is_within_range(parameters.channel_count, 1, MAX_KERNEL_LENGTH)
        and parameters.channels.shape == (parameters.channel_count.sum(),)
        and is_within_range(parameters.channels, 0, channels - 1)
        and parameters.taps.shape == (parameters.channel_count @ parameters.width,)
        and bool(np.isfinite(parameters.taps).all() and np.isfinite(parameters.bias).all())
    )
