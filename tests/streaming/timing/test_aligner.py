"""The timing rules at 10 Hz. Times are in sample periods, and values default to the times."""

import numpy as np
import pytest

from stream_tsc import InputError, TimingRules
from stream_tsc.streaming.state_store import DeviceStateStore
from stream_tsc.streaming.timing.aligner import SampleAligner
from stream_tsc.streaming.timing.rows import TIMING_RULES

PERIOD_US = 100_000
YEAR = 365 * 864_000  # in sample periods


def align_samples(times, values=None, rate=10.0, split_indices=(), **rules):
    """Return the output runs as lists of values, the output times, and the nonzero rule counts."""
    time_us = np.rint(np.array(times) * PERIOD_US).astype(np.int64)
    values = np.array(times if values is None else values, np.float32).reshape(len(time_us), -1)
    state = DeviceStateStore()
    aligner = SampleAligner(state, "ab"[: values.shape[1]], 32, rate, TimingRules(**rules))
    indices = state.register_devices(["d"] * len(time_us))
    columns = (np.split(column, split_indices) for column in (indices, time_us, values))
    batches = [aligner.align_samples(*batch) for batch in zip(*columns, strict=True)]
    _, time_us, values, _, restart = map(np.concatenate, zip(*batches, strict=True))
    runs = np.split(values[:, 0] if values.shape[1] == 1 else values, np.flatnonzero(restart))[1:]
    counts = {rule: n for rule, n in zip(TIMING_RULES, aligner.rule_counts, strict=True) if n}
    return [run.tolist() for run in runs], (time_us / PERIOD_US).tolist(), counts


def list_range(start, end):
    return list(range(start, end))


def test_regular_samples_are_unchanged():
    assert align_samples(list_range(0, 50)) == ([list_range(0, 50)], list_range(0, 50), {})


@pytest.mark.parametrize("clock_scale", [0.99, 1, 1.01])
def test_jitter_and_clock_drift_change_no_value(clock_scale):
    times = np.arange(2_000) * clock_scale + np.random.default_rng(0).uniform(-0.08, 0.08, 2_000)
    runs, _, counts = align_samples(times, list_range(0, 2_000))
    assert (runs, counts) == ([list_range(0, 2_000)], {})


def test_repeated_and_late_timestamps_are_dropped():
    runs, _, counts = align_samples([0, 1, 1, 2, 3, 1, 4], [0, 1, 9, 2, 3, 9, 4])
    assert (runs, counts) == ([list_range(0, 5)], {"repeated": 1, "late": 1})


@pytest.mark.parametrize("resent", [list_range(100, 300), list_range(100, 150), list_range(0, 300)])
def test_resent_segment_is_dropped(resent):
    assert align_samples(list_range(0, 300) + resent + list_range(300, 310))[0] == [
        list_range(0, 310)
    ]


def test_resent_segment_ending_in_missing_value_is_dropped():
    times = list_range(0, 100) + list_range(50, 110)
    values = [[time, np.nan if time == 99 else time] for time in times]
    assert align_samples(times, values)[0] == [[[time, time] for time in range(110)]]


@pytest.mark.parametrize("phase", np.arange(0, 1, 0.05))
def test_timestamps_rounded_to_near_sample_period_lose_no_samples_after_start(phase):
    """For example, 800 Hz with millisecond timestamps."""
    (run,), _, _ = align_samples(
        np.floor(np.arange(2_000) * 1.25 + phase) / 1.25, list_range(0, 2_000)
    )
    assert run[-1_900:] == list_range(100, 2_000)


def test_short_dropout_is_linearly_interpolated():
    assert align_samples([0, 1, 7, 8]) == ([list_range(0, 9)], list_range(0, 9), {"filled": 5})


def test_gap_starts_new_run():
    assert align_samples([0, 1, 8, 9, 10, 11]) == (
        [[0, 1], list_range(8, 12)],
        [0, 1, 8, 9, 10, 11],
        {"gap": 1},
    )


