"""User options for the interpretation of sample timestamps."""

import math
from dataclasses import dataclass
from typing import Literal

from stream_tsc.errors import InputError


# The field names are stored in snapshots.
@dataclass(frozen=True, slots=True)
class TimingRules:
    """How to interpret a source's timestamps. The defaults suit periodic, in-order samples.

    Parameters
    ----------
    order
        "time" orders samples by timestamp. "arrival" treats them as consecutive in arrival order,
        for timestamps whose resolution is coarser than the sample period.
    lateness
        The seconds for which samples are buffered, so that out-of-order samples can be sorted.
    hold
        Channels that are sent only on change. Each keeps its last value (zero-order hold).
    hold_seconds
        If every channel is held, the time without a sample that counts as a gap. Defaults to the
        duration of ten windows.
    """

    order: Literal["time", "arrival"] = "time"
    lateness: float = 0.0
    hold: tuple[str, ...] = ()
    hold_seconds: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.hold, str):
            raise InputError(f"hold must be a list of channels, not the string {self.hold!r}")
        object.__setattr__(self, "hold", tuple(self.hold))
        if self.order not in ("time", "arrival"):
            raise InputError(f"order must be time or arrival, not {self.order!r}")
        for name, seconds in ("lateness", self.lateness), ("hold_seconds", self.hold_seconds or 0):
            if not 0 <= seconds < math.inf:
                raise InputError(f"{name} must be 0 or more seconds, not {seconds}")
        if self.lateness and self.order == "arrival":
            raise InputError(f"lateness={self.lateness} is incompatible with order=arrival")
