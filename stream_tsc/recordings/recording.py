"""An in-memory recording with one label per sample."""

from dataclasses import dataclass, field

from stream_tsc.core.batches import Int64Array, SampleBatch
from stream_tsc.core.timing_options import TimingRules

UNLABELED = -1


@dataclass(slots=True)
class Recording:
    """The samples, labels and sample rate of one or more files."""

    samples: SampleBatch  # in file order; device names are unique
    channels: tuple[str, ...]
    classes: tuple[str, ...]  # sorted
    label: Int64Array  # per row: an index into classes, or UNLABELED
    rate: float | None  # in Hz; None if samples are processed in arrival order
    has_cases: bool = False  # each device is one labeled case of a UCR/UEA dataset
    timing: TimingRules = field(default_factory=TimingRules)
