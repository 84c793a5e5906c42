import polars as pl
import pytest

from tests.support.validation_data import ACCELERATION, assert_single_finding, simulate_wearable


@pytest.mark.parametrize("rows", [slice(None), slice(100), slice(1900, None)])
@pytest.mark.parametrize("tilt", [0, 0.5, 0.9])
def test_in_distribution_segment_has_no_findings(check_table, rows, tilt):
    table = simulate_wearable(9, tilt=tilt)[rows]
    report = check_table(table)
    assert (report.findings, report.rate, report.timing) == ([], 50, {})
    assert report.windows == (len(table) - 32) // 8 + 1


@pytest.mark.parametrize("rows", [slice(None), slice(100)])
@pytest.mark.parametrize(
    ("factor", "direction", "scale"), [(9.81, "larger", "0.102"), (1 / 9.81, "smaller", "9.807")]
)
def test_unit_mismatch_reports_scale(check_table, rows, factor, direction, scale):
    text = assert_single_finding(
        check_table(simulate_wearable(9)[rows].with_columns(ACCELERATION * factor)), "scale"
    )
    assert text.startswith("acc_x, acc_y, acc_z are about ")
    assert f"times {direction}" in text
    assert f"scale = {scale}" in text


def test_single_scaled_axis_is_reported_individually(check_table):
    text = assert_single_finding(
        check_table(simulate_wearable(9).with_columns(pl.col("acc_x") * 1000)), "scale"
    )
    assert text.startswith("acc_x is about")
    assert "scale = 0.001 " in text


def test_kelvin_input_reports_offset(check_table):
    text = assert_single_finding(
        check_table(simulate_wearable(9).with_columns(pl.col("heat") + 273.15)), "offset"
    )
    assert "heat is about 273" in text
    assert "offset = -273" in text


def test_constant_channel_is_reported(check_table):
    assert "heat is always 21" in assert_single_finding(
        check_table(simulate_wearable(9).with_columns(heat=21.0)), "constant"
    )
