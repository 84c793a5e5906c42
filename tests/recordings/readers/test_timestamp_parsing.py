import pytest

from tests.support.recording_files import START_MS


@pytest.mark.parametrize(
    ("name", "cell", "time_format"),
    [
        ("timestamp", "1798884000.25", None),
        ("ts", "1798884000250", None),
        ("time", "1798884000250000", None),
        ("time", "1798884000250000123", None),
        ("Date", "2027/01/02 10:00:00.25", None),
        ("datetime", "2 Jan 2027 10:00:00.250", None),
        ("time", "January 2, 2027 10:00:00.25 AM", None),
        ("time", "2027-01-02 11:00:00,25 +01:00", None),
        ("time", "02.01.2027 10:00:00.25", "day-first"),
        ("time", "1/2/2027 10:00:00.25", "month-first"),
        ("time", "02/01/27 10:00:00.25", "%d/%m/%y %H:%M:%S.%f"),
        ("time", "46389.41666956", "excel"),
    ],
)
def test_timestamp_formats_parse_to_same_value(read_content, name, cell, time_format):
    recording = read_content(f"{name};x\n{cell};1\n", time_format=time_format)
    assert recording.samples.time.tolist() == [START_MS * 1000 + 250_000]


def test_elapsed_time_unit_comes_from_header_or_option(read_content):
    assert read_content("time_ms,x\n0,1\n20,1\n").rate == 50
    assert read_content("t,x\n0,1\n20,1\n", time_format="s").rate == 0.05


@pytest.mark.parametrize("dates", [("12/01/2027", "13/01/2027"), ("01/12/2027", "01/13/2027")])
def test_day_month_order_is_inferred_from_later_rows(read_content, dates):
    time = read_content("date,x\n{},1\n{},1\n".format(*dates)).samples.time
    assert time.astype("M8[us]").astype("M8[D]").astype(str).tolist() == [
        "2027-01-12",
        "2027-01-13",
    ]


def test_date_and_time_columns_are_merged(read_content):
    recording = read_content("Date;Time;x\n13.01.2027;23:59:59;1\n14.01.2027;00:00:00;2\n")
    times = recording.samples.time.astype("M8[us]").astype("M8[s]").astype(str).tolist()
    assert (times, recording.channels) == (["2027-01-13T23:59:59", "2027-01-14T00:00:00"], ("x",))
