"""Arguments and helpers that several commands share."""

import inspect
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stream_tsc.errors import InputError

type Command = Callable[..., None]

ModelArgument = Annotated[Path, Argument(help="Path of the model file.")]
LabeledDataArgument = Annotated[
    list[Path], Argument(help="Labeled recordings: files, directories or glob patterns.")
]
ModelOutputOption = Annotated[Path, Option("--output", "-o", help="Model file to write.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def validate_output_path(output: Path, inputs: Iterable[Path | None]) -> None:
    """Fail before a long computation if `output` is not writable or is one of `inputs`."""
    if output.is_dir():
        raise InputError(f"cannot write {output}: it is a directory")
    if output.resolve() in (path.resolve() for path in inputs if path):
        raise InputError(f"cannot write {output}: it is an input file")
    try:
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error


def set_signature(command: Command, parameters: list[inspect.Parameter]) -> Command:
    """Make `command` declare `parameters`, from which typer builds its options."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
