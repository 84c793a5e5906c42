"""`stream-tsc import`: wrap an ONNX classifier in a model file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stream_tsc.cli.options.common import ModelOutputOption, validate_output_path
from stream_tsc.cli.options.training import HopOption
from stream_tsc.config.settings import split_names
from stream_tsc.errors import InputError
from stream_tsc.recordings.read_options import ReadOptions


def import_onnx_model(
    network: Annotated[
        Path, Argument(help="ONNX graph from (batch, channels, time) to logits or probabilities.")
    ],
    output: ModelOutputOption,
    channels: Annotated[str, Option(metavar="A,B,...", help="Channel names, in input order.")],
    classes: Annotated[str, Option(metavar="X,Y,...", help="Class names, in output order.")],
    window: Annotated[str, Option(help="Window length: samples, or a duration such as 2.56s.")],
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Sample rate. If omitted, arrival order is used.")
    ] = None,
    hop: HopOption = None,
    reference: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="Fault-free recordings for the drift reference."),
    ] = None,
) -> None:
    """Create a model file from an ONNX network."""
    from stream_tsc.models.model import Model
    from stream_tsc.models.model_file import MAX_UNCOMPRESSED_BYTES
    from stream_tsc.models.neural.scorer import NetworkScorer
    from stream_tsc.models.spec import ModelSpec
    from stream_tsc.recordings.readers.files import find_files
    from stream_tsc.training.windowing import choose_default_hop, parse_sample_count

    validate_output_path(output, [network, *(find_files(reference) if reference else ())])
    if network.stat().st_size > (max_bytes := MAX_UNCOMPRESSED_BYTES // 2):
        raise InputError(f"cannot import {network}: the file exceeds {max_bytes >> 20} MiB")
    length = parse_sample_count(window, rate, "window")
    hop_length = choose_default_hop(length) if hop is None else parse_sample_count(hop, rate, "hop")
    spec = ModelSpec(split_names(channels), split_names(classes), length, hop_length, rate)
    try:
        scorer = NetworkScorer("onnx", spec, network.read_bytes())
    except InputError as error:
        raise InputError(f"cannot import {network}: {error}") from error
    drift_reference = None
    if reference:
        from stream_tsc.recordings.loader import read_recording
        from stream_tsc.training.drift.reference import DATA_REQUIREMENT, fit_drift_reference

        recording = read_recording(reference, ReadOptions(), list(spec.channels), default_rate=rate)
        if (drift_reference := fit_drift_reference(recording, spec)) is None:
            raise InputError(f"invalid --reference: a drift reference needs {DATA_REQUIREMENT}")
    model = Model(spec, scorer, reference=drift_reference)
    model.save(output)
    print(f"It runs {scorer.get_summary()['runs']}.")
    print(f"Saved model {model.id} to {output}, with a hop of {hop_length:,}")
