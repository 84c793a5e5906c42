"""A fast path that transcodes simple line protocol to JSON without creating Python objects.

It supports ASCII with single spaces and decimal numbers, and without escapes, comments or duplicate
keys. It rejects nothing: any other message falls back to the full parser.
"""

from collections.abc import Sequence
from operator import length_hint
from typing import Any

import numpy as np

from stream_tsc.jit.decorators import compiled, inlined
from stream_tsc.jit.simd import get_pointer

MAX_KEY_COUNT, MAX_TOKEN_BYTES = 128, 200
# A 6-byte line expands to at most 66 bytes, and an unsupported line is discarded after at most 100
# additional bytes.
MAX_EXPANSION_FACTOR, PADDING_BYTES = 16, 100
_NEWLINE, _SPACE, _QUOTE, _HASH, _COMMA, _MINUS, _DOT, _ZERO, _NINE, _EQUALS = b'\n "#,-.09='
_BACKSLASH, _I, _U, _TILDE, _COLON, _OPEN, _CLOSE = b"\\iu~:[]"
_MEASUREMENT, _TAGS, _FIELDS, _TIME, _NO_TIME, _END, _TRUE, _FALSE, _POINT_ZERO = (
    np.frombuffer(text, np.uint8)
    for text in (
        *(b'{"measurement":', b',"tags":{', b'},"fields":{', b'},"time":', b"null", b"},"),
        *(b"true", b"false", b".0"),
    )
)


def transcode_to_json(bodies: Sequence[bytes | None]) -> list[Any]:
    """Return the full parser's result as JSON for each body, or empty bytes if unsupported."""
    ends = (np.fromiter(map(length_hint, bodies), np.int64, len(bodies)) + 1).cumsum() - 1
    # A newline sentinel follows each message, so the scans need no bounds checks.
    joined = b"\n".join([body or b"" for body in (*bodies, None)])
    out = np.empty(MAX_EXPANSION_FACTOR * len(joined) + PADDING_BYTES, np.uint8)
    length = _transcode_batch(
        np.frombuffer(joined, np.uint8), ends, out, np.empty(MAX_KEY_COUNT, np.int64)
    )
    return out[:length].tobytes().split(b"\n")[:-1]


@compiled
def _transcode_batch(source: Any, ends: Any, target: Any, hash_buffer: Any) -> int:
    # Raw pointers avoid array reference counting, which takes five times as long as the parsing.
    text, out, key_hashes = get_pointer(source), get_pointer(target), get_pointer(hash_buffer)
    pos = out_pos = 0
    for end in ends:
        start, line_count = out_pos, 0
        out[out_pos] = _SPACE
        out_pos += 1
        while 0 <= pos < end:
            pos, out_pos = _transcode_line(text, pos, out, out_pos, key_hashes)
            line_count += 1
        if pos < 0 or not line_count:
            out_pos = start
        elif line_count == 1:
            out_pos -= 1  # overwrite the trailing comma
        else:
            out[start], out[out_pos - 1] = _OPEN, _CLOSE
        out[out_pos] = _NEWLINE
        pos, out_pos = end + 1, out_pos + 1
    return out_pos


@inlined
def _transcode_line(
    text: Any, pos: int, out: Any, out_pos: int, key_hashes: Any
) -> tuple[int, int]:
    """Each `_transcode_*` step returns the new `pos` (-1 if unsupported) and `out_pos`."""
    if text[pos] == _HASH:
        return -1, out_pos
    pos, out_pos, _ = _transcode_token(text, pos, out, _write_literal(_MEASUREMENT, out, out_pos))
    out_pos = _write_literal(_TAGS, out, out_pos)
    if pos >= 0 and text[pos] == _COMMA:
        pos, out_pos = _transcode_pairs(text, pos + 1, out, out_pos, key_hashes, False)
    if pos < 0 or text[pos] != _SPACE:
        return -1, out_pos
    pos, out_pos = _transcode_pairs(
        text, pos + 1, out, _write_literal(_FIELDS, out, out_pos), key_hashes, True
    )
    if pos < 0:
        return -1, out_pos
    out_pos = _write_literal(_TIME, out, out_pos)
    if text[pos] == _SPACE:
        pos, out_pos = _transcode_integer(text, pos + 1, out, out_pos)
    else:
        out_pos = _write_literal(_NO_TIME, out, out_pos)
    if pos < 0 or text[pos] != _NEWLINE:
        return -1, out_pos
    return pos + 1, _write_literal(_END, out, out_pos)


