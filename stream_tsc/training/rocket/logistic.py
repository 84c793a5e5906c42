"""Logistic regression by minibatch gradient descent, for datasets too large for the ridge solver.

Features are computed per batch and discarded, so memory use does not grow with the dataset.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import softmax

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.models.base import split_windows
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.cross_validation import make_holdout_split
from stream_tsc.training.kinds import FitResult, ProgressCallback
from stream_tsc.training.parallel import map_in_threads, transform_in_parallel
from stream_tsc.training.rocket.linear_head import (
    FeatureTransform,
    ScalerFactory,
    ScorerFactory,
    build_calibrated_result,
)

BATCH_SIZE = 128
MIN_STEPS = 1_000
SCALER_WINDOWS = 2_048
MAX_VALIDATION_WINDOWS = 20_000

LEARNING_RATE = 2.0  # divided by the number of features
BETA_1, BETA_2, EPSILON = 0.9, 0.99, 1e-6
LABEL_SMOOTHING = 0.01  # keeps the weights finite on separable data


def fit_logistic(
    transform: FeatureTransform,
    create_scorer: ScorerFactory,
    data: LabeledWindows,
    seed: int,
    progress: ProgressCallback,
    fit_scaler: ScalerFactory,
) -> FitResult:
    """Fit on a holdout split for validation and calibration, then on all of `data`."""
    scaler = fit_scaler(
        transform_in_parallel(transform, data.subsample_stratified(SCALER_WINDOWS).windows)
    )

    def transform_and_scale(windows: WindowBatch) -> Float32Array:
        return scaler.apply_in_place(transform(windows))

    step_count = max(MIN_STEPS, len(data) // BATCH_SIZE)
    run_adam = partial(
        _run_adam, transform_and_scale, len(scaler.center), step_count, np.random.default_rng(seed)
    )

    labels, scores = data.label[:0], np.empty((0, len(data.classes)), np.float32)
    if split := make_holdout_split(data):
        training, held_out = split
        weights, intercept = run_adam(training, partial(progress, "Validating the logistic head"))
        held_out = held_out.subsample_stratified(MAX_VALIDATION_WINDOWS)
        labels = held_out.label
        parts = map_in_threads(transform_and_scale, split_windows(held_out.windows, BATCH_SIZE))
        scores = np.concatenate([features @ weights + intercept for features in parts])

    weights, intercept = run_adam(data, partial(progress, "Fitting the logistic head"))
    metadata = {"head": "logistic regression", "steps": step_count, "windows": len(data)}
    return build_calibrated_result(
        create_scorer, scaler, weights, intercept, labels, scores, metadata
    )


def _run_adam(
    transform: FeatureTransform,
    feature_count: int,
    step_count: int,
    rng: np.random.Generator,
    data: LabeledWindows,
    progress: Callable[[int, int], None],
) -> tuple[Float32Array, Float32Array]:
    """Run Adam (Kingma and Ba, 2015) with linear learning-rate decay; return weights, intercept."""
    class_count = len(data.classes)
    prior = (data.count_by_class() + 1) / (len(data) + class_count)
    # The last row is the intercept.
    weights = np.vstack([np.zeros((feature_count, class_count)), np.log(prior)]).astype(np.float32)
    gradient, mean, square = (np.zeros_like(weights) for _ in range(3))
    epochs = -(-step_count * BATCH_SIZE // len(data))
    order = np.concatenate([rng.permutation(len(data)) for _ in range(epochs)])
    batches = order[: step_count * BATCH_SIZE].reshape(step_count, BATCH_SIZE)
    transformed = map_in_threads(lambda indices: transform(data.windows[indices]), batches)
    for step, (indices, features) in enumerate(zip(batches, transformed, strict=True), 1):
        error = (
            softmax(features @ weights[:-1] + weights[-1], axis=1) - LABEL_SMOOTHING / class_count
        )
        error[np.arange(BATCH_SIZE), data.label[indices]] -= 1 - LABEL_SMOOTHING
        error /= BATCH_SIZE
        gradient[:-1], gradient[-1] = features.T @ error, error.sum(axis=0)

        mean += (1 - BETA_1) * (gradient - mean)
        square += (1 - BETA_2) * (gradient * gradient - square)
        bias_correction = (1 - BETA_2**step) ** 0.5 / (1 - BETA_1**step)
        rate = LEARNING_RATE / feature_count * (1 - (step - 1) / step_count) * bias_correction
        weights -= rate * mean / (np.sqrt(square) + EPSILON)
        progress(step, step_count)
    return weights[:-1], weights[-1]
