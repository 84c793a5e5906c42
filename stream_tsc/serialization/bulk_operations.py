"""Bulk operations on Python objects that execute no bytecode per item."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import repeat
from operator import iadd, is_, length_hint
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Int64Array

PARSE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError)


class MessageErrors(dict[int, tuple[str, str]]):
    """The reason and detail of each message's first error, by message index."""

    def add(self, message_indices: Int64Array, reason: str, detail: str) -> None:
        for index in set(message_indices.tolist()):
            self.setdefault(index, (reason, detail))


def parse_batch(
    parse: Callable[[Any], Any], inputs: Sequence[Any]
) -> tuple[list[Any], Int64Array, dict[int, Exception]]:
    """Return the results of `parse`, their indices in `inputs`, and the errors by index."""
    results: list[Any] = []
    errors: dict[int, Exception] = {}
    remaining = map(parse, inputs)
    while True:
        try:
            # After an exception, `extend` keeps the earlier results and `map` resumes.
            results.extend(remaining)
            break
        except PARSE_ERRORS as error:
            errors[len(results) + len(errors)] = error.with_traceback(None)
    input_indices = np.arange(len(inputs))
    return results, np.delete(input_indices, list(errors)) if errors else input_indices, errors


def concatenate_lists(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return reduce(iadd, rows, [])


def try_pack_numbers(items: list[Any], dtype: type[np.float64 | np.int64]) -> NDArray[Any] | None:
    """Return None unless every item is a number of `dtype`. Twice as fast as NumPy."""
    packed = np.empty(len(items), dtype)
    try:
        struct.Struct(f"{len(items)}{packed.dtype.char}").pack_into(packed.data, 0, *items)
    except struct.error:
        return None
    return packed


def pack_numbers(items: list[Any], dtype: type[np.float64 | np.int64]) -> NDArray[Any]:
    """Convert `items` to an array. None becomes NaN, and a list raises ValueError."""
    packed = try_pack_numbers(items, dtype)
    return np.fromiter(items, dtype, len(items)) if packed is None else packed


def take_items(items: Sequence[Any], indices: Int64Array) -> list[Any]:
    return np.fromiter(items, object, len(items))[indices].tolist()


def replace_masked(items: list[Any], mask: BoolArray, replacements: Iterable[Any]) -> list[Any]:
    """Return `items` with successive `replacements` where `mask` is true."""
    if mask.all():
        return list(replacements)
    if not mask.any():
        return items
    merged = np.fromiter(items, object, len(items))
    merged[mask] = np.fromiter(replacements, object)
    return merged.tolist()


def mask_identical(items: Iterable[Any], expected: Any) -> BoolArray:
    """Return a mask of the items that are the object `expected`."""
    return np.fromiter(map(is_, items, repeat(expected)), bool)


def get_list_lengths(items: Sequence[Any]) -> Int64Array:
    """Return the length of each list, and -1 for any other item."""
    return np.fromiter(map(length_hint, items, repeat(-1)), np.int64, len(items))


def get_indices_within_runs(counts: Int64Array) -> Int64Array:
    """Return the concatenation of `range(count)` for each of `counts`."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
