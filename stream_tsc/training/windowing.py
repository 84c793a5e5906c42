"""Parsing and defaults of the window length and the hop."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from stream_tsc.errors import InputError
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import group_indices
from stream_tsc.recordings.readers.case_resampling import compute_common_length
from stream_tsc.recordings.recording import Recording

DEFAULT_WINDOW_SECONDS = 2.56
MIN_RATE_BASED_WINDOW, MAX_RATE_BASED_WINDOW, DEFAULT_WINDOW_WITHOUT_RATE = 32, 1_024, 128
MIN_DEFAULT_WINDOW = 16
HOPS_PER_WINDOW = 8

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "min": 60, "h": 3_600}
_LENGTH_PATTERN = re.compile(
    r"(?P<samples>\d{1,18})|(?P<amount>\d{0,12}\.?\d{1,12}) ?(?P<unit>ms|s|min|h)"
)


def parse_sample_count(length: int | str, rate: float | None, name: str) -> int:
    """Convert `length`, a sample count or a duration such as "2.56s", to samples at `rate` Hz.

    `name` is the parameter name to use in error messages.
    """
    match = _LENGTH_PATTERN.fullmatch(str(length).strip())
    if not match:
        raise InputError(
            f"the {name} must be a number of samples such as 128, or a duration in ms, s, min or h "
            f"such as 2.56s, not {length!r}"
        )
    if match["samples"]:
        return int(match["samples"])
    if rate is None:
        raise InputError(
            f"the data has no sampling rate, so the {name} {length} must be a sample count"
        )
    samples = round(float(match["amount"]) * _SECONDS_PER_UNIT[match["unit"]] * rate)
    if samples < 1:
        raise InputError(f"a {name} of {length} is less than one sample at {rate:g} Hz")
    return samples


def build_spec_for_windows(
    channel_count: int,
    window: int,
    classes: Iterable[object],
    channels: Sequence[str] | None,
    rate: float | None,
    hop: int | str | None,
) -> ModelSpec:
    """Build the spec for windows passed as an array, with defaults for `channels` and `hop`."""
    names = tuple(map(str, range(channel_count) if channels is None else channels))
    if len(names) != channel_count:
        raise InputError(f"the windows have {channel_count} channels, but {len(names)} are named")
    try:
        rate = None if rate is None else float(rate)
    except TypeError, ValueError:
        raise InputError(f"the rate must be a number of samples per second, not {rate!r}") from None
    hop = choose_default_hop(window) if hop is None else parse_sample_count(hop, rate, "hop")
    return ModelSpec(names, tuple(map(str, classes)), window, hop, rate)


def choose_default_window(recording: Recording) -> int:
    """Return a power of two near 2.56 s, reduced if some class typically has shorter runs."""
    if recording.has_cases:
        return compute_common_length(recording.samples)
    window = DEFAULT_WINDOW_WITHOUT_RATE
    if recording.rate is not None:
        nearest = 2 ** round(math.log2(DEFAULT_WINDOW_SECONDS * recording.rate))
        window = min(max(nearest, MIN_RATE_BASED_WINDOW), MAX_RATE_BASED_WINDOW)
    return max(
        MIN_DEFAULT_WINDOW,
        min(window, _floor_to_power_of_two(_get_min_class_run_length(recording))),
    )


def choose_default_hop(window: int) -> int:
    return _floor_to_power_of_two(window // HOPS_PER_WINDOW)


def _floor_to_power_of_two(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


def _get_min_class_run_length(recording: Recording) -> int:
    """Return the minimum, over classes, of the sample-weighted median label run length."""
    order = np.lexsort((recording.samples.time, recording.samples.device))
    label, device = recording.label[order], recording.samples.device[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(label) != 0) | (np.diff(device) != 0)])
    is_labeled = label[starts] >= 0
    lengths = np.diff(starts, append=len(label))[is_labeled]
    runs_by_class = [lengths[runs] for runs in group_indices(label[starts][is_labeled])]
    # Ignore classes with very few samples, so that outlier labels do not reduce the window.
    medians = [
        int(np.quantile(runs, 0.5, weights=runs, method="inverted_cdf"))
        for runs in runs_by_class
        if runs.sum() >= MIN_DEFAULT_WINDOW
    ]
    return min(medians, default=MIN_DEFAULT_WINDOW)
