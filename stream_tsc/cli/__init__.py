"""The `stream-tsc` command. Commands import numba and scikit-learn lazily to keep --help fast."""

import os
import sys
from typing import Annotated

import typer

from stream_tsc.cli.commands.check import check_input
from stream_tsc.cli.commands.classify import classify_recordings
from stream_tsc.cli.commands.compare import compare_models
from stream_tsc.cli.commands.demo import start_demo
from stream_tsc.cli.commands.evaluate import evaluate_model
from stream_tsc.cli.commands.explain import explain_prediction
from stream_tsc.cli.commands.import_ import import_onnx_model
from stream_tsc.cli.commands.inspect import inspect_model
from stream_tsc.cli.commands.record import record_topic
from stream_tsc.cli.commands.replay import replay_recording
from stream_tsc.cli.commands.run import run_service
from stream_tsc.cli.commands.train import train_and_save_model
from stream_tsc.cli.options.common import Command
from stream_tsc.errors import StreamTscError

app = typer.Typer(
    help="Classify live sensor streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, Command] = {
    "demo": start_demo,
    "train": train_and_save_model,
    "compare": compare_models,
    "evaluate": evaluate_model,
    "explain": explain_prediction,
    "classify": classify_recordings,
    "inspect": inspect_model,
    "check": check_input,
    "run": run_service,
    "replay": replay_recording,
    "record": record_topic,
    "import": import_onnx_model,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"stream-tsc {version('stream-tsc')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (StreamTscError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename is not None:
            message = f"{os.fsdecode(error.filename)}: {error.strerror}"
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
