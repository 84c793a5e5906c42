"""Decoding of non-JSON formats with the same field mapping as JSON."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, count
from operator import not_
from typing import Any

import msgspec

from stream_tsc.records.messages import Refused
from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import DecodedBatch, MessageBatch, Rejection

# A round trip through JSON costs far less than parsing, and reuses its validation rules.
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class DocumentDecoder:
    """A decoder for any format whose messages can be parsed to dicts.

    Parameters
    ----------
    mapping
        The paths of the device, time and channels in a parsed document.
    channels
        The model's channel names, in order.
    parse
        Converts a non-empty message body to a dict or a list of dicts, whose values may include
        datetimes, Decimals, dicts and lists. It raises `Refused` to reject the message, or
        `Unavailable` to have the batch retried.
    shortcut
        An optional fast path that converts a batch of bodies to JSON. It returns None or empty
        bytes for each body that requires `parse`.
    """

    def __init__(
        self,
        mapping: FieldMapping,
        channels: Sequence[str],
        parse: Callable[[bytes], Any],
        shortcut: Callable[[Sequence[bytes | None]], list[Any]] = lambda bodies: (
            [None] * len(bodies)
        ),
    ) -> None:
        self._parse, self._shortcut = parse, shortcut
        self._decoder = JsonDecoder(channels, mapping)

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        """Decode a batch to samples, and a rejection for each invalid message.

        Parameters
        ----------
        messages
            Consecutive records of one partition.
        """
        parser_rejections: dict[int, Rejection] = {}
        bodies = self._shortcut(messages.values)
        for index in compress(count(), map(not_, bodies)):
            try:
                if body := messages.values[index]:
                    bodies[index] = _convert_to_json(self._parse(body))
            except Refused as error:
                parser_rejections[index] = Rejection(index, error.reason, error.detail)
        samples, message_index, rejections = self._decoder.decode(replace(messages, values=bodies))
        return DecodedBatch(
            samples,
            message_index,
            [parser_rejections.get(rejection.message_index, rejection) for rejection in rejections],
        )


def _convert_to_json(document: Any) -> bytes:
    try:
        return _encode_json(document)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise Refused("malformed", str(error)[:200]) from None
