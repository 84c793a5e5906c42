"""Compiles a field mapping to a parser from message bodies to documents.

A document is an object that contains channels: one sample, or a block of samples as arrays.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_tsc.core.batches import BoolArray, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.serialization.bulk_operations import (
    MessageErrors,
    concatenate_lists,
    mask_identical,
    parse_batch,
    replace_masked,
    take_items,
)
from stream_tsc.serialization.decoding.struct_compiler import LeafField, StructCompiler
from stream_tsc.serialization.decoding.timestamps import RawTimestamp
from stream_tsc.serialization.mapping import (
    FieldMapping,
    FieldPath,
    format_field_path,
    parse_field_path,
)

# Sentinel for an absent channel, outside float32's range. NaN represents an explicit null.
ABSENT = -1.2345678912345e307
type ChannelValue = float | bool | list[float | bool | None] | None
_Identifier = str | int | None


@dataclass(slots=True)
class DocumentBatch:
    items: list[Any]
    message_index: Int64Array
    group_index: Int64Array  # equal for the documents of one array
    parents: list[Any] | None = None  # by group index: the object that contains the array

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, mask: BoolArray) -> DocumentBatch:
        if mask.all():
            return self
        items = list(compress(self.items, mask.tolist()))
        return DocumentBatch(items, self.message_index[mask], self.group_index[mask], self.parents)


class DocumentReader:
    def __init__(self, mapping: FieldMapping, channels: Sequence[str]) -> None:
        self._compiler = compiler = StructCompiler()
        self.value_fields = _build_value_fields(mapping, channels)
        self.context_fields = _build_context_fields(mapping)
        self._filters = {f"only.{path}": str(expected) for path, expected in mapping.only.items()}
        samples = None if mapping.samples is None else parse_field_path(mapping.samples)

        # A sample is an array or an object. Paths of the other type refer to its parent.
        self._is_row = _starts_with_index(self.value_fields[0].path)
        self._sample_fields = self._select_context_fields(self.value_fields[0].path)
        sample_type = compiler.compile_struct([*self.value_fields, *self._sample_fields.values()])
        self._parent_fields: dict[str, LeafField] = {}
        self._get_samples = None
        if samples:
            self._parent_fields = self._select_context_fields(samples)
            self._parent_can_be_sample = not (self._is_row or _starts_with_index(samples))
            array = LeafField("samples", samples, list[sample_type] | None)  # type: ignore[valid-type]
            leaves = [array, *self._parent_fields.values()]
            root_type = compiler.compile_struct(
                leaves + (self.value_fields if self._parent_can_be_sample else [])
            )
            self._get_samples = self.create_getter(samples)
        else:
            root_type = sample_type
        if samples == ():
            root_type = list[root_type]  # type: ignore[valid-type]
        elif not root_type.__struct_config__.array_like:
            root_type |= list[root_type]  # type: ignore[valid-type]
        self._get_root = None
        if root := parse_field_path(mapping.root or ()):
            root_type = compiler.compile_struct([LeafField("root", root, root_type | None)])
            self._get_root = self.create_getter(root)
        self._root_name = format_field_path(root)
        self._parse = compiler.create_parser(root_type)

    def create_getter(self, *paths: FieldPath) -> attrgetter:
        return attrgetter(*map(self._compiler.get_attribute_path, paths))

    def read_documents(
        self, bodies: Sequence[bytes | None], errors: MessageErrors
    ) -> DocumentBatch:
        """Parse `bodies` and apply root, samples and only. Add the failures to `errors`."""
        items, message_index, parse_errors = parse_batch(self._parse, bodies)
        for index, error in parse_errors.items():
            empty = "empty", "the message has no value"
            errors[index] = self.describe_error(error) if bodies[index] else empty
        documents = DocumentBatch(items, message_index, message_index)
        if self._get_root:
            documents.items = list(map(self._get_root, items))
            lacks_root = mask_identical(documents.items, None)
            errors.add(
                message_index[lacks_root], "missing_field", f"{self._root_name} is absent or null"
            )
            documents = documents[~lacks_root]
        if list in set(map(type, documents.items)):
            documents = _flatten_arrays(documents, errors)
        if self._get_samples:
            arrays = list(map(self._get_samples, documents.items))
            outer = DocumentBatch(
                arrays, documents.message_index, np.arange(len(documents)), documents.items
            )
            if (lacks_array := mask_identical(arrays, None)).any():
                if self._parent_can_be_sample:
                    outer.items = replace_masked(
                        arrays, lacks_array, compress(documents.items, lacks_array.tolist())
                    )
                else:
                    errors.add(
                        documents.message_index[lacks_array],
                        "missing_field",
                        "missing the samples array",
                    )
                    outer = outer[~lacks_array]
            documents = outer if lacks_array.all() else _flatten_arrays(outer, errors)
        for role, expected in self._filters.items():
            texts = map(str, self.get_field(role, documents))
            documents = documents[np.fromiter(map(expected.__eq__, texts), bool, len(documents))]
        return documents

    def get_own_field(self, role: str, documents: DocumentBatch) -> list[Any]:
        if role not in self._sample_fields:
            return [None] * len(documents)
        return list(map(self.create_getter(self._sample_fields[role].path), documents.items))

    def inherit_field(self, role: str, documents: DocumentBatch, values: list[Any]) -> list[Any]:
        """Replace each None in `values` with the field `role` of the document's parent."""
        if documents.parents is None or role not in self._parent_fields or None not in values:
            return values
        inherited = list(map(self.create_getter(self._parent_fields[role].path), documents.parents))
        is_missing = mask_identical(values, None)
        return replace_masked(
            values, is_missing, take_items(inherited, documents.group_index[is_missing])
        )

    def get_field(self, role: str, documents: DocumentBatch) -> list[Any]:
        return self.inherit_field(role, documents, self.get_own_field(role, documents))

    def describe_error(self, error: Exception) -> tuple[str, str]:
        """Return the rejection reason and detail for a parse error."""
        if isinstance(error, RecursionError):
            return "malformed", "the JSON is nested too deeply"
        detail = str(error)[:200]
        if not isinstance(error, msgspec.ValidationError):
            return "malformed", detail
        time = self.context_fields.get("time")
        if time and re.search(
            rf"(?<!\w){re.escape(format_field_path(time.path))}(\[\d+\])?`$", detail
        ):
            return "bad_time", detail
        return "wrong_type", detail

    def _select_context_fields(self, path: FieldPath) -> dict[str, LeafField]:
        """Return the context fields whose first step, key or index, has the type of `path`'s."""
        return {
            role: leaf
            for role, leaf in self.context_fields.items()
            if _starts_with_index(leaf.path) == _starts_with_index(path)
        }


