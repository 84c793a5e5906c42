"""Training of any model kind from a labeled recording."""

from dataclasses import replace

import msgspec
import numpy as np
from scipy.special import softmax

from stream_tsc.errors import InputError
from stream_tsc.evaluation.classification_metrics import compute_classification_metrics
from stream_tsc.models.metadata import TrainingMetadata
from stream_tsc.models.model import Model
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows, label_windows, require_labels
from stream_tsc.recordings.recording import Recording
from stream_tsc.training.cross_validation import describe_split
from stream_tsc.training.drift.reference import fit_drift_reference
from stream_tsc.training.kinds import ProgressCallback, TrainingOptions, load_fit_function
from stream_tsc.training.windowing import (
    choose_default_hop,
    choose_default_window,
    parse_sample_count,
)
from stream_tsc.validation.range_checks import measure_ranges

_NO_METADATA = TrainingMetadata()


def train_model(
    recording: Recording,
    *,
    kind: str = "minirocket",
    window: int | str | None = None,
    hop: int | str | None = None,
    seed: int = 0,
    features: int | None = None,
    device: str | None = None,
    budget: float | None = None,
    prune: bool = False,
    progress: ProgressCallback | None = None,
) -> Model:
    """Train a model and its drift reference. Held-out metrics are in `Model.metadata`.

    `window` and `hop` are sample counts or durations such as "2.56s". `device` is "cpu" or "cuda",
    for neural networks. `budget` is the time limit in seconds for the comparison of kind "auto".
    `prune` keeps only the MiniRocket features with the best accuracy gain per inference cost.
    """
    data, spec = extract_training_windows(recording, resolve_spec(recording, window, hop))
    metadata = TrainingMetadata(
        omitted_classes=sorted(set(recording.classes) - set(data.classes)),
        omitted_device_count=len(recording.samples.names) - len(np.unique(data.device)),
    )
    options = TrainingOptions(seed, features, device, budget, prune=prune)
    model = fit_windows(data, spec, kind, options, progress, metadata)
    return replace(model, reference=fit_drift_reference(recording, spec, seed, progress))


def resolve_spec(
    recording: Recording, window: int | str | None, hop: int | str | None
) -> ModelSpec:
    """Return the spec of a model for `recording`, with defaults for `window` and `hop`."""
    require_labels(recording)
    require_two_classes(recording.classes)
    rate = recording.rate
    length = (
        choose_default_window(recording)
        if window is None
        else parse_sample_count(window, rate, "window")
    )
    step = choose_default_hop(length) if hop is None else parse_sample_count(hop, rate, "hop")
    return ModelSpec(tuple(recording.channels), recording.classes, length, step, rate)


def extract_training_windows(
    recording: Recording, spec: ModelSpec
) -> tuple[LabeledWindows, ModelSpec]:
    """Return the labeled windows, and `spec` without the classes that have no window."""
    # spec.hop sets the prediction interval only; training windows use the default hop.
    data = label_windows(recording, spec.window, choose_default_hop(spec.window), spec.rate)
    data = data.drop_empty_classes()
    if len(data.classes) < 2:
        raise InputError(
            f"every window of {spec.window:,} samples has the majority label {data.classes[0]!r}, "
            "and training needs two classes: choose a shorter --window"
        )
    return data, msgspec.structs.replace(spec, classes=data.classes)


def require_two_classes(classes: tuple[str, ...]) -> None:
    if len(classes) < 2:
        raise InputError(f"the data has only one class, {classes[0]!r}; training needs two or more")


def fit_windows(
    data: LabeledWindows,
    spec: ModelSpec,
    kind: str,
    options: TrainingOptions,
    progress: ProgressCallback | None = None,
    metadata: TrainingMetadata = _NO_METADATA,
) -> Model:
    """Train a model of `kind` on `data`, without a drift reference. It also stores `metadata`."""
    options.validate_for_kind(kind)
    fit = load_fit_function(kind)
    result = fit(data, spec, options, progress or (lambda stage, done, total: None))
    if len(result.held_out_labels):
        probabilities = softmax(result.held_out_logits, axis=1)
        metrics = compute_classification_metrics(
            result.held_out_labels, probabilities, data.classes
        )
        metadata = msgspec.structs.replace(
            metadata,
            held_out_split=describe_split(data),
            held_out_window_count=metrics.windows,
            held_out_accuracy=round(metrics.accuracy, 4),
            held_out_macro_f1=round(metrics.macro_f1, 4),
            held_out_confidence=round(float(probabilities.max(axis=1).mean()), 4),
            held_out_recall={
                name: None if entry.recall is None else round(entry.recall, 4)
                for name, entry in metrics.classes.items()
            },
        )
    # `inspect` prints the entries in this order.
    training = {
        **msgspec.to_builtins(TrainingMetadata(options.seed, len(np.unique(data.device)))),
        **result.metadata,
        **msgspec.to_builtins(metadata),
        **measure_ranges(data, spec.channels),
    }
    return Model(spec, result.scorer, training)
