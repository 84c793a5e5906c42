import numpy as np
import polars as pl

from tests.support.validation_data import (
    ROW_INDEX,
    assert_single_finding,
    simulate_wearable,
)


def test_missing_channel_is_reported(check_table):
    assert "heat" in assert_single_finding(
        check_table(simulate_wearable(9).with_columns(heat=np.nan)), "missing_channel"
    )


def test_coarse_timestamps_suggest_arrival_order(check_table):
    table = simulate_wearable(9).with_columns(pl.col("time").dt.truncate("1s"))
    report = check_table(table)
    assert "--order arrival" in assert_single_finding(report, "coarse_times")
    assert report.rate == 50
    assert check_table(table, order="arrival").findings == []
    assert "cannot resample" in assert_single_finding(
        check_table(table[::2], order="arrival"), "rate"
    )


def test_out_of_order_samples_suggest_sufficient_lateness(check_table):
    table = simulate_wearable(9)[np.arange(2000).reshape(-1, 4)[:, ::-1].ravel()]
    assert "--lateness 0.07," in assert_single_finding(check_table(table), "disorder")
    assert check_table(table, lateness=0.07).findings == []


def test_sparse_channel_suggests_hold(check_table):
    table = simulate_wearable(9).with_columns(heat=pl.when(ROW_INDEX % 50 == 0).then("heat"))
    assert "--hold heat," in assert_single_finding(check_table(table), "rare_channel")
    assert check_table(table, hold=("heat",)).findings == []


def test_lower_rate_fails_and_higher_rate_is_informational(check_table):
    assert "25 Hz and the model's is 50 Hz" in assert_single_finding(
        check_table(simulate_wearable(9)[::2]), "rate"
    )
    faster = simulate_wearable(9).with_columns(
        time=pl.col("time").first() + pl.duration(milliseconds=10 * ROW_INDEX)
    )
    assert "100 Hz" in assert_single_finding(check_table(faster), "rate", problem=False)


def test_duplicate_samples_have_no_findings(check_table):
    report = check_table(simulate_wearable(9)[np.arange(2000).repeat(2)])
    assert (report.findings, report.timing) == ([], {"repeated": 2000})


def test_outlier_timestamps_are_reported_as_dropped(check_table):
    outlier_times = pl.col("time") + pl.duration(days=ROW_INDEX * (ROW_INDEX % 20 == 10))
    assert "drop 100 of 2,000" in assert_single_finding(
        check_table(simulate_wearable(9).with_columns(outlier_times)), "dropped"
    )


def test_frequent_gaps_report_low_window_count(check_table):
    assert_single_finding(
        check_table(simulate_wearable(9).filter(ROW_INDEX % 50 < 30)), "few_windows"
    )


def test_insufficient_samples_fail_unless_input_is_partial(check_table):
    assert_single_finding(check_table(simulate_wearable(9)[:10]), "no_windows")
    assert "--messages" in assert_single_finding(
        check_table(simulate_wearable(9)[:10], partial=True), "no_windows", problem=False
    )
