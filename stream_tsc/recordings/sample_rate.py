"""Sample rate inference from the timestamps of a recording."""

from collections.abc import Sequence

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, BoolArray, Int64Array, SampleBatch
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError

# Above this fraction of conflicting rows, timestamps are not monotonic per device, and dropping
# those rows as duplicates would discard most of the signal.
MAX_CONFLICT_FRACTION = 1 / 3


def validate_timestamp_order(
    samples: SampleBatch, channels: Sequence[str], timing: TimingRules
) -> None:
    """Raise InputError if too many rows change value without an increasing timestamp."""
    is_periodic = _get_periodic_mask(channels, timing)
    if timing.order == "arrival" or not is_periodic.any():
        return
    rows, intervals_us, same_device = _compute_intervals(samples, is_periodic, timing)
    non_increasing = np.flatnonzero(same_device & (intervals_us <= 0))
    before, after = (
        samples.values[rows[index]][:, is_periodic]
        for index in (non_increasing, non_increasing + 1)
    )
    conflict_count = np.count_nonzero(((before < after) | (before > after)).any(axis=1))
    increasing_count = np.count_nonzero(same_device & (intervals_us > 0))
    if conflict_count > max(MAX_CONFLICT_FRACTION * (conflict_count + increasing_count), 2):
        raise InputError(
            f"timestamps repeat or decrease in {conflict_count:,} of {len(samples):,} rows. "
            "If the file has several devices, set --device-column. If timestamps are coarser "
            "than the sample period, set --order arrival. If rows are out of order, sort them or "
            "set --lateness. If channels are sent on change, list them with --hold"
        )


def infer_recording_rate(
    samples: SampleBatch, channels: Sequence[str], timing: TimingRules, default: float | None
) -> float | None:
    """Infer the rate in Hz. Use `default` if `timing` prevents inference from timestamps."""
    is_periodic = _get_periodic_mask(channels, timing)
    rate = None
    if is_periodic.any():
        _, intervals_us, same_device = _compute_intervals(samples, is_periodic, timing)
        if timing.order == "time":
            return infer_rate(intervals_us[same_device & (intervals_us > 0)])
        rate = _estimate_arrival_rate(intervals_us, same_device)
    if rate is None and default is None:
        cause = "the time span is too short" if is_periodic.any() else "every channel is held"
        raise InputError(f"the rate cannot be inferred, because {cause}; set --rate")
    return rate or default


def _get_periodic_mask(channels: Sequence[str], timing: TimingRules) -> BoolArray:
    return np.array([name not in timing.hold for name in channels])


def _compute_intervals(
    samples: SampleBatch, is_periodic: BoolArray, timing: TimingRules
) -> tuple[Int64Array, Int64Array, BoolArray]:
    """Return the rows of the most frequent periodic channel, sorted by device.

    Also returns, for each adjacent pair, the interval in microseconds and whether both rows belong
    to the same device.
    """
    present = ~np.isnan(samples.values)
    rows = np.flatnonzero(present[:, np.argmax(present.sum(axis=0) * is_periodic)])
    if timing.lateness:
        rows = rows[np.argsort(samples.time[rows], kind="stable")]
    rows = rows[np.argsort(samples.device[rows], kind="stable")]
    return rows, np.diff(samples.time[rows]), np.diff(samples.device[rows]) == 0


def _estimate_arrival_rate(intervals_us: Int64Array, same_device: BoolArray) -> float | None:
    """Divide row count by elapsed time, excluding the partial timestamps adjacent to a gap."""
    boundaries = np.flatnonzero((intervals_us != 0) | ~same_device)
    span = intervals_us[boundaries]
    usable = same_device[boundaries] & (span > 0)
    if usable.any():
        usable &= span <= 2.5 * np.median(span[usable])
    is_complete = usable[:-1] & usable[1:]
    if not is_complete.any():
        return None
    row_count = int(np.diff(boundaries)[is_complete].sum())
    run_count = np.count_nonzero(np.diff(is_complete, prepend=False) & is_complete)
    rate = row_count * MICROSECONDS_PER_SECOND / int(span[1:][is_complete].sum())
    return _round_rate(rate, min(max(run_count / row_count, 1e-4), 0.01))


def infer_rate(intervals_us: Int64Array) -> float | None:
    """Return the rate with the fewest digits that fits `intervals_us`, ignoring gaps."""
    if not len(intervals_us):
        return None
    # The median is only an initial estimate: 30 Hz in integer milliseconds gives 33, 33, 34.
    period = float(np.quantile(intervals_us, 0.5, method="lower"))
    for _ in range(3):
        inliers = intervals_us[np.abs(intervals_us - period) <= 0.75 * period]
        period = float(inliers.mean())
    # Jitter cancels within a contiguous run, so only run endpoints add error to the mean.
    run_count = len(intervals_us) - len(inliers) + 1
    relative_error = 3 * inliers.std() * np.sqrt(run_count) / len(inliers) / period
    return _round_rate(MICROSECONDS_PER_SECOND / period, min(max(relative_error, 1e-4), 0.01))


def _round_rate(rate: float, tolerance: float) -> float:
    """Round the rate (50 Hz) or the period (60 s) to the fewest digits within `tolerance`."""
    for digits in range(1, 6):
        for candidate in float(f"{rate:.{digits}g}"), 1 / float(f"{1 / rate:.{digits}g}"):
            if abs(candidate - rate) <= tolerance * rate:
                return candidate
    return rate
