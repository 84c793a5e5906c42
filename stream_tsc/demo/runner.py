"""Runs the demo: trains a model, shows its live predictions, and measures its throughput."""

import math
import time

from rich.console import Console
from rich.live import Live

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND
from stream_tsc.demo.files import TEST_PATH, TRAIN_PATH
from stream_tsc.demo.live_view import LiveView
from stream_tsc.demo.message_feed import MessageFeed
from stream_tsc.models.model import Model
from stream_tsc.pipeline import Pipeline
from stream_tsc.recordings.loader import read_recording
from stream_tsc.training.trainer import train_model

PLAYBACK_SPEED = 40
MESSAGES_PER_FRAME = 300
PLAIN_TEXT_LINE_COUNT = 8
BENCHMARK_BATCH_SIZE = 2_000


def run_demo() -> None:
    console = Console(markup=False, highlight=False)
    console.print("Shoulder exercises from a smartwatch (Burns et al., 2018)", style="bold")
    model = _train_demo_model(console)
    feed = MessageFeed(read_recording([TEST_PATH], channels=model.channels))
    console.print(f"Streaming {len(feed.devices)} people it has never seen, as JSON messages")
    view = LiveView(feed.devices, model.channels[0], len(feed))
    if console.is_interactive:
        _animate_view(console, view, feed, model)
    else:
        for result in feed.classify_batches(model, math.ceil(len(feed) / PLAIN_TEXT_LINE_COUNT)):
            view.add_result(result)
            print(view.format_line())
    _measure_throughput(console, feed, model)


def _train_demo_model(console: Console) -> Model:
    recording = read_recording([TRAIN_PATH])
    console.print(
        f"Training on {len(recording.samples.names)} people: {len(recording.classes)} exercises, "
        f"{len(recording.channels)} channels at {recording.rate:g} Hz"
    )
    with console.status("Starting; the first run also compiles the kernels") as status:
        model = train_model(recording, progress=lambda stage, *_: status.update(stage))
        status.update("Preparing to stream")
        Pipeline(model).warm_up()
    console.print(f"Model {model.id}: a window of {model.window} samples, a hop of {model.hop}")
    return model


def _animate_view(console: Console, view: LiveView, feed: MessageFeed, model: Model) -> None:
    console.print(f"Playing at {PLAYBACK_SPEED} times real time", style="dim")
    start_time = time.monotonic()
    with Live(view, console=console, auto_refresh=False) as live:
        for result in feed.classify_batches(model, MESSAGES_PER_FRAME):
            stream_seconds = (result.samples.time[-1] - feed.times[0]) / MICROSECONDS_PER_SECOND
            time.sleep(max(start_time + stream_seconds / PLAYBACK_SPEED - time.monotonic(), 0))
            view.add_result(result)
            live.refresh()


def _measure_throughput(console: Console, feed: MessageFeed, model: Model) -> None:
    """Time a second pass over `feed`, without pacing or rendering."""
    start_time = time.perf_counter()
    results = list(feed.classify_batches(model, BENCHMARK_BATCH_SIZE))
    seconds = time.perf_counter() - start_time
    messages = [message for result in results for message in result.encoded_predictions]
    accuracy = sum(result.correct_count for result in results) / len(messages)
    console.print("\nThe last prediction, as it would be published:")
    console.print(messages[-1].decode(), soft_wrap=True)
    console.print(f"\nAccuracy {accuracy:.1%} on {len(messages):,} windows", style="bold")
    console.print(
        f"Speed {len(feed) / seconds:,.0f} samples and {len(messages) / seconds:,.0f} predictions "
        "a second",
        style="bold",
    )
    console.print("One thread, unpaced, JSON in to JSON out, with no broker", style="dim")