@pytest.mark.parametrize("rate", [10.0, None])
def test_non_finite_values_are_interpolated_per_channel(rate):
    values = [[0, 10], [np.nan, 20], [np.inf, np.nan], [3, -np.inf], [4, 50]]
    runs, _, counts = align_samples(list_range(0, 5), values, rate)
    assert runs == [[[0, 10], [1, 20], [2, 30], [3, 40], [4, 50]]]
    assert counts == {"filled": 4}


def test_long_nan_sequence_counts_as_gap():
    values = [[value, 0] for value in (np.nan, 1, 2, *[np.nan] * 8, 11, 12)]
    runs, _, counts = align_samples(list_range(0, 13), values)
    assert runs == [[[1, 0], [2, 0]], [[11, 0], [12, 0]]]
    assert (counts["gap"], counts["incomplete"]) == (1, 9)


@pytest.mark.parametrize("outlier", [-57 * YEAR, 72 * YEAR, 50])
def test_outlier_timestamp_drops_only_its_sample(outlier):
    runs, _, counts = align_samples([0, 1, 2, outlier, 4, 5], [0, 1, 2, 99, 4, 5])
    assert (runs, counts) == ([list_range(0, 6)], {"stray": 1, "filled": 1})


@pytest.mark.parametrize("outlier", [-57 * YEAR, 72 * YEAR])
def test_outlier_first_timestamp_does_not_block_later_samples(outlier):
    assert align_samples([outlier, *list_range(1, 6)], list_range(0, 6))[0] == [
        [0],
        list_range(1, 6),
    ]


def test_clock_reset_starts_new_run():
    runs, _, counts = align_samples(list_range(5_000, 5_005) + list_range(0, 5))
    assert (runs, counts) == ([list_range(5_000, 5_005), list_range(0, 5)], {"clock_reset": 1})


def test_small_backward_clock_step_starts_new_run():
    runs, _, counts = align_samples(list_range(0, 100) + list_range(70, 110), list_range(0, 140))
    assert runs == [list_range(0, 100), list_range(130, 140)]
    assert counts["clock_reset"] == 1


@pytest.mark.parametrize("speed", [1.2, 2, 2.56, 20])
def test_faster_source_is_lowpass_filtered_to_model_rate(speed):
    times = np.arange(0, 300, 1 / speed)
    slow, alias = np.sin(times * 0.4), np.sin(times * 2 * np.pi * 0.9) * (speed >= 2)
    (run,), out_times, counts = align_samples(times, slow + alias)
    np.testing.assert_allclose(np.diff(out_times[30:]), 1, atol=1e-4)
    np.testing.assert_allclose(run[30:], np.sin(np.array(out_times[30:]) * 0.4), atol=0.02)
    assert len(run) in range(296, 299)
    assert counts["resampled"] > 0.9 * len(times)


def test_lowpass_filter_tolerates_dropouts_and_preserves_constant_channel():
    times = np.arange(0, 300, 0.25)
    times = times[(times % 20 < 17) | (times % 20 > 19.5)]
    (run,), out_times, _ = align_samples(times, np.column_stack([times, np.full(len(times), 0.1)]))
    np.testing.assert_allclose(np.array(run)[10:, 0], out_times[10:], atol=0.06)
    assert {flat for _, flat in run} == {np.float32(0.1).item()}


@pytest.mark.parametrize("step", [1.25, 2, 3.3, 6])
def test_slower_source_is_linearly_interpolated(step):
    (run,), out_times, _ = align_samples(np.arange(0, 300, step))
    np.testing.assert_allclose(np.diff(out_times[30:]), 1, atol=1e-4)
    np.testing.assert_allclose(run[10:], out_times[10:], atol=1e-3)


@pytest.mark.parametrize("skew", [0, 0.2, -0.2])
def test_channels_in_separate_messages_are_joined(skew):
    times = np.repeat(list_range(0, 50), 2) + np.tile([0, skew], 50)
    values = [row for time in range(50) for row in ([time, np.nan], [np.nan, -time])]
    assert align_samples(times, values)[0] == [[[time, -time] for time in range(50)]]


def test_channels_in_separate_blocks_are_joined_within_lateness():
    blocks = [
        (list_range(start, start + 20), channel) for start in (0, 20, 40) for channel in (0, 1)
    ]
    times = [time for block, _ in blocks for time in block]
    values = [[np.nan, -t] if channel else [t, np.nan] for block, channel in blocks for t in block]
    assert align_samples(times, values, lateness=2)[0] == [[[time, -time] for time in range(39)]]


