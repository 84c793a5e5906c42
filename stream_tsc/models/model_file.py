"""The model file: a ZIP of a JSON manifest, NumPy arrays and ONNX graphs, with no pickles."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_tsc.errors import InputError
from stream_tsc.models.base import NamedArrays
from stream_tsc.models.spec import ModelSpec

FORMAT_VERSION = 1
MAX_UNCOMPRESSED_BYTES = 1 << 30
MANIFEST_NAME = "manifest.json"


class _VersionHeader(msgspec.Struct):
    format: int


class Manifest(_VersionHeader):
    kind: str
    spec: ModelSpec = msgspec.field(name="contract")
    training: dict[str, Any]


def write_archive(path: Path, manifest: Manifest, arrays: NamedArrays) -> None:
    """Replace `path` atomically, so that a concurrent reader never sees a partial file."""
    members = [(MANIFEST_NAME, msgspec.json.format(msgspec.json.encode(manifest)))]
    members += [_encode_member(name, array) for name, array in arrays.items()]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            # The default ZipInfo timestamp is constant, which makes the file reproducible.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.write_bytes(buffer.getvalue())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def read_archive(file: io.BufferedReader) -> tuple[Manifest, NamedArrays]:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 20:,} MiB")
        text = archive.read(MANIFEST_NAME)
        version = msgspec.json.decode(text, type=_VersionHeader).format
        if version != FORMAT_VERSION:
            raise InputError(
                f"it has format {version} and this release reads format {FORMAT_VERSION}; "
                "upgrade stream-tsc"
            )
        # zipfile verifies the CRC only when a member is read to its end.
        names = [name for name in archive.namelist() if name.endswith((".npy", ".onnx"))]
        arrays = dict(_decode_member(name, archive.read(name)) for name in names)
        return msgspec.json.decode(text, type=Manifest), arrays


def _encode_member(name: str, array: np.ndarray) -> tuple[str, bytes]:
    """Encode an array as .npy. ONNX bytes are stored raw, so that other tools can open them."""
    if name.endswith(".onnx"):
        return name, array.tobytes()
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return f"{name}.npy", content.getvalue()


def _decode_member(name: str, content: bytes) -> tuple[str, np.ndarray]:
    if name.endswith(".onnx"):
        return name, np.frombuffer(content, np.uint8)
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    return name.removesuffix(".npy"), array
