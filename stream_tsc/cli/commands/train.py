"""`stream-tsc train`: fit a model to labeled recordings."""

from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Option

from stream_tsc.cli.options.common import (
    LabeledDataArgument,
    ModelOutputOption,
    validate_output_path,
)
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.training import (
    DeviceOption,
    FeaturesOption,
    HopOption,
    SeedOption,
    WindowOption,
)
from stream_tsc.cli.output.text import print_table
from stream_tsc.cli.output.training import print_comparison, print_spec, show_progress
from stream_tsc.core.formatting import format_percent
from stream_tsc.recordings.read_options import ReadOptions

if TYPE_CHECKING:
    from stream_tsc.models.model import Model


@add_read_options
def train_and_save_model(
    data: LabeledDataArgument,
    read_options: ReadOptions,
    output: ModelOutputOption,
    model: Annotated[
        str,
        Option(
            help="Model kind, such as minirocket, stats or tcn; or auto, to select among the kinds "
            "that train quickly by cross-validation."
        ),
    ] = "minirocket",
    window: WindowOption = None,
    hop: HopOption = None,
    features: FeaturesOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Time budget of --model auto. Default: 300.")
    ] = None,
    prune: Annotated[
        bool, Option("--prune", help="Prune MiniRocket features to reduce the inference cost.")
    ] = False,
) -> None:
    """Train a model on labeled recordings."""
    from stream_tsc.recordings.loader import read_recording
    from stream_tsc.recordings.readers.files import find_files
    from stream_tsc.training.kinds import AUTO_KIND, TrainingOptions, load_fit_function
    from stream_tsc.training.trainer import resolve_spec, train_model

    validate_output_path(output, [*find_files(data), read_options.labels])
    TrainingOptions(seed, features, prune=prune).validate_for_kind(model)
    load_fit_function(model)  # reports an unknown kind or missing library before the data is read
    recording = read_recording(data, read_options)
    spec = resolve_spec(recording, window, hop)
    print_spec(spec)
    with show_progress() as progress:
        trained_model = train_model(
            recording,
            kind=model,
            window=spec.window,
            hop=spec.hop,
            seed=seed,
            features=features,
            device=device,
            budget=budget,
            prune=prune,
            progress=progress,
        )
    trained_model.save(output)
    if model == AUTO_KIND:
        _print_model_selection(trained_model)
    if prune:
        _print_pruning_summary(trained_model)
    _print_training_summary(trained_model)
    print(f"Saved model {trained_model.id} to {output}")


def _print_model_selection(model: Model) -> None:
    from stream_tsc.training.model_selection import Comparison

    if comparison := model.metadata.comparison:
        print_comparison(msgspec.convert(comparison, Comparison))
    else:
        print(f"Too little data to compare kinds, so this is the cheapest: {model.kind}")


def _print_pruning_summary(model: Model) -> None:
    if (pruning := model.metadata.pruning) is None:
        print("Kept every feature, as each pruned model was less accurate on held-out windows")
        return
    print(
        f"Kept {pruning.feature_count:,} of {pruning.feature_count_before:,} features and "
        f"{pruning.kernel_count:,} of {pruning.kernel_count_before:,} kernels "
        f"({pruning.padded_kernel_count:,} padded): "
        f"about {format_percent(pruning.cost_fraction)} of the work"
    )
    print(
        f"Pruning took held-out accuracy from {format_percent(pruning.held_out_accuracy_before)} "
        f"to {format_percent(pruning.held_out_accuracy)}"
    )


def _print_training_summary(model: Model) -> None:
    from stream_tsc.training.drift.reference import DATA_REQUIREMENT

    metadata = model.metadata
    if names := metadata.omitted_classes:
        print(
            f"Left out, as no window is mostly theirs: {', '.join(map(repr, names))}. "
            "A shorter --window may keep them."
        )
    if count := metadata.omitted_device_count:
        print(f"Left out, as too short or unlabeled: {count:,} of the devices or cases")
    if model.reference is None:
        print(f"Input alarms will be off, as a drift reference needs {DATA_REQUIREMENT}")
    if metadata.held_out_split is None:
        print("Too little data to hold any out: the model is neither validated nor calibrated")
        return
    print(
        f"Held-out accuracy {format_percent(metadata.held_out_accuracy)} on "
        f"{metadata.held_out_window_count:,} windows, holding out {metadata.held_out_split}"
    )
    recalls = [(name, format_percent(recall)) for name, recall in metadata.held_out_recall.items()]
    print_table(("class", "recall"), recalls)
