"""Model selection: cross-validate several model kinds on the same folds, and train the best.

The held-out metrics that each trainer reports are not comparable: each trainer uses its own folds
and windows, and tunes hyperparameters on them. Here every kind is refitted on each shared fold.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from stream_tsc.core.batches import Float32Array
from stream_tsc.errors import InputError, StreamTscError
from stream_tsc.evaluation.classification_metrics import compute_classification_metrics
from stream_tsc.models.model import Model
from stream_tsc.models.registry import QUICK_KINDS
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.cross_validation import (
    DEFAULT_FOLD_COUNT,
    DataSplit,
    describe_split,
    make_folds,
)
from stream_tsc.training.kinds import (
    FitResult,
    ProgressCallback,
    TrainingOptions,
    load_fit_function,
)
from stream_tsc.training.serving_cost import measure_serving_cost

DEFAULT_BUDGET_SECONDS = 300.0
QUICK_MAX_TRAINING_WINDOWS = 3_000  # per fold
MAX_VALIDATION_WINDOWS = 10_000  # over all folds
# Kinds tie if they are within both tolerances. Macro F1 accounts for the rare classes.
ACCURACY_TOLERANCE, MACRO_F1_TOLERANCE = 0.005, 0.02
STAGE = "Trying {}"


class KindMetrics(msgspec.Struct, frozen=True):
    """Cross-validation results of one model kind. The field names are stored JSON keys."""

    accuracy: float
    macro_f1: float
    fold_accuracy: list[float]
    microseconds_per_window: float
    bytes_per_device: int
    training_seconds: float  # median over the folds


class Comparison(msgspec.Struct, frozen=True):
    """The result of `compare_kinds`. The field names are stored JSON keys."""

    held_out: str
    folds: int
    held_out_windows: int
    training_windows: int  # maximum over the folds
    kinds: dict[str, KindMetrics]
    unfinished: dict[str, str]  # the reason why each of these kinds failed or was stopped
    best: str | None


class InsufficientDataError(InputError):
    """The data has too few windows for a validation fold."""


class _SearchStoppedError(StreamTscError):
    """`SearchBudget` stopped the cross-validation of a kind."""


@dataclass(slots=True)
class SearchBudget:
    """Early-termination rules for `compare_kinds`. They apply only after one kind has finished."""

    deadline: float = math.inf  # on the `time.monotonic` clock
    prune_losing_kinds: bool = False
    finished: dict[str, KindMetrics] = field(default_factory=dict)

    def check_deadline(self, required_seconds: float = 0) -> None:
        if self.finished and time.monotonic() + required_seconds > self.deadline:
            raise _SearchStoppedError("out of time")

    def check_accuracy_bound(self, max_accuracy: float, fold_count: int) -> None:
        """Stop a kind whose `max_accuracy` after `fold_count` folds cannot tie a finished kind."""
        for kind, metrics in self.finished.items():
            if self.prune_losing_kinds and max_accuracy < metrics.accuracy - ACCURACY_TOLERANCE:
                raise _SearchStoppedError(f"could not catch up with {kind} after fold {fold_count}")


def fit_auto(
    data: LabeledWindows, spec: ModelSpec, options: TrainingOptions, progress: ProgressCallback
) -> FitResult:
    """Compare `QUICK_KINDS` within `options.budget_seconds`, then fit the best one to `data`."""
    deadline = time.monotonic() + (options.budget_seconds or DEFAULT_BUDGET_SECONDS)
    budget = SearchBudget(deadline, prune_losing_kinds=True)
    try:
        comparison = compare_kinds(data, spec, QUICK_KINDS, options, progress, budget=budget)
    except InsufficientDataError:
        return load_fit_function(QUICK_KINDS[0])(data, spec, options, progress)
    if comparison.best is None:
        reasons = "; ".join(f"{kind}: {reason}" for kind, reason in comparison.unfinished.items())
        raise InputError(f"no model kind could be trained: {reasons}")
    result = load_fit_function(comparison.best)(data, spec, options, progress)
    result.metadata["comparison"] = msgspec.to_builtins(comparison)
    return result


def compare_kinds(
    data: LabeledWindows,
    spec: ModelSpec,
    kinds: Sequence[str],
    options: TrainingOptions,
    progress: ProgressCallback,
    *,
    folds: int = DEFAULT_FOLD_COUNT,
    max_windows: int | None = QUICK_MAX_TRAINING_WINDOWS,
    budget: SearchBudget | None = None,
) -> Comparison:
    """Cross-validate each of `kinds` on the last `folds` of five folds.

    Each fit uses at most `max_windows` training windows. A kind that raises an exception, or that
    `budget` stops, is listed in `Comparison.unfinished` and does not affect the other kinds.
    """
    splits = make_splits(data, max_windows)[-folds:]
    if not splits:
        raise InsufficientDataError(
            f"cannot compare model kinds: {len(data):,} windows are too few for a validation fold"
        )
    budget = budget or SearchBudget()
    finished, unfinished = budget.finished, {}
    for kind in kinds:
        try:
            finished[kind] = _cross_validate_kind(kind, splits, spec, options, progress, budget)
        except StreamTscError as error:
            unfinished[kind] = str(error)
        except Exception as error:  # for example MemoryError, or ImportError from a library
            unfinished[kind] = f"{type(error).__name__}: {error}"
        progress(STAGE.format(kind), len(splits), len(splits))
    return Comparison(
        held_out=describe_split(data),
        folds=len(splits),
        held_out_windows=sum(len(split.validation) for split in splits),
        training_windows=max(len(split.training) for split in splits),
        kinds=finished,
        unfinished=unfinished,
        best=select_best_kind(finished),
    )


def make_splits(data: LabeledWindows, max_windows: int | None) -> list[DataSplit]:
    """Return a subsampled split for each fold whose training set has at least two classes."""
    splits, stride = [], -(-len(data) // MAX_VALIDATION_WINDOWS)
    for fold in make_folds(data):
        training = data.drop_windows(fold.excluded_indices)
        if np.count_nonzero(training.count_by_class()) > 1:
            subset = training.subsample_stratified(max_windows or len(training))
            validation = data[fold.validation_indices[::stride]]
            splits.append(DataSplit(subset.drop_empty_classes(), validation))
    return splits


def select_best_kind(kinds: dict[str, KindMetrics]) -> str | None:
    """Return the kind with the lowest streaming latency among those tied with the most accurate."""
    if not kinds:
        return None
    top = max(kinds.values(), key=lambda metrics: (metrics.accuracy, metrics.macro_f1))
    tied = (
        kind
        for kind, metrics in kinds.items()
        if metrics.accuracy >= top.accuracy - ACCURACY_TOLERANCE
        and metrics.macro_f1 >= top.macro_f1 - MACRO_F1_TOLERANCE
    )
    return min(tied, key=lambda kind: kinds[kind].microseconds_per_window)


def _cross_validate_kind(
    kind: str,
    splits: list[DataSplit],
    spec: ModelSpec,
    options: TrainingOptions,
    progress: ProgressCallback,
    budget: SearchBudget,
) -> KindMetrics:
    fit = load_fit_function(kind)
    # Skip calibration: it never changes the predicted class.
    options = replace(options, validate=False)
    y_true = np.concatenate([split.validation.label for split in splits])
    fit_seconds: list[float] = []
    probabilities, accuracies, error_count = [], [], 0
    for index, (training, validation) in enumerate(splits):
        progress(STAGE.format(kind), index, len(splits))
        budget.check_accuracy_bound(1 - error_count / len(y_true), index)
        # The first fold's time may include JIT compilation, so extrapolate only after two folds.
        budget.check_deadline(min(fit_seconds) * (len(splits) - index) if index > 1 else 0)
        fold_spec = msgspec.structs.replace(spec, classes=training.classes)
        start_time = time.monotonic()
        result = fit(training, fold_spec, options, lambda *_: budget.check_deadline())
        model = Model(fold_spec, result.scorer)
        fit_seconds.append(time.monotonic() - start_time)
        probabilities.append(_predict_all_classes(model, validation))
        is_error = probabilities[-1].argmax(axis=1) != validation.label
        error_count += int(is_error.sum())
        accuracies.append(round(1 - float(is_error.mean()), 4))
    metrics = compute_classification_metrics(y_true, np.concatenate(probabilities), spec.classes)
    cost = measure_serving_cost(model, validation.windows)
    return KindMetrics(
        accuracy=round(metrics.accuracy, 4),
        macro_f1=round(metrics.macro_f1, 4),
        fold_accuracy=accuracies,
        microseconds_per_window=round(cost.microseconds_per_window, 1),
        bytes_per_device=cost.bytes_per_device,
        training_seconds=round(float(np.median(fit_seconds)), 2),
    )


def _predict_all_classes(model: Model, data: LabeledWindows) -> Float32Array:
    """Return probabilities over `data.classes`, with zero for each class that `model` lacks."""
    probabilities = np.zeros((len(data), len(data.classes)), np.float32)
    columns = [data.classes.index(name) for name in model.classes]
    probabilities[:, columns] = model.compute_probabilities(data.windows)
    return probabilities