def _build_value_fields(mapping: FieldMapping, channels: Sequence[str]) -> list[LeafField]:
    if unknown := sorted(mapping.channels.keys() - set(channels)):
        raise InputError(
            f"[input.channels] names {unknown[0]!r}, but the channels are {', '.join(channels)}"
        )
    if mapping.channel_value is not None:
        # Parsed later, because the value of an unused channel may have any type.
        absent = msgspec.Raw(repr(ABSENT))
        return [
            LeafField("channel_value", parse_field_path(mapping.channel_value), msgspec.Raw, absent)
        ]
    prefix = parse_field_path(mapping.channels_in or ())
    leaves = []
    for name in channels:
        field = mapping.get_channel(name).field
        path = prefix + ((name,) if field is None else parse_field_path(field))
        leaves.append(LeafField(f"the channel {name!r}", path, ChannelValue, ABSENT))
    return leaves


def _build_context_fields(mapping: FieldMapping) -> dict[str, LeafField]:
    field_specs: dict[str, tuple[Any, Any]] = {
        "device": (None if mapping.device_from == "header" else mapping.device, _Identifier),
        "time": (mapping.time, RawTimestamp | list[RawTimestamp] | None),
        "rate": (mapping.rate, float | None),
        "period": (mapping.period, float | None),
        "channel_name": (mapping.channel_name, _Identifier),
    }
    field_specs |= {f"only.{path}": (path, _Identifier) for path in mapping.only}
    return {
        role: LeafField(role, parse_field_path(path), field_type)
        for role, (path, field_type) in field_specs.items()
        if isinstance(path, str | tuple)
    }


def _starts_with_index(path: FieldPath) -> bool:
    return bool(path) and isinstance(path[0], int)


def _flatten_arrays(documents: DocumentBatch, errors: MessageErrors) -> DocumentBatch:
    """Replace each item that is a list with its elements."""
    arrays = documents.items
    if (is_scalar := ~mask_identical(map(type, arrays), list)).any():
        arrays = replace_masked(arrays, is_scalar, zip(compress(arrays, is_scalar.tolist())))
    counts = np.fromiter(map(len, arrays), np.int64, len(arrays))
    message_index = documents.message_index.repeat(counts)
    if not counts.all():
        errors.add(
            np.setdiff1d(documents.message_index, message_index),
            "empty",
            "the array has no samples",
        )
    items = concatenate_lists(arrays)
    return DocumentBatch(
        items, message_index, documents.group_index.repeat(counts), documents.parents
    )
