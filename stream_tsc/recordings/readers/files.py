"""Path expansion, decompression and block reading of recording files."""

import bz2
import csv
import glob
import gzip
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from stream_tsc.errors import InputError

type PathLike = str | os.PathLike[str]

STDIN = Path("-")
PARQUET_SUFFIXES = (".parquet", ".pq")
BLOCK_CHARACTERS = 1 << 22
MAX_LINE_LENGTH = 1 << 24

_RECORDING_SUFFIXES = (
    *PARQUET_SUFFIXES,
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".jsonl",
    ".ndjson",
    ".ts",
)
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, csv.Error)


def find_files(paths: PathLike | Iterable[PathLike], exclude: Path | None = None) -> list[Path]:
    """Expand directories and globs to files in natural order (day-2 before day-10)."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else paths
    files: dict[Path, Path] = {}
    for path in (file for pattern in patterns for file in _expand_path(Path(pattern))):
        if path.resolve() in files:
            raise InputError(f"{path} is specified more than once")
        files[path.resolve()] = path
    if exclude is not None:
        files.pop(exclude.resolve(), None)
    if not files:
        raise InputError("no recording file was specified")
    return list(files.values())


def _expand_path(path: Path) -> list[Path]:
    if path == STDIN or (path.exists() and not path.is_dir()):
        return [path]
    if path.is_dir():
        names = glob.glob("**/[!_]*", root_dir=path, recursive=True)
        children = [
            path / name for name in names if get_format_suffix(Path(name)) in _RECORDING_SUFFIXES
        ]
        children = list(filter(Path.is_file, children))
        if not children:
            raise InputError(f"{path}: the directory has no {', '.join(_RECORDING_SUFFIXES)} file")
        return sorted(children, key=_make_natural_sort_key)
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_make_natural_sort_key)
    if not matches:
        return [path]
    files = (file for match in matches if match.exists() for file in _expand_path(match))
    return list(dict.fromkeys(files))


def _make_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring any compression suffix."""
    return strip_compression_suffix(path).suffix.lower()


def get_default_device_name(path: Path) -> str:
    return "stdin" if path == STDIN else strip_compression_suffix(path).stem


def open_text(path: Path, encoding: str) -> TextIO:
    try:
        if path == STDIN:
            return open(sys.stdin.fileno(), encoding=encoding, closefd=False)
        return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known text encoding") from None


def read_line(file: TextIO) -> str:
    line = file.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(f"a line exceeds the limit of {MAX_LINE_LENGTH:,} characters")
    return line


def read_text_blocks(file: TextIO, prefix: str, quoted: bool) -> Iterator[str]:
    """Yield blocks of complete lines, beginning with `prefix`.

    If `quoted`, a line break inside quotes does not end a block.
    """
    while text := prefix + file.read(BLOCK_CHARACTERS) + read_line(file):
        lines, quote_count, extra_length = [text], text.count('"') if quoted else 0, 0
        while quote_count % 2:
            lines.append(read_line(file))
            quote_count += lines[-1].count('"')
            extra_length += len(lines[-1])
            if not lines[-1] or extra_length > MAX_LINE_LENGTH:
                raise InputError('a quotation mark (") is never closed')
        yield "".join(lines)
        prefix = ""


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Translate errors raised while reading `path` into an InputError that names the file."""
    name = "stdin" if path == STDIN else path
    if path != STDIN:
        path.stat()  # raises FileNotFoundError for a missing file of any format
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except UnicodeError as error:
        raise InputError(
            f"{name}: {error}. If it is text, set its encoding, for example --encoding cp1252 or "
            "--encoding utf-16; save a workbook as CSV"
        ) from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, *_READ_ERRORS) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{name}: not a readable file: {reason!r}") from None
