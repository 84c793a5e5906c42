"""Trainer for TWIESN (Tanisaro and Heidemann, 2016), a time-warping invariant echo state network.

A grid search over reservoirs fits a ridge readout to each. Least squares needs only the states'
Gram matrix, which is accumulated per fold, so one pass through a reservoir yields the readout of
every fold and the final readout.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from stream_tsc.core.batches import Float32Array, Float64Array, Int64Array
from stream_tsc.models.base import split_windows
from stream_tsc.models.echo_state import EchoStateNetwork, Reservoir
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows, group_indices
from stream_tsc.training.calibration import fit_logit_scale
from stream_tsc.training.cross_validation import get_validation_labels, make_folds
from stream_tsc.training.kinds import FitResult, ProgressCallback, TrainingOptions
from stream_tsc.training.standardization import compute_channel_scaling, sample_winsorized_windows


class ReservoirConfig(NamedTuple):
    size: int
    density: float
    input_divisor: float
    penalty: float


RESERVOIR_CONFIGS = (
    ReservoirConfig(250, 0.5, 1, 0),
    ReservoirConfig(250, 0.5, 2, 0.05),
    ReservoirConfig(500, 0.1, 2, 0.05),
    ReservoirConfig(800, 0.1, 2, 0.05),
)
SMALL_RESERVOIR_CONFIGS = tuple(config._replace(size=100) for config in RESERVOIR_CONFIGS[:3])
SPECTRAL_RADII = (0.55, 0.9, 2.0, 5.0)

LARGE_DATASET_WINDOWS = 1_000  # above this, SMALL_RESERVOIR_CONFIGS are used
# The cost of a pass is the number of time steps times the squared state size.
MAX_SEARCH_COST, SMALL_SEARCH_COST, MAX_FINAL_COST = 2e10, 3e9, 3e10
MIN_WINDOWS_PER_CLASS = 10  # overrides the cost limits
MIN_PENALTY = 1e-10  # per time step; a smaller penalty would fit float32 rounding error
MAX_TRACE_VALUES = 1 << 21
SEARCH_STAGE, FIT_STAGE = "Trying reservoirs", "Fitting the readout"


class ReadoutFit(NamedTuple):
    network: EchoStateNetwork
    held_out_labels: Int64Array
    held_out_logits: Float32Array
    loss: float
    metadata: dict[str, float]


def fit_twiesn(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Fit the reservoir and readout with the lowest cross-validated loss on `data`."""
    steps, channels = len(data) * spec.window, len(spec.channels)
    configs = [
        config
        for config in RESERVOIR_CONFIGS
        if steps * (channels + config.size) ** 2 <= MAX_SEARCH_COST
    ]
    search_data = final_data = data
    if len(data) > LARGE_DATASET_WINDOWS or not configs:
        configs = list(SMALL_RESERVOIR_CONFIGS)
        window_cost = spec.window * (channels + configs[0].size) ** 2
        search_data, final_data = (
            data.subsample_stratified(
                max(int(limit / window_cost), MIN_WINDOWS_PER_CLASS * len(data.classes))
            )
            for limit in (SMALL_SEARCH_COST, MAX_FINAL_COST)
        )

    def search_reservoirs() -> Iterator[ReadoutFit]:
        count = len(configs) * len(SPECTRAL_RADII)
        progress(SEARCH_STAGE, 0, count)
        rng = np.random.default_rng(options.seed)
        center, gain = compute_channel_scaling(sample_winsorized_windows(data))
        for config_index, config in enumerate(configs):
            size = config.size
            inputs = rng.uniform(-0.5, 0.5, (channels, size)) / config.input_divisor
            mask = rng.random((size, size)) < config.density
            recurrent = rng.uniform(-0.5, 0.5, (size, size)) * mask
            recurrent /= np.abs(np.linalg.eigvals(recurrent)).max()
            for done, radius in enumerate(SPECTRAL_RADII, config_index * len(SPECTRAL_RADII) + 1):
                weights = np.vstack([inputs, radius * recurrent]).astype(np.float32)
                metadata = {**config._asdict(), "spectral_radius": radius}
                yield fit_readout(
                    Reservoir(center, gain, weights), config.penalty, search_data, metadata
                )
                progress(SEARCH_STAGE, done, count)

    best = min(search_reservoirs(), key=lambda fit: fit.loss)
    if len(final_data) > len(search_data):
        progress(FIT_STAGE, 0, 1)
        reservoir, penalty = best.network.reservoir, best.metadata["penalty"]
        best = fit_readout(reservoir, penalty, final_data, best.metadata)
        progress(FIT_STAGE, 1, 1)
    metadata = best.metadata | {"windows": len(final_data)}
    return FitResult(best.network, best.held_out_labels, best.held_out_logits, metadata)


