"""One-sided CUSUM tests for each device and fault, updated once per block.

See E. S. Page, "Continuous Inspection Schemes", Biometrika 41 (1954). Increments are clipped to
MAX_INCREMENT, so a transient such as an impact raises no alarm. While a fault is open, its test
accumulates the evidence that the fault has ended.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.models.drift_reference import (
    FEATURES_PER_CHANNEL,
    MIXTURE_COMPONENT_COUNT,
    STANDARD_DEVIATION,
    DriftReference,
)
from stream_tsc.monitoring.device.block_features import SATURATION
from stream_tsc.monitoring.device.likelihood import (
    IGNORED,
    NO_OWNER,
    UNTESTED_RATIO,
    compute_log_likelihood_ratios,
)

MAX_INCREMENT, CUSUM_THRESHOLD = 8.0, 18.0
# Above this breakpoint an increment has a lower slope, so only extreme blocks reach MAX_INCREMENT.
SOFT_LIMIT, SOFT_LIMIT_SLOPE = 4.5, 0.3
# A fault can be temporarily unobservable, like the flip of a horizontal axis, so it clears slowly.
DRIFT_CLEAR_BIAS, MAX_CLIPPING_CLEAR_INCREMENT = 0.25, 0.75
# An orientation absent from training resembles a fault, but is usually brief. While a sensor's
# magnitude is within tolerance, increments are scaled down for faults that a rotation could mimic.
MAGNITUDE_TOLERANCE, ROTATION_WEIGHT = 0.1, 0.2
MAX_REGRET, REGRET_DECAY = 30.0, 0.6
STUCK_DISABLED_ALLOWANCE = 1e9
MIN_FLAT_BLOCKS = 3

# `regret` is a decaying sum of the best fault's log-likelihood ratio minus this fault's.
CUSUM_DTYPE = np.dtype([("sum", "f4"), ("regret", "f4"), ("is_open", "i4")])

# (block, fault, whether the fault is now open, most likely mixture component)
type Transitions = list[tuple[int, int, bool, int]]


@inlined
def compute_cusum_increment(excess: float) -> float:
    """Compress and clip `excess`, a test statistic minus its allowance."""
    compressed = SOFT_LIMIT + SOFT_LIMIT_SLOPE * (excess - SOFT_LIMIT)
    return max(min(excess, compressed, MAX_INCREMENT), -MAX_INCREMENT)


@compiled
def update_cusum(
    reference: DriftReference,
    affected: Int64Array,
    is_held: BoolArray,
    devices: Int64Array,
    summaries: Float32Array,
    features: Float32Array,
    table: NDArray[Any],
    scores: Float32Array,
) -> Transitions:
    """Update the tests in `table` with each block, and return the faults that opened or closed.

    `affected` has each fault's channels, padded by repetition. Channels with `is_held` are not
    tested. `scores` must be zero on entry, and gets each block's drift score by channel.
    """
    transitions = [(0, 0, False, 0) for _ in range(0)]
    width, allowance = summaries.shape[1], reference.allowance
    ratios, owners = np.empty(len(allowance), np.float32), np.empty(features.shape[1], np.int64)
    log_densities = np.empty((features.shape[1] + 1, MIXTURE_COMPONENT_COUNT), np.float32)
    for block, device in enumerate(devices):
        tests, score = table[device], scores[block]
        owners[:] = NO_OWNER
        for fault in range(2 * width, len(allowance)):
            if tests[fault].is_open:
                for channel in affected[fault]:
                    _set_channel_owner(owners, channel, fault)
        for channel in range(width):
            if is_held[channel] or _update_health_tests(
                summaries, block, channel, allowance, tests, transitions
            ):
                _set_channel_owner(owners, channel, IGNORED)
        _set_magnitude_owners(owners, reference.constant_magnitude_axes)
        compute_log_likelihood_ratios(reference, features[block], owners, log_densities, ratios)

        best, is_triggered = _update_drift_tests(
            reference, features, block, ratios, tests, transitions
        )
        if is_triggered:
            selected = _select_fault(ratios, tests, width, best)
            component = _find_best_component(affected[selected], owners, log_densities)
            transitions.append((block, selected, _toggle_fault(tests[selected]), component))
        for fault in range(len(allowance)):
            if tests[fault].is_open or fault == best:
                fraction = min((ratios[fault] - allowance[fault]) / MAX_INCREMENT, 1)
                for channel in affected[fault]:
                    score[channel] = max(score[channel], 1 if tests[fault].is_open else fraction)
    return transitions


@inlined
def _update_drift_tests(
    reference: DriftReference,
    features: Float32Array,
    block: int,
    ratios: Float32Array,
    tests: NDArray[Any],
    transitions: Transitions,
) -> tuple[int, bool]:
    """Return the closed fault with the highest ratio, and whether any reached CUSUM_THRESHOLD."""
    width, allowance, magnitude = len(reference.mean), reference.allowance, reference.magnitude
    best, highest, is_triggered = -1, UNTESTED_RATIO / 2, False
    for fault in range(2 * width, len(allowance)):
        if not tests[fault].is_open and ratios[fault] > highest:
            best, highest = fault, ratios[fault]
    for fault in range(2 * width, len(allowance)):
        test = tests[fault]
        if ratios[fault] < UNTESTED_RATIO / 2:
            test.sum = 0
        elif test.is_open:
            if _add_increment(test, compute_cusum_increment(DRIFT_CLEAR_BIAS - ratios[fault])):
                transitions.append((block, fault, _toggle_fault(test), 0))
        else:
            increment = compute_cusum_increment(ratios[fault] - allowance[fault])
            sensor = reference.rotation_sensors[fault]
            if increment > 0 and sensor >= 0:
                error = features[block, FEATURES_PER_CHANNEL * width + sensor] - magnitude[sensor]
                increment *= ROTATION_WEIGHT if abs(error) < MAGNITUDE_TOLERANCE else 1
            is_triggered |= _add_increment(test, increment)
            test.regret = REGRET_DECAY * test.regret + min(highest - ratios[fault], MAX_REGRET)
    return best, is_triggered


@inlined
def _select_fault(ratios: Float32Array, tests: NDArray[Any], width: int, best: int) -> int:
    """Return the closed fault with the least regret, and reset the sums of all closed faults.

    The test that triggers first is the most sensitive, which is not always the best fit.
    """
    selected = best
    for fault in range(2 * width, len(ratios)):
        if not tests[fault].is_open and ratios[fault] > UNTESTED_RATIO / 2:
            tests[fault].sum = 0
            if tests[fault].regret < tests[selected].regret:
                selected = fault
    return selected


@inlined
def _find_best_component(
    excluded: Int64Array, owners: Int64Array, log_densities: Float32Array
) -> int:
    """Return the most likely component without the `excluded` channels. Modifies both arrays."""
    for channel in excluded:
        for feature in range(FEATURES_PER_CHANNEL * channel, FEATURES_PER_CHANNEL * (channel + 1)):
            if owners[feature] == NO_OWNER:
                owners[feature] = IGNORED
                for component in range(MIXTURE_COMPONENT_COUNT):
                    log_densities[-1, component] -= log_densities[feature, component]
    return int(log_densities[-1].argmax())


@inlined
def _update_health_tests(
    summaries: Float32Array,
    block: int,
    channel: int,
    allowance: Float32Array,
    tests: NDArray[Any],
    transitions: Transitions,
) -> bool:
    """Update the stuck and clipped tests. Return whether drift tests must ignore `channel`."""
    clipping_fault = summaries.shape[1] + channel
    stuck, clipped = tests[channel], tests[clipping_fault]
    is_flat = summaries[block, channel, STANDARD_DEVIATION] == 0
    stuck.sum = stuck.sum + 1 if is_flat != stuck.is_open else 0
    if stuck.sum >= (MIN_FLAT_BLOCKS if stuck.is_open else allowance[channel]):
        transitions.append((block, channel, _toggle_fault(stuck), 0))
    if is_flat:
        return bool(stuck.is_open) or allowance[channel] <= MIN_FLAT_BLOCKS
    excess = compute_cusum_increment(
        summaries[block, channel, SATURATION] - allowance[clipping_fault]
    )
    if _add_increment(
        clipped, min(MAX_CLIPPING_CLEAR_INCREMENT, -excess) if clipped.is_open else excess
    ):
        transitions.append((block, clipping_fault, _toggle_fault(clipped), 0))
    return bool(stuck.is_open or clipped.is_open) or excess >= SOFT_LIMIT


@inlined
def _set_channel_owner(owners: Int64Array, channel: int, owner: int) -> None:
    for feature in range(FEATURES_PER_CHANNEL * channel, FEATURES_PER_CHANNEL * (channel + 1)):
        owners[feature] = owner


@inlined
def _set_magnitude_owners(owners: Int64Array, sensor_axes: Int64Array) -> None:
    """Assign each magnitude feature the owner of its sensor's axes, or IGNORED if they differ."""
    for sensor in range(len(sensor_axes)):
        common = NO_OWNER
        for axis in sensor_axes[sensor]:
            owner = owners[FEATURES_PER_CHANNEL * axis]
            if owner != NO_OWNER and owner != common:
                common = owner if common == NO_OWNER else IGNORED
        owners[len(owners) - len(sensor_axes) + sensor] = common


@inlined
def _add_increment(test: Any, increment: float) -> bool:
    """Return whether the sum has reached CUSUM_THRESHOLD."""
    test.sum = max(test.sum + increment, 0)
    return test.sum >= CUSUM_THRESHOLD


@inlined
def _toggle_fault(test: Any) -> bool:
    """Open or close the fault, reset its test, and return whether it is now open."""
    test.sum, test.regret, test.is_open = 0, 0, not test.is_open
    return bool(test.is_open)
