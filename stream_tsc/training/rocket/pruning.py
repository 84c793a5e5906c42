"""MiniRocket pruning: keeps the lowest-cost feature subset that preserves held-out accuracy.

Selecting features on the validation windows would bias the accuracy upward, so each fold ranks the
features without its own windows. The folds determine only the cost fraction to keep.
"""

from functools import partial

import numpy as np
from msgspec import to_builtins

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.models.metadata import PruningSummary
from stream_tsc.models.rocket.feature_cost import FeatureCostModel
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.cross_validation import Fold, make_folds
from stream_tsc.training.kinds import FitResult, ProgressCallback
from stream_tsc.training.parallel import transform_in_parallel
from stream_tsc.training.rocket import ridge
from stream_tsc.training.rocket.exact_logistic import fit_exact_logistic
from stream_tsc.training.rocket.forward_selection import ForwardSelector
from stream_tsc.training.rocket.linear_head import FeatureScaler, build_calibrated_result

# Candidate fractions of the compute cost. Below the first, the fixed cost of a push dominates.
COST_FRACTIONS = (0.07, 0.1, 0.2)
ACCURACY_TOLERANCE = 0.0025  # allowed decrease in held-out accuracy
MAX_HEAD_WINDOWS = 50_000


def prune_kernels(
    kernels: MiniRocketKernels, data: LabeledWindows, hop: int, progress: ProgressCallback
) -> FitResult | None:
    """Return the fit of the pruned kernels, or None if no cost fraction is accurate enough."""
    data = data.subsample_stratified(MAX_HEAD_WINDOWS)
    sample = data.subsample_stratified(ridge.MAX_WINDOWS)  # so that all features fit in memory
    folds, training_sets = _make_sample_folds(data, sample)
    if not folds:
        raise InputError(f"cannot validate pruning: {len(data)} windows are too few to hold out")
    unpruned = ridge.fit_ridge(
        kernels.transform, partial(MiniRocket.from_head, kernels), sample, progress, folds=folds
    )
    labels = unpruned.held_out_labels
    before = _compute_accuracy(unpruned.held_out_logits, labels)

    cost_model = FeatureCostModel.from_kernels(kernels, hop, len(data.classes))
    *fold_rankings, ranking = _rank_features_per_fold(kernels, sample, folds, cost_model, progress)
    for fraction in COST_FRACTIONS:
        stage, parts = f"Trying {fraction:.0%} of the work", []
        for fold, training, fold_ranking in zip(folds, training_sets, fold_rankings, strict=True):
            pruned = kernels.select_features(_truncate_ranking(fraction, fold_ranking, cost_model))
            scaler, weights, intercept = _fit_scaled_head(pruned, training)
            features = scaler.apply_in_place(
                pruned.transform(sample.windows[fold.validation_indices])
            )
            parts.append(features @ weights + intercept)
            progress(stage, len(parts), len(folds))
        scores = np.concatenate(parts)
        if (after := _compute_accuracy(scores, labels)) >= before - ACCURACY_TOLERANCE:
            break
    else:
        return None

    progress("Fitting the pruned head", 0, 1)
    selected = _truncate_ranking(fraction, ranking, cost_model)
    pruned = kernels.select_features(selected)
    summary = PruningSummary(
        feature_count_before=kernels.feature_count,
        feature_count=pruned.feature_count,
        kernel_count_before=len(kernels.dilation),
        kernel_count=len(pruned.dilation),
        padded_kernel_count=int(pruned.padded.sum()),
        cost_fraction=round(float(cost_model.compute_cumulative_fractions(selected)[-1]), 4),
        held_out_accuracy_before=round(before, 4),
        held_out_accuracy=round(after, 4),
    )
    metadata = {
        "head": "logistic regression",
        "windows": len(data),
        "pruning": to_builtins(summary),
    }
    result = build_calibrated_result(
        partial(MiniRocket.from_head, pruned),
        *_fit_scaled_head(pruned, data),
        labels,
        scores,
        metadata,
    )
    progress("Fitting the pruned head", 1, 1)
    return result


def _make_sample_folds(
    data: LabeledWindows, sample: LabeledWindows
) -> tuple[list[Fold], list[LabeledWindows]]:
    """Return the folds of `data` as indices into `sample`, and each fold's full training set."""
    sample_indices = np.searchsorted(data.windows.start, sample.windows.start)
    folds, training_sets = [], []
    for fold in make_folds(data):
        excluded, validation = (
            np.isin(sample_indices, part)
            for part in (fold.excluded_indices, fold.validation_indices)
        )
        if validation.any() and not excluded.all():
            folds.append(Fold(np.flatnonzero(excluded), np.flatnonzero(validation)))
            training_sets.append(data.drop_windows(fold.excluded_indices))
    return folds, training_sets


def _rank_features_per_fold(
    kernels: MiniRocketKernels,
    data: LabeledWindows,
    folds: list[Fold],
    cost_model: FeatureCostModel,
    progress: ProgressCallback,
) -> list[Int64Array]:
    """Return one feature ranking per fold, followed by one from all windows."""
    stage, rankings = "Ranking features", []
    progress(stage, 0, len(folds) + 1)
    features = transform_in_parallel(kernels.transform, data.windows)
    FeatureScaler.fit_in_place(features)
    selector = ForwardSelector(
        features, np.eye(len(data.classes), dtype=np.float32)[data.label], cost_model
    )
    for excluded in [*(fold.excluded_indices for fold in folds), np.empty(0, np.int64)]:
        rankings.append(selector.rank_features(excluded, COST_FRACTIONS[-1]))
        progress(stage, len(rankings), len(folds) + 1)
    return rankings


def _truncate_ranking(
    fraction: float, ranking: Int64Array, cost_model: FeatureCostModel
) -> Int64Array:
    count = np.count_nonzero(cost_model.compute_cumulative_fractions(ranking) <= fraction)
    return ranking[: max(1, count)]


def _fit_scaled_head(
    kernels: MiniRocketKernels, data: LabeledWindows
) -> tuple[FeatureScaler, Float32Array, Float32Array]:
    features = transform_in_parallel(kernels.transform, data.windows)
    scaler = FeatureScaler.fit_in_place(features)
    return scaler, *fit_exact_logistic(features, data.label, len(data.classes))


def _compute_accuracy(scores: Float32Array, labels: Int64Array) -> float:
    return float((scores.argmax(axis=1) == labels).mean())
