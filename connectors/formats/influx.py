"""Influx line protocol. Each line is a document of `measurement`, `tags`, `fields` and `time`."""

import re
from collections.abc import Sequence
from typing import Any

from line_protocol_parser import LineFormatError, parse_line

from stream_tsc.records.documents import DocumentDecoder
from stream_tsc.records.messages import Refused
from stream_tsc.serialization.mapping import FieldMapping
from stream_tsc.serialization.messages import Decoder

from .influx_jit import transcode_to_json

# A line ends at the first newline outside a string, and a string can only be a field's value.
_LINE_PATTERN = re.compile(
    rb"""[ \t\r\n]*+ (?:
        \#[^\n]*+
        | ( (?:[^ \\\n]++|\\.?)++ (?:[^=\\\n]++|\\.?|="(?:[^"\\]++|\\[\s\S]?)*+"?|=)*+ )
        | \Z
    )""",
    re.VERBOSE,
)


def create_decoder(mapping: FieldMapping, channels: Sequence[str]) -> Decoder:
    mapping = mapping.with_defaults(time_unit="ns", channels_in="fields", device="tags.device")
    transcode_to_json([])  # triggers JIT compilation before any transaction is open
    return DocumentDecoder(mapping, channels, parse_lines, shortcut=transcode_to_json)


def parse_lines(body: bytes) -> Any:
    try:
        if b'"' in body:
            lines = filter(None, _LINE_PATTERN.findall(body))
        else:
            lines = filter(bytes.strip, body.split(b"\n"))
        if points := list(filter(None, map(parse_line, lines))):
            return points if len(points) > 1 else points[0]
    except (LineFormatError, ValueError) as error:
        raise Refused("malformed", str(error)[:200]) from None
    raise Refused("empty", "the message has only comments and blank lines")
