"""Trainers for the ROCKET family: each samples random kernels, then fits a linear head."""

from functools import partial
from typing import Any

import numpy as np

from stream_tsc.models.rocket.hydra import Hydra, HydraKernels
from stream_tsc.models.rocket.linear_scorer import Transform
from stream_tsc.models.rocket.minirocket import MiniRocket
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.models.rocket.multirocket import MultiRocket, MultiRocketKernels
from stream_tsc.models.rocket.multirocket_jit import POOLING_OPERATOR_COUNT
from stream_tsc.models.rocket.rocket import Rocket, RocketKernels
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.kinds import FitResult, ProgressCallback, TrainingOptions
from stream_tsc.training.rocket import ridge
from stream_tsc.training.rocket.linear_head import (
    FeatureScaler,
    ScalerFactory,
)
from stream_tsc.training.rocket.logistic import SCALER_WINDOWS, fit_logistic
from stream_tsc.training.rocket.pruning import prune_kernels
from stream_tsc.training.standardization import compute_channel_scaling, sample_winsorized_windows

KERNEL_STAGE = "Drawing kernels"


def fit_minirocket(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit MiniRocket (Dempster, Schmidt and Webb, 2021), pruned if `options.prune` is set."""
    progress(KERNEL_STAGE, 0, 1)
    feature_count = 10_000 if options.features is None else options.features
    kernels = MiniRocketKernels.fit(data.windows, feature_count, seed=options.seed)
    progress(KERNEL_STAGE, 1, 1)
    if options.prune and (pruned := prune_kernels(kernels, data, spec.hop, progress)):
        return pruned
    return _fit_head(MiniRocket, kernels, data, options.seed, progress)


def fit_rocket(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit ROCKET (Dempster, Petitjean and Webb, 2020)."""
    progress(KERNEL_STAGE, 0, 1)
    feature_count = 20_000 if options.features is None else options.features
    center, gain = compute_channel_scaling(sample_winsorized_windows(data))
    kernels = RocketKernels.create_random(spec.window, center, gain, feature_count, options.seed)
    progress(KERNEL_STAGE, 1, 1)
    return _fit_head(Rocket, kernels, data, options.seed, progress)


def fit_multirocket(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit MultiRocket (Tan, Dempster, Bergmeir and Webb, 2022)."""
    progress(KERNEL_STAGE, 0, 1)
    kernels = MultiRocketKernels.fit(data.windows, options.features, options.seed)
    progress(KERNEL_STAGE, 1, 1)
    fit_scaler = partial(FeatureScaler.fit_in_place, group_count=POOLING_OPERATOR_COUNT)
    return _fit_head(MultiRocket, kernels, data, options.seed, progress, fit_scaler)


def fit_hydra(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit Hydra (Dempster, Schmidt and Webb, 2023)."""
    progress(KERNEL_STAGE, 0, 1)
    kernels = HydraKernels.create_random(
        data.windows.channels, data.windows.length, options.features, options.seed
    ).fit_scaling(data.subsample_stratified(SCALER_WINDOWS).windows)
    progress(KERNEL_STAGE, 1, 1)
    return _fit_head(Hydra, kernels, data, options.seed, progress, FeatureScaler.center_in_place)


def _fit_head(
    scorer_type: Any,
    kernels: MiniRocketKernels | Transform,
    data: LabeledWindows,
    seed: int,
    progress: ProgressCallback,
    fit_scaler: ScalerFactory = FeatureScaler.fit_in_place,
) -> FitResult:
    """Fit ridge if subsampling to its window limit drops only overlap, else logistic regression."""
    length = data.windows.length
    covered_rows = length + np.minimum(np.diff(data.windows.start), length).sum()
    max_windows = min(ridge.MAX_WINDOWS, ridge.MAX_FEATURE_VALUES // kernels.feature_count)
    create_scorer = partial(scorer_type.from_head, kernels)
    if covered_rows > max_windows * length:
        return fit_logistic(kernels.transform, create_scorer, data, seed, progress, fit_scaler)
    sample = data.subsample_stratified(max_windows)
    return ridge.fit_ridge(kernels.transform, create_scorer, sample, progress, fit_scaler)