def test_held_channel_keeps_last_value():
    values = [[time, {0: 7, 30: 8}.get(time, np.nan)] for time in range(50) if time != 29]
    (run,), _, _ = align_samples([row[0] for row in values], values, hold=["b"])
    assert run == [[time, 7 if time < 30 else 8] for time in range(50)]


def test_all_held_source_has_gap_after_hold_seconds():
    times, values = [0, 40, 42.5, 50, 900, 901, 902, 904], [1, 2, 3, 4, 5, 6, 7, 8]
    runs, out_times, _ = align_samples(times, values, hold=["a"], hold_seconds=10)
    assert runs == [[1] * 40 + [2] * 3 + [3] * 7, [5, 6, 7, 7]]
    assert out_times == list_range(0, 50) + list_range(900, 904)


def test_out_of_order_samples_are_sorted_within_lateness():
    times = [0, 2, 1, 5, 3, 4, 7, 8, 9, 10, 11, 12, 6, 13, 14, 15]
    runs, _, counts = align_samples(
        times, [99 if time == 6 else time for time in times], lateness=0.3
    )
    assert (runs, counts) == ([list_range(0, 12)], {"reordered": 3, "late": 1, "filled": 1})


@pytest.mark.parametrize("outlier", [-57 * YEAR, 72 * YEAR])
@pytest.mark.parametrize("rules", [{"lateness": 0.3}, {"order": "arrival"}])
def test_outlier_timestamp_drops_only_its_sample_with_lateness_or_arrival_order(outlier, rules):
    times = [*list_range(0, 10), outlier, *list_range(10, 30)]
    (run,), _, counts = align_samples(times, **rules)
    assert (run[:26], counts["stray"]) == (list_range(0, 26), 1)


def test_arrival_order_accepts_coarse_timestamps_and_detects_gaps():
    times = [time // 10 * 10 for time in list_range(0, 35) + list_range(100, 120)]
    runs, out_times, _ = align_samples(times, list_range(0, 55), order="arrival")
    assert (runs, out_times) == ([list_range(0, 35), list_range(35, 55)], times)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"hold": ["c"]}, "cannot hold 'c'"),
        ({"lateness": -1}, "0 or more"),
        ({"lateness": 1e6}, "at most 10,000 samples"),
        ({"lateness": 1, "order": "arrival"}, "incompatible with order=arrival"),
        ({"lateness": 1, "rate": None}, "no rate"),
    ],
)
def test_invalid_timing_rules_are_rejected(rules, message):
    with pytest.raises(InputError, match=message):
        align_samples([0], **rules)


def test_model_without_rate_uses_arrival_order():
    assert align_samples([5, 5, 1, 9_000], list_range(0, 4), rate=None) == (
        [list_range(0, 4)],
        [5, 5, 1, 9_000],
        {},
    )


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"lateness": 0.5},
        {"order": "arrival"},
        {"hold": ["b"]},
        {"hold": ["a", "b"]},
        {"rate": None},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(12))
def test_output_is_finite_and_independent_of_batching(seed, rules):
    rng = np.random.default_rng(seed)
    regular_steps = np.repeat(rng.choice([1, 1, 0.05, 0.5, 0.95, 1.3, 6.4], 6), 100)
    irregular_steps = rng.choice([0, -1, -6, 0.4, 1.3, 3, 6, 40, -40, -5_000], 600)
    times = np.cumsum(
        np.where(rng.random(600) < rng.choice([0.02, 0.2]), irregular_steps, regular_steps)
    )
    values = rng.normal(size=(600, 2)).clip(-3, 3) * rng.choice([1, 1e38])
    values[rng.random((600, 2)) < rng.choice([0, 0.1, 0.5])] = np.nan
    expected = align_samples(times, values, **rules)
    assert np.isfinite(np.concatenate(expected[0])).all()
    assert align_samples(times, values, split_indices=list_range(1, 600), **rules) == expected
    assert (
        align_samples(times, values, split_indices=np.sort(rng.integers(0, 600, 30)), **rules)
        == expected
    )
