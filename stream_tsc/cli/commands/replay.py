"""`stream-tsc replay`: produce a recording to a topic with its original timing."""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.settings import add_connection_options
from stream_tsc.config.loader import resolve_settings
from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import create_connector, ensure_topic, validate_topic_name
from stream_tsc.kafka.config import ConnectionSettings
from stream_tsc.recordings.read_options import ReadOptions


@add_connection_options
@add_read_options
def replay_recording(
    context: Context,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Recordings to send.")],
    topic: Annotated[str, Option(help="Destination topic; created if missing.")],
    read_options: ReadOptions,
    speed: Annotated[str, Option(help="Playback speed as a multiple of real time, or max.")] = "1",
    pack: Annotated[int, Option(min=1, help="Samples per message.")] = 1,
    partitions: Annotated[
        int | None, Option(min=1, help="Partition count of a new topic. Default: the broker's.")
    ] = None,
    labels_topic: Annotated[
        str | None, Option(help="Also send the recording's labels to this topic, with a delay.")
    ] = None,
    loop: Annotated[
        bool, Option("--loop", help="Repeat until interrupted, with increasing timestamps.")
    ] = False,
) -> None:
    """Send a recording to a Kafka topic, in timestamp order and keyed by device."""
    from rich.console import Console
    from rich.progress import Progress

    from stream_tsc.recordings.loader import read_recording
    from stream_tsc.tools import replayer

    settings = resolve_settings(ConnectionSettings, context.params, os.environ)
    speed_factor = replayer.parse_speed(speed)
    validate_topic_name(topic)
    if labels_topic == topic:
        raise InputError(f"--labels-topic must differ from --topic; both are {topic}")
    if labels_topic:
        validate_topic_name(labels_topic)
    recording = read_recording(files, read_options)
    if recording.rate is None and not recording.has_cases:
        raise InputError("the recording has no timestamps: pass --time-column or --rate")
    if labels_topic and not recording.classes:
        raise InputError("the recording has no labels for --labels-topic: pass --label-column")
    console = Console(stderr=True)
    with closing(create_connector(settings)) as connector:
        ensure_topic(connector, topic, partitions)
        if labels_topic:
            ensure_topic(connector, labels_topic, 1)
        with (
            closing(connector.create_producer()) as producer,
            Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
        ):
            task = progress.add_task("Sending")
            for copy in replayer.repeat_recording(recording, speed_factor) if loop else [recording]:
                batches = replayer.encode_recording(copy, topic, labels_topic, pack)
                progress.reset(task, total=sum(len(batch.messages) for batch in batches))
                for sent_count in replayer.send_paced_messages(producer, batches, speed_factor):
                    progress.update(task, completed=sent_count)
    print(f"Sent {len(copy.samples):,} samples in {len(batches[0].messages):,} messages to {topic}")
    if labels_topic:
        print(f"Sent {len(batches[1].messages):,} labels to {labels_topic}")
