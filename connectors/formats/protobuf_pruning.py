"""Removes unused fields from Protobuf descriptors, so that the parser skips their bytes."""

from collections.abc import Sequence, Set
from typing import Any

from google.protobuf.descriptor_pb2 import EDITION_2023, FeatureSet, FileDescriptorProto

from stream_tsc.serialization.mapping import FieldMapping, parse_field_path

from .protobuf_documents import SCALAR_CONVERTERS


def collect_field_names(mapping: FieldMapping, channels: Sequence[str]) -> set[str]:
    """Return every name that occurs in a path of `mapping`, including the default paths."""
    paths: list[object] = [
        *(mapping.root, mapping.samples, mapping.channels_in, *mapping.only),
        *(mapping.time, mapping.rate, mapping.period, mapping.channel_name, mapping.channel_value),
        None if mapping.device_from == "header" else mapping.device,
    ]
    names = {"device", "time"}
    if mapping.channel_name is None:
        paths += [mapping.get_channel(name).field or (name,) for name in channels]
    for path in paths:
        if isinstance(path, str | tuple):
            names.update(step for step in parse_field_path(path) if isinstance(step, str))
    return names


def prune_file(file: FileDescriptorProto, field_names: Set[str]) -> FileDescriptorProto:
    """Return a copy of `file` with only the fields in `field_names`, and no UTF-8 validation."""
    pruned = FileDescriptorProto()
    pruned.CopyFrom(file)
    pruned.ClearField("service")
    pruned.ClearField("extension")
    if pruned.syntax == "proto3":  # only the editions syntax can disable the validation
        pruned.syntax, pruned.edition = "editions", EDITION_2023
        pruned.options.features.field_presence = FeatureSet.IMPLICIT
    if pruned.syntax == "editions":
        pruned.options.features.utf8_validation = FeatureSet.NONE
    for message in pruned.message_type:
        _prune_message(message, f"{pruned.package}.{message.name}", field_names)
    return pruned


def _prune_message(message: Any, full_name: str, field_names: Set[str]) -> None:
    if full_name in SCALAR_CONVERTERS:
        return
    message.ClearField("extension")
    if not message.options.map_entry:
        for index in reversed(range(len(message.field))):
            if message.field[index].name not in field_names:
                del message.field[index]
    _remove_empty_oneofs(message)
    for field in message.field:
        field.ClearField("proto3_optional")  # its oneof remains, and tracks presence
        if field.options.features.HasField("utf8_validation"):
            field.options.features.ClearField("utf8_validation")
    used_type_names = {field.type_name.rpartition(".")[2] for field in message.field}
    for nested in message.nested_type:
        if nested.options.map_entry and nested.name not in used_type_names:
            nested.ClearField("options")
            nested.ClearField("field")
        _prune_message(nested, f"{full_name}.{nested.name}", field_names)


def _remove_empty_oneofs(message: Any) -> None:
    members = [field for field in message.field if field.HasField("oneof_index")]
    used_indices = sorted({field.oneof_index for field in members})
    for field in members:
        field.oneof_index = used_indices.index(field.oneof_index)
    for index in reversed(range(len(message.oneof_decl))):
        if index not in used_indices:
            del message.oneof_decl[index]
