"""A ridge classifier with closed-form cross-validation.

Let H be the inverse of (Gram matrix + penalty), and A = H @ targets. The residuals on the windows S
of a model fitted without S are exactly solve(H[S, S], A[S]). One Cholesky factorization per penalty
therefore gives the held-out scores of every fold.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby

import numpy as np
from scipy.linalg import cholesky, lapack

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.calibration import fit_logit_scale
from stream_tsc.training.cross_validation import Fold, get_validation_labels, make_folds
from stream_tsc.training.kinds import FitResult, ProgressCallback
from stream_tsc.training.parallel import limit_blas_to_one_thread, transform_in_parallel
from stream_tsc.training.rocket.linear_head import (
    FeatureScaler,
    FeatureTransform,
    ScalerFactory,
    ScorerFactory,
    build_calibrated_result,
)

# Memory is quadratic and time is cubic in the window count.
MAX_WINDOWS = 9_000
MAX_FEATURE_VALUES = 1 << 28  # windows times features: 1 GiB of float32
MAX_FOLDS = 500
STACKED_WINDOWS = 64
# Below this, contention between the NumPy and SciPy BLAS thread pools outweighs the speedup.
MIN_MULTITHREADED_WINDOWS = 2_500

# Each candidate penalty is the feature count times a power of PENALTY_BASE.
PENALTY_BASE = 10**0.5
INITIAL_POWER, MAX_POWER = -1, 4
# Per window and feature. A smaller penalty is comparable to the float32 Gram rounding error.
MIN_PENALTY = 1e-6
MIN_RELATIVE_IMPROVEMENT = 0.002


@dataclass(frozen=True, slots=True)
class RidgeSolution:
    penalty: float
    dual: Float32Array  # (windows, classes); the weights are features.T @ dual
    intercept: Float32Array
    held_out_scores: Float32Array
    loss: float


def fit_ridge(
    transform: FeatureTransform,
    create_scorer: ScorerFactory,
    data: LabeledWindows,
    progress: ProgressCallback,
    fit_scaler: ScalerFactory = FeatureScaler.fit_in_place,
    folds: list[Fold] | None = None,
) -> FitResult:
    """Fit a ridge head to `transform(data.windows)`, with the penalty that is best on `folds`."""
    features = transform_in_parallel(
        transform, data.windows, partial(progress, "Computing features")
    )
    scaler = fit_scaler(features)
    window_count, feature_count = features.shape
    stage = "Fitting the ridge head"
    progress(stage, 0, 4)
    folds = folds or make_folds(data, MAX_FOLDS)
    problem = RidgeProblem(features, data.label, len(data.classes), folds)
    solve_count = 0

    def solve_with_exponent(power: int) -> RidgeSolution:
        nonlocal solve_count
        solve_count += 1
        progress(stage, solve_count, max(4, solve_count + 1))
        return problem.solve_with_penalty(feature_count * PENALTY_BASE**power)

    min_power = int(np.ceil(np.log(MIN_PENALTY * window_count) / np.log(PENALTY_BASE)))
    with limit_blas_to_one_thread() if window_count < MIN_MULTITHREADED_WINDOWS else nullcontext():
        best = _search_penalty(solve_with_exponent, min_power)
    progress(stage, solve_count + 1, solve_count + 1)
    metadata = {"head": "ridge", "penalty": round(best.penalty, 3), "windows": window_count}
    weights, labels = features.T @ best.dual, problem.held_out_labels
    return build_calibrated_result(
        create_scorer, scaler, weights, best.intercept, labels, best.held_out_scores, metadata
    )


def _search_penalty(
    solve_with_exponent: Callable[[int], RidgeSolution], min_power: int
) -> RidgeSolution:
    """Step through the penalty grid, up and then down, while the held-out loss decreases."""
    initial = best = solve_with_exponent(INITIAL_POWER)
    upward = range(INITIAL_POWER + 1, MAX_POWER + 1)
    downward = range(INITIAL_POWER - 1, min_power - 1, -1)
    for powers in upward, downward:
        for power in powers:
            candidate = solve_with_exponent(power)
            if not candidate.loss < best.loss * (1 - MIN_RELATIVE_IMPROVEMENT):
                break
            best = candidate
        if best is not initial:
            break
    return best


def _stack_folds(folds: list[Fold]) -> Iterator[tuple[Int64Array, BoolArray]]:
    """Batch small folds of equal size. Yields their excluded indices and a validation mask."""
    for size, same_size in groupby(folds, lambda fold: len(fold.excluded_indices)):
        for stack in batched(same_size, max(1, STACKED_WINDOWS // size), strict=False):
            excluded = np.array([fold.excluded_indices for fold in stack])
            is_validation = np.zeros(excluded.shape, bool)
            for mask, fold in zip(is_validation, stack, strict=True):
                mask[fold.excluded_indices.searchsorted(fold.validation_indices)] = True
            yield excluded, is_validation


class RidgeProblem:
    """Ridge regression in dual form on targets of +1 and -1, with an unpenalized intercept."""

    def __init__(
        self, features: Float32Array, labels: Int64Array, class_count: int, folds: list[Fold]
    ) -> None:
        self.gram = features @ features.T
        self.targets = np.where(labels[:, None] == np.arange(class_count), 1.0, -1.0)
        self._stacks = list(_stack_folds(folds))
        self.held_out_labels = get_validation_labels(labels, folds)

    def solve_with_penalty(self, penalty: float) -> RidgeSolution:
        root = self._compute_inverse_cholesky(penalty)
        right_side = np.column_stack([self.targets, np.ones(len(root))]).astype(np.float32)
        solved = (root.T @ (root @ right_side)).astype(np.float64)
        # The intercept subtracts the rank-one term outer(ones, ones) / total from the inverse.
        ones, total = solved[:, -1], solved[:, -1].sum()
        intercept = solved[:, :-1].sum(axis=0) / total
        dual = solved[:, :-1] - np.outer(ones, intercept)

        scores = [self.targets[:0]]
        for excluded, is_validation in self._stacks:
            columns = root.T[excluded, excluded.min() :].astype(np.float64)
            blocks = columns @ columns.mT - ones[excluded, None] * (ones[excluded] / total)[:, None]
            refitted = self.targets[excluded] - np.linalg.solve(blocks, dual[excluded])
            scores.append(refitted[is_validation])
        held_out = np.concatenate(scores).astype(np.float32)
        _, loss = fit_logit_scale(held_out, self.held_out_labels)
        return RidgeSolution(
            penalty, dual.astype(np.float32), intercept.astype(np.float32), held_out, loss
        )

    def _compute_inverse_cholesky(self, penalty: float) -> Float32Array:
        """Return the lower triangular R such that R.T @ R inverts the penalized Gram matrix."""
        # The matrix is symmetric; its transpose is in Fortran order, which LAPACK can overwrite.
        matrix = self.gram.copy().T
        matrix[np.diag_indices_from(matrix)] += penalty
        factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        return lapack.strtri(factor, lower=True, overwrite_c=True)[0]
