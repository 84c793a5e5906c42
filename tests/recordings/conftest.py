import pytest

from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.read_options import ReadOptions


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="data.txt", model=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording([tmp_path / name], ReadOptions(**options), model)

    return read_content
