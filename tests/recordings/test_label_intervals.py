import pytest

from stream_tsc.errors import InputError


def test_interval_table_assigns_labels_and_rejects_invalid_intervals(read_content, tmp_path):
    labels = tmp_path / "labels.csv"
    data = "device,time_s,x\n" + "".join(f"{name},{n},1\n" for n in range(5) for name in "ab")
    labels.write_text("Device;Start (s);End (s);Label\na;2;3;walk\na;0;2;sit\nb;4;9;sit\n")
    assert read_content(data, labels=labels).label.reshape(5, 2).T.tolist() == [
        [0, 0, 1, 1, -1],
        [-1, -1, -1, -1, 0],
    ]
    labels.write_text("start,end,label\n1,1.5,sit\n")
    assert read_content(data, labels=labels).label.tolist() == [-1, -1, 0, 0, *[-1] * 6]
    for rows, message in [
        ("a,0,3,sit\na,2,4,walk", "row 2 overlaps"),
        ("a,3,0,sit", "ends before"),
        ("c,0,3,sit", "no sample is within"),
    ]:
        labels.write_text("device,start,end,label\n" + rows)
        with pytest.raises(InputError, match=message):
            read_content(data, labels=labels, time_format="s")