def fit_readout(
    reservoir: Reservoir, penalty: float, data: LabeledWindows, metadata: dict[str, float]
) -> ReadoutFit:
    """Fit, cross-validate and calibrate a ridge readout of `reservoir` with L2 `penalty`."""
    folds = make_folds(data)
    excluded = np.zeros(len(data), np.int64)  # a bit mask of the folds that exclude the window
    for index, fold in enumerate(folds):
        excluded[fold.excluded_indices] |= 1 << index

    means = np.empty((len(data), reservoir.state_size))
    # One Gram matrix per fold, then one for all windows.
    gram = np.zeros((len(folds) + 1, reservoir.state_size, reservoir.state_size))
    for members in group_indices(excluded):
        means[members], group_gram = _accumulate_state_statistics(reservoir, data[members])
        for index in range(len(gram)):
            if not excluded[members[0]] >> index & 1:
                gram[index] += group_gram

    def solve_readout(index: int) -> tuple[Float64Array, Float64Array]:
        included = excluded >> index & 1 == 0
        return _solve_ridge_readout(gram[index], means[included], data[included], penalty)

    labels, outputs = get_validation_labels(data.label, folds), [np.empty((0, len(data.classes)))]
    for index, fold in enumerate(folds):
        weights, intercept = solve_readout(index)
        outputs.append(means[fold.validation_indices] @ weights + intercept)
    held_out = np.concatenate(outputs).astype(np.float32)
    scale, loss = fit_logit_scale(held_out, labels)
    weights, intercept = solve_readout(len(folds))
    network = EchoStateNetwork(reservoir, scale * weights, scale * intercept)
    return ReadoutFit(network, labels, scale * held_out, loss, metadata)


def _accumulate_state_statistics(
    reservoir: Reservoir, data: LabeledWindows
) -> tuple[Float64Array, Float64Array]:
    """Return each window's mean state, and the Gram matrix of the states at all time steps."""
    length, state_size = data.windows.length, reservoir.state_size
    means, gram = [], np.zeros((state_size, state_size))
    for windows in split_windows(data.windows, max(1, MAX_TRACE_VALUES // (length * state_size))):
        trace = np.empty((len(windows), length, state_size), np.float32)
        means.append(reservoir.compute_mean_states(windows, trace))
        states = trace.reshape(-1, state_size).astype(np.float64)
        gram += states.T @ states
    return np.concatenate(means), gram


def _solve_ridge_readout(
    gram: Float64Array, means: Float64Array, data: LabeledWindows, penalty: float
) -> tuple[Float64Array, Float64Array]:
    """Regress the one-hot label on the state at each time step, with an unpenalized intercept."""
    length = data.windows.length
    steps, center = len(data) * length, means.mean(axis=0)
    covariance = gram - steps * np.outer(center, center)
    covariance[np.diag_indices_from(covariance)] += max(penalty, MIN_PENALTY * steps)
    # The label is constant within a window, so the right-hand side needs only the mean states.
    cross_product = np.zeros((len(data.classes), len(center)))
    np.add.at(cross_product, data.label, length * (means - center))
    weights = cho_solve(cho_factor(covariance), cross_product.T)
    return weights, data.count_by_class() / len(data) - center @ weights
