"""Fitting of the drift reference, a Gaussian mixture over block features. No labels are needed."""

import warnings
from collections.abc import Sequence

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.models.drift_reference import (
    FEATURES_PER_CHANNEL,
    MEAN,
    MIN_BLOCK_LENGTH,
    MIXTURE_COMPONENT_COUNT,
    STANDARD_DEVIATION,
    DriftReference,
)
from stream_tsc.models.fault_catalog import Fault, group_channels_by_sensor, list_faults
from stream_tsc.models.spec import ModelSpec
from stream_tsc.monitoring.device.block_features import compute_block_features, summarize_blocks
from stream_tsc.monitoring.device.likelihood import UNTESTED_RATIO, compute_fault_statistics
from stream_tsc.recordings.recording import Recording
from stream_tsc.streaming.windower import extract_windows
from stream_tsc.training.cross_validation import make_block_folds
from stream_tsc.training.drift.fault_simulation import ChannelNormalization, FaultSimulator
from stream_tsc.training.drift.thresholds import calibrate_allowances
from stream_tsc.training.kinds import ProgressCallback
from stream_tsc.training.windowing import DEFAULT_WINDOW_SECONDS, MIN_RATE_BASED_WINDOW

STAGE = "Learning the drift reference"
MIN_BLOCK_COUNT = 24
DATA_REQUIREMENT = (
    f"{MIN_BLOCK_COUNT} windows of recordings in time order, of {MIN_BLOCK_LENGTH} samples or more"
)
# The mixture is fitted to a subsample of about MAX_FIT_VALUES / channels blocks.
MAX_FIT_VALUES, MIN_FIT_BLOCKS = 40_000, 500
MAX_RELATIVE_MAGNITUDE_IQR = 0.2  # interquartile range / median of a constant magnitude
MIN_VARIANCE = 0.001  # relative to the feature's variance over all components
MIN_DEVIATION, MAGNITUDE_DEVIATION = 0.02, 0.25
# Weight, in blocks, of the median variance in each component's variance. Without this prior, a
# component with one block would have zero variance.
PRIOR_BLOCKS = 1.0


