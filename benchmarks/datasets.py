"""Dataset loading and result caching for the accuracy benchmarks."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.recording import Recording

DATASETS, SPLITS, SEED = ("hapt", "motionsense"), ("train", "test"), 0


def load_splits(directory: Path) -> list[Recording]:
    """Return the recordings in train.parquet and test.parquet."""
    return [read_recording([directory / f"{split}.parquet"]) for split in SPLITS]


def load_archive_splits(directory: Path) -> list[Recording]:
    """Return the train and test recordings of a UCR or UEA dataset."""
    return [read_recording(list(directory.glob(f"*_{split.upper()}.ts*"))) for split in SPLITS]


@contextmanager
def open_cache_directory(path: Path | None) -> Iterator[Path]:
    """Yield `path`, which is created if missing, or a temporary directory if it is None."""
    with tempfile.TemporaryDirectory() as temp_directory:
        (directory := path or Path(temp_directory)).mkdir(parents=True, exist_ok=True)
        yield directory
