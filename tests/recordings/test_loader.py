from datetime import datetime

import numpy as np
import polars as pl
import pytest

from stream_tsc.errors import InputError
from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.read_options import ReadOptions
from tests.support.recording_files import START_MS, TS_HEADER, get_device_ids


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="data.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


def make_csv_rows(device, first, count, step=20):
    return "".join(f"{device},{START_MS + step * n},{n}\n" for n in range(first, first + count))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_table_formats_produce_identical_recordings(tmp_path, suffix):
    table = pl.DataFrame(
        {
            "device": ["007", "7", "007", "7"],
            "time": [datetime(2027, 1, 2, 10, 0, 0, n // 2 * 20_000) for n in range(4)],
            "x": [0.1, None, 3, 4],
            "^y.*$": [1, 2, 3, 4],
            "label": ["01", None, "1", "01"],
        }
    )
    path = tmp_path / f"data[1].{suffix}"
    if suffix == "parquet":
        table.write_parquet(path)
    else:
        table.write_csv(path, separator="," if suffix == "csv" else "\t")
    recording = read_recording([path])
    assert get_device_ids(recording) == ["007", "7", "007", "7"]
    assert (recording.samples.time - START_MS * 1000).tolist() == [0, 0, 20_000, 20_000]
    expected = np.float32([[0.1, 1], [np.nan, 2], [3, 3], [4, 4]])
    np.testing.assert_array_equal(recording.samples.values, expected)
    assert recording.samples.values.flags.c_contiguous
    assert (recording.channels, recording.classes) == (("x", "^y.*$"), ("01", "1"))
    assert recording.label.tolist() == [0, -1, 1, 0]
    assert (recording.rate, recording.has_cases) == (50.0, False)


def test_float_after_many_integers_is_not_truncated(write_file):
    recording = read_recording([write_file("x\n" + "1\n" * 5000 + "1.5\n")])
    assert recording.samples.values[-1, 0] == 1.5
    assert (recording.rate, recording.samples.names) == (None, ["data"])


def test_timestamps_parse_with_mixed_zones_and_precisions(write_file):
    times = [
        "2027-01-02T10:00:00Z",
        "2027-01-02 10:00:01",
        "2027-01-02T12:00:02.000001+02:00",
        "2027-01-02 05:00:03.5-0500",
    ]
    recording = read_recording([write_file("time,x\n" + "".join(f"{time},1\n" for time in times))])
    assert (recording.samples.time - START_MS * 1000).tolist() == [0, 1e6, 2_000_001, 3.5e6]


def test_options_select_columns_and_rate_generates_timestamps_per_device(write_file):
    path = write_file("subject,note,x,y,activity\n1,a,1,2,run\n2,b,3,4,sit\n1,c,5,6,run\n")
    options = ReadOptions(device="subject", label="activity", channels=("y", "x"), rate=4)
    recording = read_recording([path], options)
    assert get_device_ids(recording) == ["1", "2", "1"]
    assert recording.samples.time.tolist() == [0, 0, 250_000]
    assert recording.samples.values.tolist() == [[2, 1], [4, 3], [6, 5]]


def test_model_channels_are_selected_by_name_or_option(write_file):
    path = write_file("x,note,y\n1,a,2\n")
    assert read_recording([path], channels=["y", "x"]).samples.values.tolist() == [[2, 1]]
    renamed = read_recording([path], ReadOptions(channels=("y", "x")), channels=["0", "1"])
    assert (renamed.channels, renamed.samples.values.tolist()) == (("0", "1"), [[2, 1]])
    with pytest.raises(InputError, match="no channel 'z'"):
        read_recording([path], channels=["x", "z"])


@pytest.mark.parametrize(("column", "flag"), [("T", "--time"), ("unit_id", "--device")])
def test_unassigned_time_or_device_column_is_rejected(write_file, column, flag):
    with pytest.raises(InputError, match=flag):
        read_recording([write_file(f"{column},x\n1,2\n")], channels=["x"], default_rate=50)


def test_device_id_is_reused_across_files_only_when_timestamps_increase(write_file):
    paths = [
        write_file("device,time,x\n" + make_csv_rows("a", first, 10), f"{name}.csv")
        for name, first in [("one", 0), ("two", 10), ("three", 15)]
    ]
    assert get_device_ids(read_recording(paths)) == ["a"] * 20 + [f"a ({paths[2]})"] * 10


def test_files_are_joined_by_column_name(write_file):
    recording = read_recording(
        [write_file("x,y\n1,2\n", "a.csv"), write_file("y,x\n4,3\n", "b.csv")]
    )
    assert recording.samples.values.tolist() == [[1, 2], [3, 4]]
    assert get_device_ids(recording) == ["a", "b"]
    with pytest.raises(InputError, match="the channels are 'x', 'z'"):
        read_recording([write_file("x,y\n1,2\n", "a.csv"), write_file("x,z\n4,3\n", "b.csv")])


def test_loader_keeps_duplicate_rows(write_file):
    recording = read_recording(
        [write_file("device,time,x\n" + "".join(make_csv_rows("a", n // 3, 1) for n in range(60)))]
    )
    assert (len(recording.samples), recording.rate) == (60, 50.0)


def test_archive_cases_load_as_devices(write_file):
    ts = read_recording([write_file(TS_HEADER + "1,2,3:4,5,6:b\n7,8,9:1,2,3:a\n", "set.ts")])
    assert ts.samples.values.tolist() == [[1, 4], [2, 5], [3, 6], [7, 1], [8, 2], [9, 3]]
    assert (ts.channels, ts.label.tolist()) == (("0", "1"), [1, 1, 1, 0, 0, 0])
    ucr = read_recording([write_file("-1\t0.5\t2\t3\n1\t4\t5\t6\n", "set_TRAIN.tsv")])
    assert ucr.samples.values.ravel().tolist() == [0.5, 2, 3, 4, 5, 6]
    assert (ucr.channels, ucr.classes) == (("0",), ("-1", "1"))
    for recording in ts, ucr:
        assert recording.samples.device.tolist() == [0, 0, 0, 1, 1, 1]
        assert (recording.has_cases, recording.rate) == (True, None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x,y\n", "no samples"),
        ("a.csv", "x,x\n1,2\n", "duplicate column names"),
        ("a.csv", "x,y\n1,2\n3\n5,6\n", "line 3 has 1 "),
        ("a.csv", b"x,label\n1,caf\xe9\n", "a.csv"),
        ("a.csv", "subject_id,x\n1,2\n", "--device-column"),
        ("a.csv", "device,x\n,2\n", "a device ID"),
        ("a.csv", "time,x\n9999-01-01T10:00:00Z,1\n", "1970 to 2199"),
        ("a.csv", f"time,x\n{START_MS},1\n,2\n", "no value in data row 2"),
        ("a.csv", "device,time,x\n" + make_csv_rows("a", 0, 20, step=0), "timestamps repeat"),
        ("a.csv", "device,time,x\n" + make_csv_rows("a", 0, 20, step=-20), "decrease"),
        ("a.csv", "time,label\n1,a\n", "no channel column remains"),
        ("a.ts", TS_HEADER + "1,2:a\n1,2:3,4\n", "no label"),
        ("a.ts", TS_HEADER.replace("false", "true"), "timestamps"),
        ("a.csv", "", "no samples"),
        ("a.csv", "x,y\n1,2,3\n", "does not match the 3 columns"),
        ("a.csv", "x\n1,5\n2,5\n", "--separator"),
        ("a.csv", "x,y\n1,2\n3,4\n5,6,7\n", "line 4 has 3 "),
        ("a.csv", "x;y\n1,234;2\n", "--decimal"),
        ("a.csv", "x;y\n1,5;2.5\n", "--decimal"),
        ("a.csv", "x,y\n1,2\n3,4\n5,oops\n", "'oops' in data row 3"),
        ("a.csv", 'x,label\n1,"a\n2,b\n', "never closed"),
        ("a.csv", "x,y\n1,2\n".encode("utf-16"), "--encoding"),
        ("a.csv", ",x\n2027-01-02,1\n", "--time-column 'Unnamed: 0'"),
        ("a.csv", "".join(f"{n / 50},{n % 3}\n" for n in range(20)), "--time-column '0'"),
        ("a.csv", "ts,timestamp,x\n1,2,3\n", "--time-column"),
        ("a.csv", "time,x\n0,1\n20,1\n40,1\n", "unit is ambiguous.*--time-format"),
        ("a.csv", "time,x\n46389.5,1\n46389.6,1\n", "excel"),
        ("a.csv", "time,x\n01/02/2027 10:00,1\n", "--time-format day-first"),
        ("a.csv", "time,x\n2027-02-30T10:00:00Z,1\n", "--time-format"),
        ("a.csv.gz", "x\n1\n", "not a readable"),
        ("a.jsonl", '{"x":1}\n{"x":\n', "line 2"),
        ("a.json", '[{"x":1}]', "JSON array"),
        ("a.tsv", "\t".join("1" * 20), "_TRAIN.tsv"),
        ("a.ts", TS_HEADER + "?,?:a\n", "line 6.*no values"),
        ("a.csv", "x,y\nlow,high\n1,2\n3,4\n", "ambiguous header.*--skip-rows"),
        ("a.parquet", "not parquet", "not a readable"),
    ],
)
def test_ambiguous_or_invalid_file_raises_input_error(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_recording([write_file(content, name)])
