from stream_tsc.recordings.loader import read_recording
from tests.support.recording_files import get_device_ids


def test_directories_and_globs_expand_in_natural_order(tmp_path):
    (tmp_path / "runs").mkdir()
    for name in "day-10.csv", "day-2.csv", ".hidden.csv", "notes.md":
        (tmp_path / "runs" / name).write_text("x\n1\n")
    for path in tmp_path, tmp_path / "*" / "day-*":
        assert get_device_ids(read_recording([path])) == ["day-2", "day-10"]
