"""Placeholders for invalid field values, which reject a message only if the mapping reads them."""

import math
import re
from functools import reduce
from operator import getitem

import msgspec

from stream_tsc.errors import InputError
from stream_tsc.records.documents import DocumentDecoder
from stream_tsc.serialization.mapping import parse_field_path
from stream_tsc.serialization.messages import DecodedBatch, MessageBatch, Rejection

MAX_DECIMAL_BYTES = 64  # conversion time is quadratic in the length
_ERROR_KEY = "<invalid value>"
_UNEXPECTED_OBJECT = re.compile(r"got `object` - at `\$\.?(.+)`$")

type InvalidValue = dict[str, str]


def create_invalid_value(description: str) -> InvalidValue:
    """Return an object, a type that no channel, time or device accepts."""
    return {_ERROR_KEY: description}


def convert_decimal(unscaled: bytes, scale: object) -> float | InvalidValue:
    """Convert a big-endian two's-complement integer, divided by 10 to the power of `scale`."""
    if type(scale) is not int:
        return create_invalid_value(f"decimal scale {scale!r:.40} is not an integer")
    if len(unscaled) > MAX_DECIMAL_BYTES:
        return create_invalid_value(
            f"decimal has {len(unscaled)} bytes; the maximum is {MAX_DECIMAL_BYTES}"
        )
    return parse_decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def parse_decimal(text: str | bytes) -> float | InvalidValue:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    return create_invalid_value(f"decimal {text!r:.40} is not a finite 64-bit float")


def decode_utf8(data: bytes) -> str | InvalidValue:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        return create_invalid_value(f"string is not valid UTF-8 at byte {error.start}")


class InvalidValueDecoder(DocumentDecoder):
    """A `DocumentDecoder` whose rejections describe the invalid value that caused them."""

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        samples, message_indices, rejections = super().decode(messages)
        described = [self._describe_rejection(rejection, messages) for rejection in rejections]
        return DecodedBatch(samples, message_indices, described)

    def _describe_rejection(self, rejection: Rejection, messages: MessageBatch) -> Rejection:
        if not (match := _UNEXPECTED_OBJECT.search(rejection.detail)):
            return rejection
        document = msgspec.to_builtins(self._parse(messages.values[rejection.message_index] or b""))
        try:
            description = reduce(getitem, (*parse_field_path(match[1]), _ERROR_KEY), document)
        except LookupError, TypeError, InputError:  # an ordinary object, or an ambiguous path
            return rejection
        return rejection._replace(detail=f"{match[1]}: {description}"[:200])
