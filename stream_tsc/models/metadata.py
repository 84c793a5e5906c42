"""The schema of `Model.training`, the JSON object that records how a model was trained."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct, field


class ValueRange(NamedTuple):
    """The 1st percentile, mean and 99th percentile.

    For training data, `low` and `high` are the extremes of the per-class percentiles.
    """

    low: float
    mean: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        return f"{self.low:.4g} to {self.high:.4g}"


class PruningSummary(Struct, frozen=True):
    """A MiniRocket's size and accuracy before and after pruning."""

    feature_count_before: int = field(name="features_before")
    feature_count: int = field(name="features")
    kernel_count_before: int = field(name="kernels_before")
    kernel_count: int = field(name="kernels")
    padded_kernel_count: int = field(name="padded_kernels")
    cost_fraction: float = field(name="share_of_work")
    held_out_accuracy_before: float
    held_out_accuracy: float


class TrainingMetadata(Struct, frozen=True, omit_defaults=True):
    """The entries of `Model.training` that the package reads. Imported models have none of them.

    Kind-specific entries, such as hyperparameters, are only displayed and are not declared here.
    """

    seed: int | None = None
    device_count: int = field(default=0, name="devices")
    pruning: PruningSummary | None = None
    comparison: dict[str, Any] | None = None  # a serialized training.model_selection.Comparison
    omitted_classes: list[str] = field(default=[], name="classes_left_out")
    omitted_device_count: int = field(default=0, name="devices_left_out")
    held_out_split: str | None = field(default=None, name="held_out")
    held_out_window_count: int = field(default=0, name="held_out_windows")
    held_out_accuracy: float | None = None
    held_out_macro_f1: float | None = None
    held_out_confidence: float | None = None
    held_out_recall: dict[str, float | None] = {}  # by class
    channel_ranges: dict[str, ValueRange] = field(default={}, name="low_mean_high")
    # By sensor: the range of each window's mean vector magnitude.
    magnitude_ranges: dict[str, ValueRange] = field(default={}, name="magnitudes")
    sometimes_constant: list[str] = []  # channels that were constant in a training window

    @classmethod
    def from_dict(cls, training: Mapping[str, Any]) -> Self:
        """Parse `training`, ignoring unknown and malformed entries: inference needs none."""
        values = {}
        for info in msgspec.structs.fields(cls):
            with suppress(KeyError, msgspec.ValidationError):
                values[info.name] = msgspec.convert(training[info.encode_name], info.type)
        return cls(**values)
