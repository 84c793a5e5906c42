"""Renders an explanation as sparklines that share one time axis."""

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Column, Table

from stream_tsc.core.formatting import escape_text, format_percent, format_step, format_step_range
from stream_tsc.core.timestamps import format_rfc3339
from stream_tsc.evaluation.attribution.baseline_windows import describe_baseline
from stream_tsc.evaluation.attribution.explanation import METHOD_DESCRIPTIONS, Explanation
from stream_tsc.evaluation.attribution.window_selection import SelectedWindow
from stream_tsc.models.model import Model

UNICODE_BARS, ASCII_BARS = " ▁▂▃▄▅▆▇█", " _.-:=+*#"
MAX_CHANNELS = 12
NAME_WIDTH, VALUE_WIDTH = 20, 7
MAX_COLUMNS = 64


def print_explanation(model: Model, selected: SelectedWindow, result: Explanation) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    method, description = METHOD_DESCRIPTIONS[result.method]
    probabilities, fallback, baseline = result.probabilities, result.fallback, result.baseline
    predicted = escape_text(model.classes[probabilities.argmax()])
    actual = "" if selected.true_label is None else f"; labeled {escape_text(selected.true_label)}"
    probability = probabilities[model.classes.index(result.label)]
    baseline_text = "" if baseline is None else f", from a baseline of {baseline:+.2f}"
    print(f"Device {escape_text(selected.device)}, window ending {format_rfc3339(selected.time)}")
    print(f"This is {selected.reason}")
    print(f"Predicted {predicted} ({format_percent(probabilities.max().item())}){actual}")
    print(
        f"Explaining {escape_text(result.label)} ({format_percent(probability)}): score "
        f"{result.score:+.2f}{baseline_text}"
    )
    print(f"Method: {method}{f', as {escape_text(fallback)}' if fallback else ''}\n")
    console.print(_build_chart(model, selected, result, console))
    if len(model.channels) > MAX_CHANNELS:
        print(f"These are {MAX_CHANNELS} of {len(model.channels):,} channels; --json has all")
    if steps := result.strongest:
        print(f"\nStrongest segment: {format_step_range(steps, model.window, model.rate)}")
    console.print(f"{description} {describe_baseline(model)}")


def _build_chart(
    model: Model, selected: SelectedWindow, result: Explanation, console: Console
) -> Table:
    bars = ASCII_BARS if console.options.ascii_only else UNICODE_BARS
    width = max(min(console.width - NAME_WIDTH - VALUE_WIDTH - 4, MAX_COLUMNS), 16)
    # First time step of each column. In a short window, one step spans several columns.
    columns = np.arange(width) * model.window // width

    def render_sparkline(heights: NDArray[np.floating], max_height: float, min_level: int) -> str:
        levels = min_level + np.rint(heights / (max_height or 1) * (len(bars) - 1 - min_level))
        return "".join(bars[int(level)] for level in levels)

    table = Table(
        Column(max_width=NAME_WIDTH, overflow="fold"),
        Column(justify="right"),
        Column(no_wrap=True, width=width),
        box=None,
        show_header=False,
        pad_edge=False,
    )
    attributions = result.average_by_column(columns)
    for name, sign, color in ("for", 1, "blue"), ("against", -1, "dark_orange"):
        total = sign * (sign * result.by_time).clip(0).sum() + 0.0
        sparkline = render_sparkline((sign * attributions).clip(0), np.abs(attributions).max(), 0)
        table.add_row(f"Times {name}", f"{total:+.2f}", sparkline, style=color)
    first, last = (format_step(step, model.window, model.rate) for step in (0, model.window - 1))
    table.add_row("", "", first + last.rjust(width - len(first)))
    table.add_row("Channels")
    for channel in result.rank_channels(MAX_CHANNELS):
        values = selected.window[channel].astype(np.float64)
        # Plot the sample furthest from the median: a mean would hide spikes and high frequencies.
        low, high = np.minimum.reduceat(values, columns), np.maximum.reduceat(values, columns)
        heights = np.where(low + high > 2 * np.median(values), high, low) - values.min()
        name, attribution = model.channels[channel], result.by_channel[channel]
        sparkline = render_sparkline(heights, np.ptp(values), 1)
        table.add_row(escape_text(name, 80), f"{attribution:+.2f}", sparkline)
    return table
