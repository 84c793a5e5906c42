"""Log-likelihood ratios, in nats, of each fault against the drift reference.

The reference is a diagonal Gaussian mixture with the Huber loss in place of the squared error. Its
likelihood is approximated by the maximum over components, with one component per SIMD lane.
"""

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import (
    Pointer,
    get_pointer,
    load,
    maximum,
    minimum,
    reduce_max,
    splat,
    store,
)
from stream_tsc.models.drift_reference import (
    FEATURES_PER_CHANNEL,
    MIXTURE_COMPONENT_COUNT,
    DriftReference,
)
from stream_tsc.monitoring.device.block_features import SATURATION

LANES = MIXTURE_COMPONENT_COUNT
# Beyond this many standard deviations the loss is linear, so one outlier feature cannot dominate.
HUBER_DELTA = np.float32(1.5)
# A feature's owner is the index of the open fault that explains it, or one of these.
NO_OWNER, IGNORED = -1, -2
UNTESTED_RATIO = np.float32(-1e30)


@inlined
def _compute_log_density(rows: Pointer, row: int, value: float) -> Pointer:
    """Return the log density of one feature's `value` under each mixture component."""
    offset = row * 3 * LANES
    z_score = (splat(value, LANES) - load(rows, offset, LANES)) * load(rows, offset + LANES, LANES)
    clipped = minimum(maximum(z_score, splat(-HUBER_DELTA, LANES)), splat(HUBER_DELTA, LANES))
    loss = clipped * (z_score - clipped * splat(np.float32(0.5), LANES))
    return load(rows, offset + 2 * LANES, LANES) - loss


@compiled
def compute_log_likelihood_ratios(
    reference: DriftReference,
    features: Float32Array,
    owners: Int64Array,
    log_densities: Float32Array,
    ratios: Float32Array,
) -> None:
    """Write one block's log-likelihood ratio for each drift fault to `ratios`.

    `log_densities` gets each feature's baseline log density by component, then the total. A feature
    with an owner counts only for that fault, so that an open fault does not trigger others.
    """
    rows, baselines = get_pointer(reference.rows), get_pointer(log_densities)
    row_feature, variant_rows = reference.row_feature, reference.variant_rows
    fault_variants, channel_count = reference.fault_variants, len(reference.mean)
    total = load(get_pointer(reference.log_weights), 0, LANES)
    for feature in range(len(features)):
        density = _compute_log_density(rows, feature, features[feature])
        store(baselines, feature * LANES, density)
        if owners[feature] == NO_OWNER:
            total = total + density
    store(baselines, len(features) * LANES, total)
    healthy = reduce_max(total)

    for fault in range(2 * channel_count, len(ratios)):
        best, null, is_owner = splat(UNTESTED_RATIO, LANES), total, False
        for variant in range(fault_variants[fault], fault_variants[fault + 1]):
            null, faulty = total, total
            for row in range(variant_rows[variant], variant_rows[variant + 1]):
                feature = row_feature[row]
                density = _compute_log_density(rows, row, features[feature])
                baseline = load(baselines, feature * LANES, LANES)
                if owners[feature] == NO_OWNER:
                    faulty = faulty + (density - baseline)
                elif owners[feature] == fault:
                    faulty, null, is_owner = faulty + density, null + baseline, True
                elif feature < FEATURES_PER_CHANNEL * channel_count:
                    faulty = splat(UNTESTED_RATIO, LANES)
            best = maximum(best, faulty)
        ratios[fault] = reduce_max(best) - (reduce_max(null) if is_owner else healthy)


@compiled
def compute_fault_statistics(
    reference: DriftReference, summaries: Float32Array, features: Float32Array
) -> Float32Array:
    """Return the test statistics of shape (blocks, faults), assuming that no fault is open.

    They are 0 for stuck faults, SATURATION for clipped ones, and else the log-likelihood ratio.
    """
    count, channel_count, _ = summaries.shape
    statistics = np.zeros((count, len(reference.allowance)), np.float32)
    owners = np.full(features.shape[1], NO_OWNER)
    densities = np.empty((features.shape[1] + 1, LANES), np.float32)
    for block in range(count):
        compute_log_likelihood_ratios(
            reference, features[block], owners, densities, statistics[block]
        )
        for channel in range(channel_count):
            statistics[block, channel_count + channel] = summaries[block, channel, SATURATION]
    return statistics
