"""A scorer that applies a linear head to a transform of complete windows.

A model kind subclasses `LinearScorer` and sets `kind` and `transform_type`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.jit.decorators import compiled
from stream_tsc.jit.simd import get_pointer, load, multiply_add, splat, store
from stream_tsc.models.base import Engine, NamedArrays, StatelessEngine, cast_arrays
from stream_tsc.models.spec import ModelSpec

MAX_BATCH_FLOATS = 1 << 21  # feature values in memory at a time
BATCH_MULTIPLE = 32  # batch sizes are a multiple of this, to fill the SIMD lanes
LANES = 32
FEATURE_BLOCK = 32 * LANES  # features per pass, so that their weights stay in the CPU cache
MAX_LOGIT = 1e30

_HEAD_KEYS = ("weights", "intercept", "centre")


class Transform(Protocol):
    """An immutable feature transform. Results must not depend on the batch composition."""

    @property
    def feature_count(self) -> int: ...

    @classmethod
    def from_arrays(cls, spec: ModelSpec, arrays: NamedArrays) -> Self:
        """Deserialize from a model file. Raise ValueError if `arrays` do not match `spec`."""

    def to_arrays(self) -> NamedArrays:
        """Serialize for the model file. Keys must not collide with the head's."""

    def get_summary(self) -> dict[str, str]:
        """Return the fields that `inspect` prints in addition to the feature count."""

    def transform(self, windows: WindowBatch) -> Float32Array:
        """Return features of shape (windows, feature_count)."""


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """logits = (features - center) @ weights.T + intercept, bit-identical in any batch."""

    kind: ClassVar[str]
    transform_type: ClassVar[type[Transform]]

    kernels: Transform
    weights: Float32Array  # (classes, features)
    intercept: Float32Array
    center: Float32Array

    @classmethod
    def from_head(
        cls,
        kernels: Transform,
        weights: NDArray[np.floating],
        intercept: NDArray[np.floating],
        center: NDArray[np.floating],
    ) -> Self:
        """Create a scorer whose logits are (features - center) @ weights + intercept."""
        head = (np.ascontiguousarray(part, np.float32) for part in (weights.T, intercept, center))
        return cls(kernels, *head)

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        kernels = cls.transform_type.from_arrays(spec, arrays)
        head = cast_arrays(arrays, dict.fromkeys(_HEAD_KEYS, np.float32))
        class_count, feature_count = len(spec.classes), kernels.feature_count
        shapes = [part.shape for part in head.values()]
        if shapes != [(class_count, feature_count), (class_count,), (feature_count,)] or not all(
            np.isfinite(part).all() for part in head.values()
        ):
            raise ValueError(
                f"head must be finite, with weights of shape {(class_count, feature_count)}"
            )
        return cls(kernels, *head.values())

    def to_arrays(self) -> NamedArrays:
        head = zip(_HEAD_KEYS, (self.weights, self.intercept, self.center), strict=True)
        return {**self.kernels.to_arrays(), **dict(head)}

    def get_summary(self) -> dict[str, str]:
        summary = {"features": f"{self.kernels.feature_count:,}", **self.kernels.get_summary()}
        summary.setdefault("runs", "on whole windows")
        return summary

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        return self.apply_head(len(windows), lambda batch: self.kernels.transform(windows[batch]))

    def apply_head(
        self, window_count: int, transform: Callable[[slice], Float32Array]
    ) -> Float32Array:
        """Return logits, calling `transform` on consecutive slices of `window_count` windows."""
        totals = np.zeros((window_count, len(self.intercept)))
        batch_size = (
            max(1, MAX_BATCH_FLOATS // self.kernels.feature_count // BATCH_MULTIPLE)
            * BATCH_MULTIPLE
        )
        for first in range(0, window_count, batch_size):
            features = np.ascontiguousarray(transform(slice(first, first + batch_size)))
            _add_products(features, self.center, self.weights, totals[first : first + batch_size])
        # A sample near the limit of float32 can overflow a feature or its product.
        logits = np.nan_to_num(totals + self.intercept).clip(-MAX_LOGIT, MAX_LOGIT)
        return logits.astype(np.float32)

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        return self.kernels.transform(windows), "its random-kernel features"

    def create_engine(self, hop: int) -> Engine:
        return StatelessEngine(self.compute_logits)


@compiled
def _add_products(
    features: Float32Array, center: Float32Array, weights: Float32Array, totals: NDArray[np.float64]
) -> None:
    """Accumulate dot products. Unlike in BLAS, the order is independent of the row count."""
    lanes = np.empty(LANES, np.float32)
    for first in range(0, len(center), FEATURE_BLOCK):
        end = min(first + FEATURE_BLOCK, len(center))
        tail = end - (end - first) % LANES
        for row in range(len(features)):
            for label in range(len(weights)):
                values, class_weights = get_pointer(features[row]), get_pointer(weights[label])
                sums = splat(np.float32(0), LANES)
                for offset in range(first, tail, LANES):
                    centered = load(values, offset, LANES) - load(
                        get_pointer(center), offset, LANES
                    )
                    sums = multiply_add(centered, load(class_weights, offset, LANES), sums)
                store(get_pointer(lanes), 0, sums)
                total = 0.0
                for lane in range(LANES):
                    total += lanes[lane]
                for offset in range(tail, end):
                    total += (values[offset] - center[offset]) * class_weights[offset]
                totals[row, label] += total
