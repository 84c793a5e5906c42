"""Assignment of the device, time, label and channel roles to the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from stream_tsc.errors import InputError
from stream_tsc.recordings.name_matching import (
    find_channels,
    find_columns,
    format_names,
    split_unit,
)
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.readers.cell_parsing import parse_strings

_TIME_PATTERN = (
    r"(_?time|time_?stamp|date_?time|date|ts|epoch|unix_?time|elapsed(_time)?|time_elapsed)"
    r"(_(s|secs?|seconds|ms|millis|us|ns|utc))?|seconds(_elapsed)?|millis|@timestamp"
)
# Used as a channel, a matching column would leak into the model. Ignored, it would merge devices or
# gaps into one window. The user must therefore assign its role explicitly.
_ROLE_PATTERNS = {
    "device": r"device|id|subject|user|participant|(.*[_.-]id)|(device|subject|user|sensor)_?id",
    "time": rf"t|{_TIME_PATTERN}|(time|time_?stamp|epoch)[_.].*",
    "label": r"labels?|class|target|activity",
}
_UNNAMED_PATTERN = r"Unnamed: \d+|__index_level_\d+__|"
_FREE_TEXT_PATTERN = r"notes?|remarks?|comments?|description"
_CHANNELS_HINT = "list the channels with --channels"


def resolve_columns(
    head: pl.DataFrame, options: ReadOptions, requested_channels: Sequence[str] | None
) -> ReadOptions:
    """Return `options` with each role set to its column name in `head`, or None if absent."""
    header = head.columns
    selected = None if requested_channels is None else find_channels(requested_channels, header)
    configured = {"device": options.device, "time": options.time, "label": options.label}
    roles = {
        role: _find_configured_column(role, name, header)
        for role, name in configured.items()
        if name is not None
    }
    unassigned = [name for name in header if name not in {*roles.values(), *(selected or ())}]
    roles |= {
        role: _find_default_column(role, unassigned) for role in configured.keys() - roles.keys()
    }
    remaining = [
        name
        for name in header
        if name not in roles.values()
        and not re.fullmatch(_FREE_TEXT_PATTERN, name.lower())
        and not (re.fullmatch(_UNNAMED_PATTERN, name) and _is_empty_or_index(head[name]))
    ]

    channels = remaining if selected is None else selected
    if conflicts := [name for name in channels if name in roles.values()]:
        raise InputError(
            f"{format_names(conflicts)} cannot be both a channel and the device, time or label"
        )
    if not channels:
        raise InputError(f"no channel column remains; the file has {format_names(header)}")

    if selected is None:
        _validate_channel_columns(head, channels)
    else:
        unused = sorted(set(remaining) - set(selected))
        if roles["device"] is None and options.channels is None:
            _reject_role_candidates("device", unused, _CHANNELS_HINT)
        if roles["time"] is None and options.rate is None:
            _reject_unnamed_columns(
                [name for name in unused if re.fullmatch(_UNNAMED_PATTERN, name)], "set --rate"
            )
            _reject_role_candidates("time", unused, "set --rate")
    device, time, label = (roles[role] for role in configured)
    return replace(options, device=device, time=time, label=label, channels=tuple(channels))


def _find_configured_column(role: str, name: str, header: Sequence[str]) -> str | None:
    if (column := find_columns([name], header)[0]) is None:
        raise InputError(
            f"no column {name!r} for --{role}-column; the file has {format_names(header)}"
        )
    return column


def _find_default_column(role: str, names: Sequence[str]) -> str | None:
    if role in names:
        return role
    matches = [name for name in names if split_unit(name)[0] == role]
    if not matches and role == "time":
        # An uppercase T often means temperature, so it does not match.
        matches = [n for n in names if re.fullmatch(f"t|{_TIME_PATTERN}", split_unit(n)[0])]
        matches = [n for n in matches if split_unit(n)[0] != "t" or n.startswith("t")]
    if len(matches) > 1:
        raise InputError(f"ambiguous {role} column: {format_names(matches)}; set --{role}-column")
    return matches[0] if matches else None


def _is_empty_or_index(column: pl.Series) -> bool:
    """Return whether an unnamed column is empty or contains row numbers."""
    cells = parse_strings(column.alias("cells"))
    if cells.is_null().all():
        return True
    is_index_name = column.name in ("", "Unnamed: 0") or column.name.startswith("__")
    return is_index_name and cells.str.contains(r"^\d{1,9}$").all()


def _validate_channel_columns(head: pl.DataFrame, channels: Sequence[str]) -> None:
    for role in _ROLE_PATTERNS:
        _reject_role_candidates(role, channels, _CHANNELS_HINT)
    for name in channels:
        if name.lower() in ("index", "row"):
            raise InputError(f"column {name!r} appears to be a row index; {_CHANNELS_HINT}")
        if re.fullmatch(_UNNAMED_PATTERN, name) or (
            name.isdigit() and _is_mostly_increasing(head[name])
        ):
            _reject_unnamed_columns([name], _CHANNELS_HINT)


def _reject_unnamed_columns(names: Sequence[str], hint: str) -> None:
    if names:
        raise InputError(
            f"column {names[0]!r} has no name and may contain timestamps. If so, set "
            f"--time-column {names[0]!r}; otherwise {hint}"
        )


def _is_mostly_increasing(column: pl.Series) -> bool:
    text = parse_strings(column.alias("cells")).str.replace(",", ".", literal=True)
    differences = text.cast(pl.Float64, strict=False).diff().drop_nulls()
    return len(differences) >= 10 and (differences > 0).sum() > 0.9 * len(differences)


def _reject_role_candidates(role: str, names: Sequence[str], hint: str) -> None:
    for name in names:
        if re.fullmatch(_ROLE_PATTERNS[role], split_unit(name)[0]):
            raise InputError(
                f"column {name!r} looks like a {role} column. If so, select it "
                f"with --{role}-column; otherwise {hint}"
            )
