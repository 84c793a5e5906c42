"""The drift reference: Gaussian mixtures of the training input, without and with each fault.

A block of samples has FEATURES_PER_CHANNEL features per channel, followed by one for each sensor
with a near-constant vector magnitude. A fault has one or more variants, such as a small and a large
offset. A variant overrides the mixture parameters only of the features that it changes.
"""

from typing import NamedTuple

import numpy as np

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.models.base import NamedArrays
from stream_tsc.models.fault_catalog import list_faults
from stream_tsc.models.spec import ModelSpec

MIXTURE_COMPONENT_COUNT = 64
MIN_BLOCK_LENGTH = 8
MEAN, STANDARD_DEVIATION, NOISE = range(FEATURES_PER_CHANNEL := 3)
KEY_PREFIX = "reference/"
# Fields whose key in a model file differs from their name.
_STORED_NAMES = {
    "block_length": "block",
    "constant_magnitude_axes": "steady",
    "log_weights": "shares",
    "rotation_sensors": "turned",
}


class DriftReference(NamedTuple):
    """The arrays that the compiled sensor fault detector reads."""

    block_length: Int64Array  # shape (1,): samples per block
    mean: Float32Array  # by channel
    deviation: Float32Array
    constant_magnitude_axes: Int64Array  # (sensors, 3): channel indices
    magnitude: Float32Array  # by constant-magnitude sensor: the baseline value of its feature
    log_weights: Float32Array  # by mixture component
    # Each row has the parameters of one feature. The baseline rows precede the variants' rows.
    rows: Float32Array  # (rows, 3, components): mean, 1 / deviation, log(1 / deviation)
    row_feature: Int64Array
    variant_rows: Int64Array  # each variant's first row, then the row count
    fault_variants: Int64Array  # each fault's first variant, then the variant count
    allowance: Float32Array  # by fault: the CUSUM allowance
    # By fault: the constant-magnitude sensor whose rotation resembles the fault, or -1.
    rotation_sensors: Int64Array


_KEYS = [KEY_PREFIX + _STORED_NAMES.get(name, name) for name in DriftReference._fields]


def serialize_reference(reference: DriftReference | None) -> NamedArrays:
    return dict(zip(_KEYS, reference, strict=True)) if reference else {}


def deserialize_reference(spec: ModelSpec, arrays: NamedArrays) -> DriftReference | None:
    """Return the reference in `arrays`, if any. Raise ValueError if it is unsafe to index."""
    if not any(name.startswith(KEY_PREFIX) for name in arrays):
        return None
    reference = DriftReference(*(np.array(arrays[key], order="C") for key in _KEYS))
    channel_count, fault_count = len(spec.channels), len(list_faults(spec.channels))
    row_count, variant_count = len(reference.rows), len(reference.variant_rows) - 1
    sensor_count = len(reference.constant_magnitude_axes)
    feature_count = FEATURES_PER_CHANNEL * channel_count + sensor_count
    float_shapes = {
        "mean": (channel_count,),
        "deviation": (channel_count,),
        "magnitude": (sensor_count,),
        "log_weights": (MIXTURE_COMPONENT_COUNT,),
        "rows": (max(row_count, feature_count), 3, MIXTURE_COMPONENT_COUNT),
        "allowance": (fault_count,),
    }
    integer_bounds = {
        "block_length": ((1,), MIN_BLOCK_LENGTH, spec.window),
        "constant_magnitude_axes": ((sensor_count, 3), 0, channel_count - 1),
        "row_feature": ((row_count,), 0, feature_count - 1),
        "variant_rows": ((variant_count + 1,), 0, row_count),
        "fault_variants": ((fault_count + 1,), 0, variant_count),
        "rotation_sensors": ((fault_count,), -1, sensor_count - 1),
    }
    for name, array in reference._asdict().items():
        if name in float_shapes:
            is_valid = (array.dtype, array.shape) == (np.float32, float_shapes[name])
            is_valid = is_valid and np.isfinite(array).all()
        else:
            shape, minimum, maximum = integer_bounds[name]
            is_valid = (array.dtype, array.shape) == (np.int64, shape)
            is_valid = is_valid and ((minimum <= array) & (array <= maximum)).all()
        if not is_valid or (name == "deviation" and array.min() <= 0):
            raise ValueError(f"drift reference array {name!r} has an invalid dtype, shape or value")
    return reference