@inlined
def _transcode_pairs(
    text: Any, pos: int, out: Any, out_pos: int, key_hashes: Any, is_field_set: bool
) -> tuple[int, int]:
    for count in range(MAX_KEY_COUNT):
        pos, out_pos, token_hash = _transcode_token(text, pos, out, out_pos)
        if pos < 0 or text[pos] != _EQUALS:
            break
        for index in range(count):
            if key_hashes[index] == token_hash:
                return -1, out_pos
        key_hashes[count], out[out_pos] = token_hash, _COLON
        if is_field_set:
            pos, out_pos = _transcode_value(text, pos + 1, out, out_pos + 1)
        else:
            pos, out_pos, _ = _transcode_token(text, pos + 1, out, out_pos + 1)
        if pos < 0 or text[pos] != _COMMA:
            return pos, out_pos
        out[out_pos] = _COMMA
        pos, out_pos = pos + 1, out_pos + 1
    return -1, out_pos


@inlined
def _transcode_token(text: Any, pos: int, out: Any, out_pos: int) -> tuple[int, int, int]:
    """Also return a hash of the token, to detect duplicate keys."""
    first, token_hash = pos, 0
    out[out_pos] = _QUOTE
    while _is_unescaped(text[pos]) and text[pos] not in (_SPACE, _COMMA, _EQUALS):
        token_hash = token_hash * 131 + text[pos]
        out[out_pos + 1] = text[pos]
        pos, out_pos = pos + 1, out_pos + 1
    out[out_pos + 1] = _QUOTE
    return pos if 0 < pos - first <= MAX_TOKEN_BYTES else -1, out_pos + 2, token_hash


@inlined
def _transcode_value(text: Any, pos: int, out: Any, out_pos: int) -> tuple[int, int]:
    first = pos
    if text[pos] == _QUOTE:
        pos += 1
        while _is_unescaped(text[pos]):
            pos += 1
        is_supported = text[pos] == _QUOTE and pos - first <= MAX_TOKEN_BYTES
        return (
            (pos + 1, _copy_bytes(text, first, pos + 1, out, out_pos))
            if is_supported
            else (-1, out_pos)
        )
    if text[pos] > _NINE:
        if _starts_with(text, pos, _TRUE):
            return pos + len(_TRUE), _write_literal(_TRUE, out, out_pos)
        return (
            (pos + len(_FALSE), _write_literal(_FALSE, out, out_pos))
            if _starts_with(text, pos, _FALSE)
            else (-1, out_pos)
        )
    pos, out_pos = _transcode_integer(text, pos, out, out_pos)
    if pos < 0:
        return -1, out_pos
    if text[pos] == _I or (text[pos] == _U and text[first] != _MINUS):
        return pos + 1, out_pos
    if text[pos] != _DOT:
        return pos, _write_literal(_POINT_ZERO, out, out_pos)
    end = _skip_digits(text, pos + 1)
    return (
        (end, _copy_bytes(text, pos, end, out, out_pos))
        if 1 < end - pos <= MAX_TOKEN_BYTES
        else (-1, out_pos)
    )


@inlined
def _transcode_integer(text: Any, pos: int, out: Any, out_pos: int) -> tuple[int, int]:
    first = pos + 1 if text[pos] == _MINUS else pos
    end = _skip_digits(text, first)
    fits_int64 = 0 < end - first < 19 or (end - first == 19 and text[first] < _NINE)
    if not fits_int64 or (text[first] == _ZERO and end - first > 1):
        return -1, out_pos
    return end, _copy_bytes(text, pos, end, out, out_pos)


@inlined
def _skip_digits(text: Any, pos: int) -> int:
    while _ZERO <= text[pos] <= _NINE:
        pos += 1
    return pos


@inlined
def _is_unescaped(byte: int) -> bool:
    return _SPACE <= byte <= _TILDE and byte != _QUOTE and byte != _BACKSLASH


@inlined
def _starts_with(text: Any, pos: int, literal: Any) -> bool:
    matched = 0
    while matched < len(literal) and text[pos + matched] == literal[matched]:
        matched += 1
    return matched == len(literal)


@inlined
def _copy_bytes(text: Any, first: int, end: int, out: Any, out_pos: int) -> int:
    for step in range(end - first):
        out[out_pos + step] = text[first + step]
    return out_pos + end - first


@inlined
def _write_literal(literal: Any, out: Any, out_pos: int) -> int:
    return _copy_bytes(literal, 0, len(literal), out, out_pos)
