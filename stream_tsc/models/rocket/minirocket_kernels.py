"""MiniRocket's random kernels and their biases (Dempster, Schmidt and Webb, 2021)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, WindowBatch
from stream_tsc.models.rocket import minirocket_jit
from stream_tsc.models.rocket.dilated_convolution import convolve_window
from stream_tsc.models.rocket.kernel_schedule import KernelSchedule, plan_runs, schedule_kernels
from stream_tsc.models.rocket.validation import (
    MAX_FEATURES,
    is_within_range,
    validate_transform_size,
    validate_window_shape,
)

KERNEL_LENGTH = 9
PATTERNS = np.array(list(combinations(range(KERNEL_LENGTH), 3)))  # the three taps of weight 2
MAX_DILATIONS = 32
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class MiniRocketKernels:
    """One row per kernel. Each bias gives one feature: the fraction of outputs above it."""

    window: int
    dilation: Int64Array
    pattern: Int64Array  # row of PATTERNS
    padded: BoolArray  # whether outputs that read zero padding are counted
    channels: Int64Array  # (kernels, KERNEL_LENGTH): the summed channels, ascending, then -1
    bias_count: Int64Array
    biases: Float32Array

    @classmethod
    def fit(cls, windows: WindowBatch, features: int = 10_000, seed: int = 0) -> MiniRocketKernels:
        """Draw random channel subsets, and fit each kernel's biases to one random window."""
        validate_transform_size(
            "MiniRocket", windows.length, KERNEL_LENGTH, features, len(PATTERNS)
        )
        rng = np.random.default_rng(seed)
        dilations, counts = _allocate_biases(windows.length, features // len(PATTERNS))
        level, pattern = np.divmod(np.arange(len(dilations) * len(PATTERNS)), len(PATTERNS))
        channels = _draw_channels(rng, len(pattern), windows.channels)
        examples = windows[rng.integers(len(windows), size=len(pattern))]
        outputs = np.stack(
            [
                convolve_window(examples.samples[start : start + examples.length].T, *kernel)
                for start, *kernel in zip(
                    examples.start, channels, dilations[level], PATTERNS[pattern], strict=True
                )
            ]
        )
        return cls(
            window=windows.length,
            dilation=dilations[level],
            pattern=pattern,
            padded=(level + pattern) % 2 == 0,
            channels=channels,
            bias_count=counts[level],
            biases=_compute_golden_ratio_quantiles(outputs, counts[level]),
        )

    def validate_arrays(self, channel_count: int) -> None:
        """Raise ValueError if compiled code would index out of bounds with these kernels."""
        kernel_arrays = (self.dilation, self.pattern, self.padded, self.bias_count)
        kernel_count = len(self.channels)
        if not (
            0 < kernel_count <= MAX_FEATURES
            and self.channels.shape == (kernel_count, KERNEL_LENGTH)
            and all(array.shape == (kernel_count,) for array in kernel_arrays)
            and is_within_range(self.dilation, 1, (self.window - 1) // (KERNEL_LENGTH - 1))
            and len(np.unique(self.dilation)) <= MAX_DILATIONS
            and is_within_range(self.pattern, 0, len(PATTERNS) - 1)
            and is_within_range(self.channels, -1, channel_count - 1)
            and is_within_range(self.channels[:, 0], 0, channel_count - 1)
            and is_within_range(self.bias_count, 1, MAX_FEATURES)
            and self.biases.shape == (self.bias_count.sum(),)
            and self.feature_count <= MAX_FEATURES
        ):
            raise ValueError(
                f"kernel arrays are invalid for window {self.window} and {channel_count} channels"
            )

    @property
    def feature_count(self) -> int:
        return len(self.biases)

    @cached_property
    def kernel_of_feature(self) -> Int64Array:
        return np.repeat(np.arange(len(self.bias_count)), self.bias_count)

    def select_features(self, features: Int64Array) -> MiniRocketKernels:
        """Return only the indices `features`, in ascending order, dropping unused kernels."""
        features = np.unique(features)
        kept, bias_count = np.unique(self.kernel_of_feature[features], return_counts=True)
        return MiniRocketKernels(
            window=self.window,
            dilation=self.dilation[kept],
            pattern=self.pattern[kept],
            padded=self.padded[kept],
            channels=self.channels[kept],
            bias_count=bias_count,
            biases=self.biases[features],
        )

    @cached_property
    def outputs_per_feature(self) -> Int64Array:
        trimmed = np.where(self.padded, 0, (KERNEL_LENGTH - 1) * self.dilation)
        return np.repeat(self.window - trimmed, self.bias_count)

    @cached_property
    def schedule(self) -> KernelSchedule:
        taps = PATTERNS[self.pattern] - KERNEL_LENGTH // 2
        return schedule_kernels(
            self.dilation, taps, self.padded, self.channels, self.bias_count, self.biases
        )

    def transform(self, windows: WindowBatch) -> Float32Array:
        """Return features of shape (windows, feature_count). Releases the GIL."""
        validate_window_shape(windows, self.window, windows.channels > int(self.channels.max()))
        plan = plan_runs(self.schedule.dilations, self.window, hop=self.window, cache_miss=True)
        features = np.empty((len(windows), self.feature_count), np.float32)
        outputs = self.outputs_per_feature.astype(np.float32)
        minirocket_jit.write_features(
            windows.samples, windows.start, self.schedule, plan, outputs, features
        )
        return features


def _allocate_biases(window: int, biases_per_pattern: int) -> tuple[Int64Array, Int64Array]:
    """Return the dilations, and the number of biases per kernel at each dilation."""
    steps = min(biases_per_pattern, MAX_DILATIONS)
    exponents = np.linspace(0, np.log2((window - 1) / (KERNEL_LENGTH - 1)), steps)
    dilations, repeats = np.unique((2**exponents).astype(np.int64), return_counts=True)
    counts = repeats * biases_per_pattern // steps
    counts[: biases_per_pattern - counts.sum()] += 1
    return dilations, counts


def _draw_channels(rng: np.random.Generator, kernel_count: int, channel_count: int) -> Int64Array:
    max_size = min(channel_count, KERNEL_LENGTH)
    sizes = (2 ** rng.uniform(0, np.log2(max_size + 1), kernel_count)).astype(np.int64)
    shuffled = rng.random((kernel_count, channel_count)).argsort(axis=1)
    channels = np.full((kernel_count, KERNEL_LENGTH), channel_count)
    channels[:, :max_size] = np.where(
        np.arange(max_size) < sizes[:, None], shuffled[:, :max_size], channel_count
    )
    channels.sort(axis=1)
    return np.where(channels < channel_count, channels, -1)


def _compute_golden_ratio_quantiles(outputs: Float32Array, counts: Int64Array) -> Float32Array:
    sorted_outputs = np.sort(outputs, axis=1)
    kernel = np.repeat(np.arange(len(counts)), counts)
    rank = (np.arange(1, len(kernel) + 1) * GOLDEN_RATIO % 1) * (outputs.shape[1] - 1)
    below = rank.astype(np.int64)
    low, high = sorted_outputs[kernel, below], sorted_outputs[kernel, below + 1]
    return (low + (high - low) * (rank - below)).astype(np.float32)
