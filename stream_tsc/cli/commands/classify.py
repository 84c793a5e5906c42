"""`stream-tsc classify`: run recordings through the streaming pipeline."""

import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Option

from stream_tsc.cli.options.common import ModelArgument
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.settings import (
    MONITORING_HELP,
    SERVICE_HELP,
    ConfidenceFloorOption,
    DebounceOption,
)
from stream_tsc.config.settings import DEFAULT_MONITORING, split_names
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.errors import InputError
from stream_tsc.recordings.read_options import ReadOptions

if TYPE_CHECKING:
    from stream_tsc.monitoring.fleet.monitor import FleetMonitor
    from stream_tsc.pipeline import PipelineOutputs


class OutputKind(StrEnum):
    predictions = "predictions"
    events = "events"
    drift = "drift"
    dead = "dead"


@add_read_options
def classify_recordings(
    model: ModelArgument,
    data: Annotated[
        list[Path], Argument(help="Recordings: files, directories, glob patterns, or - for stdin.")
    ],
    read_options: ReadOptions,
    hop: Annotated[int | None, Option(help=SERVICE_HELP["hop"])] = None,
    emit: Annotated[
        OutputKind, Option(help="Records to print; dead reports dropped or unreadable input.")
    ] = OutputKind.predictions,
    confidence_floor: ConfidenceFloorOption = DEFAULT_MONITORING.confidence_floor,
    debounce: DebounceOption = DEFAULT_MONITORING.debounce,
    silent_seconds: Annotated[float | None, Option(help=MONITORING_HELP["silent_seconds"])] = None,
    mute: Annotated[str | None, Option(help=MONITORING_HELP["mute"])] = None,
) -> None:
    """Classify recordings, printing predictions, events, alarms or dead letters as JSON Lines."""
    from stream_tsc.models.model import load
    from stream_tsc.tools.file_classifier import FileClassifier, read_chunks

    rules = MonitoringRules(confidence_floor, debounce, silent_seconds, split_names(mute or ()))
    loaded_model = load(model)
    classifier = FileClassifier(
        loaded_model, hop, read_options.timing, rules, emit is OutputKind.drift
    )
    chunks = read_chunks(data, read_options, loaded_model)
    for samples, labels in _report_read_errors(chunks) if emit is OutputKind.dead else chunks:
        outputs = classifier.classify_chunk(samples, labels)
        sys.stdout.buffer.write(_encode_outputs(emit, outputs, loaded_model.id))

    dropped, total = classifier.get_dropped_counts(), classifier.sample_count
    if emit is OutputKind.dead:
        for rule, count in dropped.items():
            _write_dead_letter(rule, f"dropped by the timing rules, of {total:,} samples", count)
    sys.stdout.buffer.flush()

    if dropped:
        by_rule = ", ".join(f"{rule} {count:,}" for rule, count in dropped.items())
        print(f"Dropped {sum(dropped.values()):,} of {total:,} samples: {by_rule}", file=sys.stderr)
    classifier.require_predictions()
    if classifier.fleet_monitor:
        _print_accuracy(classifier.fleet_monitor)


def _report_read_errors[T](chunks: Iterator[T]) -> Iterator[T]:
    try:
        yield from chunks
    except InputError as error:
        _write_dead_letter("unreadable", str(error), None)
        raise


def _encode_outputs(emit: OutputKind, outputs: PipelineOutputs, model_id: str) -> bytes:
    from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
    from stream_tsc.serialization.encoding.predictions import encode_prediction_lines

    if emit is OutputKind.predictions:
        return encode_prediction_lines(outputs.predictions, model_id)
    lines: Iterable[bytes] = []
    if emit is OutputKind.events:
        encoded = encode_events(outputs.events, model_id)
        lines = map(encoded.__getitem__, outputs.events.row.argsort(kind="stable").tolist())
    elif emit is OutputKind.drift:
        lines = encode_alarms(outputs.alarms, model_id)
    return b"".join(line + b"\n" for line in lines)


def _write_dead_letter(reason: str, detail: str, count: int | None) -> None:
    record = {
        "reason": reason,
        "detail": detail.encode(errors="replace").decode(),
        "samples": count,
    }
    sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")


def _print_accuracy(monitor: FleetMonitor) -> None:
    labeled, correct = monitor.labeled_counts, monitor.correct_counts
    if total := labeled.total():
        accuracy = f"Accuracy {correct.total() / total:.1%} on {total:,} labeled predictions"
        recalls = (f"{name} {correct[name] / count:.1%}" for name, count in sorted(labeled.items()))
        print(f"{accuracy}\nRecall: {', '.join(recalls)}", file=sys.stderr)
