"""MultiRocket (Tan, Dempster, Bergmeir and Webb, 2022): MiniRocket with four pooling operators.

Every window is computed from scratch. Longest runs and means are not sums over outputs, so caching
them between windows would take about 200 kB per device.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, WindowBatch
from stream_tsc.models.base import NamedArrays, cast_arrays
from stream_tsc.models.rocket.linear_scorer import MAX_LOGIT, LinearScorer
from stream_tsc.models.rocket.minirocket import KERNEL_DTYPES
from stream_tsc.models.rocket.minirocket_kernels import KERNEL_LENGTH, PATTERNS, MiniRocketKernels
from stream_tsc.models.rocket.multirocket_jit import (
    LANES,
    MAX_SAMPLE,
    POOLING_OPERATOR_COUNT,
    CellWeights,
    pool_windows,
)
from stream_tsc.models.rocket.validation import validate_transform_size, validate_window_shape
from stream_tsc.models.spec import ModelSpec

REPRESENTATIONS = ("series", "difference")
FEATURES_PER_BIAS = len(REPRESENTATIONS) * POOLING_OPERATOR_COUNT

_NO_HEAD = CellWeights(
    0, np.empty((0, POOLING_OPERATOR_COUNT), np.float32), np.empty(0, np.float32)
)


@dataclass(frozen=True, eq=False)
class MultiRocketKernels:
    """Each bias pools the outputs above it: fraction, longest run, mean value and mean index."""

    kernel_sets: tuple[MiniRocketKernels, ...]  # for the series, then its first difference

    @classmethod
    def fit(cls, windows: WindowBatch, features: int | None = None, seed: int = 0) -> Self:
        features = 50_000 if features is None else features
        min_features = FEATURES_PER_BIAS * len(PATTERNS)
        validate_transform_size(
            "MultiRocket", windows.length, KERNEL_LENGTH + 1, features, min_features
        )
        samples = windows.samples.clip(-MAX_SAMPLE, MAX_SAMPLE)
        series = WindowBatch(samples, windows.start, windows.length)
        difference = WindowBatch(np.diff(samples, axis=0), windows.start, windows.length - 1)
        bias_count = features // FEATURES_PER_BIAS
        return cls(
            (
                MiniRocketKernels.fit(series, bias_count, 2 * seed),
                MiniRocketKernels.fit(difference, bias_count, 2 * seed + 1),
            )
        )

    @classmethod
    def from_arrays(cls, spec: ModelSpec, arrays: NamedArrays) -> Self:
        kernel_sets = []
        for order, prefix in enumerate(REPRESENTATIONS):
            kernel_arrays = {name: arrays[f"{prefix}_{name}"] for name in KERNEL_DTYPES}
            kernel_sets.append(
                MiniRocketKernels(spec.window - order, **cast_arrays(kernel_arrays, KERNEL_DTYPES))
            )
            kernel_sets[-1].validate_arrays(len(spec.channels))
        return cls(tuple(kernel_sets))

    def to_arrays(self) -> NamedArrays:
        return {
            f"{prefix}_{name}": getattr(kernels, name)
            for prefix, kernels in zip(REPRESENTATIONS, self.kernel_sets, strict=True)
            for name in KERNEL_DTYPES
        }

    def get_summary(self) -> dict[str, str]:
        return {"dilations": ", ".join(map(str, self.kernel_sets[0].schedule.dilations))}

    @property
    def feature_count(self) -> int:
        return POOLING_OPERATOR_COUNT * sum(kernels.feature_count for kernels in self.kernel_sets)

    @cached_property
    def columns(self) -> tuple[Int64Array, ...]:
        """For each representation, the index of each cell's first feature."""
        columns, first = [], 0
        for kernels in self.kernel_sets:
            column = np.zeros(len(kernels.schedule.biases), np.int64)
            column[kernels.schedule.cell] = POOLING_OPERATOR_COUNT * (
                first + np.arange(kernels.feature_count)
            )
            columns.append(column)
            first += kernels.feature_count
        return tuple(columns)

    @cached_property
    def _min_channel_count(self) -> int:
        return 1 + max(int(kernels.channels.max()) for kernels in self.kernel_sets)

    def transform(self, windows: WindowBatch) -> Float32Array:
        features = np.empty((len(windows), self.feature_count), np.float32)
        return self.apply_pooling(windows, [_NO_HEAD] * len(REPRESENTATIONS), features)

    def apply_pooling(
        self, windows: WindowBatch, heads: list[CellWeights], out: Float32Array
    ) -> Float32Array:
        channels_match = windows.channels >= self._min_channel_count
        validate_window_shape(windows, self.kernel_sets[0].window, channels_match)
        for kernels, column, head in zip(self.kernel_sets, self.columns, heads, strict=True):
            length, schedule = kernels.window, kernels.schedule
            differenced = length < windows.length
            pool_windows(
                windows.samples, windows.start, length, differenced, schedule, column, head, out
            )
        return out


class MultiRocket(LinearScorer):
    """Fuses pooling with the head, which avoids storing 200 kB of features per window."""

    kind = "multirocket"
    transform_type = MultiRocketKernels
    kernels: MultiRocketKernels

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        logits = np.tile(self.intercept, (len(windows), 1))
        self.kernels.apply_pooling(windows, self._heads, logits)
        return np.nan_to_num(logits).clip(-MAX_LOGIT, MAX_LOGIT)

    @cached_property
    def _heads(self) -> list[CellWeights]:
        cells = (
            column[:, None] + np.arange(POOLING_OPERATOR_COUNT) for column in self.kernels.columns
        )
        return [
            CellWeights(
                len(self.weights),
                self.center[indices],
                np.pad(self.weights.T[indices].ravel(), (0, LANES)),
            )
            for indices in cells
        ]
