"""MiniRocket (Dempster, Schmidt and Webb, 2021) with a quantized linear head."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Float64Array, Int64Array, WindowBatch
from stream_tsc.core.tables import ensure_row_capacity
from stream_tsc.models.base import NamedArrays, cast_arrays
from stream_tsc.models.rocket import minirocket_jit
from stream_tsc.models.rocket.kernel_schedule import OutputPlan, plan_runs
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.models.spec import ModelSpec

KERNEL_DTYPES = {
    "dilation": np.int64,
    "pattern": np.int64,
    "padded": np.bool_,
    "channels": np.int64,
    "bias_count": np.int64,
    "biases": np.float32,
}
_HEAD_DTYPES: dict[str, type] = {"weights": np.int16, "scale": np.float64, "intercept": np.float64}


@dataclass(frozen=True, eq=False)
class MiniRocket:
    """logits = (counts @ weights) * scale + intercept, with an exact integer product."""

    kind = "minirocket"

    kernels: MiniRocketKernels
    weights: NDArray[np.int16]  # (features, classes)
    scale: Float64Array
    intercept: Float64Array

    @classmethod
    def from_head(
        cls,
        kernels: MiniRocketKernels,
        weights: NDArray[np.floating],
        intercept: NDArray[np.floating],
        center: NDArray[np.floating],
    ) -> Self:
        """Quantize a head whose logits are (features - center) @ weights + intercept."""
        output_counts = kernels.outputs_per_feature[:, None]
        exact = weights.astype(np.float64)
        per_count = exact / output_counts
        # Rounding at most doubles a weight, so no total overflows int32.
        max_total = np.maximum(exact.clip(min=0).sum(axis=0), -exact.clip(max=0).sum(axis=0))
        scale = np.maximum(np.abs(per_count).max(axis=0) / (2**15 - 1), max_total / (2**30 - 1))
        scale[scale == 0] = 1
        rounded = np.rint(per_count / scale).astype(np.int16)
        # Centering with the rounded weights cancels the rounding error at the feature means.
        return cls(kernels, rounded, scale, intercept - center @ (rounded * output_counts * scale))

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        kernels = MiniRocketKernels(spec.window, **cast_arrays(arrays, KERNEL_DTYPES))
        kernels.validate_arrays(len(spec.channels))
        scorer = cls(kernels, **cast_arrays(arrays, _HEAD_DTYPES))
        class_count = len(spec.classes)
        if not (
            scorer.weights.shape == (kernels.feature_count, class_count)
            and scorer.scale.shape == scorer.intercept.shape == (class_count,)
            and np.isfinite([scorer.scale, scorer.intercept]).all()
        ):
            raise ValueError(
                f"head is invalid for {kernels.feature_count} features, {class_count} classes"
            )
        return scorer

    def to_arrays(self) -> NamedArrays:
        return {name: getattr(self.kernels, name) for name in KERNEL_DTYPES} | {
            name: getattr(self, name) for name in _HEAD_DTYPES
        }

    def get_summary(self) -> dict[str, str]:
        return {
            "features": f"{self.kernels.feature_count:,}",
            "dilations": ", ".join(map(str, self.kernels.schedule.dilations)),
            "runs": "incrementally: each hop counts only new outputs and the padded edges",
        }

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        device_index, cache_miss = np.zeros(len(windows), np.int64), np.ones(len(windows), np.bool_)
        return self.create_engine(windows.length).compute_logits(windows, device_index, cache_miss)

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        return self.kernels.transform(windows), "its random-kernel features"

    def create_engine(self, hop: int) -> MiniRocketEngine:
        return MiniRocketEngine(self, hop)

    @cached_property
    def paired_weights(self) -> NDArray[np.int32]:
        """The weights with shape (cell pairs, classes), packed as two int16 per int32."""
        schedule, class_count = self.kernels.schedule, len(self.scale)
        padded = np.zeros(
            (len(schedule.biases), class_count + -class_count % minirocket_jit.CLASS_BLOCK), "i4"
        )
        padded[schedule.cell, :class_count] = self.weights
        return padded[0::2] & 0xFFFF | padded[1::2] << 16


@lru_cache(maxsize=16)
def _make_output_plans(
    dilations: tuple[int, ...], window: int, hop: int
) -> tuple[OutputPlan, OutputPlan]:
    plan = partial(plan_runs, np.array(dilations), window, hop)
    return plan(cache_miss=False), plan(cache_miss=True)


class MiniRocketEngine:
    """Caches, per device, the class scores of the outputs that later windows also contain."""

    def __init__(self, scorer: MiniRocket, hop: int) -> None:
        self._scorer = scorer
        kernels = scorer.kernels
        self._plans = _make_output_plans(
            tuple(kernels.schedule.dilations.tolist()), kernels.window, hop
        )
        max_lifetime = int(self._plans[1].lifetimes[-1])
        self._accumulators = np.zeros((0, (max_lifetime + 1) * len(scorer.scale) + 1), np.int32)

        self.bytes_per_device = self._accumulators.shape[1] * self._accumulators.itemsize

    def compute_logits(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        scorer = self._scorer
        self._accumulators = ensure_row_capacity(
            self._accumulators, device_index.max(initial=-1) + 1
        )
        totals = np.empty((len(windows), len(scorer.scale)), np.int32)
        minirocket_jit.write_scores(
            windows.samples,
            windows.start,
            device_index,
            cache_miss,
            scorer.kernels.schedule,
            self._plans,
            scorer.paired_weights,
            self._accumulators,
            totals,
        )
        return (totals * scorer.scale + scorer.intercept).astype(np.float32)