def fit_drift_reference(
    recording: Recording, spec: ModelSpec, seed: int = 0, progress: ProgressCallback | None = None
) -> DriftReference | None:
    """Fit the reference to `recording`, and calibrate its allowances by cross-validation.

    Returns None if `recording` does not meet `DATA_REQUIREMENT`.
    """
    default_length = round(DEFAULT_WINDOW_SECONDS * spec.rate) if spec.rate else spec.window
    block_length = min(spec.window, max(default_length, MIN_RATE_BASED_WINDOW))
    if recording.has_cases or block_length < MIN_BLOCK_LENGTH:
        return None
    blocks = extract_windows(
        recording.samples, spec.channels, block_length, block_length, spec.rate, recording.timing
    )
    if len(blocks.windows) < MIN_BLOCK_COUNT:
        return None
    summaries = summarize_blocks(blocks.windows)
    normalization = _compute_channel_normalization(summaries, spec.channels)
    features, faults = compute_block_features(summaries, *normalization), list_faults(spec.channels)

    def fit_blocks(candidates: Int64Array) -> DriftReference:
        limit = max(MAX_FIT_VALUES // len(spec.channels), MIN_FIT_BLOCKS)
        rows = np.sort(np.random.default_rng(seed).permutation(candidates)[:limit])
        return _fit_mixture_reference(
            summaries[rows], features[rows], block_length, normalization, faults, seed
        )

    folds, indices = make_block_folds(blocks.device), np.arange(len(summaries))
    ratios = np.empty((len(indices), len(faults)), np.float32)
    for done, fold in enumerate(folds):
        if progress:
            progress(STAGE, done, len(folds))
        reference = fit_blocks(np.delete(indices, fold.excluded_indices))
        rows = fold.validation_indices
        ratios[rows] = compute_fault_statistics(reference, summaries[rows], features[rows])
    allowance = calibrate_allowances(ratios, summaries, blocks.device, spec.channels)
    reference = fit_blocks(indices)._replace(allowance=allowance)
    if progress:
        progress(STAGE, len(folds), len(folds))
    return reference


def _compute_channel_normalization(
    summaries: Float32Array, channels: Sequence[str]
) -> ChannelNormalization:
    values = summaries[:, :, :FEATURES_PER_CHANNEL].astype(np.float64)
    # Outliers must not dominate a channel's scale. A channel that is constant apart from rare
    # events is not clipped.
    low, high = np.quantile(values, [0.005, 0.995], axis=0, method="nearest")
    values = np.where((low < high).any(axis=1, keepdims=True), values.clip(low, high), values)
    means = values[:, :, MEAN]
    mean = means.mean(axis=0)
    deviation = np.sqrt(
        means.var(axis=0) + np.square(values[:, :, STANDARD_DEVIATION]).mean(axis=0)
    )
    deviation = np.where(deviation > 1e-30, deviation, np.maximum(np.abs(mean), 1))
    constant_axes = []
    for axes in group_channels_by_sensor(channels).values():
        low, median, high = np.quantile(np.linalg.norm(means[:, axes], axis=1), [0.25, 0.5, 0.75])
        if len(axes) == 3 and high - low < MAX_RELATIVE_MAGNITUDE_IQR * median:
            constant_axes.append(axes)
    axes_by_sensor = np.array(constant_axes, np.int64).reshape(-1, 3)
    return ChannelNormalization(
        mean.astype(np.float32), deviation.astype(np.float32), axes_by_sensor
    )


def _fit_mixture_reference(
    summaries: Float32Array,
    features: Float32Array,
    block_length: int,
    normalization: ChannelNormalization,
    faults: list[Fault],
    seed: int,
) -> DriftReference:
    """Fit a Gaussian mixture to `features`, then re-estimate its components under each fault."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    scale = np.maximum(features.std(axis=0, dtype=np.float64), MIN_DEVIATION)
    scale[FEATURES_PER_CHANNEL * len(normalization.mean) :] = MAGNITUDE_DEVIATION
    component_count = min(round(len(features) ** 0.5), MIXTURE_COMPONENT_COUNT)
    mixture = GaussianMixture(
        component_count,
        covariance_type="diag",
        reg_covar=MIN_VARIANCE,
        max_iter=15,
        random_state=seed % 2**32,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        posterior = mixture.fit(features / scale).predict_proba(features / scale) + 1e-12
    sizes = posterior.sum(axis=0)

    row_feature, values, variants = [np.arange(len(scale))], [features], [0]
    simulator = FaultSimulator(summaries, block_length, normalization, seed)
    for fault in faults:
        for variant_features, variant_values in simulator.generate_variants(fault):
            row_feature.append(variant_features)
            values.append(variant_values)
        variants.append(len(values) - 1)
    feature_indices, columns = np.concatenate(row_feature), np.hstack(values, dtype=np.float64).T
    center = columns @ posterior / sizes
    variance = np.maximum(np.square(columns) @ posterior / sizes - center**2, 0)
    median = np.quantile(variance, 0.5, axis=1, weights=sizes, method="inverted_cdf")[:, None]
    variance = (sizes * variance + PRIOR_BLOCKS * median) / (sizes + PRIOR_BLOCKS)
    inverse_std = (variance + MIN_VARIANCE * scale[feature_indices, None] ** 2) ** -0.5

    rows = np.zeros((len(feature_indices), 3, MIXTURE_COMPONENT_COUNT), np.float32)
    log_weights = np.full(MIXTURE_COMPONENT_COUNT, UNTESTED_RATIO)
    rows[:, :, :component_count] = np.stack([center, inverse_std, np.log(inverse_std)], axis=1)
    log_weights[:component_count] = np.log(sizes / len(features))
    return DriftReference(
        np.array([block_length]),
        *normalization,
        magnitude=np.median(features[:, FEATURES_PER_CHANNEL * len(normalization.mean) :], axis=0),
        log_weights=log_weights,
        rows=rows,
        row_feature=feature_indices,
        variant_rows=np.cumsum([len(indices) for indices in row_feature]),
        fault_variants=np.array(variants),
        allowance=np.zeros(len(faults), np.float32),
        rotation_sensors=_find_rotation_ambiguous_faults(
            faults, summaries, normalization.constant_magnitude_axes
        ),
    )


def _find_rotation_ambiguous_faults(
    faults: list[Fault], summaries: Float32Array, all_axes: Int64Array
) -> Int64Array:
    """Return, per fault, the constant-magnitude sensor whose rotation resembles it, or -1.

    That applies to offsets, and to flips and swaps that do not involve the dominant axis, which is
    typically the one aligned with gravity.
    """
    sensors = {axis: sensor for sensor, axes in enumerate(all_axes.tolist()) for axis in axes}
    dominant = {axes[np.abs(summaries[:, axes, MEAN]).mean(axis=0).argmax()] for axes in all_axes}
    return np.array(
        [
            sensors.get(channels[0], -1)
            if kind == "offset"
            or (kind in ("flipped", "swapped") and dominant.isdisjoint(channels))
            else -1
            for kind, channels in faults
        ]
    )
