"""A terminal view of each device's signal and latest prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from stream_tsc.core.batches import Float32Array
from stream_tsc.demo.message_feed import BatchResult

TRACE_SAMPLES, SAMPLES_PER_BAR = 400, 10
_UNICODE_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.,-~=*#"
_LABEL_WIDTH = len("trapezius_extension")


@dataclass(slots=True)
class _DeviceRow:
    trace: Float32Array = field(default_factory=lambda: np.empty(0, np.float32))
    label: str = ""
    true_label: str = ""
    confidence: float = 0.0


class LiveView:
    """A rich renderable with one row per device, which plots the first channel, named `channel`."""

    def __init__(self, devices: Sequence[str], channel: str, total_samples: int) -> None:
        self._rows = {name: _DeviceRow() for name in devices}
        self._channel, self._total_samples = channel, total_samples
        self._sample_count = self._prediction_count = self._correct_count = 0

    def add_result(self, result: BatchResult) -> None:
        samples, predictions = result.samples, result.predictions
        names = np.array(samples.names)[samples.device]
        for name, row in self._rows.items():
            new_values = samples.values[names == name, 0]
            row.trace = np.concatenate([row.trace, new_values])[-TRACE_SAMPLES:]
        for index, label in enumerate(predictions.label):
            row = self._rows[predictions.device[index]]
            row.label, row.true_label = label, result.true_labels[index]
            row.confidence = float(predictions.probabilities[index].max())
        self._sample_count += len(samples)
        self._prediction_count += len(predictions)
        self._correct_count += result.correct_count

    def format_line(self) -> str:
        """Return the progress and the latest predictions as one line of plain text."""
        latest = (f"{name} {row.label} {row.confidence:.0%}" for name, row in self._rows.items())
        return f"{self._sample_count / self._total_samples:4.0%}  " + " | ".join(latest)

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        bars = _ASCII_BARS if options.ascii_only else _UNICODE_BARS
        width = min(options.max_width, 110)
        trace_width = min(max(width - 70, 5), TRACE_SAMPLES // SAMPLES_PER_BAR)
        table = Table(
            Column("device", no_wrap=True),
            Column(self._channel, width=trace_width, no_wrap=True, style="cyan"),
            Column("predicted", width=_LABEL_WIDTH, no_wrap=True),
            Column("confidence", justify="right"),
            Column("actual", width=_LABEL_WIDTH, no_wrap=True),
            box=None,
        )
        for name, row in self._rows.items():
            table.add_row(
                Text(name),
                Text(_render_sparkline(row.trace, bars)[-trace_width:]),
                Text(row.label, style="green" if row.label == row.true_label else "red"),
                f"{row.confidence:.0%}" if row.label else "",
                Text(row.true_label, style="dim"),
            )
        progress_bar = ProgressBar(self._total_samples, self._sample_count, width=width)
        yield from (Text(), table, Text(), progress_bar, Text())
        yield Text(
            f" {self._sample_count:,} messages in, {self._prediction_count:,} predictions out, "
            f"{self._correct_count / max(self._prediction_count, 1):.1%} correct"
        )


def _render_sparkline(trace: Float32Array, bars: str) -> str:
    if not len(trace):
        return ""
    points = trace[::-SAMPLES_PER_BAR][::-1]
    heights = (points - points.min()) / np.maximum(np.ptp(points), 0.1)
    return "".join(bars[round(height * (len(bars) - 1))] for height in heights.tolist())
