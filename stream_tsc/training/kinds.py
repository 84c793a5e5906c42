"""The signature of a model kind's fit function, and its lookup in the registry."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.models.base import Scorer
from stream_tsc.models.registry import MODEL_KINDS, PRUNABLE_KINDS
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows

AUTO_KIND = "auto"  # not in the registry: trains the best of registry.QUICK_KINDS
AUTO_TRAINER = "stream_tsc.training.model_selection:fit_auto"
MAX_FEATURES_TO_PRUNE = 12_000  # memory is quadratic in the feature count
TRAINING_DEVICES = ("cpu", "cuda")

type ProgressCallback = Callable[[str, int, int], None]  # stage, done, total


@dataclass(frozen=True, slots=True)
class TrainingOptions:
    """Options that every fit function receives. Each kind ignores those that do not apply."""

    seed: int
    features: int | None = None  # feature count of a convolutional transform; None for the default
    training_device: str | None = None  # for neural networks; None selects cuda if available
    budget_seconds: float | None = None  # time limit for the comparison of "auto"
    validate: bool = True  # if False, a kind may skip validation and calibration fits
    prune: bool = False  # keep only the features with the best accuracy gain per inference cost

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, but is {self.seed}")
        if self.budget_seconds is not None and not self.budget_seconds > 0:
            raise InputError(
                f"the budget must be a positive number of seconds, not {self.budget_seconds}"
            )
        if self.training_device not in (None, *TRAINING_DEVICES):
            raise InputError(
                f"the training device must be {' or '.join(TRAINING_DEVICES)}, "
                f"not {self.training_device!r}"
            )

    def validate_for_kind(self, kind: str) -> None:
        if self.prune and kind not in PRUNABLE_KINDS:
            raise InputError(f"only {', '.join(PRUNABLE_KINDS)} can be pruned, not {kind}")
        if self.prune and (self.features or 0) > MAX_FEATURES_TO_PRUNE:
            raise InputError(
                f"pruning starts from at most {MAX_FEATURES_TO_PRUNE:,} features, "
                f"not {self.features:,}"
            )


@dataclass(frozen=True, slots=True)
class FitResult:
    """A scorer fitted on all devices, and the validation predictions for held-out windows."""

    scorer: Scorer
    held_out_labels: Int64Array
    held_out_logits: Float32Array  # calibrated
    metadata: dict[str, Any]  # JSON entries for `Model.training`


type FitFunction = Callable[
    [LabeledWindows, ModelSpec, TrainingOptions, ProgressCallback], FitResult
]


def load_fit_function(kind: str) -> FitFunction:
    """Import the fit function of `kind`, which may be AUTO_KIND."""
    paths = {name: entry.trainer for name, entry in MODEL_KINDS.items() if entry.trainer}
    paths[AUTO_KIND] = AUTO_TRAINER
    validate_kind(kind, paths)
    return resolve_name(paths[kind])


def validate_kind(kind: str, known_kinds: Collection[str]) -> None:
    if kind not in known_kinds:
        raise InputError(f"unknown model kind {kind!r}: choose {', '.join(known_kinds)}")
