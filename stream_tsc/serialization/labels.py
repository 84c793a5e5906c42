"""JSON encoding and decoding of labels."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from stream_tsc.core.batches import Int64Array
from stream_tsc.core.events import LabelInterval
from stream_tsc.core.timestamps import MAX_TIMESTAMP_US, format_rfc3339
from stream_tsc.serialization.bulk_operations import parse_batch
from stream_tsc.serialization.decoding.timestamps import (
    RawTimestamp,
    convert_to_microseconds,
    describe_expected_timestamp,
)
from stream_tsc.serialization.messages import MessageBatch, Rejection

LABEL_REJECTION_REASON = "bad_label"
MAX_LABEL_BYTES = 64 << 10


class _LabelRecord(msgspec.Struct, gc=False):
    start: RawTimestamp
    end: RawTimestamp
    label: str | int
    device: str | int | None = None


class DecodedLabels(NamedTuple):
    labels: list[LabelInterval]
    message_index: Int64Array  # for each label, the index of its message
    rejections: list[Rejection]


_parse_json = msgspec.json.Decoder(_LabelRecord, strict=False).decode


def decode_labels(
    messages: MessageBatch, time_unit: str | None, max_name_length: int
) -> DecodedLabels:
    """Decode `messages`. An invalid message is rejected without affecting the others."""
    bodies, message_indices, errors = parse_batch(_parse_label, messages.values)
    rejections = [
        Rejection(index, LABEL_REJECTION_REASON, str(error)) for index, error in errors.items()
    ]
    timestamps = [timestamp for body in bodies for timestamp in (body.start, body.end)]
    intervals = convert_to_microseconds(timestamps, time_unit).reshape(-1, 2).tolist()
    labels, accepted_indices = [], []
    for index, body, (start, end) in zip(message_indices.tolist(), bodies, intervals, strict=True):
        device = _get_device_id(body, messages.keys[index])
        label = LabelInterval(device, start, end, str(body.label))
        if detail := _describe_label_error(label, time_unit, max_name_length):
            rejections.append(Rejection(index, LABEL_REJECTION_REASON, detail))
        else:
            labels.append(label)
            accepted_indices.append(index)
    return DecodedLabels(labels, np.array(accepted_indices, np.int64), sorted(rejections))


def encode_labels(labels: Iterable[LabelInterval]) -> list[bytes]:
    return [
        msgspec.json.encode(
            label._asdict()
            | {"start": format_rfc3339(label.start), "end": format_rfc3339(label.end)}
        )
        for label in labels
    ]


def _parse_label(value: bytes | None) -> _LabelRecord:
    if not value:
        raise msgspec.DecodeError("the message has no value")
    if len(value) > MAX_LABEL_BYTES:
        raise msgspec.DecodeError(
            f"the label has {len(value):,} bytes; the maximum is {MAX_LABEL_BYTES:,}"
        )
    return _parse_json(value)


def _get_device_id(body: _LabelRecord, key: bytes | None) -> str:
    if body.device not in (None, ""):
        return str(body.device)
    try:
        return (key or b"").decode()
    except UnicodeDecodeError:
        return ""


def _describe_label_error(
    label: LabelInterval, time_unit: str | None, max_name_length: int
) -> str | None:
    if not label.device:
        return "the device field is missing, and the key is absent, empty or not UTF-8"
    if not label.label:
        return "the label is empty"
    if max(len(label.device), len(label.label)) > max_name_length:
        return f"device or label exceeds max_name_length of {max_name_length:,}"
    if not (0 <= label.start < MAX_TIMESTAMP_US and 0 <= label.end < MAX_TIMESTAMP_US):
        return f"start and end: {describe_expected_timestamp(time_unit)}"
    if label.end < label.start:
        return f"end {label.end} us is before start {label.start} us"
    return None
