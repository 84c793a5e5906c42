"""Hydra (Dempster, Schmidt and Webb, 2023): groups of competing convolutional kernels."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, WindowBatch
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.models.base import NamedArrays, cast_arrays
from stream_tsc.models.rocket.hydra_jit import (
    BANK_FEATURES,
    KERNELS_PER_GROUP,
    LANES,
    MAX_BLOCK_LENGTH,
    OUTER_TAPS,
    RECORD_FLOATS,
    Banks,
    CacheLayout,
    write_features,
)
from stream_tsc.models.rocket.linear_scorer import LinearScorer
from stream_tsc.models.rocket.minirocket_kernels import KERNEL_LENGTH
from stream_tsc.models.rocket.validation import (
    MAX_FEATURES,
    is_within_range,
    validate_transform_size,
    validate_window_shape,
)
from stream_tsc.models.spec import ModelSpec

PUBLISHED_GROUPS = 32  # for each dilation and series
MIN_CHANNEL_DRAWS, MAX_CHANNEL_DRAWS = 2, 8
MIN_BLOCK_LENGTH = 8
MAX_CACHE_BYTES = 48_000  # for each device

# Model file keys, in the order of the array fields of HydraKernels.
_ARRAY_DTYPES = {
    "dilation": np.int64,
    "differenced": np.bool_,
    "channels": np.int64,
    "taps": np.float32,
    "root_centre": np.float32,
    "root_gain": np.float32,
}


@dataclass(frozen=True, eq=False)
class HydraKernels:
    """One row per bank. A feature is (sqrt(total) - center) * gain, or 0 if total <= 0."""

    window: int
    dilation: Int64Array
    differenced: BoolArray
    channels: Int64Array  # (banks, LANES, draws): the channels that each group sums
    taps: Float32Array  # (banks, LANES, kernels per group, OUTER_TAPS)
    root_center: Float32Array
    root_gain: Float32Array

    @classmethod
    def create_random(
        cls, channels: int, window: int, features: int | None = None, seed: int = 0
    ) -> Self:
        """Draw random kernels. Their features are unscaled square roots until `fit_scaling`."""
        dilations = 1 << np.arange(((window - 1) // (KERNEL_LENGTH - 1)).bit_length())
        min_features = 2 * len(dilations) * BANK_FEATURES
        features = min_features * PUBLISHED_GROUPS // LANES if features is None else features
        validate_transform_size("Hydra", window, KERNEL_LENGTH, features, min_features)
        dilation = np.repeat(dilations, features // min_features * 2)
        rng, bank_count = np.random.default_rng(seed), len(dilation)
        taps = rng.normal(size=(bank_count, LANES, KERNELS_PER_GROUP, KERNEL_LENGTH))
        taps -= taps.mean(axis=-1, keepdims=True)
        taps /= np.abs(taps).sum(axis=-1, keepdims=True)
        draws = min(max(channels // 2, MIN_CHANNEL_DRAWS), MAX_CHANNEL_DRAWS)
        return cls(
            window=window,
            dilation=dilation,
            differenced=np.arange(bank_count) % 2 == 1,
            channels=rng.integers(channels, size=(bank_count, LANES, draws)),
            taps=np.delete(taps, KERNEL_LENGTH // 2, axis=-1).astype(np.float32),
            root_center=np.zeros(bank_count * BANK_FEATURES, np.float32),
            root_gain=np.ones(bank_count * BANK_FEATURES, np.float32),
        )

    def fit_scaling(self, windows: WindowBatch) -> Self:
        """Standardize the features on `windows`, with extra damping for sparse features."""
        roots = self.transform(windows)
        center = roots.mean(axis=0, dtype=np.float64).astype(np.float32)
        damping = (roots == 0).mean(axis=0) ** 4 + 1e-8
        roots -= center
        deviation = np.sqrt(np.einsum("nf,nf->f", roots, roots, dtype=np.float64) / len(roots))
        # A feature that is constant in training gets zero gain.
        gain = (deviation > 0) / (deviation + damping)
        return replace(self, root_center=center, root_gain=gain.astype(np.float32))

    @classmethod
    def from_arrays(cls, spec: ModelSpec, arrays: NamedArrays) -> Self:
        kernels = cls(spec.window, *cast_arrays(arrays, _ARRAY_DTYPES).values())
        bank_count, features = len(kernels.dilation), kernels.feature_count
        float_arrays = (kernels.taps, kernels.root_center, kernels.root_gain)
        if not (
            0 < features <= MAX_FEATURES
            and kernels.dilation.shape == kernels.differenced.shape == (bank_count,)
            and kernels.channels.shape[:-1] == (bank_count, LANES)
            and 0 < kernels.channels.shape[-1] <= MAX_CHANNEL_DRAWS
            and kernels.taps.shape == (bank_count, LANES, KERNELS_PER_GROUP, OUTER_TAPS)
            and kernels.root_center.shape == kernels.root_gain.shape == (features,)
            and is_within_range(kernels.dilation, 1, (spec.window - 1) // (KERNEL_LENGTH - 1))
            and is_within_range(kernels.differenced.view(np.uint8), 0, 1)
            and is_within_range(kernels.channels, 0, len(spec.channels) - 1)
            and all(np.isfinite(array).all() for array in float_arrays)
        ):
            raise ValueError(
                f"invalid kernels for window {spec.window}, {len(spec.channels)} channels"
            )
        return kernels

    def to_arrays(self) -> NamedArrays:
        return dict(zip(_ARRAY_DTYPES, astuple(self)[1:], strict=True))

    def get_summary(self) -> dict[str, str]:
        return {
            "dilations": ", ".join(map(str, np.unique(self.dilation))),
            "runs": f"incrementally at short hops that are multiples of {self.banks.block}",
        }

    @property
    def feature_count(self) -> int:
        return len(self.dilation) * BANK_FEATURES

    @cached_property
    def banks(self) -> Banks:
        used = [np.unique(drawn) for drawn in self.channels]
        channels = np.zeros((len(used), max(map(len, used))), np.int64)
        draw_counts = np.zeros((*channels.shape, LANES), np.float32)
        for bank, bank_channels in enumerate(used):
            channels[bank, : len(bank_channels)] = bank_channels
            draw_counts[bank, : len(bank_channels)] = (
                self.channels[bank] == bank_channels[:, None, None]
            ).sum(axis=-1)
        # The default hop is the largest power of two within an eighth of the window.
        block = min(max(1 << self.window.bit_length() - 4, MIN_BLOCK_LENGTH), MAX_BLOCK_LENGTH)
        weights = np.ascontiguousarray(self.taps.transpose(0, 3, 2, 1))
        series = (self.dilation, self.differenced, channels, draw_counts)
        return Banks(self.window, block, *series, weights, self.root_center, self.root_gain)

    def transform(self, windows: WindowBatch) -> Float32Array:
        device_index, cache_miss = np.zeros(len(windows), np.int64), np.ones(len(windows), np.bool_)
        return IncrementalHydraTransform(self, self.window).transform(
            windows, device_index, cache_miss
        )


class IncrementalHydraTransform:
    """Caches, per device, the records of the blocks that the next window also contains."""

    def __init__(self, kernels: HydraKernels, hop: int) -> None:
        self._kernels = kernels
        shift, remainder = divmod(hop, kernels.banks.block)
        interior = kernels.window - kernels.differenced - (KERNEL_LENGTH - 1) * kernels.dilation
        size = np.maximum(interior // kernels.banks.block - shift, 0) * (remainder == 0)
        size[np.cumsum(size) * RECORD_FLOATS * 4 > MAX_CACHE_BYTES] = 0
        self._layout = CacheLayout(shift, size, (np.cumsum(size) - size) * RECORD_FLOATS)
        self._cache = np.zeros((0, size.sum() * RECORD_FLOATS), np.float32)
        self._ring_positions = np.zeros(0, np.int64)

        self.bytes_per_device = (
            self._cache.shape[1] * self._cache.itemsize + self._ring_positions.itemsize
        )

    def transform(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        banks = self._kernels.banks
        validate_window_shape(windows, banks.window, windows.channels > int(banks.channels.max()))
        row_count = device_index.max(initial=-1) + 1
        self._cache = ensure_row_capacity(self._cache, row_count)
        self._ring_positions = ensure_row_capacity(self._ring_positions, row_count)
        features = np.empty((len(windows), self._kernels.feature_count), np.float32)
        state = (self._layout, self._cache, self._ring_positions)
        write_features(
            windows.samples, windows.start, device_index, cache_miss, banks, *state, features
        )
        return features


class Hydra(LinearScorer):
    kind = "hydra"
    transform_type = HydraKernels
    kernels: HydraKernels

    def create_engine(self, hop: int) -> HydraEngine:
        return HydraEngine(self, hop)


class HydraEngine:
    def __init__(self, scorer: Hydra, hop: int) -> None:
        self._scorer, self._transform = scorer, IncrementalHydraTransform(scorer.kernels, hop)

        self.bytes_per_device = self._transform.bytes_per_device

    def compute_logits(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        return self._scorer.apply_head(
            len(windows),
            lambda batch: self._transform.transform(
                windows[batch], device_index[batch], cache_miss[batch]
            ),
        )
