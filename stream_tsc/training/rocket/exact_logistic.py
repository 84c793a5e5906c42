"""Logistic regression solved to convergence with L-BFGS, for features that fit in memory."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import log_softmax

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array

PENALTY = 5e-3  # L2 penalty per window
LABEL_SMOOTHING = 0.01
CURVATURE = 0.02  # a typical p (1 - p), for preconditioning; it affects only the convergence rate
LBFGS_OPTIONS = {"maxiter": 100, "ftol": 1e-5}


def fit_exact_logistic(
    features: Float32Array, labels: Int64Array, class_count: int
) -> tuple[Float32Array, Float32Array]:
    """Return the weights and the intercept for standardized `features`."""
    window_count, feature_count = features.shape
    targets = np.full((class_count, window_count), LABEL_SMOOTHING / class_count, np.float32)
    targets[labels, np.arange(window_count)] += 1 - LABEL_SMOOTHING
    # Features with adjacent biases are highly correlated, so optimize in whitened coordinates.
    hessian = CURVATURE / window_count * (features.T @ features) + PENALTY * np.eye(feature_count)
    whitening = solve_triangular(cholesky(hessian, lower=True), np.eye(feature_count), lower=True)
    whitening = whitening.astype(np.float32)

    def unpack_parameters(point: Float64Array) -> tuple[Float32Array, Float32Array]:
        table = point.astype(np.float32).reshape(class_count, feature_count + 1)
        return table[:, :-1] @ whitening, table[:, -1:] / CURVATURE**0.5

    def compute_loss_and_gradient(point: Float64Array) -> tuple[float, Float64Array]:
        weights, intercept = unpack_parameters(point)
        log_probabilities = log_softmax(weights @ features.T + intercept, axis=0)
        loss = (
            PENALTY / 2 * (weights**2).sum()
            - (targets * log_probabilities).sum(dtype=np.float64) / window_count
        )
        error = (np.exp(log_probabilities) - targets) / window_count
        weight_gradient = (error @ features + PENALTY * weights) @ whitening.T
        gradient = np.column_stack([weight_gradient, error.sum(axis=1) / CURVATURE**0.5])
        return loss, gradient.ravel().astype(np.float64)

    start = np.zeros(class_count * (feature_count + 1))
    result = minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=LBFGS_OPTIONS
    )
    weights, intercept = unpack_parameters(result.x)
    return weights.T, intercept[:, 0]
