"""Trainer for Extra-Trees (Geurts, Ernst and Wehenkel, 2006) on window statistics."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.models.extra_trees import ExtraTrees
from stream_tsc.models.spec import ModelSpec
from stream_tsc.models.window_statistics import STATISTICS_PER_CHANNEL, compute_window_statistics
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.calibration import fit_logit_scale
from stream_tsc.training.cross_validation import get_validation_labels, make_folds
from stream_tsc.training.kinds import FitResult, ProgressCallback, TrainingOptions

# These limits bound the model file size and memory use for any dataset.
MAX_WINDOWS, MAX_FEATURE_VALUES = 20_000, 1 << 25
MIN_TREES, MAX_TREES = 8, 128
MAX_LEAVES = 2_048  # per tree
MAX_LEAF_VALUES = 1 << 23  # trees times leaves times classes

# Candidate offsets added to the votes before the logarithm. With a large offset, the logits are
# approximately linear in the votes.
VOTE_OFFSETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
DEFAULT_VOTE_OFFSET = 0.01
STAGE = "Growing trees"


def fit_stats(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit one forest per fold for validation and calibration, then one on all of `data`."""
    feature_count = len(spec.channels) * STATISTICS_PER_CHANNEL
    data = data.subsample_stratified(min(MAX_WINDOWS, MAX_FEATURE_VALUES // feature_count))
    folds = make_folds(data) if options.validate else []
    progress(STAGE, 0, len(folds) + 1)
    features, class_count = compute_window_statistics(data.windows), len(data.classes)

    votes = [np.empty((0, class_count), np.float32)]
    for done, fold in enumerate(folds, 1):
        training = np.delete(np.arange(len(data)), fold.excluded_indices)
        forest = fit_forest(
            features[training], data.label[training], class_count, options.seed, MAX_TREES
        )
        votes.append(forest.predict_class_fractions(features[fold.validation_indices]))
        progress(STAGE, done, len(folds) + 1)
    labels, held_out = get_validation_labels(data.label, folds), np.concatenate(votes)

    offset = DEFAULT_VOTE_OFFSET
    if folds:
        offset = min(
            VOTE_OFFSETS, key=lambda offset: fit_logit_scale(np.log(held_out + offset), labels)[1]
        )
    scale, _ = fit_logit_scale(scores := np.log(held_out + offset), labels)
    forest = fit_forest(features, data.label, class_count, options.seed, MAX_TREES)
    progress(STAGE, len(folds) + 1, len(folds) + 1)
    scorer = replace(forest, calibration=np.array([scale, offset], np.float32))
    return FitResult(scorer, labels, (scale * scores).astype(np.float32), {"windows": len(data)})


def fit_forest(
    features: Float32Array, labels: Int64Array, class_count: int, seed: int, max_trees: int
) -> ExtraTrees:
    """Fit an uncalibrated forest of at most `max_trees` trees."""
    max_leaves = max(2, min(MAX_LEAVES, len(labels)))
    tree_count = min(max(MAX_LEAF_VALUES // (max_leaves * class_count), MIN_TREES), max_trees)
    # scikit-learn treats a feature with a range below 1e-7 as constant, so rescale each feature.
    # Use each feature's median binary exponent, ignoring zeros.
    exponents = np.ma.masked_where(features == 0, np.frexp(features)[1])
    exponent = np.ma.filled(np.ma.median(exponents, axis=0), 0).astype(np.int32)
    with np.errstate(over="ignore"):
        scaled = np.ldexp(features, -exponent).clip(-1e20, 1e20)
    rng = np.random.RandomState(np.random.MT19937(seed))
    ensemble = ExtraTreesClassifier(tree_count, max_leaf_nodes=max_leaves, random_state=rng)
    return flatten_ensemble(ensemble.fit(scaled, labels), exponent, class_count)


def flatten_ensemble(
    ensemble: ExtraTreesClassifier, exponent: np.ndarray, class_count: int
) -> ExtraTrees:
    """Convert `ensemble`, which was fitted to features divided by 2**exponent, to flat arrays."""
    roots, splits, thresholds = [], [], []
    # Most leaves are pure. They share the first rows, which therefore stay in the CPU cache.
    leaf_values, split_count, leaf_count = [np.eye(class_count, dtype=np.float32)], 0, class_count
    for tree in (estimator.tree_ for estimator in ensemble.estimators_):
        is_split, value = tree.children_left >= 0, tree.value[:, 0]
        is_impure = ~is_split & (value.max(axis=1) < 1)
        link = ~ensemble.classes_[value.argmax(axis=1)]
        link[is_split] = split_count + np.arange(is_split.sum())
        link[is_impure] = ~(leaf_count + np.arange(is_impure.sum()))
        split_count, leaf_count = split_count + is_split.sum(), leaf_count + is_impure.sum()

        roots.append(link[0])
        feature, left, right = (
            array[is_split] for array in (tree.feature, tree.children_left, tree.children_right)
        )
        splits.append(np.column_stack([feature, link[left], link[right]]))
        thresholds.append(np.ldexp(tree.threshold[is_split], exponent[feature]))
        leaf_values.append(np.zeros((is_impure.sum(), class_count), np.float32))
        leaf_values[-1][:, ensemble.classes_] = value[is_impure]

    # Round thresholds down, so that every float32 input takes the same branch as before.
    exact = np.concatenate(thresholds)
    rounded = exact.astype(np.float32)
    return ExtraTrees(
        np.array(roots, np.int32),
        np.concatenate(splits).astype(np.int32),
        np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        np.concatenate(leaf_values),
        np.array([1, DEFAULT_VOTE_OFFSET], np.float32),
    )
