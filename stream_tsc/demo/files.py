"""The bundled recordings."""

import shutil
from pathlib import Path

from stream_tsc.errors import InputError

TRAIN_PATH, TEST_PATH, CREDIT_PATH = (
    Path(__file__).with_name(name) for name in ("train.parquet", "test.parquet", "CREDIT.txt")
)


def export_recordings(directory: Path) -> list[Path]:
    """Copy the bundled files to `directory` without overwriting any, and return their paths."""
    sources = {directory / path.name: path for path in (TRAIN_PATH, TEST_PATH, CREDIT_PATH)}
    for target, source in sources.items():
        if target.exists() and target.read_bytes() != source.read_bytes():
            raise InputError(f"{target} exists with different contents; change --export")
    directory.mkdir(parents=True, exist_ok=True)
    for target, source in sources.items():
        if not target.exists():
            shutil.copyfile(source, target)
    return list(sources)
