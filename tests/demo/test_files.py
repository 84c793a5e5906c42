import pytest

from stream_tsc import InputError
from stream_tsc.demo.files import export_recordings
from stream_tsc.recordings.loader import read_recording


def test_exported_train_and_test_subjects_are_disjoint(tmp_path):
    *recording_paths, credit_path = export_recordings(tmp_path / "data")
    train, test = (set(read_recording([path]).samples.names) for path in recording_paths)
    assert (len(train), len(test), train & test) == (7, 3, set())
    assert "David M. Burns" in credit_path.read_text()


def test_export_does_not_overwrite_existing_file(tmp_path):
    (tmp_path / "test.parquet").write_text("existing")
    with pytest.raises(InputError, match="exists"):
        export_recordings(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
