"""Options that describe how to read a recording."""

import functools
import inspect
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from stream_tsc.cli.options.common import Command, set_signature
from stream_tsc.cli.options.settings import TIMING_HELP
from stream_tsc.config.settings import DEFAULT_TIMING, split_names
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.recordings.read_options import ReadOptions


def _make_option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel="Recording format")


def _build_read_options(
    *,
    device_column: Annotated[
        str | None, _make_option("NAME", "Device ID column. Default: device, else one per file.")
    ] = None,
    time_column: Annotated[
        str | None, _make_option("NAME", "Timestamp column. Default: time, timestamp or similar.")
    ] = None,
    label_column: Annotated[
        str | None, _make_option("NAME", "Class label column. Default: label.")
    ] = None,
    channels: Annotated[
        str | None, _make_option("A,B,...", "Channel columns. Default: the model's, or all others.")
    ] = None,
    rate: Annotated[
        float | None, _make_option("HZ", "Sample rate. Default: inferred from the timestamps.")
    ] = None,
    order: Annotated[
        str, _make_option("time|arrival", TIMING_HELP["order"])
    ] = DEFAULT_TIMING.order,
    lateness: Annotated[
        float, _make_option("SECONDS", TIMING_HELP["lateness"])
    ] = DEFAULT_TIMING.lateness,
    hold: Annotated[str | None, _make_option("A,B,...", TIMING_HELP["hold"])] = None,
    hold_seconds: Annotated[
        float | None, _make_option("SECONDS", TIMING_HELP["hold_seconds"])
    ] = None,
    labels: Annotated[
        Path | None, _make_option("FILE", "Table of label intervals: device, start, end, label.")
    ] = None,
    time_format: Annotated[
        str | None,
        _make_option(
            "FORMAT", "s, ms, us, ns, min, h, excel, day-first, month-first or a strftime pattern."
        ),
    ] = None,
    separator: Annotated[
        str | None, _make_option("CHAR", "Field delimiter: a character, tab or space.")
    ] = None,
    decimal: Annotated[str | None, _make_option("point|comma", "Decimal separator.")] = None,
    skip_rows: Annotated[int, _make_option("N", "Lines to skip at the start of a text file.")] = 0,
    encoding: Annotated[str, _make_option("NAME", "Encoding of a text file.")] = "utf-8-sig",
) -> ReadOptions:
    timing = TimingRules(cast(Any, order), lateness, split_names(hold or ()), hold_seconds)
    return ReadOptions(
        device_column,
        time_column,
        label_column,
        None if channels is None else split_names(channels),
        rate,
        timing,
        labels,
        time_format,
        separator,
        decimal,
        skip_rows,
        encoding,
    )


def add_read_options(command: Command) -> Command:
    """Replace the `read_options` parameter of `command` with one option per field."""
    options = inspect.signature(_build_read_options).parameters
    parameters = [*inspect.signature(command).parameters.values(), *options.values()]

    @functools.wraps(command)
    def call_command(**arguments: Any) -> None:
        read_options = _build_read_options(**{name: arguments.pop(name) for name in options})
        command(read_options=read_options, **arguments)

    return set_signature(call_command, [p for p in parameters if p.name != "read_options"])
