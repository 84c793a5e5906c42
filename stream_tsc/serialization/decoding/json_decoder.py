"""Decoding of JSON messages to samples, according to a field mapping.

msgspec validates each message against a struct, and the fields are gathered with `map` and
`fromiter`, so no Python bytecode runs per valid message.
"""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.serialization.bulk_operations import (
    MessageErrors,
    parse_batch,
    replace_masked,
    take_items,
)
from stream_tsc.serialization.decoding.channel_values import ChannelReader
from stream_tsc.serialization.decoding.document_reader import DocumentBatch, DocumentReader
from stream_tsc.serialization.decoding.sample_times import TimeReader
from stream_tsc.serialization.mapping import FieldMapping, format_field_path
from stream_tsc.serialization.messages import DecodedBatch, MessageBatch, Rejection

REJECTION_REASONS = (
    "empty",
    "malformed",
    "missing_field",
    "no_channels",
    "wrong_type",
    "unequal_lengths",
    "bad_time",
    "no_device",
)

_is_blank = frozenset([None, ""]).__contains__


class JsonDecoder:
    """Decodes JSON to samples of `channels`. Without `mapping`, fields have their default paths."""

    def __init__(self, channels: Sequence[str], mapping: FieldMapping | None = None) -> None:
        mapping = (mapping or FieldMapping()).with_defaults(device="device", time="time")
        self._mapping = mapping
        self._reader = DocumentReader(mapping, channels)
        self._channel_reader = ChannelReader(mapping, channels, self._reader)
        self._time_reader = TimeReader(mapping, self._reader)
        self._no_channels_error = _describe_missing_channels(mapping, self._reader)

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        errors = MessageErrors()
        documents = self._reader.read_documents(messages.values, errors)
        documents, values, sizes = self._channel_reader.read_values(documents, errors)
        is_rejected = np.ones(len(messages), bool)
        is_rejected[documents.message_index] = False
        errors.add(is_rejected.nonzero()[0], *self._no_channels_error)
        device_ids = self._read_device_ids(documents, messages, errors)
        time = self._time_reader.read_timestamps(
            documents, sizes, device_ids, messages.timestamps, errors
        )

        device, message_index = np.arange(len(documents)), documents.message_index
        if sizes:
            device, message_index = device.repeat(sizes.counts), message_index.repeat(sizes.counts)
        samples = SampleBatch(device_ids, device, time, values)
        if errors:
            is_rejected[list(errors)] = True
            if is_rejected[documents.message_index].any():
                is_accepted = ~is_rejected[message_index]
                samples, message_index = samples[is_accepted], message_index[is_accepted]
        rejections = [Rejection(index, *error) for index, error in sorted(errors.items())]
        return DecodedBatch(samples, message_index, rejections)

    def _read_device_ids(
        self, documents: DocumentBatch, messages: MessageBatch, errors: MessageErrors
    ) -> list[str]:
        device_ids = self._reader.get_field("device", documents)
        if _are_nonempty_strings(device_ids):
            return device_ids
        if not any(device_ids) and device_ids.count(None) == len(device_ids):
            return self._decode_fallback_ids(messages, documents.message_index, errors)
        is_blank = np.fromiter(map(_is_blank, device_ids), bool, len(device_ids))
        fallback_ids = self._decode_fallback_ids(
            messages, documents.message_index[is_blank], errors
        )
        return replace_masked(list(map(str, device_ids)), is_blank, fallback_ids)

    def _decode_fallback_ids(
        self, messages: MessageBatch, indices: Int64Array, errors: MessageErrors
    ) -> list[str]:
        raw_ids, detail = self._get_fallback_ids(messages, indices)
        device_ids, valid_indices, decode_errors = parse_batch(bytes.decode, raw_ids)
        if decode_errors or not all(device_ids):
            device_ids = replace_masked(
                [""] * len(raw_ids), np.isin(np.arange(len(raw_ids)), valid_indices), device_ids
            )
            errors.add(indices[np.fromiter(map(_is_blank, device_ids), bool)], "no_device", detail)
        return device_ids

    def _get_fallback_ids(
        self, messages: MessageBatch, indices: Int64Array
    ) -> tuple[list[bytes | None], str]:
        """Return the device ids from record keys or headers, and the error for a missing id."""
        source, device = self._mapping.device_from, self._mapping.device
        if source == "field":
            return [b""] * len(indices), f"missing device field {device!r}"
        if source == "header":
            headers = take_items(messages.headers or [()] * len(messages), indices)
            header_values = list(map(methodcaller("get", device), map(dict, headers)))
            return header_values, f"the header {device!r} is absent, empty or not UTF-8"
        detail = "the key is absent, empty or not UTF-8"
        if source == "auto":
            detail = f"missing device field {device!r}, and {detail}"
        return take_items(messages.keys, indices), detail


def _are_nonempty_strings(device_ids: list[Any]) -> bool:
    try:
        "".join(device_ids)  # the fastest type check for a list of strings
    except TypeError:
        return False
    return all(device_ids)


def _describe_missing_channels(mapping: FieldMapping, reader: DocumentReader) -> tuple[str, str]:
    if mapping.channel_name is not None:
        detail = f"{mapping.channel_name!r} matches no channel name"
    else:
        detail = f"missing all channels, such as {format_field_path(reader.value_fields[0].path)!r}"
    if mapping.only:
        detail += f", in a sample that matches {mapping.only}"
    return "no_channels" if mapping.splits_channels or mapping.only else "missing_field", detail
