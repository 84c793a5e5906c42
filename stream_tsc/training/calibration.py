"""Temperature scaling (Guo et al., 2017), which never changes the predicted class."""

import numpy as np
from scipy.optimize import minimize_scalar

from stream_tsc.core.batches import Float32Array, Int64Array

LOG_SCALE_RANGE = (-5.0, 5.0)


def fit_logit_scale(scores: Float32Array, labels: Int64Array) -> tuple[float, float]:
    """Return the factor on held-out `scores` that minimizes cross-entropy, and that minimum.

    The targets from `labels` are smoothed as in Platt scaling: a class with n examples gets (n + 1)
    / (n + 2). Without smoothing, the factor would diverge on separable scores.
    """
    if not len(labels):
        return 1.0, 0.0
    shifted = scores.astype(np.float64)
    shifted -= shifted.max(axis=1, keepdims=True)  # prevents overflow in exp
    smoothing = 1 / (np.bincount(labels)[labels] + 2)
    true_scores = shifted[np.arange(len(labels)), labels]
    other_scores = (shifted.sum(axis=1) - true_scores) / (shifted.shape[1] - 1)
    target_score = np.mean((1 - smoothing) * true_scores + smoothing * other_scores)

    def compute_cross_entropy(log_scale: float) -> float:
        scale = np.exp(log_scale)
        return np.log(np.exp(scale * shifted).sum(axis=1)).mean() - scale * target_score

    result = minimize_scalar(compute_cross_entropy, bounds=LOG_SCALE_RANGE, method="bounded")
    return float(np.exp(result.x)), float(result.fun)
