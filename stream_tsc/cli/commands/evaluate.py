"""`stream-tsc evaluate`: compute a model's metrics on labeled recordings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Option, echo

from stream_tsc.cli.options.common import (
    JsonOption,
    LabeledDataArgument,
    ModelArgument,
    validate_output_path,
)
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.settings import ConfidenceFloorOption, DebounceOption
from stream_tsc.cli.output.text import print_table
from stream_tsc.config.settings import DEFAULT_MONITORING
from stream_tsc.core.formatting import escape_text, format_percent
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.recordings.read_options import ReadOptions

if TYPE_CHECKING:
    from stream_tsc.evaluation.evaluator import Evaluation
    from stream_tsc.evaluation.event_metrics import EventMetrics


@add_read_options
def evaluate_model(
    model: ModelArgument,
    data: LabeledDataArgument,
    read_options: ReadOptions,
    json: JsonOption = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write an HTML report with charts.")
    ] = None,
    confidence_floor: ConfidenceFloorOption = DEFAULT_MONITORING.confidence_floor,
    debounce: DebounceOption = DEFAULT_MONITORING.debounce,
) -> None:
    """Evaluate a model on labeled recordings."""
    from stream_tsc.evaluation.evaluator import evaluate_predictions, predict_recording
    from stream_tsc.models.model import load
    from stream_tsc.recordings.loader import read_recording
    from stream_tsc.recordings.readers.files import find_files

    rules, labels = MonitoringRules(confidence_floor, debounce), read_options.labels
    if report:
        validate_output_path(report, [model, labels, *find_files(data, exclude=labels)])
    classifier = load(model)
    recording = read_recording(
        data, read_options, classifier.channels, default_rate=classifier.rate
    )
    predictions = predict_recording(classifier, recording)
    result = evaluate_predictions(predictions, rules)
    if json:
        echo(msgspec.json.encode(result))
    else:
        _print_evaluation(result)
    if report:
        from stream_tsc.evaluation.report.page import render_page

        page = render_page(predictions, result, rules, model.name, [path.name for path in data])
        report.write_text(page, encoding="utf-8")
        echo(f"Wrote {escape_text(str(report))}", err=True)


def _print_evaluation(result: Evaluation) -> None:
    print(f"Accuracy {format_percent(result.accuracy)} on {result.windows:,} windows")
    if 0 < result.single_label_windows < result.windows:
        print(
            f"Accuracy {format_percent(result.single_label_accuracy)} on the "
            f"{result.single_label_windows:,} with a single label"
        )
    print(
        f"Macro F1 {format_percent(result.macro_f1)}, "
        f"calibration error {result.calibration_error:.3f}"
    )
    rows = (
        (name, f"{row.windows:,}", *map(format_percent, (row.precision, row.recall, row.f1)))
        for name, row in result.classes.items()
    )
    print_table(("class", "windows", "precision", "recall", "F1"), rows)
    if result.unknown_labels:
        names = ", ".join(map(repr, result.unknown_labels))
        print(f"Counted as errors, as the model has no such class: {names}")
    if count := result.devices_without_windows:
        print(f"Not scored, as too short or unlabeled: {count:,} of the devices or cases")
    if result.operator:
        _print_event_metrics(result.operator)


def _print_event_metrics(metrics: EventMetrics) -> None:
    print(
        "Accuracy against the newest sample's label: "
        f"{format_percent(metrics.newest_label_accuracy)} for predictions, "
        f"{format_percent(metrics.event_accuracy)} for events"
    )
    if fraction := metrics.unknown_share:
        print(f"Events say 'unknown' for {format_percent(fraction)} of the labeled time")
    print(
        f"Changes of class: {metrics.label_changes:,} in predictions, "
        f"{metrics.event_changes:,} in events"
    )
    if count := metrics.lasting_changes:
        print(f"Lasting changes found: {metrics.lasting_changes_found:,} of {count:,}")
    if metrics.detection_delay_seconds is not None:
        print(
            f"Median detection delay {metrics.detection_delay_seconds:g} s; "
            f"debouncing adds {metrics.added_delay_seconds:g} s"
        )
    hourly_rate = metrics.false_events_per_device_hour
    rate_text = "" if hourly_rate is None else f", or {hourly_rate:,.2f} per device-hour"
    print(f"False events: {metrics.false_events:,}{rate_text}")
