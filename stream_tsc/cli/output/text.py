"""Prints user-supplied text with its control characters escaped."""

from collections.abc import Iterable, Sequence

from stream_tsc.core.formatting import escape_text


def print_escaped(*lines: str) -> None:
    """Print `lines`, replacing non-printable characters with escape sequences."""
    for line in lines:
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows`, each a user-supplied name (escaped) followed by right-aligned values."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(title, justify="right") for title in header[1:]]
    table = Table(Column(header[0], overflow="fold"), *columns, box=None)
    for name, *values in rows:
        table.add_row(escape_text(name), *values)
    Console(markup=False, emoji=False, highlight=False).print(table)
