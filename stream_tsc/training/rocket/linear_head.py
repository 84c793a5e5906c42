"""Feature scaling for linear heads, and folding of the scaler and calibration into the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array, WindowBatch
from stream_tsc.models.base import Scorer
from stream_tsc.training.calibration import fit_logit_scale
from stream_tsc.training.kinds import FitResult

type FeatureTransform = Callable[[WindowBatch], Float32Array]
# Takes a calibrated linear head, whose logits are (features - center) @ weights + intercept.
type ScorerFactory = Callable[[Float32Array, Float32Array, Float32Array], Scorer]
# Fits a scaler to the features and applies it in place.
type ScalerFactory = Callable[[Float32Array], FeatureScaler]

# Weights are quantized to int16, so a nearly constant feature must not get a very large gain.
DEVIATION_FLOOR = 0.1  # relative to the mean standard deviation
MIN_DEVIATION = 1e-30  # keeps every gain finite


@dataclass(frozen=True, slots=True)
class FeatureScaler:
    center: Float32Array
    gain: Float32Array

    @classmethod
    def fit_in_place(cls, features: Float32Array, group_count: int = 1) -> FeatureScaler:
        """Fit a scaler to `features` and standardize them in place.

        If the columns cycle through `group_count` groups with different units, each group has its
        own standard deviation floor.
        """
        center = cls.center_in_place(features).center
        squares = np.einsum("nf,nf->f", features, features, dtype=np.float64)
        deviation = np.sqrt(squares / len(features)).reshape(-1, group_count)
        floored = np.maximum(deviation, DEVIATION_FLOOR * deviation.mean(axis=0))
        # A feature that is constant in the training data gets a gain of 0.
        gain = np.divide(1, floored, np.zeros_like(floored), where=deviation > MIN_DEVIATION)
        scaler = cls(center, gain.ravel().astype(np.float32))
        features *= scaler.gain
        return scaler

    @classmethod
    def center_in_place(cls, features: Float32Array) -> FeatureScaler:
        """Fit a scaler that only centers `features`, for transforms that scale their own output."""
        center = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        features -= center
        return cls(center, np.ones_like(center))

    def apply_in_place(self, features: Float32Array) -> Float32Array:
        features -= self.center
        features *= self.gain
        return features


def build_calibrated_result(
    create_scorer: ScorerFactory,
    scaler: FeatureScaler,
    weights: Float32Array,
    intercept: Float32Array,
    held_out_labels: Int64Array,
    held_out_scores: Float32Array,
    metadata: dict[str, Any],
) -> FitResult:
    """Fold the gain of `scaler` and the fitted logit scale into `weights` and `intercept`."""
    scale, _ = fit_logit_scale(held_out_scores, held_out_labels)
    scorer = create_scorer(scale * scaler.gain[:, None] * weights, scale * intercept, scaler.center)
    return FitResult(scorer, held_out_labels, scale * held_out_scores, metadata)
