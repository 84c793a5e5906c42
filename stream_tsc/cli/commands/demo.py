"""`stream-tsc demo`: run the whole pipeline on bundled data."""

from pathlib import Path
from typing import Annotated

from typer import Option


def start_demo(
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the demo recordings to DIR and exit.")
    ] = None,
) -> None:
    """Train on smartwatch recordings, then classify held-out subjects live. Needs no broker."""
    if export is None:
        from stream_tsc.demo.runner import run_demo

        run_demo()
    else:
        from stream_tsc.demo.files import export_recordings

        print(*export_recordings(export), sep="\n")
