"""`stream-tsc record`: save a topic as a recording."""

import os
import signal
from contextlib import closing
from math import inf
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from stream_tsc.cli.options.common import validate_output_path
from stream_tsc.cli.options.settings import add_connection_options, add_source_options
from stream_tsc.cli.output.text import print_escaped
from stream_tsc.config.loader import resolve_settings
from stream_tsc.config.settings import SourceSettings, split_names
from stream_tsc.errors import InputError

if TYPE_CHECKING:
    from stream_tsc.tools.recorder import Recorder


@add_connection_options
@add_source_options
def record_topic(
    context: Context,
    output: Annotated[Path, Option("--output", "-o", help="Parquet file to write.")],
    channels: Annotated[
        str | None,
        Option(metavar="A,B,...", help="Channels. Default: the first messages' numeric fields."),
    ] = None,
    model: Annotated[Path | None, Option(help="Record the channels of this model file.")] = None,
    label: Annotated[str | None, Option(help="Class label to assign to every sample.")] = None,
    start: Annotated[
        str | None, Option(help="Start offset: earliest, or latest (the default with --follow).")
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Continue past the end offsets.")] = False,
    seconds: Annotated[float | None, Option(min=0, help="Maximum recording duration.")] = None,
    samples: Annotated[int | None, Option(min=1, help="Maximum number of samples.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Save a Kafka topic as a recording that `train` reads. Commits no offsets.

    Stops at the topic's current end offsets, or with --follow at Ctrl-C.
    """
    from stream_tsc.models.model import load
    from stream_tsc.service.runtime.signals import SignalHandler
    from stream_tsc.tools.recorder import Recorder, infer_channels
    from stream_tsc.tools.topic_reader import open_topic, read_offset_ranges

    settings = resolve_settings(SourceSettings, context.params, os.environ)
    # With --follow, starting at the earliest offset would apply --label to the whole history.
    start = start or ("latest" if follow else "earliest")
    if start not in ("earliest", "latest"):
        raise InputError(f"--start must be earliest or latest, not {start!r}")
    if start == "latest" and not follow:
        raise InputError("--start latest requires --follow; otherwise the offset range is empty")
    if model and channels:
        raise InputError("pass --channels or --model, not both")
    if label is not None and not label.strip():
        raise InputError("--label must not be empty")
    if output.suffix.lower() != ".parquet":
        raise InputError(f"cannot write {output}: --output must end in .parquet")
    validate_output_path(output, [])
    channel_names = load(model).channels if model else list(split_names(channels or ()))

    signals = SignalHandler()
    signals.on_reload = lambda: signal.raise_signal(signal.SIGTERM)  # SIGHUP: the terminal closed
    recorder = Recorder(output, label, overwrite)
    try:
        with closing(recorder), open_topic(settings) as reader:
            offset_ranges = [
                (high if start == "latest" else low, None if follow else high)
                for low, high in reader.list_watermark_offsets()
            ]
            deadline = monotonic() + (inf if seconds is None else seconds)
            batches = read_offset_ranges(
                reader, offset_ranges, lambda: signals.is_stopping() or monotonic() > deadline
            )
            print_escaped(f"Recording {settings.topic} from its {start} offsets; Ctrl-C stops")
            if not channel_names:
                channel_names, batches = infer_channels(batches, settings.input)
                print_escaped(f"Channels: {', '.join(channel_names) or 'none'}")
            if channel_names:
                recorder.record_messages(batches, settings, channel_names, samples)
    finally:
        _print_summary(recorder, output)
    if not recorder.sample_count:
        raise InputError(f"no samples were read from {settings.topic}, so {output} was not written")


def _print_summary(recorder: Recorder, output: Path) -> None:
    print_escaped(*recorder.rejections.format_by_reason().values())
    if devices := recorder.multi_partition_devices:
        print_escaped(
            f"{len(devices):,} of the devices, such as {min(devices)!r}, are on "
            "several partitions, so their rows may be out of order: key messages by device"
        )
    if recorder.is_saved:
        print_escaped(
            f"Wrote {output}. Samples: {recorder.sample_count:,}; "
            f"devices: {len(recorder.device_partitions):,}"
        )
