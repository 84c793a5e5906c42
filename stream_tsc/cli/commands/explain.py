"""`stream-tsc explain`: attribute one prediction to time steps and channels."""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option, echo

from stream_tsc.cli.options.common import JsonOption, ModelArgument
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.recordings.read_options import ReadOptions


@add_read_options
def explain_prediction(
    model: ModelArgument,
    data: Annotated[list[Path], Argument(help="Recordings: files, directories or glob patterns.")],
    read_options: ReadOptions,
    device: Annotated[str | None, Option(help="Device ID of the prediction.")] = None,
    time: Annotated[
        str | None,
        Option(help="Timestamp of the prediction. Default: the most confident error, if any."),
    ] = None,
    label: Annotated[
        str | None, Option("--class", help="Class to explain. Default: the predicted class.")
    ] = None,
    nth: Annotated[
        int, Option(min=1, help="1-based index among a device's windows with the same timestamp.")
    ] = 1,
    json: JsonOption = False,
) -> None:
    """Attribute a prediction to time steps and channels."""
    from stream_tsc.cli.output.explanation import print_explanation
    from stream_tsc.core.timestamps import format_rfc3339
    from stream_tsc.evaluation.attribution.explanation import explain, get_class_index
    from stream_tsc.evaluation.attribution.window_selection import parse_time_option, select_window
    from stream_tsc.models.model import load
    from stream_tsc.recordings.loader import read_recording

    end_time = None if time is None else parse_time_option(time)
    classifier = load(model)
    if label is not None:
        get_class_index(classifier, label)  # rejects an unknown class before the data is read
    recording = read_recording(
        data, read_options, classifier.channels, default_rate=classifier.rate
    )
    selected = select_window(classifier, recording, device, end_time, label, nth)
    [result] = explain(classifier, selected.window[None], label)
    if not json:
        print_explanation(classifier, selected, result)
        return
    record = {
        "device": selected.device,
        "time": format_rfc3339(selected.time),
        "chosen": selected.reason,
        "model": classifier.id,
        "label": classifier.classes[result.probabilities.argmax()],
        "true_label": selected.true_label,
        "probabilities": dict(zip(classifier.classes, result.probabilities.tolist(), strict=True)),
        "class": result.label,
        "method": result.method,
        "fallback": result.fallback,
        "score": result.score,
        "baseline": result.baseline,
        "by_channel": dict(zip(classifier.channels, result.by_channel.tolist(), strict=True)),
        "by_time": result.by_time.tolist(),
    }
    echo(msgspec.json.encode(record))
