"""Normalized column name matching (`Acc X (g)` matches `acc_x`) and name lists for errors."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from stream_tsc.errors import InputError

_WITH_UNIT = re.compile(r"(.*\S) ?[(\[]([^()\[\]]*)[)\]]")


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    """Join up to `max_count` names, quoted to reveal whitespace and escape control characters."""
    text = ", ".join(repr(name[:80]) for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"


def split_unit(name: str) -> tuple[str, str | None]:
    """Split `name` into its lowercase snake_case base name and its bracketed unit, if any."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    match = _WITH_UNIT.fullmatch(name)
    base_name, unit = match.groups() if match else (name, None)
    return re.sub(r"[ _]+", "_", base_name.casefold()), unit


def find_columns(names: Sequence[str], header: Sequence[str]) -> list[str | None]:
    """Return the column of `header` that matches each name, or None. Stated units must agree."""
    exact_names = set(header)
    candidates = defaultdict(list)
    for column in header:
        base_name, unit = split_unit(column)
        candidates[base_name].append((column, unit))

    def find_column(name: str) -> str | None:
        base_name, unit = split_unit(name)
        matches = [
            column
            for column, other_unit in candidates[base_name]
            if unit == other_unit or None in (unit, other_unit)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{name!r} is ambiguous: it matches {format_names(matches)}; use the exact name"
            )
        return matches[0] if matches else None

    return [name if name in exact_names else find_column(name) for name in names]


def find_channels(names: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return a distinct column of `header` for each name, or raise InputError."""
    columns = find_columns(names, header)
    if missing := [name for name, column in zip(names, columns, strict=True) if column is None]:
        raise InputError(
            f"no channel {format_names(missing)}; the file has {format_names(header)}. "
            "List the columns to use with --channels"
        )
    if len(set(columns)) < len(columns):
        raise InputError(f"two of the channels {format_names(names)} match the same column")
    return [column for column in columns if column is not None]
