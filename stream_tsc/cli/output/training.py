"""Progress and results of the commands that fit models."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stream_tsc.cli.output.text import print_table
from stream_tsc.core.formatting import format_percent

if TYPE_CHECKING:
    from stream_tsc.models.spec import ModelSpec
    from stream_tsc.training.kinds import ProgressCallback
    from stream_tsc.training.model_selection import Comparison


def print_spec(spec: ModelSpec) -> None:
    """Print `spec` before training, so that a column misread as a channel is noticed early."""
    from stream_tsc.recordings.name_matching import format_names

    def format_length(sample_count: int) -> str:
        duration = f" ({sample_count / spec.rate:g} s)" if spec.rate else ""
        return f"{sample_count:,} sample{'s' * (sample_count > 1)}{duration}"

    print(f"Channels {format_names(spec.channels)}")
    print(f"Window {format_length(spec.window)}, hop {format_length(spec.hop)}", flush=True)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that shows a bar per stage on a terminal, and otherwise one line."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Progress(console=console, disable=not console.is_terminal) as progress:

        def update_progress(stage: str, completed: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = progress.add_task(stage)
                if progress.disable:
                    print(stage, file=sys.stderr)
            progress.update(tasks[stage], completed=completed, total=total)

        yield update_progress


def print_comparison(comparison: Comparison) -> None:
    print(
        f"Compared on {comparison.held_out_windows:,} windows in {comparison.folds} "
        f"fold{'s' * (comparison.folds > 1)}, holding out {comparison.held_out}"
    )
    print(f"Each fit trained on up to {comparison.training_windows:,} windows")
    rows = [
        (
            kind,
            *map(format_percent, (result.accuracy, min(result.fold_accuracy), result.macro_f1)),
            f"{result.microseconds_per_window:,.1f}",
            f"{result.bytes_per_device:,}",
            f"{result.training_seconds:,.1f}",
        )
        for kind, result in sorted(comparison.kinds.items(), key=lambda item: -item[1].accuracy)
    ]
    if rows:
        header = "kind", "accuracy", "worst fold", "macro F1", "us/window", "bytes/device", "fit s"
        print_table(header, rows)
    for kind, reason in comparison.unfinished.items():
        print(f"{kind}: {reason}")
    if comparison.best:
        best = comparison.kinds[comparison.best]
        is_tied = any(result.accuracy > best.accuracy for result in comparison.kinds.values())
        print(f"Best: {comparison.best}{', as the quickest to stream in a near tie' * is_tied}")
