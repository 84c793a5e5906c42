"""The imports that Confluent's serializers omit from a Protobuf schema's references."""

import re
import runpy
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.resources import files

from google.protobuf.descriptor_pb2 import FileDescriptorProto

_GOOGLE_PATH = re.compile(r"google/(protobuf|type)/[a-z_]+\.proto")
_CONFLUENT_PATH = re.compile(r"confluent/(meta|type/decimal|type/variant)\.proto")


def load_builtin_file(path: str) -> FileDescriptorProto:
    """Return the descriptor for `path`, or an empty one, which suffices if no type is used."""
    if _CONFLUENT_PATH.fullmatch(path):
        return FileDescriptorProto.FromString(_load_confluent_descriptor(path))
    if path == "confluent/types/decimal.proto":  # written by older Python serializers
        return FileDescriptorProto(
            dependency=["confluent/type/decimal.proto"], public_dependency=[0]
        )
    if _GOOGLE_PATH.fullmatch(path):
        with suppress(ModuleNotFoundError):
            module = import_module(f"{path.removesuffix('.proto').replace('/', '.')}_pb2")
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return FileDescriptorProto()


@cache
def _load_confluent_descriptor(path: str) -> bytes:
    # Importing the module would import Confluent's registry client, which needs optional packages.
    module_path = files("confluent_kafka") / "schema_registry" / path.replace(".proto", "_pb2.py")
    return runpy.run_path(str(module_path))["DESCRIPTOR"].serialized_pb
