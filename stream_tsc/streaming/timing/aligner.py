"""Applies the timing rules: converts samples as they arrive to finite, evenly spaced runs.

Every stage processes a device's samples one at a time, so results are independent of batching.
"""

import math
from collections.abc import Sequence

import numpy as np

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, Float32Array, Int64Array, SampleBatch
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.timing.interpolation import CHANNEL_DTYPE, FILTER_RADIUS
from stream_tsc.streaming.timing.reorder_buffer import REORDER_DTYPE, reorder_rows
from stream_tsc.streaming.timing.resampler import (
    GRID_DTYPE,
    SYNTHETIC_PERIOD_US,
    ResamplerState,
    resample_rows,
)
from stream_tsc.streaming.timing.rows import TIMING_RULES, GroupedRows, group_by_device
from stream_tsc.streaming.timing.timestamp_filter import CLOCK_DTYPE, MAX_PENDING, filter_timestamps

MAX_DROPOUT_PERIODS = 5  # further limited to a quarter of the window
# A backward step of up to this, or of four windows if that is longer, is treated as a resend.
MAX_RESEND_US = 60 * MICROSECONDS_PER_SECOND
MAX_TIMESTAMP_RESOLUTION_US = MICROSECONDS_PER_SECOND  # tolerated with order="arrival"
DEFAULT_HOLD_WINDOWS = 10
REORDER_ROWS_PER_PERIOD = 4  # buffer capacity; one per channel if that is more
MAX_LATENESS_PERIODS = 10_000
MAX_HOLD_PERIODS = 200_000


class SampleAligner:
    """Reorders, filters and resamples samples to `rate`, counting each rule in `rule_counts`."""

    def __init__(
        self,
        state: DeviceStateStore,
        channels: Sequence[str],
        window: int,
        rate: float | None,
        rules: TimingRules,
    ) -> None:
        if unknown := [name for name in rules.hold if name not in channels]:
            raise InputError(f"cannot hold {unknown[0]!r}: the channels are {', '.join(channels)}")
        if rate is None and rules.lateness:
            raise InputError(f"lateness must be 0 for a model with no rate, not {rules.lateness}")
        self.rule_counts = np.zeros(len(TIMING_RULES), np.int64)
        self._state, self._has_rate, width = state, rate is not None, len(channels)
        self._is_held = np.array([name in rules.hold for name in channels])
        self._arrival_order = rate is None or rules.order == "arrival"
        period_us = MICROSECONDS_PER_SECOND / (rate or 1)
        max_dropout = min(MAX_DROPOUT_PERIODS, window // 4)

        # The longest step between consecutive samples that is not a gap.
        self.max_step_periods = max_dropout + 1.5
        if self._is_held.all() and not self._arrival_order:
            hold = rules.hold_seconds and _to_periods(
                rules, "hold_seconds", period_us, MAX_HOLD_PERIODS
            )
            self.max_step_periods = max(
                self.max_step_periods, hold or DEFAULT_HOLD_WINDOWS * window
            )
        self._max_step_us = int(self.max_step_periods * period_us)
        self._max_step_us += self._arrival_order * MAX_TIMESTAMP_RESOLUTION_US
        self._max_resend_us = max(MAX_RESEND_US, int(4 * window * period_us))
        self._period_us = SYNTHETIC_PERIOD_US if self._arrival_order else period_us
        self._lateness_us = round(rules.lateness * MICROSECONDS_PER_SECOND)

        self._counters = state.add_table("tally", np.int64, durable=False)
        if self._lateness_us:
            periods = math.ceil(_to_periods(rules, "lateness", period_us, MAX_LATENESS_PERIODS)) + 1
            capacity = periods * max(REORDER_ROWS_PER_PERIOD, width)
            self._reorder_states = state.add_table(
                "waiting",
                REORDER_DTYPE,
                bounds={"head": (0, capacity - 1), "length": (0, capacity)},
            )
            self._reorder_times = state.add_table("waiting_time", np.int64, capacity)
            self._reorder_values = state.add_table("waiting_values", np.float32, capacity, width)
        self._clocks = state.add_table(
            "clock", CLOCK_DTYPE, bounds={"pending_count": (0, MAX_PENDING)}
        )
        self._clock_values = state.add_table("kept", np.float32, MAX_PENDING + 1, width)
        point_count = max_dropout + 2 * FILTER_RADIUS + 3  # of pending grid points
        limit = self.max_step_periods + point_count
        self._grids = state.add_table("grid", GRID_DTYPE, bounds={"position": (-limit, limit)})
        self._resampler_tables = (
            self._grids,
            state.add_table("channels", CHANNEL_DTYPE, width, bounds={"ready": (0, point_count)}),
            state.add_table("latest", np.float32, width),
            state.add_table("stamps", np.int64, point_count),
            state.add_table("sums", np.float64, point_count, width, 2),
        )

    def align_samples(
        self, device_indices: Int64Array, time: Int64Array, values: Float32Array
    ) -> GroupedRows:
        """Return the rows at the model's rate that these samples complete."""
        rows = group_by_device(device_indices, time, values, self._counters.rows)
        if self._lateness_us:
            rows = reorder_rows(
                rows,
                self._reorder_states.rows,
                self._reorder_times.rows,
                self._reorder_values.rows.reshape(-1, values.shape[1]),
                self._lateness_us,
                self._max_resend_us,
                self.rule_counts,
            )
        if self._has_rate:
            rows = filter_timestamps(
                rows,
                self._clocks.rows,
                self._clock_values.rows.reshape(-1, values.shape[1]),
                self._max_step_us,
                self._max_resend_us,
                self._arrival_order,
                self.rule_counts,
            )
        return resample_rows(
            rows,
            ResamplerState._make([table.rows for table in self._resampler_tables]),
            self._period_us,
            int(self.max_step_periods * self._period_us),
            self._arrival_order,
            self._is_held,
            self.rule_counts,
        )

    def estimate_resampled_counts(self, samples: SampleBatch) -> Int64Array:
        """Estimate how many rows `align_samples` would emit for each sample, changing no state.

        A sample can produce more than a few rows only if every channel is held.
        """
        counts = np.ones(len(samples), np.int64)
        if self._arrival_order or not self._is_held.all():
            return counts
        ids = {name: index for index, name in enumerate(samples.names)}
        device = np.fromiter(map(ids.__getitem__, samples.names), np.int64)[samples.device]
        order = device.argsort(kind="stable")
        time, is_first = samples.time[order], np.diff(device[order], prepend=-1) != 0
        previous_time = np.where(is_first, time, np.roll(time, 1))
        indices = self._state.find_indices(samples.names)[device[order]]
        is_continued = is_first & (indices >= 0)
        previous_time[is_continued] = self._grids.rows["time"][indices[is_continued]]
        counts[order] = (np.abs(time - previous_time) / self._period_us).clip(
            1, self.max_step_periods
        )
        return counts


def _to_periods(rules: TimingRules, name: str, period_us: float, max_periods: int) -> float:
    """Convert the option `name` from seconds to sample periods, or raise InputError."""
    seconds = getattr(rules, name)
    if (periods := seconds * MICROSECONDS_PER_SECOND / period_us) > max_periods:
        raise InputError(
            f"{name} may be at most {max_periods:,} samples, "
            f"or {max_periods * period_us / 1e6:g} s, not {seconds:g} s"
        )
    return periods
