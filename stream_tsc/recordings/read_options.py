"""Column roles and parsing options for recording files."""

from dataclasses import dataclass, field
from pathlib import Path

from stream_tsc.core.timing_options import TimingRules


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """Options for reading a recording. None selects a default column name or auto-detection."""

    device: str | None = None
    time: str | None = None
    label: str | None = None
    channels: tuple[str, ...] | None = None  # None selects all remaining columns
    rate: float | None = None  # in Hz; None infers it from the timestamps
    timing: TimingRules = field(default_factory=TimingRules)
    labels: Path | None = None  # label interval table, used instead of a label column
    time_format: str | None = None  # a unit, day-first, month-first or a strftime pattern
    separator: str | None = None  # one character, tab or space
    decimal: str | None = None  # point or comma
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
