"""Argument and array checks shared by the ROCKET transforms."""

from stream_tsc.core.batches import Int64Array, WindowBatch
from stream_tsc.errors import InputError

MAX_FEATURES = 200_000


def validate_transform_size(
    name: str, window: int, min_window: int, features: int, min_features: int
) -> None:
    """Raise InputError if `window` or `features` is out of range for the transform `name`."""
    if window < min_window:
        raise InputError(f"{name} needs a window of at least {min_window} samples, not {window}")
    if not min_features <= features <= MAX_FEATURES:
        raise InputError(
            f"{name} takes {min_features:,} to {MAX_FEATURES:,} features at a window of "
            f"{window:,} samples, not {features:,}"
        )


def validate_window_shape(windows: WindowBatch, length: int, channels_match: bool) -> None:
    """Raise InputError unless `windows` have `length` samples and `channels_match` is true."""
    if windows.length != length or not channels_match:
        raise InputError(
            f"windows of shape ({windows.channels}, {windows.length}) do not match the kernels"
        )


def is_within_range(values: Int64Array, minimum: int, maximum: int) -> bool:
    return bool(minimum <= values.min() and values.max() <= maximum)
