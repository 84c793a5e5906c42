"""`stream-tsc compare`: cross-validate several model kinds on the same folds."""

from typing import Annotated

import msgspec
from typer import Option, echo

from stream_tsc.cli.options.common import JsonOption, LabeledDataArgument
from stream_tsc.cli.options.recording import add_read_options
from stream_tsc.cli.options.training import (
    DeviceOption,
    FeaturesOption,
    HopOption,
    SeedOption,
    WindowOption,
)
from stream_tsc.cli.output.training import print_comparison, print_spec, show_progress
from stream_tsc.config.settings import split_names
from stream_tsc.errors import InputError
from stream_tsc.recordings.read_options import ReadOptions


@add_read_options
def compare_models(
    data: LabeledDataArgument,
    read_options: ReadOptions,
    models: Annotated[
        str | None,
        Option(metavar="A,B,...|all", help="Model kinds. Default: those that train quickly."),
    ] = None,
    window: WindowOption = None,
    hop: HopOption = None,
    folds: Annotated[int, Option(min=1, max=5, help="Number of the five folds to evaluate.")] = 5,
    most_windows: Annotated[
        int | None,
        Option(
            min=1,
            help="Maximum training windows per fold. Default: 3,000 if every kind trains quickly, "
            "else unlimited.",
        ),
    ] = None,
    features: FeaturesOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    json: JsonOption = False,
) -> None:
    """Compare model kinds on labeled recordings by cross-validation."""
    from stream_tsc.models.registry import QUICK_KINDS
    from stream_tsc.recordings.loader import read_recording
    from stream_tsc.training.kinds import TrainingOptions
    from stream_tsc.training.model_selection import QUICK_MAX_TRAINING_WINDOWS, compare_kinds
    from stream_tsc.training.trainer import extract_training_windows, resolve_spec

    kinds, options = _parse_kinds(models), TrainingOptions(seed, features, device)
    if most_windows is None and set(kinds) <= set(QUICK_KINDS):
        most_windows = QUICK_MAX_TRAINING_WINDOWS
    recording = read_recording(data, read_options)
    windows, spec = extract_training_windows(recording, resolve_spec(recording, window, hop))
    if not json:
        print_spec(spec)
    with show_progress() as progress:
        comparison = compare_kinds(
            windows, spec, kinds, options, progress, folds=folds, max_windows=most_windows
        )
    if json:
        windowing = {"window": spec.window, "hop": spec.hop}
        echo(msgspec.json.encode(windowing | msgspec.to_builtins(comparison)))
    else:
        print_comparison(comparison)
    if comparison.best is None:
        raise InputError(f"no kind in --models could be trained: {', '.join(kinds)}")


def _parse_kinds(models: str | None) -> list[str]:
    from stream_tsc.models.registry import QUICK_KINDS, TRAINABLE_KINDS
    from stream_tsc.training.kinds import validate_kind

    if models is None:
        return list(QUICK_KINDS)
    kinds = [*QUICK_KINDS, *TRAINABLE_KINDS] if models == "all" else split_names(models)
    for kind in kinds:
        validate_kind(kind, TRAINABLE_KINDS)
    return list(dict.fromkeys(kinds))
