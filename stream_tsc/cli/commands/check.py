"""`stream-tsc check`: validate a topic or recordings against a model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Context, Exit, Option, echo

from stream_tsc.cli.options.common import JsonOption, ModelArgument
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.settings import (
    CONNECTION_HELP,
    SOURCE_HELP,
    TIMING_HELP,
    add_connection_options,
    add_source_options,
)
from stream_tsc.cli.output.text import print_escaped
from stream_tsc.config.loader import format_flag, resolve_settings
from stream_tsc.config.settings import SourceSettings
from stream_tsc.errors import InputError
from stream_tsc.recordings.read_options import ReadOptions

if TYPE_CHECKING:
    from stream_tsc.validation.report import ValidationReport

TOPIC_ONLY_FLAGS = ("messages", "seconds", *SOURCE_HELP, *CONNECTION_HELP)
SHARED_FLAGS = ("model", "files", "json", *TIMING_HELP)


@add_connection_options
@add_source_options
@add_read_options
def check_input(
    context: Context,
    model: ModelArgument,
    files: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="Recordings, instead of a topic.")
    ] = None,
    *,
    read_options: ReadOptions,
    messages: Annotated[
        int, Option(min=1, max=10_000_000, help="Maximum messages to read, over all partitions.")
    ] = 50_000,
    seconds: Annotated[float, Option(min=0, help="Timeout for reading the topic.")] = 20,
    json: JsonOption = False,
) -> None:
    """Validate a topic or recordings against a model. Commits and writes nothing.

    The exit status is 1 if a problem is found.
    """
    from stream_tsc.models.model import load

    # A flag's default must not override an environment variable or the config file.
    provided_flags = {
        name: value
        for name, value in context.params.items()
        if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"
    }
    for name in provided_flags:
        if name not in SHARED_FLAGS and (name in TOPIC_ONLY_FLAGS) == bool(files):
            input_kind = "topic" if files else "file"
            raise InputError(f"{format_flag(name)} applies only when checking a {input_kind}")
    if files:
        from stream_tsc.validation.timing_checks import check_files

        report = check_files(load(model), files, read_options)
    else:
        from stream_tsc.tools.topic_check import check_topic

        settings = resolve_settings(SourceSettings, provided_flags, os.environ)
        report = check_topic(load(model), settings, messages, seconds)
    if json:
        echo(msgspec.json.encode(report))
    else:
        _print_report(report)
    raise Exit(0 if report.ok else 1)


def _print_report(report: ValidationReport) -> None:
    if report.messages is not None:
        print_escaped(
            f"Messages    {report.messages:,} read, {sum(report.rejected.values()):,} rejected",
            f"Partitions  {report.partitions:,}",
        )
    if report.samples:
        rate, model_rate = (
            f"{hz:g} Hz" if hz else "none" for hz in (report.rate, report.model_rate)
        )
        examples = ", ".join(repr(name[:80]) for name in report.device_examples)
        counts = ", ".join(f"{count:,} {rule}" for rule, count in report.timing.items())
        print_escaped(
            f"Samples     {report.samples:,}",
            f"Devices     {report.devices:,}, such as {examples}",
            f"Rate        {rate}; the model's is {model_rate}",
            f"Timing      {counts or 'every sample passes unchanged'}",
            f"Windows     {report.windows:,}",
        )
    for finding in report.findings:
        print_escaped(f"{'Problem' if finding.problem else 'Note':12}{finding.text}")
    if report.ok:
        print_escaped("No problem found")
